//! One call, as a caller with no SDK describes it.

use floodwall_guard::{Call, Priority, Refusal};
use floodwall_model::{Name, Problem};

const LONGEST_KEY: usize = 4096;

/// A call that asks to go ahead.
#[derive(Clone, Copy, Debug)]
pub struct Check<'a> {
    /// What is called.
    pub resource: &'a str,
    /// Who is calling. An empty name is no name.
    pub caller: Option<&'a str>,
    /// What `per_key` rules count it under.
    pub key: Option<&'a str>,
    /// How many permits it takes. 0 takes none, and is refused only if 1 would be.
    pub cost: u64,
    /// How much it matters.
    pub priority: Priority,
    /// A degraded switch, in whose name the call is to be refused.
    pub degraded_by: Option<&'a str>,
}

/// What the rules say to a [`Check`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub enum Verdict {
    /// It may go ahead, and has been counted.
    Allowed,
    /// It may not.
    Refused(Refusal),
}

impl<'a> Check<'a> {
    /// A call of cost 1 and normal priority, with no caller or key.
    pub fn of(resource: &'a str) -> Self {
        Self { resource, caller: None, key: None, cost: 1, priority: Priority::Normal, degraded_by: None }
    }

    pub(crate) fn validated(self) -> Result<Call<'a>, Problem> {
        // No rule can name what fails these, so letting it pass would hide the mistake.
        Name::in_field("resource", self.resource)?;
        self.caller.filter(|caller| !caller.is_empty()).map(|caller| Name::in_field("caller", caller)).transpose()?;
        if let Some(length) = self.key.map(str::len).filter(|length| *length > LONGEST_KEY) {
            return Err(Problem::invalid("key", format!("is {length} bytes long, and may be at most {LONGEST_KEY}")));
        }
        let call = Call::to(self.resource).caller(self.caller).key(self.key).cost(self.cost).priority(self.priority);
        Ok(self.degraded_by.map_or(call, |switch| call.switch(switch, true)))
    }
}
