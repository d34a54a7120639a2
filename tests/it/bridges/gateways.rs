//! Real nginx and Traefik, on the shipped configs with only the addresses and the token filled in.

use std::net::IpAddr;
use std::path::Path;
use std::process::Command;

use floodwall_harness::{Backing, Process, Reply, Server, eventually, free_port};

use super::{backend, degrade, deny, in_workspace, limit};
use crate::start;

/// Copies the files of a folder of the workspace into `to`, with each text of `filled_in` replaced.
pub(super) fn install(folder: &str, to: &Path, filled_in: &[(&str, String)]) {
    std::fs::create_dir_all(to).unwrap();
    for file in std::fs::read_dir(in_workspace(folder)).unwrap().map(Result::unwrap).filter(|it| it.path().is_file()) {
        let text = std::fs::read_to_string(file.path()).unwrap();
        let text = filled_in.iter().fold(text, |text, (shipped, own)| text.replace(shipped, own));
        std::fs::write(to.join(file.file_name()), text).unwrap();
    }
}

/// nginx as one process, on the `nginx.conf` in `folder`.
pub(super) fn nginx(folder: &Path) -> Process {
    let mut command = Command::new("nginx");
    command.arg("-p").arg(folder).args(["-c", "nginx.conf", "-e", "stderr", "-g", "daemon off; master_process off;"]);
    Process::spawn(command)
}

/// An HTTP client at 127.0.0.`host`.
pub(super) fn visitor(host: u8) -> reqwest::Client {
    let builder = reqwest::Client::builder().no_proxy().tls_certs_only([]);
    builder.local_address(IpAddr::from([127, 0, 0, host])).build().unwrap()
}

/// Installs a gateway's files in the server's folder, and returns the URL that it will serve.
async fn configure(server: &Server, gateway: &str, token: &str) -> String {
    let port = free_port();
    let filled_in = [
        ("127.0.0.1:8080", format!("127.0.0.1:{port}")),
        ("127.0.0.1:8081", format!("127.0.0.1:{}", backend("the shop").await)),
        ("127.0.0.1:7419", format!("127.0.0.1:{}", free_port())),
        ("127.0.0.1:7420", server.url.replace("http://", "")),
        ("SERVICE_TOKEN", token.into()),
        ("routes.yml", server.process.folder().join("routes.yml").display().to_string()),
    ];
    install(&format!("deploy/gateways/{gateway}"), server.process.folder(), &filled_in);
    format!("http://127.0.0.1:{port}")
}

async fn guards_the_shop(mut server: Server, mut gateway: Process, url: &str) {
    let visit = async |host, path: &str, headers: &[(&str, &str)]| {
        let request = visitor(host).post(format!("{url}{path}")).bearer_auth("the end user's own").body("an order");
        Reply::to(headers.iter().fold(request, |request, (name, value)| request.header(*name, *value))).await
    };
    gateway.wait_for_http(url).await;
    deny(&server, "site", "127.0.0.9").await;
    eventually("it denies by address", async || visit(9, "/", &[]).await.status == 403).await;
    let forged = [("x-forwarded-for", "192.0.2.1"), ("x-real-ip", "192.0.2.1"), ("floodwall-token", "forged")];
    assert_eq!(visit(9, "/", &forged).await.status, 403);

    limit(&server, "api", 1).await;
    let with_key = async |host, key| visit(host, "/api/orders", &[("x-api-key", key)]).await.status;
    assert_eq!([with_key(2, "a").await, with_key(3, "a").await, with_key(3, "b").await], [200, 429, 200]);
    degrade(&server, "api", true).await;
    assert_eq!(with_key(2, "c").await, 503);

    limit(&server, "site", 1).await;
    assert_eq!(visit(4, "/", &[]).await.text(), "the shop");
    let refused = visit(4, "/?resource=other", &forged).await;
    assert_eq!(refused.status, 429);
    assert!(refused.header("retry-after").unwrap().parse::<u32>().unwrap() > 3000);
    assert_eq!(visit(5, "/", &forged).await.status, 200);

    server.process.kill();
    eventually("traffic goes through with Floodwall down", async || visit(9, "/", &[]).await.text() == "the shop")
        .await;
    server.restart().await;
    eventually("it checks again", async || visit(9, "/", &[]).await.status == 403).await;
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn nginx_limits_denies_and_fails_open() {
    let server = start(&Backing::Embedded).await;
    let url = configure(&server, "nginx", &server.token("service").await).await;
    let gateway = nginx(server.process.folder());
    guards_the_shop(server, gateway, &url).await;
}

#[tokio::test]
#[ignore = "needs traefik"]
async fn traefik_limits_denies_and_fails_open() {
    let server = start(&Backing::Embedded).await;
    let token = server.token("service").await;
    let url = configure(&server, "traefik", &token).await;
    let mut command = Command::new("traefik");
    command.arg("--configFile").arg(server.process.folder().join("traefik.yml")).env("FLOODWALL_TOKEN", token);
    guards_the_shop(server, Process::spawn(command), &url).await;
}
