//! A real etcd cluster, from the `etcd` on `PATH`.

use std::process::Command;

use serde_json::{Value, json};

use crate::{PeerLinks, Process, Reply, Rest, free_port, shell};

/// A running etcd cluster.
pub struct Etcd {
    /// The members' processes, to kill, pause or respawn.
    pub members: Vec<Process>,
    /// The members' client URLs.
    pub urls: Vec<String>,
    /// The paths between the members.
    pub links: PeerLinks,
}

fn new_url() -> String {
    format!("http://127.0.0.1:{}", free_port())
}

/// The flags that make a process member `n` of the cluster whose members have `peer_urls`.
fn membership(n: usize, peer_urls: &[String]) -> String {
    let cluster: Vec<_> = peer_urls.iter().enumerate().map(|(n, url)| format!("m{n}={url}")).collect();
    format!(
        "--name m{n} --data-dir data --initial-advertise-peer-urls {} --initial-cluster {}",
        peer_urls[n],
        cluster.join(",")
    )
}

fn member(mut command: Command, membership: &str, url: &str, listens_to_peers: &str) -> Process {
    command.args(membership.split(' ')).args(["--logger", "zap", "--log-level", "error"]);
    command.args(["--listen-client-urls", url, "--advertise-client-urls", url, "--listen-peer-urls", listens_to_peers]);
    Process::spawn(command)
}

impl Etcd {
    /// Starts `size` members, each with `flags` added, and waits for a leader.
    pub async fn start(size: usize, flags: &[&str]) -> Self {
        Self::start_with(size, flags, || Command::new("etcd")).await
    }

    /// As [`Self::start`], through a command of the caller's that ends in `etcd`.
    pub async fn start_with(size: usize, flags: &[&str], etcd: impl Fn() -> Command) -> Self {
        let [urls, peer_urls] = [(); 2].map(|()| (0..size).map(|_| new_url()).collect::<Vec<_>>());
        let links = PeerLinks::between(&peer_urls).await;
        let members = (0..size).map(|n| {
            let mut command = etcd();
            command.args(flags);
            member(command, &membership(n, &links.urls), &urls[n], &peer_urls[n])
        });
        let mut etcd = Self { members: members.collect(), urls, links };
        etcd.wait_until_healthy().await;
        etcd
    }

    /// Adds a member that only learns, and waits until it answers.
    pub async fn add_learner(&mut self) {
        let (url, peer_url, mut command) = (new_url(), new_url(), Command::new("etcd"));
        self.call("cluster/member/add", json!({"peerURLs": [peer_url], "isLearner": true})).await;
        command.arg("--initial-cluster-state=existing");
        let peer_urls = [&self.links.urls[..], std::slice::from_ref(&peer_url)].concat();
        let mut learner = member(command, &membership(self.members.len(), &peer_urls), &url, &peer_url);
        learner.wait_for_http(&format!("{url}/version")).await;
        self.members.push(learner);
        self.urls.push(url);
    }

    /// Waits until every member has a leader.
    pub async fn wait_until_healthy(&mut self) {
        for (member, url) in self.members.iter_mut().zip(&self.urls) {
            member.wait_for_http(&format!("{url}/health")).await;
        }
    }

    /// Calls etcd's JSON gateway, as in `call("lease/leases", json!({}))`. Its numbers are strings.
    pub async fn call(&self, method: &str, body: Value) -> Value {
        self.try_call(method, body).await.ok()
    }

    /// As [`Self::call`], whether or not it succeeds.
    pub async fn try_call(&self, method: &str, body: Value) -> Reply {
        Rest::anonymous(&self.urls[0]).post(&format!("//v3/{method}"), body).await
    }

    /// As [`Rest::metric`], of the first member.
    pub async fn metric(&self, series: &str) -> f64 {
        Rest::anonymous(&self.urls[0]).metric(series).await
    }

    /// Keeps a snapshot, and a copy of each member's data, to go back to. The members restart for it.
    pub async fn save(&mut self) {
        self.wait_for_quorum().await;
        let mut client = etcd_client::Client::connect(&self.urls[..1], None).await.unwrap();
        let (mut parts, mut snapshot) = (client.snapshot().await.unwrap(), Vec::new());
        while let Some(part) = parts.message().await.unwrap() {
            snapshot.extend(part.blob());
        }
        std::fs::write(self.members[0].folder().join("snapshot"), snapshot).unwrap();
        self.restart_after(|_| "rm -rf saved && cp -a data saved".into()).await;
    }

    /// Returns to the state of [`Self::save`], as a rollback of the members' volumes does.
    pub async fn go_back(&mut self) {
        self.restart_after(|_| "rm -r data && cp -a saved data".into()).await;
    }

    /// Returns to the state of [`Self::save`] by `etcdutl snapshot restore`, with `flags` added.
    pub async fn restore_snapshot(&mut self, flags: &str) {
        let (peer_urls, snapshot) = (self.links.urls.clone(), self.members[0].folder().join("snapshot"));
        let restore = format!("etcdutl snapshot restore {} {flags}", snapshot.display());
        self.restart_after(|n| format!("rm -r data && {restore} {} >>log 2>&1", membership(n, &peer_urls))).await;
    }

    async fn restart_after(&mut self, script: impl Fn(usize) -> String) {
        self.members.iter_mut().for_each(Process::kill);
        for (n, member) in self.members.iter_mut().enumerate() {
            shell(member.folder(), &script(n));
            member.respawn(|_| {});
        }
        self.wait_until_healthy().await;
    }
}
