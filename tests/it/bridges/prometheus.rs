//! Prometheus finds instances by `http_sd`, and by `consul_sd`.

use std::process::Command;

use floodwall_harness::{Backing, Process, Rest, eventually, free_port};
use serde_json::json;

use super::{backend, register};
use crate::start;

#[tokio::test]
async fn each_instance_is_a_target_with_valid_labels() {
    let server = start(&Backing::Embedded).await;
    let instance = json!({"address": "[::1]:80", "ttl": "1h", "zone": "z1", "metadata": {"git.ref-é": "a\"b"}});
    server.admin.put("/services/web/instances/1", instance).await.ok();
    register(&server, json!({"Name": "db", "Port": 5432, "Tags": ["a", "b"], "Check": {"TTL": "1h"}})).await;

    let all = server.admin.get("/prometheus/targets").await.ok();
    let (db, web) = (&all[0]["labels"], &all[1]["labels"]);
    assert_eq!([&db["__meta_floodwall_state"], &db["__meta_floodwall_tags"]], ["suspect", ",a,b,"]);
    assert_eq!([&web["__meta_floodwall_zone"], &web["__meta_floodwall_metadata_git_ref__"]], ["z1", "a\"b"]);
    assert_eq!(all[1]["targets"], json!(["[::1]:80"]));
    assert_eq!(server.admin.get("/prometheus/targets?service=web&service=none").await.ok(), json!([all[1]]));
    assert_eq!(server.admin.get("/prometheus/targets?servce=web").await.problem(400)["field"], "query");
}

#[tokio::test]
#[ignore = "needs prometheus"]
async fn prometheus_program_scrapes_what_it_finds_either_way_and_drops_what_leaves() {
    let (server, port) = (start(&Backing::Embedded).await, free_port());
    register(&server, json!({"Name": "web", "Port": backend("orders 1\n").await})).await;
    let token = server.token("viewer").await;
    let service_from = |label: &str| json!([{"source_labels": [label], "target_label": "service"}]);
    let config = json!({"global": {"scrape_interval": "1s"}, "scrape_configs": [
        {"job_name": "consul", "relabel_configs": service_from("__meta_consul_service"),
         "consul_sd_configs": [{"server": server.url, "token": token, "refresh_interval": "1s"}]},
        {"job_name": "http", "relabel_configs": service_from("__meta_floodwall_service"),
         "http_sd_configs": [{"url": format!("{}/api/v1/prometheus/targets", server.url),
                              "authorization": {"type": "Bearer", "credentials": token}, "refresh_interval": "1s"}]},
    ]});
    let file = server.process.folder().join("prometheus.yml");
    std::fs::write(&file, config.to_string()).unwrap();
    let mut command = Command::new("prometheus");
    command
        .arg("--config.file")
        .arg(file)
        .args(["--storage.tsdb.path=data", &format!("--web.listen-address=127.0.0.1:{port}")]);
    let (mut prometheus, url) = (Process::spawn(command), format!("http://127.0.0.1:{port}"));
    prometheus.wait_for_http(&format!("{url}/-/ready")).await;

    let api = Rest::anonymous(&url);
    let scraped = async || {
        let targets = api.get("/targets").await.ok()["data"]["activeTargets"].take();
        targets.as_array().unwrap().iter().filter(|it| it["health"] == "up" && it["labels"]["service"] == "web").count()
    };
    eventually("both jobs scrape it", async || scraped().await == 2).await;
    server.admin.put("//v1/agent/service/deregister/web", json!(null)).await.ok();
    eventually("both jobs drop it", async || scraped().await == 0).await;
}
