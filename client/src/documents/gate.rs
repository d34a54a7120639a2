//! Makes a change of several values show all at once, to readers that take no lock.
//!
//! The writer shuts the gate, marks every value that will change, writes them, and opens it. A reader that meets
//! a mark waits at the gate. So whoever has seen one new value finds each of the others new, or marked.

use parking_lot::{Mutex, MutexGuard};

/// One value's part in a change.
pub(super) trait Update: Send {
    /// Sends readers to the gate.
    fn mark(&self);

    /// Writes the value, and takes the mark off.
    fn write(self: Box<Self>);
}

#[derive(Default)]
pub(super) struct Gate(Mutex<()>);

impl Gate {
    /// Makes `updates`, and whatever `also` changes, one change.
    pub(super) fn commit(&self, updates: Vec<Box<dyn Update>>, also: impl FnOnce()) {
        let _shut = self.0.lock();
        updates.iter().for_each(|update| update.mark());
        also();
        updates.into_iter().for_each(Update::write);
    }

    /// Waits for the change under way to end, and holds back the next.
    #[cold]
    pub(super) fn pass(&self) -> MutexGuard<'_, ()> {
        self.0.lock()
    }
}
