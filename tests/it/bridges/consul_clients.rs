//! Consul's own clients, unchanged.

use std::process::Command;

use floodwall_harness::{ADMIN_TOKEN, Backing, Output, Process, Rest, eventually, free_port, start_consul};
use serde_json::json;

use super::{backend, json_output, python, register};
use crate::start;

#[tokio::test]
#[ignore = "needs Python, etcd and consul"]
async fn py_consul_reads_the_same_from_real_consul_program_as_from_either_store() {
    let etcd = Backing::etcd().await;
    let ((_consul, url), embedded, shared) =
        tokio::join!(start_consul(Command::new("consul")), start(&Backing::Embedded), start(&etcd));
    let calls = |url| json_output(python("tests/clients/consul_calls.py", url, &[]));
    let (expected, first, second) = tokio::join!(calls(&url), calls(&embedded.url), calls(&shared.url));
    assert_eq!(expected["left"], json!(["web-1"]));
    let differing: Vec<_> = [first, second]
        .iter()
        .flat_map(|seen| {
            expected.as_object().unwrap().iter().map(move |(step, expected)| (step, expected, &seen[step]))
        })
        .filter(|(_, expected, seen)| expected != seen)
        .map(|(step, expected, seen)| format!("{step}\n  Consul:    {expected}\n  Floodwall: {seen}"))
        .collect();
    assert!(differing.is_empty(), "{}", differing.join("\n"));
}

#[tokio::test]
#[ignore = "needs consul"]
async fn the_consul_program_reads_and_writes_keys_and_services() {
    let server = start(&Backing::Embedded).await;
    let consul = async |arguments: &str| {
        let mut command = Command::new("consul");
        command.args(arguments.split(' ')).current_dir(server.process.folder());
        command.envs([
            ("CONSUL_HTTP_ADDR", &*server.url),
            ("CONSUL_HTTP_TOKEN", ADMIN_TOKEN),
            ("CHECKPOINT_DISABLE", "1"),
        ]);
        Output::of(command).await
    };
    consul("kv put shop/db/host db1").await.ok();
    consul("kv put shop/name Shop").await.ok();
    assert_eq!(consul("kv get shop/name").await.ok(), "Shop\n");
    assert_eq!(consul("kv get -keys shop/").await.ok(), "shop/db/\nshop/name\n");
    assert_eq!(consul("kv put -cas -modify-index=1 shop/name Other").await.code, 1);

    std::fs::write(server.process.folder().join("kv.json"), consul("kv export").await.ok()).unwrap();
    consul("kv delete -recurse shop").await.ok();
    assert!(consul("kv get shop/name").await.stderr.contains("No key exists"));
    consul("kv import @kv.json").await.ok();
    assert_eq!(consul("kv get -recurse").await.ok(), "shop/db/host:db1\nshop/name:Shop\n");

    consul("services register -name=web -port=80 -tag=v1").await.ok();
    assert_eq!(consul("catalog services -tags").await.ok().split_whitespace().collect::<Vec<_>>(), ["web", "v1"]);
    consul("services deregister -id=web").await.ok();
    assert_eq!(server.admin.get("/services/web").await.ok()["instances"], json!([]));
}

#[tokio::test]
#[ignore = "needs traefik"]
async fn traefik_routes_by_the_tags_in_the_catalog() {
    let (server, port) = (start(&Backing::Embedded).await, free_port());
    let mut command = Command::new("traefik");
    command.args(["--global.checkNewVersion=false", "--global.sendAnonymousUsage=false"]);
    command.arg(format!("--entryPoints.web.address=127.0.0.1:{port}"));
    let (address, token) =
        (format!("endpoint.address={}", server.url), format!("endpoint.token={}", server.token("viewer").await));
    command.args(
        [&address, &token, "watch=true", "refreshInterval=1h"].map(|it| format!("--providers.consulCatalog.{it}")),
    );
    command.arg("--providers.providersThrottleDuration=10ms");
    let (_traefik, front) = (Process::spawn(command), Rest::anonymous(&format!("http://127.0.0.1:{port}")));
    let answers = async |text: &str| match front.request(reqwest::Method::GET, "//shop").send().await {
        Ok(reply) => reply.text().await.unwrap().contains(text),
        Err(_) => false,
    };
    eventually("Traefik is up", async || answers("404").await).await;

    let (tags, check) = (["traefik.http.routers.shop.rule=Path(`/shop`)"], json!({"TTL": "10m", "Status": "passing"}));
    register(&server, json!({"Name": "shop", "Port": backend("the shop").await, "Tags": tags, "Check": check})).await;
    eventually("it routes to the instance", async || answers("the shop").await).await;
    server.admin.put("//v1/agent/check/fail/service:shop", json!(null)).await.ok();
    eventually("it drops the failing instance", async || answers("404").await).await;
}
