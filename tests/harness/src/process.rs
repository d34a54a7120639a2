//! A child process with a scratch folder and a log.

use std::fs::File;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};
use tempfile::TempDir;

use crate::eventually;

/// A loopback port that nothing listens on. It lies below the range that the kernel hands out, so it is
/// still free when a server restarts.
pub fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU32> = LazyLock::new(|| std::process::id().wrapping_mul(7919).into());
    let candidates = std::iter::repeat_with(|| 10_000 + (NEXT.fetch_add(1, Ordering::Relaxed) % 20_000) as u16);
    // Binding would be the plain check, but a child forked meanwhile would hold the port until its `exec`.
    candidates.take(20_000).find(|port| std::net::TcpStream::connect(("127.0.0.1", *port)).is_err()).unwrap()
}

/// A running program. It is killed when dropped, and the end of its log is shown if the test has failed.
pub struct Process {
    command: Command,
    child: Child,
    folder: TempDir,
}

impl Process {
    /// Runs `command` in a new scratch folder, with its output going to the log.
    pub fn spawn(mut command: Command) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let log = File::options().create(true).append(true).open(folder.path().join("log")).unwrap();
        command.current_dir(folder.path()).stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log);
        let child = command.spawn().unwrap_or_else(|cause| panic!("cannot run {:?}: {cause}", command.get_program()));
        Self { command, child, folder }
    }

    /// Kills it if need be, and runs it again in the same folder, after `change` to its command.
    pub fn respawn(&mut self, change: impl FnOnce(&mut Command)) {
        self.kill();
        change(&mut self.command);
        self.child = self.command.spawn().unwrap();
    }

    /// Its process ID.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Its working folder.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// All that it has printed, over all its runs.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.folder().join("log")).unwrap()).into_owned()
    }

    /// Sends it a signal.
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// `kill -9`, and waits for the end.
    pub fn kill(&mut self) {
        drop(self.child.kill());
        drop(self.child.wait());
    }

    /// How it ended, if it has.
    pub fn ended(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    /// Waits for it to end by itself.
    pub async fn wait(&mut self) -> ExitStatus {
        eventually("the process ends", async || self.ended().is_some()).await;
        self.ended().unwrap()
    }

    /// Waits until a `GET` of `url` succeeds. Panics if the process ends first.
    pub async fn wait_for_http(&mut self, url: &str) {
        let http = crate::rest::http_client(None);
        eventually(url, async || {
            assert_eq!(self.ended(), None, "{:?} has ended", self.command.get_program());
            http.get(url).send().await.is_ok_and(|reply| reply.status().is_success())
        })
        .await;
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let last: Vec<_> = log.lines().rev().take(25).collect();
            eprintln!("--- the log of {:?} ends:", self.command.get_program());
            last.iter().rev().for_each(|line| eprintln!("{line:.400}"));
        }
    }
}
