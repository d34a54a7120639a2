//! Statistics for pages that ask every second. Each reading asks every server, so visitors share them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use floodwall_access::Role;
use floodwall_fleet::{Overview, Timeline};
use floodwall_model::{Name, Namespace, Problem};

use crate::shared::Shared;
use crate::visit::Visit;

#[derive(Default)]
pub(crate) struct Readings {
    overviews: Shared<(Namespace, Duration), Arc<Overview>>,
    timelines: Shared<(Namespace, Name, Duration, Duration), Arc<Timeline>>,
}

impl Visit {
    pub(in crate::pages) async fn traffic_over(&self, window: Duration) -> Result<Arc<Overview>, Problem> {
        self.caller.require(Role::Viewer, &self.namespace)?;
        let read = async {
            let mut overview = self.traffic.overview(&self.caller, &self.namespace, window).await?;
            super::settle(&mut overview.items);
            Ok(Arc::new(overview))
        };
        self.site.readings.overviews.get((self.namespace.clone(), window), Instant::now(), read).await
    }

    pub(super) async fn timeline(
        &self,
        resource: &Name,
        window: Duration,
        step: Duration,
    ) -> Result<Arc<Timeline>, Problem> {
        self.caller.require(Role::Viewer, &self.namespace)?;
        let read =
            async { self.traffic.timeline(&self.caller, &self.namespace, resource, window, step).await.map(Arc::new) };
        let key = (self.namespace.clone(), resource.clone(), window, step);
        self.site.readings.timelines.get(key, Instant::now(), read).await
    }
}
