//! A sale's calls through REST, the SDK and the command line.

use std::time::Duration;

use floodwall_client::ErrorKind;
use floodwall_harness::{Backing, eventually, on_both_stores};
use serde_json::{Value, json};

use super::{act, cluster, offer, shoes, take};
use crate::{sdk, start};

on_both_stores!(each_server_answers_as_if_it_were_the_only_one, a_barred_buyer_can_neither_take_nor_confirm);

async fn each_server_answers_as_if_it_were_the_only_one(backing: Backing) {
    let servers = cluster(&backing).await;
    let mut turns = servers.iter().cycle();
    let mut next = || turns.next().unwrap();
    assert_eq!(offer(next(), json!({"total": 2})).await["left"], 2);
    for (buyer, ticket) in [("ann", Some(1)), ("ann", Some(1)), ("bob", Some(2)), ("cy", None), ("bob", Some(2))] {
        assert_eq!(take(next(), buyer).await, ticket, "{buyer}");
    }
    for number in 3..23 {
        assert_eq!(act(next(), "release", "ann").await.ok()["released"], true);
        assert_eq!(take(next(), "ann").await, Some(number));
        assert_eq!(take(next(), "ann").await, Some(number));
    }
    assert_eq!(act(next(), "release", "cy").await.ok()["released"], false);
    let late = next().admin.post("/stock/shoes/release", json!({"buyer": "ann", "ticket": 1})).await;
    assert_eq!(late.ok()["released"], false, "a repeated release spares the buyer's later ticket");

    assert_eq!(next().admin.put("/stock/shoes", json!({"total": 1})).await.problem(409)["field"], "total");
    assert_eq!(offer(next(), json!({"total": 3})).await["left"], 1);
    assert_eq!(take(next(), "cy").await, Some(23));

    next().admin.delete("/stock/shoes").await.ok();
    act(next(), "take", "ann").await.problem(404);
    offer(next(), json!({"total": 1})).await;
    assert_eq!(take(next(), "bob").await, Some(1), "a stock of the same name starts clean");
}

async fn a_barred_buyer_can_neither_take_nor_confirm(backing: Backing) {
    let servers = cluster(&backing).await;
    let (first, last) = (&servers[0], servers.last().unwrap());
    offer(first, json!({"total": 5, "hold": "1h"})).await;
    take(first, "bot/1").await.unwrap();
    first.run(&["stock", "bar", "shoes", "bot/1", "--reason", "a script"]).await.ok();
    first.admin.put("/stock/shoes/barred/bot-2", Value::Null).await.ok();
    for (action, buyer) in [("take", "bot/1"), ("confirm", "bot/1"), ("take", "bot-2")] {
        assert_eq!(act(last, action, buyer).await.problem(403)["field"], "buyer");
    }
    assert_eq!(last.run(&["stock", "barred", "shoes"]).await.ok(), "BUYER\nbot-2\nbot/1\n");
    act(last, "release", "bot/1").await.ok();
    last.run(&["stock", "unbar", "shoes", "bot-2"]).await.ok();
    assert_eq!(take(first, "bot-2").await, Some(2));

    let trail = first.admin.get("/audit?action=stock").await.ok();
    let actions: Vec<_> = trail["items"].as_array().unwrap().iter().map(|entry| &entry["action"]).collect();
    assert_eq!(actions, ["stock.unbar", "stock.bar", "stock.bar", "stock.put"]);
    assert_eq!(trail["items"][2]["reason"], "a script");
}

#[tokio::test]
async fn the_command_line_runs_a_sale() {
    let server = start(&Backing::Embedded).await;
    let run = async |line: &str| server.run(&line.split(' ').collect::<Vec<_>>()).await;
    run("stock set shoes --total 1 --hold 15m").await.ok();
    assert_eq!(run("stock take shoes ann").await.ok(), "1\n");
    assert_eq!(run("stock take shoes bob").await.code, 4);
    assert!(run("stock set shoes --total 2").await.ok().contains("15m"), "raising the total keeps the hold");
    assert!(run("stock buyer shoes ann").await.ok().contains("held"));
    run("stock confirm shoes ann").await.ok();
    assert!(run("stock winners shoes").await.ok().contains("confirmed"));
    run("stock acknowledge shoes 1").await.ok();
    assert!(!run("stock winners shoes").await.ok().contains("ann"));
    assert_eq!(run("stock release shoes ann").await.ok(), "Released.\n");
    assert!(!run("stock set shoes --total 2 --no-hold").await.ok().contains("15m"));
    assert!(run("stock list").await.ok().contains("shoes"));
    run("stock delete shoes").await.ok();
    assert_eq!(run("stock get shoes").await.code, 3);
}

#[tokio::test]
async fn the_sdk_runs_a_sale_and_the_metrics_follow_it() {
    let server = start(&Backing::Embedded).await;
    let stock = sdk([&server.url]).connect().await.unwrap().stock("red \"shoes\"");
    assert_eq!(stock.take("ann").await.unwrap_err().kind, ErrorKind::NotFound);
    assert_eq!(stock.standing("ann").await.unwrap_err().kind, ErrorKind::NotFound);
    stock.put(3, Some(Duration::from_secs(60))).await.unwrap();
    let first = stock.take("ann").await.unwrap().unwrap();
    assert_eq!(first.expires, Some(first.taken + Duration::from_secs(60)));
    stock.release_ticket(&first).await.unwrap();
    assert_eq!(stock.standing("ann").await.unwrap(), None);
    stock.take("ann").await.unwrap().unwrap();
    assert_eq!(stock.confirm_ticket(&first).await.unwrap_err().kind, ErrorKind::Conflict);
    stock.confirm("ann").await.unwrap();
    stock.take("bob").await.unwrap().unwrap();
    let counts = stock.counts().await.unwrap();
    assert_eq!((counts.left, counts.held, counts.confirmed, counts.waiting), (1, 1, 1, 2));

    for (series, value) in [
        (r#"left{namespace="default",stock="red \"shoes\""}"#, 1.0),
        (r#"takes_total{outcome="won"}"#, 3.0),
        (r#"tickets_total{outcome="released"}"#, 1.0),
    ] {
        assert_eq!(server.admin.metric(&format!("floodwall_stock_{series}")).await, value, "{series}");
    }
}

#[tokio::test]
async fn bad_input_is_refused_with_its_field() {
    let server = start(&Backing::Embedded).await;
    for (body, field) in [
        (json!({"total": -1}), "total"),
        (json!({"total": 10_000_001}), "total"),
        (json!({"total": 1, "hold": "0s"}), "hold"),
        (json!({"total": 1, "hold": "100000years"}), "hold"),
        (json!({"total": 1, "hodl": "1s"}), "hodl"),
    ] {
        assert_eq!(server.admin.put("/stock/shoes", body).await.problem(400)["field"], field);
    }
    offer(&server, json!({"total": 1})).await;
    for buyer in ["", " ann", &"a".repeat(256)] {
        assert_eq!(act(&server, "take", buyer).await.problem(400)["field"], "buyer");
    }
    assert_eq!(server.admin.get("/stock/shoes/winners?limit=0").await.problem(400)["field"], "limit");
    assert_eq!(server.admin.get("/stock/shoes/winners?wait=1day").await.problem(400)["field"], "wait");
    server.admin.get(&format!("/stock/shoes/winners?after={}", u64::MAX)).await.ok();
    assert_eq!(shoes(&server).await["left"], 1);
}

#[tokio::test]
async fn roles_and_namespaces_keep_callers_apart() {
    let server = start(&Backing::Embedded).await;
    offer(&server, json!({"total": 1})).await;
    let viewer = server.admin.with_token(&server.token("viewer").await);
    let service = server.admin.with_token(&server.token("service").await);
    let ann = || json!({"buyer": "ann"});
    viewer.get("/stock/shoes").await.ok();
    for action in ["take", "confirm", "release"] {
        viewer.post(&format!("/stock/shoes/{action}"), ann()).await.problem(403);
        service.post(&format!("/stock/shoes/{action}"), ann()).await.ok();
    }
    viewer.post("/stock/shoes/acknowledge", json!({"ticket": 1})).await.problem(403);
    service.put("/stock/shoes", json!({"total": 9})).await.problem(403);
    service.put("/stock/shoes/barred/bob", Value::Null).await.problem(403);
    service.post("/stock/shoes/recount", json!({"left": 9})).await.problem(403);
    service.delete("/stock/shoes").await.problem(403);
    service.post("/stock/shoes/take?namespace=other", ann()).await.problem(404);
    assert_eq!(service.get("/stock?namespace=other").await.ok()["items"], json!([]));
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_deleted_stock_leaves_nothing_in_the_store() {
    let backing = Backing::etcd().await;
    let (server, Backing::Etcd(etcd)) = (start(&backing).await, &backing) else { unreachable!() };
    let stock = sdk([&server.url]).connect().await.unwrap().stock("shoes");
    let keys = async || {
        let all = etcd.call("kv/range", json!({"key": "AA==", "range_end": "AA==", "count_only": true})).await;
        all["count"].as_str().unwrap().parse::<usize>().unwrap()
    };
    let before = keys().await;
    stock.put(300, None).await.unwrap();
    futures_util::future::join_all((0..300).map(async |n| stock.take(&n.to_string()).await.unwrap().unwrap())).await;
    server.admin.put("/stock/shoes/barred/bot", Value::Null).await.ok();
    server.admin.delete("/stock/shoes").await.ok();
    eventually("only the three audit entries are left", async || keys().await == before + 3).await;
}

#[tokio::test]
async fn a_single_ticket_is_spoken_of_as_one() {
    let server = crate::start(&Backing::Embedded).await;
    offer(&server, json!({"total": 1})).await;
    take(&server, "ann").await;
    let refusal = server.admin.put("/stock/shoes", json!({"total": 0})).await.problem(409);
    assert!(refusal["detail"].as_str().unwrap().contains("1 ticket is out"), "{refusal}");
}
