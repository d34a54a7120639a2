//! `floodwall accept-move` and `floodwall accept-loss`: the operator says what a server cannot know of a data folder.

use anyhow::{Result, ensure};
use floodwall_store::{Accept, EmbeddedConfig, Target};

use crate::store_options::StoreOptions;
use crate::{data_folder, output};

pub(super) async fn run(options: &StoreOptions, accept: Accept) -> Result<()> {
    let (config, folder) = (EmbeddedConfig { accept, ..options.embedded_config() }, options.data_dir.display());
    ensure!(!options.is_etcd(), "this is for the embedded store; leave out --etcd");
    data_folder::check_embedded(&options.data_dir)?;
    ensure!(config.data_file().exists(), "there is no store in {folder}; check --data-dir");
    let store = Target::Embedded(config).open().await?;
    let restored = store.restored().await?.filter(|restored| restored.is_news());
    store.close().await?;
    output::line(format!("Store {} opens in {folder}.", store.id()))?;
    if let Some(restored) = restored {
        output::line(format!(
            "It was treated as restored at {}: no IDs are issued for 5 minutes from then, and stock stays frozen \
             until you confirm its count.",
            restored.time.format("%F %T UTC")
        ))?;
    }
    Ok(())
}
