//! A whole flash sale through the SDK, beside Redis running a Lua script that does the same.

use std::cell::Cell;
use std::time::Instant;

use anyhow::{Result, ensure};
use floodwall_client::Client;
use floodwall_harness::{ADMIN_TOKEN, Backing, Server};
use floodwall_proto::v1::BuyerRequest;
use floodwall_proto::v1::stock_client::StockClient;
use futures_util::TryStreamExt;
use futures_util::future::try_join_all;
use futures_util::stream::FuturesUnordered;

use crate::load::{Workload, with_token};
use crate::peers::Peer;
use crate::redis::Redis;
use crate::report;
use crate::stage::{OnLoadCore, Side, Stage};

const AT_ONCE: usize = 64;

/// One ticket for each buyer, the same one when asked again, a list of winners in order, and 0 when sold out.
const TAKE: &str = "
local ticket = redis.call('HGET', KEYS[1], ARGV[1])
if ticket then return tonumber(ticket) end
if redis.call('LLEN', KEYS[2]) >= tonumber(ARGV[2]) then return 0 end
ticket = redis.call('RPUSH', KEYS[2], ARGV[1])
redis.call('HSET', KEYS[1], ARGV[1], ticket)
return ticket";

#[derive(Clone, Copy)]
struct Sale {
    buyers: u64,
    items: u64,
}

const SALES: [(&str, Sale); 2] = [
    ("Stock: a whole sale, 1,000,000 buyers for 1,000 items", Sale { buyers: 1_000_000, items: 1000 }),
    ("Stock: winners only, 50,000 buyers for as many items", Sale { buyers: 50_000, items: 50_000 }),
];
const SOLD_OUT: &str = "Stock: sold out, answered by a server";

pub(crate) async fn run(stage: &Stage) -> Result<()> {
    let (embedded, etcd) = (stage.floodwall(&Backing::Embedded).await?, Backing::Etcd(stage.etcd().await));
    let on_etcd = stage.floodwall(&etcd).await?;
    let redis = Peer::redis(&[]).await?;
    let syncing = Peer::redis(&["--appendonly", "yes", "--appendfsync", "always"]).await?;
    for (title, sale) in SALES.into_iter().filter(|(title, _)| stage.wants(title)) {
        let _pinned = OnLoadCore::enter()?;
        let mut rates: [Vec<f64>; 4] = Default::default();
        for round in 0..stage.rounds {
            let name = format!("sale-{}-{round}", sale.items);
            rates[0].push(sale.through_sdk(&embedded, &name).await?);
            rates[1].push(sale.through_sdk(&on_etcd, &name).await?);
            rates[2].push(sale.through_redis(&redis, &name).await?);
            rates[3].push(sale.through_redis(&syncing, &name).await?);
        }
        let names = ["Floodwall SDK", "Floodwall SDK, on etcd", "Redis, in memory", "Redis, syncing each write"];
        report::figures(title, "buyers/s", &names.into_iter().zip(rates.map(report::median)).collect::<Vec<_>>());
    }
    sold_out(stage, &embedded, &redis).await
}

async fn connect(server: &Server) -> Result<Client> {
    Ok(Client::builder("bench").servers([&server.url]).token(ADMIN_TOKEN).no_cache().connect().await?)
}

impl Sale {
    async fn through_sdk(self, server: &Server, name: &str) -> Result<f64> {
        let stock = connect(server).await?.stock(name);
        stock.put(self.items, None).await?;
        self.time(async |_, buyer| Ok(stock.take(buyer).await?.is_some())).await
    }

    async fn through_redis(self, redis: &Peer, name: &str) -> Result<f64> {
        let connections = try_join_all((0..AT_ONCE).map(|_| Redis::connect(&redis.url))).await?;
        let script = connections[0].call(&["SCRIPT", "LOAD", TAKE]).await?;
        let (winners, items) = (format!("{name}-winners"), self.items.to_string());
        self.time(async |lane, buyer| {
            Ok(connections[lane].call(&["EVALSHA", &script, "2", name, &winners, buyer, &items]).await? != "0")
        })
        .await
    }

    /// Buyers a second, from the first to the last. `wins` is given one of the lanes, and a buyer.
    async fn time(self, wins: impl AsyncFn(usize, &str) -> Result<bool>) -> Result<f64> {
        let (next, won, started) = (Cell::new(0), Cell::new(0), Instant::now());
        let lanes = (0..AT_ONCE).map(async |lane| {
            while next.get() < self.buyers {
                if wins(lane, &format!("buyer-{}", next.replace(next.get() + 1))).await? {
                    won.set(won.get() + 1);
                }
            }
            anyhow::Ok(())
        });
        lanes.collect::<FuturesUnordered<_>>().try_collect::<()>().await?;
        ensure!(won.get() == self.items, "{} tickets for {} items", won.get(), self.items);
        Ok(self.buyers as f64 / started.elapsed().as_secs_f64())
    }
}

/// What a loser costs a server, for callers without the SDK.
async fn sold_out(stage: &Stage, server: &Server, redis: &Peer) -> Result<()> {
    connect(server).await?.stock("gone").put(0, None).await?;
    let grpc = Workload::grpc(&server.url, async |channel, n| {
        let request = BuyerRequest { stock: "gone".into(), buyer: format!("buyer-{n}"), ..BuyerRequest::default() };
        ensure!(StockClient::new(channel).take(with_token(request)).await?.into_inner().ticket.is_none());
        Ok(())
    });
    let (url, script) = (redis.url.clone(), Redis::connect(&redis.url).await?.call(&["SCRIPT", "LOAD", TAKE]).await?);
    let lua = Workload::new(
        async move || Redis::connect(&url).await,
        async move |redis: &Redis, n| {
            ensure!(redis.call(&["EVALSHA", &script, "2", "gone", "none", &format!("buyer-{n}"), "0"]).await? == "0");
            Ok(())
        },
    );
    stage
        .compare(
            SOLD_OUT,
            vec![Side::new("Floodwall, gRPC", &server.process, grpc), Side::new("Redis", &redis.process, lua)],
        )
        .await
}
