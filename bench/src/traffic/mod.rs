//! Rows for guarded calls and limit checks.

use anyhow::Result;

use crate::stage::Stage;

pub(crate) async fn run(_stage: &Stage) -> Result<()> {
    Ok(())
}
