//! `floodwall demo`: a server and a small shop under load, on which to play out an incident.

mod backend;
mod storefront;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Args, FromArgMatches};
use floodwall_access::{Access, Secret};
use floodwall_client::Client;
use floodwall_client::discovery::{Announcement, Registration};
use floodwall_client::documents::Kind;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::{output, serve};

const ZONES: [&str; 2] = ["east", "west"];
const BACKENDS: [(&str, u64); 3] = [("catalogue", 4), ("payments", 25), (TROUBLED, USUAL_MS)];
/// The dependency that Enter makes slow, and how long a call to it takes.
const TROUBLED: &str = "recommendations";
const USUAL_MS: u64 = 10;
const SLOW_MS: u64 = 250;

const DOCUMENTS: [(Kind, &str, &str); 6] = [
    (Kind::Switch, TROUBLED, r#"{"degraded": false, "description": "Show best sellers in place of personal picks"}"#),
    (Kind::Switch, "reviews", r#"{"degraded": false, "description": "Hide reviews on product pages"}"#),
    (Kind::Rule, "payments-breaker", r#"{"kind": "breaker", "resource": "payments", "error_ratio": 0.5}"#),
    (Kind::Rule, "recommendations-timeout", r#"{"kind": "timeout", "resource": "recommendations", "after": "1s"}"#),
    (
        Kind::Rule,
        "crawler-limit",
        r#"{"kind": "rate", "resource": "browse", "caller": "crawler", "limit": 2, "shadow": true}"#,
    ),
    (
        Kind::Plan,
        "sale-day",
        r#"{"description": "Keep checkout standing through a sale",
            "switches": {"recommendations": {"degraded": true}, "reviews": {"degraded": true}},
            "rules": {"no-crawlers": {"kind": "access", "resource": "browse", "deny": ["crawler"]}}}"#,
    ),
];

#[derive(Args)]
pub(crate) struct Options {
    /// The port on 127.0.0.1 to serve on [default: any free one].
    #[arg(long, default_value_t = 0, hide_default_value = true)]
    port: u16,
}

/// What the shop's processes need to reach the demo's server.
struct Shop {
    url: String,
    token: String,
}

/// One running instance of a service.
struct Instance {
    client: Client,
    listener: TcpListener,
    _registered: Registration,
}

pub(crate) async fn run(options: Options) -> Result<()> {
    let folder =
        tempfile::Builder::new().prefix("floodwall-demo-").tempdir().context("cannot make a temporary folder")?;
    let token = Secret::generate();
    let secret = token.reveal().to_owned();
    let server = server_options(options.port, folder.path())?;
    serve::run_with(server, Some(token), async |access, url| play(access, Shop { url, token: secret }).await).await
}

/// Deaf to `FLOODWALL_*`, which could point the demo at a real store.
fn server_options(port: u16, folder: &Path) -> Result<serve::Options> {
    let command = serve::Options::augment_args(clap::Command::new("serve")).mut_args(|flag| flag.env(None));
    let listen = format!("--listen=127.0.0.1:{port}");
    let flags = ["serve", &listen, "--node=demo", "--log=error", "--data-dir"].map(std::ffi::OsStr::new);
    Ok(serve::Options::from_arg_matches(&command.try_get_matches_from(flags.into_iter().chain([folder.as_os_str()]))?)?)
}

impl Shop {
    fn client(&self, app: &str) -> floodwall_client::Builder {
        Client::builder(app).servers([&self.url]).token(&self.token).namespace("default").no_cache()
    }

    async fn instance(&self, service: &str, zone: &str) -> Result<Instance> {
        let id = format!("{service}-{zone}");
        let client = self.client(service).id(&id).label("site", zone).connect().await?;
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let announcement =
            Announcement::new(service, listener.local_addr()?).id(id).zone(zone).metadata("version", "1.4.2");
        Ok(Instance { _registered: client.register(announcement).await?, client, listener })
    }
}

async fn play(access: Arc<Access>, shop: Shop) -> Result<()> {
    // Closing the terminal must clean up too.
    let mut hang_up = signal(SignalKind::hangup())?;
    let operator = shop.client("demo").connect().await?;
    for (kind, name, body) in DOCUMENTS {
        operator.edit(kind, name).put(body).await?;
    }
    operator.stock(storefront::STOCK).put(100_000, Some(Duration::from_secs(60))).await?;
    let mut running = JoinSet::new();
    for (service, milliseconds) in BACKENDS {
        backend::set_pace(&operator, service, milliseconds).await?;
        for zone in ZONES {
            running.spawn(backend::serve(service, shop.instance(service, zone).await?));
        }
    }
    for zone in ZONES {
        running.spawn(storefront::serve(shop.instance("storefront", zone).await?));
    }

    let code = access.create_link_code(&Secret::chosen(&shop.token).map_err(anyhow::Error::msg)?).await?;
    output::line(format!(
        "\nA shop of four services is running under load.\n\n  \
         Dashboard: {url}/sign-in?code={}\n  \
         Commands:  export FLOODWALL_URL={url} FLOODWALL_TOKEN={}\n\n\
         Press Enter to make {TROUBLED} slow. Ctrl-C stops the demo, and removes its data.",
        code.reveal(),
        shop.token,
        url = shop.url,
    ))?;
    tokio::select! {
        failed = follow_keyboard(&operator) => failed,
        Some(ended) = running.join_next() => ended?,
        _ = hang_up.recv() => Ok(()),
    }
}

async fn follow_keyboard(operator: &Client) -> Result<()> {
    // On a thread of its own, since a read of the runtime's would hold up the exit.
    let (press, mut presses) = mpsc::channel(1);
    std::thread::spawn(move || {
        std::io::stdin().lines().map_while(Result::ok).try_for_each(|_| press.blocking_send(()))
    });
    let mut is_slow = false;
    while presses.recv().await.is_some() {
        is_slow = !is_slow;
        backend::set_pace(operator, TROUBLED, if is_slow { SLOW_MS } else { USUAL_MS }).await?;
        output::line(match is_slow {
            true => {
                format!("Now {TROUBLED} is slow. Find it on the overview, and limit or degrade it. Enter mends it.")
            }
            false => format!("Now {TROUBLED} is well again. Enter makes it slow."),
        })?;
    }
    std::future::pending().await
}
