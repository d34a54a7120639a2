//! r-nacos, Consul and Redis, from `PATH`, on loopback and with their own token checks off.

use anyhow::Result;
use bytes::Bytes;
use floodwall_harness::{Process, eventually, free_port, start_consul};
use http::{HeaderValue, Method, Request, header};
use http_body_util::Full;

use crate::load::{self, Http};
use crate::redis::Redis;
use crate::stage::on_server_core;

pub(crate) struct Peer {
    pub(crate) process: Process,
    pub(crate) url: String,
}

/// A request with a form body, as r-nacos takes them.
pub(crate) fn form(method: Method, path: &str, body: String) -> Request<Full<Bytes>> {
    let mut request = load::request(method, path, body);
    request.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/x-www-form-urlencoded"));
    request
}

impl Peer {
    pub(crate) async fn rnacos() -> Result<Self> {
        let mut command = on_server_core("rnacos");
        let port = free_port();
        command.envs([("RNACOS_SDK_HOST", "127.0.0.1"), ("RNACOS_CONSOLE_HOST", "127.0.0.1")]);
        command.envs([("RNACOS_DATA_DIR", "data"), ("RUST_LOG", "warn"), ("RNACOS_HTTP_PORT", &port.to_string())]);
        command.envs(["RNACOS_GRPC_PORT", "RNACOS_HTTP_CONSOLE_PORT"].map(|name| (name, free_port().to_string())));
        command
            .envs([("RNACOS_NAMING_HEALTH_TIMEOUT_SECOND", "3600"), ("RNACOS_NAMING_INSTANCE_TIMEOUT_SECOND", "7200")]);
        let url = format!("http://127.0.0.1:{port}");
        let write = || form(Method::POST, "/nacos/v1/cs/configs", "dataId=ready&group=g&content=yes".into());
        let mut peer = Self { process: Process::spawn(command), url };
        // On one core, a first start sometimes accepts writes and stores nothing. Another start mends that.
        let mut tried = std::time::Instant::now();
        eventually("r-nacos keeps a write", async || {
            if tried.elapsed().as_secs() >= 5 {
                std::fs::remove_dir_all(peer.process.folder().join("data")).ok();
                peer.process.respawn(|_| {});
                tried = std::time::Instant::now();
            }
            peer.keeps(write(), "/nacos/v1/cs/configs?dataId=ready&group=g").await.unwrap_or(false)
        })
        .await;
        Ok(peer)
    }

    pub(crate) async fn consul() -> Result<Self> {
        let (process, url) = start_consul(on_server_core("consul")).await;
        let peer = Self { process, url };
        let write = || load::request(Method::PUT, "/v1/kv/ready", "yes");
        eventually("Consul keeps a write", async || peer.keeps(write(), "/v1/kv/ready?raw").await.unwrap_or(false))
            .await;
        Ok(peer)
    }

    /// Keeps nothing on disk, unless `flags` say so.
    pub(crate) async fn redis(flags: &[&str]) -> Result<Self> {
        let (mut command, port) = (on_server_core("redis-server"), free_port());
        command.args(["--bind", "127.0.0.1", "--port", &port.to_string(), "--save", ""]).args(flags);
        let peer = Self { process: Process::spawn(command), url: format!("redis://127.0.0.1:{port}") };
        let ping = async || Redis::connect(&peer.url).await?.call(&["PING"]).await;
        eventually("Redis answers", async || ping().await.is_ok()).await;
        Ok(peer)
    }

    async fn keeps(&self, write: Request<Full<Bytes>>, read: &str) -> Result<bool> {
        let http = Http::connect(&self.url).await?;
        http.send(write).await?;
        Ok(http.get(read).await?.body() == "yes")
    }
}
