//! Rows for picking an instance.

use anyhow::Result;

use crate::stage::Stage;

pub(crate) async fn run(_stage: &Stage) -> Result<()> {
    Ok(())
}
