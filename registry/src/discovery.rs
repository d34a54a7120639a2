//! Reading services, and waiting for them to change.

use floodwall_access::{Buffer, Buffered, Caller, Role};
use floodwall_model::{InstanceFilter, Namespace, Problem, Revision};

use crate::state::{Asked, Effect};
use crate::watch::Inbox;
use crate::{Listed, Registry, ServiceList, ServicePath};

/// A service's instances in ID order. Each is copied only when it is reached, since together they may be large.
pub type Instances<'a> = &'a mut dyn Iterator<Item = Listed>;

impl Registry {
    /// What `read` makes of a service's revision and instances. An unknown service has none.
    pub fn instances<T>(
        &self,
        caller: &Caller,
        path: &ServicePath,
        filter: &InstanceFilter,
        read: impl FnOnce(Revision, Instances<'_>) -> T,
    ) -> Result<T, Problem> {
        caller.require(Role::Viewer, &path.namespace)?;
        Ok(self.catalog.state.read().read(path, |service| read(service.revision, &mut service.list(filter))))
    }

    /// [`Self::instances`] through `encode`, with the revision. The bytes are kept under the name `format` until
    /// the service changes, so that name must tell this `encode` from all others.
    ///
    /// `seen` is a revision that the caller holds and this server has reached. The reply's is no lower.
    pub fn encoded_instances(
        &self,
        caller: &Caller,
        path: &ServicePath,
        filter: &InstanceFilter,
        seen: Option<Revision>,
        format: &str,
        encode: impl FnOnce(Revision, Instances<'_>, &mut Buffer) -> Result<(), Problem>,
    ) -> Result<(Revision, Buffered), Problem> {
        caller.require(Role::Viewer, &path.namespace)?;
        filter.check()?;
        self.catalog.state.read().read(path, |service| {
            let revision = service.revision.max(seen.unwrap_or_default());
            let encode = |reply: &mut _| encode(revision, &mut service.list(filter), reply).map(|()| Effect::TakesAway);
            let asked = Asked { format, filter, span: (None, revision) };
            Ok((revision, service.replies.get_or_encode(asked, caller.memory(), encode)?.bytes))
        })
    }

    /// Completes once the service has changed after `after`. It shows nothing, so it takes no caller.
    pub async fn service_changed(&self, path: &ServicePath, after: Revision) {
        let inbox = Inbox::new(None);
        let _following = self.catalog.followers.add(path.clone(), inbox.clone(), 0);
        loop {
            let changed = {
                let state = self.catalog.state.read();
                // Whoever holds no revision holds no instances, which is right for an unknown service.
                let unknown = after != Revision::ZERO && state.forgotten > after;
                state.service(path).map_or(unknown, |service| service.revision > after)
            };
            if changed {
                return;
            }
            inbox.take().await;
        }
    }

    /// The services of `namespace` that have instances.
    pub fn services(&self, caller: &Caller, namespace: &Namespace) -> Result<ServiceList, Problem> {
        caller.require(Role::Viewer, namespace)?;
        let state = self.catalog.state.read();
        let services = state.spaces.get(namespace).into_iter().flat_map(|space| &space.services);
        let items = services.filter(|(_, it)| !it.slots.is_empty()).map(|(name, it)| it.summary(name)).collect();
        Ok(ServiceList { revision: state.namespace_revision(namespace), items })
    }

    /// Completes once any service of `namespace` has changed after `after`.
    pub async fn services_changed(&self, namespace: &Namespace, after: Revision) {
        let mut changes = self.catalog.changes.subscribe();
        while self.catalog.state.read().namespace_revision(namespace) <= after {
            changes.changed().await.expect("the catalog holds the sender");
        }
    }

    /// The namespaces that have instances and that `caller` may see, in name order.
    pub fn namespaces(&self, caller: &Caller) -> Vec<Namespace> {
        let state = self.catalog.state.read();
        let in_use = state.spaces.iter().filter(|(_, space)| space.services.values().any(|it| !it.slots.is_empty()));
        let mut names: Vec<_> =
            in_use.map(|(name, _)| name).filter(|name| caller.require(Role::Viewer, name).is_ok()).cloned().collect();
        names.sort();
        names
    }
}
