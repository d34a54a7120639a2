//! How long a client that has state on disk waits for fresher.
//!
//! All such waits draw on one allowance, so a silent server delays a start by no more however much it follows.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

/// With the second that connecting may take, a start stays under two.
const ALLOWANCE: Duration = Duration::from_millis(750);
const RENEWED_AFTER: Duration = Duration::from_secs(10);

/// When the allowance was first drawn on, and how much of it is left.
#[derive(Default)]
pub(super) struct Patience(Mutex<Option<(Instant, Duration)>>);

impl Patience {
    pub(super) async fn spend_on(&self, answer: impl Future) {
        let started = Instant::now();
        let left = {
            let mut account = self.0.lock();
            account.take_if(|(opened, _)| opened.elapsed() >= RENEWED_AFTER);
            account.get_or_insert((started, ALLOWANCE)).1
        };
        // Even a timeout of zero waits for the timer's next tick, which adds up over thousands.
        if !left.is_zero() {
            drop(timeout(left, answer).await);
            if let Some((_, left)) = &mut *self.0.lock() {
                *left = left.saturating_sub(started.elapsed());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn any_number_of_waits_take_one_allowance_until_it_is_renewed() {
        let patience = Patience::default();
        for answer_takes in [Duration::from_secs(3600), Duration::from_millis(100)] {
            let started = Instant::now();
            for _ in 0..1000 {
                patience.spend_on(sleep(answer_takes)).await;
            }
            assert_eq!(started.elapsed(), ALLOWANCE);
            sleep(RENEWED_AFTER).await;
        }
    }
}
