//! A real etcd cluster, from the `etcd` on `PATH`.

use std::process::Command;

use serde_json::{Value, json};

use crate::{Process, Rest, free_port};

/// A running etcd cluster.
pub struct Etcd {
    /// The members' processes, to kill, pause or respawn.
    pub members: Vec<Process>,
    /// The members' client URLs.
    pub urls: Vec<String>,
}

impl Etcd {
    /// Starts `size` members, each with `flags` added, and waits for a leader.
    pub async fn start(size: usize, flags: &[&str]) -> Self {
        Self::start_with(size, flags, || Command::new("etcd")).await
    }

    /// As [`Self::start`], through a command of the caller's that ends in `etcd`.
    pub async fn start_with(size: usize, flags: &[&str], etcd: impl Fn() -> Command) -> Self {
        let new_urls = || (0..size).map(|_| format!("http://127.0.0.1:{}", free_port())).collect::<Vec<_>>();
        let (urls, peer_urls) = (new_urls(), new_urls());
        let cluster: Vec<_> = peer_urls.iter().enumerate().map(|(n, url)| format!("m{n}={url}")).collect();
        let members = (0..size).map(|n| {
            let mut command = etcd();
            command.args(["--name", &format!("m{n}"), "--data-dir", "data", "--logger", "zap", "--log-level", "error"]);
            command.args(["--listen-client-urls", &urls[n], "--advertise-client-urls", &urls[n]]);
            command.args(["--listen-peer-urls", &peer_urls[n], "--initial-advertise-peer-urls", &peer_urls[n]]);
            command.args(["--initial-cluster", &cluster.join(",")]).args(flags);
            Process::spawn(command)
        });
        let mut etcd = Self { members: members.collect(), urls };
        etcd.wait_until_healthy().await;
        etcd
    }

    /// Waits until every member has a leader.
    pub async fn wait_until_healthy(&mut self) {
        for (member, url) in self.members.iter_mut().zip(&self.urls) {
            member.wait_for_http(&format!("{url}/health")).await;
        }
    }

    /// Calls etcd's JSON gateway, as in `call("lease/leases", json!({}))`. Its numbers are strings.
    pub async fn call(&self, method: &str, body: Value) -> Value {
        Rest::anonymous(&self.urls[0]).post(&format!("//v3/{method}"), body).await.ok()
    }

    /// Keeps a copy of each member's data, for [`Self::go_back`]. The members restart for it.
    pub async fn save(&mut self) {
        self.copy_data("data", "saved").await;
    }

    /// Returns to the state of [`Self::save`], as a restore of etcd's own snapshot does.
    pub async fn go_back(&mut self) {
        self.copy_data("saved", "data").await;
    }

    async fn copy_data(&mut self, from: &str, to: &str) {
        self.members.iter_mut().for_each(Process::kill);
        for member in &mut self.members {
            std::fs::remove_dir_all(member.folder().join(to)).ok();
            assert!(Command::new("cp").args(["-a", from, to]).current_dir(member.folder()).status().unwrap().success());
            member.respawn(|_| {});
        }
        self.wait_until_healthy().await;
    }

    /// Makes etcd forget all revisions but the newest.
    pub async fn compact(&self) {
        let revision = self.call("kv/range", json!({"key": "AA=="})).await["header"]["revision"].clone();
        self.call("kv/compaction", json!({"revision": revision, "physical": true})).await;
    }
}
