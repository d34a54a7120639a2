//! Rows for switches and configs.

use anyhow::Result;

use crate::stage::Stage;

pub(crate) async fn run(_stage: &Stage) -> Result<()> {
    Ok(())
}
