//! Taking stock, and a whole flash sale through the SDK, beside Redis running a Lua script that does the same.

use std::cell::Cell;
use std::time::Instant;

use anyhow::{Result, ensure};
use floodwall_proto::v1::{BuyerRequest, TicketReply};
use futures_util::TryStreamExt;
use futures_util::future::try_join_all;
use futures_util::stream::FuturesUnordered;
use http::{Method, StatusCode};
use serde_json::json;

use crate::cast::{Cast, Door, GRPC, Protocol, REDIS, REST, REST_ON_ETCD, SDK, SDK_ON_ETCD, SYNCING_REDIS, Work};
use crate::load::{Workload, occurrences, request};
use crate::redis::{self, Redis};
use crate::report::{Goal, Role, Row};
use crate::side::Side;
use crate::stage::Stage;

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

pub(crate) async fn run(stage: &Stage) {
    let cast = Cast::new(stage);
    for (title, total, work, doors) in [
        ("Take stock, sold out", 0, Work::Read, &[REST, GRPC, REST_ON_ETCD, REDIS][..]),
        ("Take stock, and win", 10_000_000, Work::Durable, &[REST, GRPC, REST_ON_ETCD, REDIS, SYNCING_REDIS]),
    ] {
        stage.row(title, cast.compare(doors, work, async |door| take(&cast, door, total).await)).await;
    }
    for (title, sale, goal, peers) in [
        ("Sale of 1,000 to 1,000,000 buyers", Sale { buyers: 1_000_000, items: 1000 }, Goal::Lead, &[REDIS][..]),
        ("Sale of 20,000 to as many", Sale { buyers: 20_000, items: 20_000 }, Goal::Durable, &[REDIS, SYNCING_REDIS]),
    ] {
        stage.row(title, sale.compare(&cast, goal, peers)).await;
    }
}

/// Each call is a new buyer's, for a stock of `total`.
async fn take(cast: &Cast<'_>, door: Door, total: u64) -> Result<Workload> {
    let (url, stock, wins) = (cast.url(door).await?, format!("{total}-by-{}", door.protocol as u8), total > 0);
    if door.protocol == Protocol::Redis {
        let arguments = move |n| format!("2 {stock} {stock}-winners buyer-{n} {total}");
        return redis::lua(url, TAKE, arguments, move |ticket| (ticket != "0") == wins).await;
    }
    cast.floodwall(door).await?.admin.put(&format!("/stock/{stock}"), json!({"total": total})).await.ok();
    Ok(if door.protocol == Protocol::Grpc {
        let call = move |n| BuyerRequest { stock: stock.clone(), buyer: format!("buyer-{n}"), ..Default::default() };
        Workload::grpc(url, "/floodwall.v1.Stock/Take", call, move |reply: &TicketReply| reply.ticket.is_some() == wins)
    } else {
        let path = format!("/api/v1/stock/{stock}/take");
        let (status, marker) = if wins { (StatusCode::OK, r#""ticket""#) } else { (StatusCode::CONFLICT, "sold out") };
        let call = move |n| request(Method::POST, &path, format!(r#"{{"buyer":"buyer-{n}"}}"#));
        Workload::any_http(url, call, move |reply| reply.status() == status && occurrences(reply.body(), marker) > 0)
    })
}

impl Sale {
    async fn compare(self, cast: &Cast<'_>, goal: Goal, peers: &[Door]) -> Result<Row> {
        let (name, mut sides) = (|| format!("sale-{}", fastrand::u64(..)), Vec::new());
        for door in [SDK, SDK_ON_ETCD] {
            let client = cast.client(door).await?;
            sides.push(Side::new(door.name, Role::Ours(goal.clone()), async move |_| {
                let stock = client.stock(&name());
                stock.put(self.items, None).await?;
                self.time(async |_, buyer| Ok(stock.take(buyer).await?.is_some())).await
            }));
        }
        for &door in peers {
            let (url, role) = (cast.url(door).await?, door.role(Work::Durable));
            sides.push(Side::new(door.name, role, async move |_| self.through_redis(url, &name()).await));
        }
        cast.stage.compare("buyers/s", sides).await
    }

    async fn through_redis(self, url: &str, name: &str) -> Result<f64> {
        let connections = try_join_all((0..AT_ONCE).map(|_| Redis::connect(url))).await?;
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
