//! What applications hold in memory: those that keep running, and one that keeps starting from its cache.

use std::time::Duration;

use floodwall_client::discovery::Service;
use floodwall_client::documents::{Config, Switch};
use floodwall_client::traffic::Guard;
use floodwall_client::{Client, Error};
use floodwall_model::InstanceState;
use tokio::time::{sleep, timeout};

use super::ids::BATCH;
use super::registry::FLEET_SIZE;
use super::{Application, Load, RESTARTING, insist};
use crate::history::{Event, View};

const LIFE: Duration = Duration::from_millis(600);

/// Whether both streams have passed `revision`, and the whole fleet is up.
pub(crate) fn is_caught_up(view: &View, revision: u64) -> bool {
    view.revisions["contested"] > revision && view.revisions["visitors"] > revision && view.fleet_up == FLEET_SIZE
}

struct Followed {
    client: Client,
    always: Switch,
    planned: [Switch; 2],
    twins: [Config<u64>; 2],
    contested: Config<Vec<u8>>,
    guard: Guard,
    fleet: Service,
    visitors: Service,
}

impl Followed {
    async fn by(client: &Client) -> Result<Self, Error> {
        Ok(Self {
            client: client.clone(),
            always: client.switch("always").await?,
            planned: [client.switch("planned-a").await?, client.switch("planned-b").await?],
            twins: [client.config("twin-a.json").await?, client.config("twin-b.json").await?],
            contested: client.config_with("contested", |bytes| Ok::<_, Error>(bytes.to_vec())).await?,
            guard: client.guard().await?,
            fleet: client.service("fleet").await?,
            visitors: client.service("visitors").await?,
        })
    }

    fn view(&self) -> View {
        let fleet = self.fleet.instances();
        let revisions = [
            ("documents", self.client.freshness().unwrap().revision),
            ("contested", self.contested.revision()),
            ("twins", self.twins[0].revision()),
            ("fleet", fleet.revision()),
            ("visitors", self.visitors.instances().revision()),
        ];
        View {
            revisions: revisions.into_iter().map(|(what, revision)| (what, revision.0)).collect(),
            planned: self.planned.each_ref().map(Switch::is_degraded),
            twins: self.twins.each_ref().map(|twin| *twin.get()),
            has_switch: self.always.is_degraded(),
            has_rule: self.guard.try_enter("shut").is_err(),
            fleet: fleet.len(),
            fleet_up: fleet.iter().filter(|instance| instance.state == InstanceState::Up).count(),
        }
    }

    /// Switches give no word of a change, so they are looked at often.
    async fn next_change(&mut self) {
        let [first, second] = &mut self.twins;
        tokio::select! {
            _ = first.changed() => {}
            _ = second.changed() => {}
            _ = self.contested.changed() => {}
            _ = self.fleet.changed() => {}
            () = sleep(Duration::from_millis(25)) => {}
        }
    }
}

/// Follows everything, once the fleet is registered.
async fn follow_with_fleet(client: &Client) -> Followed {
    let mut followed = insist(async || Followed::by(client).await).await;
    while followed.view().fleet < FLEET_SIZE {
        followed.next_change().await;
    }
    followed
}

impl Load<'_> {
    pub(super) async fn watch(&self, Application { name, client, .. }: &Application) {
        let (mut followed, mut last) = (follow_with_fleet(client).await, View::default());
        while !self.is_over.get() {
            let view = followed.view();
            if view != last {
                last = view.clone();
                self.history.note(name, self.history.now(), Event::View(view));
            }
            followed.next_change().await;
        }
    }

    pub(super) async fn restart_again_and_again(&self) {
        // Its first life fills the cache.
        let first = insist(async || self.restarting.clone().connect().await).await;
        let filling = follow_with_fleet(&first).await;
        sleep(LIFE).await;
        filling.client.close().await;
        while self.after(50).await {
            let mut started = None;
            let starting = async {
                started = Some(Followed::by(&self.restarting.clone().connect().await?).await?);
                Ok(())
            };
            self.history.call(RESTARTING, starting, Event::Start).await;
            let Some(followed) = started else { continue };
            self.history.note(RESTARTING, self.history.now(), Event::View(followed.view()));
            // Each life claims a machine ID anew, and gives it back if it can.
            let issuing = async { followed.client.ids().local().await?.batch(BATCH).await };
            let issuing = self.history.call(RESTARTING, issuing, |answer| Event::Ids { way: "local IDs", answer });
            drop(tokio::join!(timeout(super::TIMEOUT, issuing), sleep(LIFE)));
            self.history.note(RESTARTING, self.history.now(), Event::View(followed.view()));
            followed.client.close().await;
        }
    }
}
