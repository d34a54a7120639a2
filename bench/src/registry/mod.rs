//! Rows for the registry.

use anyhow::Result;

use crate::stage::Stage;

pub(crate) async fn run(_stage: &Stage) -> Result<()> {
    Ok(())
}
