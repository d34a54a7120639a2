//! `floodwall recover-admin`: whoever holds the store can have an admin token.

use anyhow::{Result, ensure};
use floodwall_access::{Access, Audit, Caller, NewToken, Role};
use floodwall_model::{Name, random_hex};
use floodwall_store::{Found, Mirror};

use crate::store_options::StoreOptions;
use crate::{data_folder, output};

pub(super) async fn run(options: &StoreOptions) -> Result<()> {
    if !options.is_etcd() {
        data_folder::check_embedded(&options.data_dir)?;
    }
    let target = options.target();
    ensure!(target.inspect().await? != Found::Nothing, "there is no store there; check --data-dir or --etcd");
    let mirror = Mirror::new(target.open().await?, &mut Default::default());
    let access = Access::new(mirror.clone(), Audit::new(mirror.clone()), Default::default());
    super::with_mirror(mirror, vec![access.view()], async {
        let name = Name::new(&format!("recovered-{}", random_hex::<3>()))?;
        let token = NewToken { name: name.clone(), role: Role::Admin, namespace: None, expires_in: None };
        output::line(access.create_token(&Caller::system(), token).await?.reveal())?;
        eprintln!("Made admin token {name}. Revoke the lost ones with `floodwall token revoke`.");
        Ok(())
    })
    .await
}
