//! What an operator does to a stock.

use std::time::Duration;

use anyhow::Result;
use clap::{Args, Subcommand};
use floodwall_model::{Name, ProblemKind};
use reqwest::{Method, Response};
use serde_json::{Value, json};

use crate::commands::why::Why;
use crate::remote::Remote;
use crate::{exit, output};

const COLUMNS: [&str; 9] = ["name", "total", "left", "held", "confirmed", "waiting", "hold", "frozen", "owner"];

#[derive(Subcommand)]
pub(crate) enum Command {
    /// List all stock.
    List,
    /// Show a stock's counts.
    Get {
        /// The stock's name.
        name: Name,
    },
    /// Make a stock, or change its total or hold. Tickets that are out stay as they are.
    #[command(after_help = "Example:\n  floodwall stock set shoes --total 1000 --hold 15m")]
    Set {
        #[command(flatten)]
        stock: Target,
        /// How many items there are, those already taken included.
        #[arg(long)]
        total: u64,
        /// How long a buyer has to confirm a new ticket [default: as it is].
        #[arg(long, value_parser = floodwall_model::duration::parse)]
        hold: Option<Duration>,
        /// New tickets need no confirming.
        #[arg(long, conflicts_with = "hold")]
        no_hold: bool,
    },
    /// Delete a stock with all its tickets.
    Delete(Target),
    /// Confirm the count of a stock that a restore has frozen, and so put it on sale again.
    #[command(after_help = "Example:\n  floodwall stock recount shoes --left 120 --last-ticket 913")]
    Recount {
        #[command(flatten)]
        stock: Target,
        /// How many items may still be sold, going by your orders.
        #[arg(long)]
        left: u64,
        /// The highest ticket number in your orders, so that none is given out again.
        #[arg(long)]
        last_ticket: Option<u64>,
    },
    /// Stop a buyer from taking and confirming. A ticket that they have stays until it lapses or is released.
    Bar(Bar),
    /// Let a barred buyer take part again.
    Unbar(Bar),
    /// List the barred buyers.
    Barred {
        /// The stock's name.
        name: Name,
    },
}

#[derive(Args)]
pub(crate) struct Target {
    /// The stock's name.
    name: Name,
    #[command(flatten)]
    why: Why,
}

#[derive(Args)]
pub(crate) struct Bar {
    #[command(flatten)]
    stock: Target,
    /// The buyer.
    buyer: Name,
}

impl Target {
    async fn change(&self, remote: &Remote, method: Method, below: &[&str], body: Option<Value>) -> Result<Response> {
        let path = [&["stock", &self.name], below].concat();
        remote
            .send(method, &path, |request| {
                body.iter().fold(request.query(&self.why), |request, body| request.json(body))
            })
            .await
    }

    /// So that raising the total does not drop the hold by oversight.
    async fn current_hold(&self, remote: &Remote) -> Result<Value> {
        match remote.get::<Value>(&["stock", &self.name]).await {
            Err(error) if exit::kind_of(&error) == Some(ProblemKind::NotFound) => Ok(Value::Null),
            stock => Ok(stock?["hold"].take()),
        }
    }
}

impl Bar {
    async fn set(self, remote: &Remote, barred: bool) -> Result<()> {
        let (method, done) = if barred { (Method::PUT, "Barred") } else { (Method::DELETE, "Unbarred") };
        let Self { stock, buyer } = self;
        stock.change(remote, method, &["barred", &buyer], None).await?;
        remote.print(&json!({"buyer": buyer, "barred": barred}), |_| output::line(format!("{done} {buyer}.")))
    }
}

impl Command {
    pub(super) async fn run(self, remote: &Remote) -> Result<()> {
        let show = |stock: Value| remote.print(&stock, |stock| output::rows([stock], COLUMNS));
        match self {
            Self::List => remote.print(&remote.get(&["stock"]).await?, |reply| output::items(reply, COLUMNS)),
            Self::Get { name } => show(remote.get(&["stock", &name]).await?),
            Self::Set { stock, total, hold, no_hold } => {
                let hold = match hold {
                    None if !no_hold => stock.current_hold(remote).await?,
                    hold => hold.map(output::spelt).into(),
                };
                show(
                    stock
                        .change(remote, Method::PUT, &[], Some(json!({"total": total, "hold": hold})))
                        .await?
                        .json()
                        .await?,
                )
            }
            Self::Delete(stock) => {
                stock.change(remote, Method::DELETE, &[], None).await?;
                remote
                    .print(&json!({"deleted": stock.name}), |_| output::line(format!("Deleted stock {}.", stock.name)))
            }
            Self::Recount { stock, left, last_ticket } => {
                let count = json!({"left": left, "last_ticket": last_ticket});
                show(stock.change(remote, Method::POST, &["recount"], Some(count)).await?.json().await?)
            }
            Self::Bar(bar) => bar.set(remote, true).await,
            Self::Unbar(bar) => bar.set(remote, false).await,
            Self::Barred { name } => {
                remote.print(&remote.get(&["stock", &name, "barred"]).await?, |reply| output::items(reply, ["buyer"]))
            }
        }
    }
}
