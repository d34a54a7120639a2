//! Gives a new store its first admin token.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use floodwall_access::{Access, RequestId, Secret};
use floodwall_store::folder;

use crate::data_folder::ADMIN_TOKEN;
use crate::output;

const VARIABLE: &str = "FLOODWALL_ADMIN_TOKEN";

/// The token that the operator has chosen, if any.
pub(super) fn chosen() -> Result<Option<Secret>> {
    let Some(text) = std::env::var_os(VARIABLE).filter(|text| !text.is_empty()) else { return Ok(None) };
    Secret::chosen(&text.to_string_lossy()).map(Some).map_err(|why| anyhow!("{VARIABLE} {why}"))
}

pub(super) async fn ensure(access: &Access, chosen: Option<Secret>, data_dir: &Path, url: &str) -> Result<()> {
    match chosen {
        Some(secret) => {
            let created = access.is_new() && access.create_first_admin(&secret).await?;
            if !created && access.authenticate(secret.reveal(), RequestId::random()).await.is_err() {
                tracing::warn!("{VARIABLE} is ignored: it only sets the first token of a new store");
            }
            Ok(())
        }
        None if access.is_new() => generate(access, data_dir, url).await,
        None => Ok(()),
    }
}

async fn generate(access: &Access, data_dir: &Path, url: &str) -> Result<()> {
    let (secret, path) = (Secret::generate(), data_dir.join(ADMIN_TOKEN));
    let cannot_save =
        || format!("cannot save the admin token as {}; set {VARIABLE} or another --data-dir", path.display());
    // On disk before it is in the store, so that no failure leaves a store whose only token nobody has. It
    // takes its name only afterwards, since another server on the same store may be first.
    let draft = write_draft(&secret, data_dir).with_context(cannot_save)?;
    let kept = || format!("the admin token, if it was stored, is in {}", draft.display());
    if !access.create_first_admin(&secret).await.with_context(kept)? {
        return Ok(std::fs::remove_file(draft)?);
    }
    std::fs::rename(&draft, &path).with_context(kept)?;
    let code = access.create_link_code(&secret).await?;
    output::line(format!("The admin token is in {}", path.display()))?;
    output::line(format!("Sign in once, within the hour: {url}/sign-in?code={}", code.reveal()))
}

fn write_draft(secret: &Secret, data_dir: &Path) -> std::io::Result<std::path::PathBuf> {
    folder::create(data_dir)?;
    let (mut file, path) = folder::draft(data_dir)?.keep()?;
    writeln!(file, "{}", secret.reveal())?;
    file.sync_all()?;
    Ok(path)
}
