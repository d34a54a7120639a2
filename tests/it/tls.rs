//! TLS for clients, between servers, and to etcd.

use std::process::Command;

use floodwall_client::{ErrorKind, Status};
use floodwall_harness::{Backing, Certificates, Launch, Process, Server, eventually, free_port, on_both_stores};
use reqwest::Method;
use serde_json::json;

use crate::{launch, sdk};

async fn start_with_tls(launch: Launch, files: &Certificates) -> Server {
    let mut server =
        launch.env("FLOODWALL_TLS_CERT", &files.certificate()).env("FLOODWALL_TLS_KEY", &files.key()).spawn();
    server.url = server.url.replace("http://", "https://");
    server.admin = server.admin.over_tls(&files.ca());
    server.wait_until_ready().await;
    server
}

on_both_stores!(every_door_works_over_tls_and_follows_a_new_certificate);

async fn every_door_works_over_tls_and_follows_a_new_certificate(backing: Backing) {
    let files = Certificates::default();
    let server = start_with_tls(launch(&backing), &files).await;
    let client = sdk([&server.url]).ca(files.ca()).connect().await.unwrap();
    assert_eq!(server.run(&["id", "--ca", &files.ca()]).await.ok().lines().count(), 1);
    let from_windows = server.process.folder().join("ca.pem").display().to_string();
    let text = std::fs::read_to_string(files.ca()).unwrap().replace('\n', "\r\n");
    std::fs::write(&from_windows, format!("\u{feff}{text}")).unwrap();
    // The first goes through the SDK, and the second through REST.
    for command in ["id", "servers"] {
        server.run(&[command, "--ca", &from_windows]).await.ok();
        let refusal = server.run(&[command, "--ca", &files.key()]).await.stderr;
        assert!(refusal.contains("no PEM certificate"), "{refusal}");
    }
    let others = Certificates::default();
    let stranger = sdk([&server.url]).ca(others.ca());
    assert_eq!(
        stranger.timeout(std::time::Duration::from_millis(500)).connect().await.unwrap_err().kind,
        ErrorKind::Unavailable
    );

    std::fs::write(files.key(), "half written").unwrap();
    let alerts = async || server.admin.get("/alerts").await.text();
    eventually("the old certificate serves an alert", async || alerts().await.contains("certificate_unusable")).await;

    files.replace();
    let renewed = server.admin.over_tls(&files.ca());
    eventually("the new one is served", async || renewed.request(Method::GET, "//readyz").send().await.is_ok()).await;
    assert!(matches!(client.status(), Status::Connected { .. }));
    client.ids().next().await.unwrap();
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn servers_trust_each_other_through_the_store_alone() {
    let (backing, files) = (Backing::etcd().await, [Certificates::default(), Certificates::default()]);
    let (first, second) =
        (start_with_tls(launch(&backing), &files[0]).await, start_with_tls(launch(&backing), &files[1]).await);
    let client = sdk([&first.url]).ca(files[0].ca()).connect().await.unwrap();
    let listed = second.admin.get("/clients").await.ok();
    assert_eq!((&listed["items"][0]["id"], &listed["silent_servers"]), (&json!(client.id()), &json!([])));
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn etcd_is_reached_with_a_client_certificate_that_can_be_renewed() {
    let files = Certificates::default();
    let [url, health, peer] = ["https", "http", "http"].map(|scheme| format!("{scheme}://127.0.0.1:{}", free_port()));
    let mut command = Command::new("etcd");
    command.args(["--listen-client-urls", &url, "--advertise-client-urls", &url, "--listen-metrics-urls", &health]);
    command.args([
        "--listen-peer-urls",
        &peer,
        "--initial-advertise-peer-urls",
        &peer,
        "--initial-cluster",
        &format!("default={peer}"),
    ]);
    command.args([
        "--cert-file",
        &files.certificate(),
        "--key-file",
        &files.key(),
        "--client-cert-auth",
        "--trusted-ca-file",
        &files.ca(),
    ]);
    let mut etcd = Process::spawn(command);
    etcd.wait_for_http(&format!("{health}/health")).await;

    let trusting = || launch(&Backing::Embedded).env("FLOODWALL_ETCD", &url).env("FLOODWALL_ETCD_CA", &files.ca());
    assert!(!trusting().spawn().process.wait().await.success(), "etcd wants a certificate");
    let server = trusting()
        .env("FLOODWALL_ETCD_CERT", &files.certificate())
        .env("FLOODWALL_ETCD_KEY", &files.key())
        .start()
        .await;
    server.token("viewer").await;

    files.replace();
    etcd.respawn(|_| {});
    let mut names = (0..).map(|n| json!({"name": format!("token-{n}"), "role": "viewer"}));
    eventually("writes work again", async || server.admin.post("/tokens", names.next().unwrap()).await.status == 201)
        .await;
}
