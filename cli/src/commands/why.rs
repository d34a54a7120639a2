//! The reason that a change is made for.

use clap::Args;
use serde::Serialize;

// It serialises as the query of a request. A doc comment would become the description of each command.
#[derive(Args, Serialize)]
pub(crate) struct Why {
    /// Why, for the audit trail and any history.
    #[arg(long, short = 'm')]
    pub(super) reason: Option<String>,
}
