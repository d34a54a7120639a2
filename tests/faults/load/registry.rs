//! A fleet that never deregisters, and visitors that come and go.

use std::time::Duration;

use floodwall_client::discovery::{Announcement, Registration, Standing};
use floodwall_client::{Client, Error, ErrorKind};

use super::{Application, Load};
use crate::history::Event;

pub(super) const FLEET_SIZE: usize = 4;

/// The TTL is short enough for a fault to outlast it, and the eviction too.
fn announcement(service: &str, id: &str) -> Announcement {
    Announcement::new(service, "nowhere.invalid:80").id(id).ttl(Duration::from_secs(3))
}

/// All in one application, so that they go silent together.
pub(super) async fn register_fleet(client: &Client) -> Vec<Registration> {
    let mut fleet = Vec::new();
    for number in 0..FLEET_SIZE {
        fleet.push(client.register(announcement("fleet", &format!("fleet-{number}"))).await.unwrap());
    }
    fleet
}

impl Load<'_> {
    pub(super) async fn visit(&self, Application { name, client, .. }: &Application) {
        let mut count = 0;
        while self.after(200).await {
            count += 1;
            let (id, mut registration) = (format!("{name}-{count}"), None);
            let registering = async {
                match registration.insert(client.register(announcement("visitors", &id)).await?).standing() {
                    Standing::Registered => Ok(()),
                    standing => Err(Error::new(ErrorKind::Unavailable, format!("{standing:?}"))),
                }
            };
            let registered = self.history.call(name, registering, |answer| Event::Register { id: id.clone(), answer });
            // A call with no answer may yet arrive after any deregistration, so such a one is only dropped.
            if registered.await.is_some() {
                self.after(200).await;
                let leaving = registration.unwrap().deregister();
                self.history.call(name, leaving, |answer| Event::Deregister { id, answer }).await;
            }
        }
    }
}
