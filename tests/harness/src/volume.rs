//! A small volume that really fills: a tmpfs, in a mount namespace that needs no root.

use std::path::PathBuf;
use std::process::Command;

use crate::{Process, eventually};

/// It lasts until it is dropped.
pub struct Volume(Process);

impl Volume {
    /// A volume of this many MiB.
    pub async fn of(mebibytes: u32) -> Self {
        let script = format!("mkdir v && mount -t tmpfs -o size={mebibytes}m none v && echo mounted && exec sleep 1h");
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-c", &script]);
        let mut process = Process::spawn(command);
        eventually("the volume is mounted", async || {
            assert_eq!(process.ended(), None, "{}", process.log());
            process.log().contains("mounted")
        })
        .await;
        Self(process)
    }

    /// Where `name` lies on it, for any process of this user.
    pub fn path(&self, name: &str) -> PathBuf {
        format!("/proc/{}/cwd/v/{name}", self.0.id()).into()
    }
}
