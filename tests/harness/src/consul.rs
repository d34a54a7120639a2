//! A real Consul, to compare with.

use std::process::Command;

use crate::{Process, free_port};

/// Runs `consul` as a lone server on loopback, with no token checks or update check. Returns its URL too.
pub async fn start_consul(mut consul: Command) -> (Process, String) {
    let [http, server, serf] = [(); 3].map(|()| free_port());
    consul.args(["agent", "-server", "-bootstrap-expect=1", "-node=n1", "-data-dir=data", "-log-level=warn"]);
    consul.args(["-bind=127.0.0.1", "-client=127.0.0.1", "-hcl"]).arg(format!(
        "disable_update_check=true ports{{http={http} server={server} serf_lan={serf} serf_wan=-1 dns=-1 grpc=-1}} \
         limits{{http_max_conns_per_client=20000}} performance{{raft_multiplier=1}}"
    ));
    let (mut process, url) = (Process::spawn(consul), format!("http://127.0.0.1:{http}"));
    process.wait_for_http(&format!("{url}/v1/kv/?keys&consistent")).await;
    (process, url)
}
