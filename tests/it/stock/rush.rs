//! Crowds of buyers, while servers die under them.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use floodwall_client::ErrorKind;
use floodwall_client::stock::Stock;
use floodwall_harness::{Backing, Signal, eventually, on_both_stores};
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use serde_json::json;

use super::{cluster, offer, owner, shoes, take, winners};
use crate::sdk;

on_both_stores!(
    a_million_buyers_get_exactly_1000_tickets_though_the_owner_is_killed,
    promise_6_stock_is_never_oversold
);

/// Makes a call until it has an answer, as a shop does.
async fn insist<T>(call: impl AsyncFn() -> Result<T, floodwall_client::Error>) -> T {
    let mut answer = None;
    eventually("the call is answered", async || {
        answer = call().await.inspect_err(|error| assert_eq!(error.kind, ErrorKind::Unavailable, "{error}")).ok();
        answer.is_some()
    })
    .await;
    answer.unwrap()
}

/// The tickets that `buyers` were told of.
pub(super) async fn buy(stock: &Stock, buyers: Range<u64>, at_once: usize) -> Vec<(u64, String)> {
    let each = stream::iter(buyers).map(async |buyer| {
        let buyer = format!("buyer-{buyer}");
        let ticket = match stock.take(&buyer).await {
            Ok(ticket) => ticket,
            Err(_) => Box::pin(insist(async || stock.take(&buyer).await)).await,
        };
        // A local refusal never waits, and would keep the client's streams from being read.
        tokio::task::coop::consume_budget().await;
        ticket.map(|ticket| (ticket.number, buyer))
    });
    each.buffer_unordered(at_once).filter_map(std::future::ready).collect().await
}

async fn a_million_buyers_get_exactly_1000_tickets_though_the_owner_is_killed(backing: Backing) {
    let buyers: u64 = std::env::var("STOCK_TEST_BUYERS").map_or(1_000_000, |count| count.parse().unwrap());
    let mut servers = cluster(&backing).await;
    offer(&servers[0], json!({"total": 1000})).await;
    let connect = async |_| sdk(servers.iter().map(|server| &server.url)).connect().await.unwrap().stock("shoes");
    let shops = join_all((0..4).map(connect)).await;
    let mut told = vec![(take(&servers[0], "first").await.unwrap(), "first".to_owned())];
    let owner = owner(&servers).await;

    let share = buyers / 4;
    let rush = join_all((0..).zip(&shops).map(|(shop, stock)| buy(stock, shop * share..(shop + 1) * share, 8)));
    let kill = async {
        let mut winners = shops[0].winners();
        while winners.next().await.unwrap().number < 300 {}
        servers[owner].process.kill();
        if backing.is_shared() { drop(servers.remove(owner)) } else { servers[owner].restart().await }
    };
    told.extend(tokio::join!(rush, kill).0.concat());

    told.sort();
    assert_eq!(told.iter().map(|(number, _)| *number).collect::<Vec<_>>(), (1..=1000).collect::<Vec<_>>());
    let mut sold_later = 0.0;
    for server in &servers {
        assert_eq!(winners(server).await, told);
        sold_later += server.admin.metric("floodwall_stock_takes_total{outcome=\"won\"}").await;
    }
    assert!(sold_later > 0.0, "the sale was over before the kill");
}

/// Buyers take and release ten items over and over, while the owner freezes past its lease, thaws, and is killed.
async fn promise_6_stock_is_never_oversold(backing: Backing) {
    const ITEMS: usize = 10;
    let mut servers = cluster(&backing).await;
    offer(&servers[0], json!({"total": ITEMS})).await;
    let connect = async |url| sdk([url]).connect().await.unwrap().stock("shoes");
    let shops = join_all(servers.iter().map(|server| &server.url).map(connect)).await;
    // A ticket counts from when its buyer hears of it until just before they ask to release it.
    let (holding, seen, over) = (RefCell::new(BTreeMap::new()), RefCell::new(BTreeMap::new()), RefCell::new(false));

    let buyers = join_all(shops.iter().cycle().take(3 * ITEMS).enumerate().map(async |(buyer, stock)| {
        let buyer = buyer.to_string();
        while !*over.borrow() {
            if let Some(ticket) = insist(async || stock.take(&buyer).await).await {
                assert_eq!(seen.borrow_mut().insert(ticket.number, buyer.clone()), None, "{ticket:?} came twice");
                holding.borrow_mut().insert(ticket.number, buyer.clone());
                assert!(holding.borrow().len() <= ITEMS, "oversold: {holding:?}");
                tokio::time::sleep(Duration::from_millis(50)).await;
                if *over.borrow() {
                    break;
                }
                holding.borrow_mut().remove(&ticket.number);
                insist(async || stock.release_ticket(&ticket).await).await;
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }));
    let faults = async {
        let selling_goes_on = async || {
            let before = seen.borrow().len();
            eventually("more tickets are sold", async || seen.borrow().len() > before + 3 * ITEMS).await;
        };
        selling_goes_on().await;
        let frozen = &servers[owner(&servers).await];
        frozen.process.signal(Signal::STOP);
        tokio::time::sleep(Duration::from_secs(7)).await;
        frozen.process.signal(Signal::CONT);
        selling_goes_on().await;
        let killed = owner(&servers).await;
        servers[killed].restart().await;
        selling_goes_on().await;
        over.replace(true);
    };
    tokio::join!(buyers, faults);

    // A take that timed out may be carried out later, so there can be tickets that their buyers have yet to ask for.
    let stored: BTreeMap<_, _> = winners(&servers[0]).await.into_iter().collect();
    assert!(stored.len() <= ITEMS && shoes(&servers[0]).await["total"] == ITEMS);
    for (number, buyer) in holding.take() {
        assert_eq!(stored.get(&number), Some(&buyer), "ticket {number} was lost");
    }
}
