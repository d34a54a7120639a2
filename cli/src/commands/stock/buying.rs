//! What a shop or an order service does, by hand.

use anyhow::Result;
use clap::{Args, Subcommand};
use floodwall_model::Name;
use reqwest::Method;
use serde_json::{Value, json};

use crate::output;
use crate::remote::Remote;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Print the number of a buyer's ticket, taking one if need be. Exits with 4 when sold out.
    Take(Buyer),
    /// End the hold on a buyer's ticket.
    Confirm(Buyer),
    /// Put a buyer's ticket back on sale.
    Release(Buyer),
    /// Show a buyer's ticket, and how many are ahead of it.
    Buyer(Buyer),
    /// List the tickets that the order service has yet to acknowledge.
    Winners {
        /// The stock's name.
        name: Name,
        /// List those above this ticket instead; 0 gives all.
        #[arg(long)]
        after: Option<u64>,
    },
    /// Note that all tickets up to one have been dealt with.
    Acknowledge {
        /// The stock's name.
        name: Name,
        /// The last ticket dealt with.
        ticket: u64,
    },
}

#[derive(Args)]
pub(crate) struct Buyer {
    /// The stock's name.
    name: Name,
    /// The buyer.
    buyer: Name,
}

impl Buyer {
    async fn post(&self, remote: &Remote, action: &str, say: impl FnOnce(&Value) -> String) -> Result<()> {
        let body = json!({"buyer": self.buyer});
        let reply = remote.send(Method::POST, &["stock", &self.name, action], |request| request.json(&body)).await?;
        remote.print(&reply.json().await?, |reply| output::line(say(reply)))
    }
}

impl Command {
    pub(super) async fn run(self, remote: &Remote) -> Result<()> {
        match self {
            Self::Take(who) => who.post(remote, "take", |reply| reply["ticket"].to_string()).await,
            Self::Confirm(who) => {
                who.post(remote, "confirm", |reply| format!("Confirmed ticket {}.", reply["ticket"])).await
            }
            Self::Release(who) => {
                let say =
                    |reply: &Value| if reply["released"] == true { "Released." } else { "There was no ticket." }.into();
                who.post(remote, "release", say).await
            }
            Self::Buyer(Buyer { name, buyer }) => {
                let columns = ["ticket", "buyer", "state", "expires", "ahead", "acknowledged"];
                let standing = remote.get(&["stock", &name, "buyers", &buyer]).await?;
                remote.print(&standing, |standing| output::rows([standing], columns))
            }
            Self::Winners { name, after } => {
                let winners = json!({"items": all_winners(remote, &name, after).await?});
                remote
                    .print(&winners, |winners| output::items(winners, ["ticket", "buyer", "state", "taken", "expires"]))
            }
            Self::Acknowledge { name, ticket } => {
                let body = json!({"ticket": ticket});
                remote.send(Method::POST, &["stock", &name, "acknowledge"], |request| request.json(&body)).await?;
                remote.print(&body, |_| output::line(format!("Acknowledged all tickets up to {ticket}.")))
            }
        }
    }
}

async fn all_winners(remote: &Remote, name: &str, mut after: Option<u64>) -> Result<Vec<Value>> {
    #[derive(serde::Deserialize)]
    struct Page {
        sale: String,
        items: Vec<Value>,
    }
    let (mut winners, mut sale) = (Vec::new(), None);
    loop {
        let query = |request: reqwest::RequestBuilder| request.query(&[("after", after)]).query(&[("sale", &sale)]);
        let page: Page = remote.send(Method::GET, &["stock", name, "winners"], query).await?.json().await?;
        let Some(last) = page.items.last().and_then(|last| last["ticket"].as_u64()) else { return Ok(winners) };
        (after, sale) = (Some(last), Some(page.sale));
        winners.extend(page.items);
    }
}
