//! Instances that a bridge registers for clients which never register again, and which name them by ID alone.

use floodwall_access::{Caller, Role};
use floodwall_model::{Namespace, Problem};
use floodwall_store::{Guard, Txn};

use crate::lifecycle::removal;
use crate::sessions::new_session;
use crate::state::Alias;
use crate::{DurableRegistration, InstancePath, Registered, Registry};

impl Registry {
    /// Adds an instance whose client will never register it again. It is on disk before this returns, and
    /// replaces any durable registration of its ID in the namespace, whatever the service.
    pub async fn register_durably(
        &self,
        caller: &Caller,
        path: &InstancePath,
        DurableRegistration { instance, durable, status }: DurableRegistration,
    ) -> Result<Registered, Problem> {
        caller.require(Role::Service, &path.service.namespace)?;
        let record = instance.into_record(new_session(), Some(durable))?;
        let registered = self.store(path, record, status, None).await?.or_problem(path)?;
        // The mirror now shows all that came before, so of two racing registrations only the earlier goes.
        let replaced: Vec<_> = {
            let state = self.catalog.state.read();
            let namesakes = state.indexes.named(&path.service.namespace, Alias::Id, &path.id).iter();
            let written = namesakes.filter_map(|other| Some((other.clone(), state.slot(other)?.written)));
            written.filter(|(_, written)| *written < registered.revision).collect()
        };
        for (other, written) in replaced {
            self.mirror.commit(Txn::new([Guard::Modified(other.record_key(), written)], removal(&other))).await?;
        }
        Ok(registered)
    }

    /// The durable registration that has `id`, whatever its service.
    pub async fn find_instance(
        &self,
        caller: &Caller,
        namespace: &Namespace,
        id: &str,
    ) -> Result<Option<InstancePath>, Problem> {
        self.find(caller, namespace, Alias::Id, id).await
    }

    /// The durable registration whose [`crate::Durable::check_id`] is `id`; of several, the latest.
    pub async fn find_check(
        &self,
        caller: &Caller,
        namespace: &Namespace,
        id: &str,
    ) -> Result<Option<InstancePath>, Problem> {
        self.find(caller, namespace, Alias::CheckId, id).await
    }

    async fn find(
        &self,
        caller: &Caller,
        namespace: &Namespace,
        alias: Alias,
        name: &str,
    ) -> Result<Option<InstancePath>, Problem> {
        // A miss may cost a write, which is more than a viewer may cause.
        caller.require(Role::Service, namespace)?;
        self.look_for(|state| {
            let named = state.indexes.named(namespace, alias, name).iter();
            named.max_by_key(|path| state.slot(path).map(|slot| slot.written)).cloned()
        })
        .await
    }
}
