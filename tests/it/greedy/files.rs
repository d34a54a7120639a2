//! Connections and health checks, under a limit on open files.

use floodwall_harness::{Backing, Rest, Server, eventually};
use rustix::process::{Pid, Resource, Rlimit, prlimit};
use serde_json::json;

use super::*;

const FILES: u64 = 256;

/// It probes its own port each second, as that of instance `a`.
async fn probing_server() -> Server {
    let server = limited(&Backing::Embedded, &format!("-n {FILES}")).env("FLOODWALL_LOG", "debug").start().await;
    let address = server.url.trim_start_matches("http://");
    let check = json!({"protocol": "tcp", "interval": "1s", "timeout": "50s"});
    server.admin.put("/services/a/instances/a", json!({"address": address, "ttl": "1h", "check": check})).await.ok();
    await_probes(&server).await;
    server
}

/// Waits for a probe that starts after now, and asserts that none has ever failed.
async fn await_probes(server: &Server) {
    let probes = async || server.admin.metric("floodwall_registry_probes_total").await;
    let before = probes().await;
    eventually("it has probed", async || probes().await > before + 1.0).await;
    assert_eq!(server.admin.metric("floodwall_registry_failed_probes_total").await, 0.0);
}

#[tokio::test]
async fn idle_connections_give_way_and_leave_files_for_the_servers_own_work() {
    let server = probing_server().await;
    let (modest, greedy) = (server.token("service").await, server.token("viewer").await);
    let mut long_poll = connect(&server).await;
    send(&mut long_poll, &modest, "GET /api/v1/switches/a?after=0&wait=5m", 0).await;
    eventually("it is held", async || memory_in_calls(&server.admin).await > 0).await;

    let mut idle = Vec::new();
    for _ in 0..FILES {
        idle.push(connect(&server).await);
        idle.push(leave_unread(&server, &greedy, "/api/v1/servers").await.1);
    }
    assert_eq!(Rest::anonymous(&server.url).get("//healthz").await.status, 200);
    await_probes(&server).await;
    server.admin.put("/switches/a", json!({"degraded": true})).await.ok();
    assert_eq!(status(&mut long_poll).await, 200);
    assert!(server.admin.metric("floodwall_refused_connections_total").await > FILES as f64);
    assert_eq!(server.admin.metric("floodwall_registry_skipped_probes_total").await, 0.0);
}

#[tokio::test]
#[cfg(target_os = "linux")]
async fn a_probe_that_the_server_has_no_file_for_says_nothing() {
    let server = probing_server().await;
    let allow = |files| {
        let limit = Rlimit { current: Some(files), maximum: Some(FILES) };
        prlimit(Pid::from_raw(server.process.id() as i32), Resource::Nofile, limit).unwrap();
    };
    allow(0);
    eventually("a probe finds no file", async || server.process.log().contains("cannot run a health check")).await;
    allow(FILES);
    await_probes(&server).await;
    assert!(server.admin.metric("floodwall_registry_skipped_probes_total").await > 0.0);
}
