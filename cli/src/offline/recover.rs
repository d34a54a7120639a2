//! `floodwall recover-admin`: whoever holds the store can have an admin token.

use anyhow::{Context, Result};
use floodwall_access::{Access, Audit, Caller, NewToken, Role};
use floodwall_model::{Name, random_hex};
use floodwall_store::{Feed, Mirror};
use tokio_util::sync::CancellationToken;

use crate::output;
use crate::store_options::StoreOptions;

pub(super) async fn run(options: &StoreOptions) -> Result<()> {
    let store =
        options.target(None).open_existing().await?.context("there is no store there; check --data-dir or --etcd")?;
    let mirror = Mirror::new(store.clone(), &mut Default::default());
    let access = Access::new(mirror.clone(), Audit::new(mirror.clone()));
    let following = tokio::spawn(Feed::load(mirror, vec![access.view()]).await?.run(CancellationToken::new()));

    let name = Name::new(&format!("recovered-{}", random_hex::<3>()))?;
    let token = NewToken { name: name.clone(), role: Role::Admin, namespace: None, expires_in: None };
    let secret = access.create_token(&Caller::system(), token).await?;
    output::line(secret.reveal())?;
    eprintln!("Made admin token {name}. Revoke the lost ones with `floodwall token revoke`.");
    following.abort();
    Ok(store.close().await?)
}
