//! How long registering takes, a change to reach a watcher, and a departure to be confirmed.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use floodwall_client::balance::Options;
use floodwall_client::discovery::Announcement;

use super::{Fleet, Fleets};
use crate::report::{Goal, Role, Row};
use crate::side::{Side, milliseconds};
use crate::stage::Stage;

/// Changes that come closer together would be coalesced.
const REST: Duration = Duration::from_millis(100);

pub(super) async fn run(stage: &Stage, fleets: &Fleets<'_>) {
    stage.row("Change an instance, to a watcher", compare(stage, fleets, change)).await;
    stage.row("Join a service", compare(stage, fleets, join)).await;
    let leave = async |fleet: &Fleet| {
        join(fleet).await?;
        tokio::time::sleep(REST).await;
        let leaving = fleet.registrations.lock().await.pop().context("too few instances")?;
        let shutdown = async {
            ensure!(leaving.shutdown(Duration::from_secs(10)).await?.is_confirmed(), "the caller did not confirm");
            Ok(())
        };
        milliseconds(shutdown).await
    };
    stage.row("Leave, confirmed by one caller", compare(stage, fleets, leave)).await;
}

async fn change(fleet: &Fleet) -> Result<f64> {
    let (mut service, weight) = (fleet.client.service(&fleet.name).await?, fastrand::u32(1000..1_000_000));
    let changing = async {
        fleet.registrations.lock().await[0].set_weight(weight).await?;
        while service.changed().await.get("instance-0").is_none_or(|one| one.weight != weight) {}
        Ok(())
    };
    milliseconds(changing).await
}

async fn join(fleet: &Fleet) -> Result<f64> {
    let announcement = Announcement::new(&fleet.name, "127.0.0.1:1").id(format!("new-{}", fastrand::u64(..)));
    let joining = async {
        fleet.registrations.lock().await.push(fleet.client.register(announcement).await?);
        Ok(())
    };
    milliseconds(joining).await
}

async fn compare(stage: &Stage, fleets: &Fleets<'_>, step: impl AsyncFn(&Fleet) -> Result<f64>) -> Result<Row> {
    let (step, mut callers, mut sides) = (&step, Vec::new(), Vec::new());
    for (name, fleet) in fleets.get().await? {
        callers.push(fleet.service.balance(Options::default().no_probes()).await?);
        sides.push(Side::new(name, Role::Ours(Goal::None), async move |_| {
            tokio::time::sleep(REST).await;
            step(fleet).await
        }));
    }
    stage.take_turns("ms", 2, sides).await
}
