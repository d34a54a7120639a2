//! The real `floodwall` binary, as a server and as a command.

use std::ffi::OsString;
use std::process::{Command, Stdio};

use serde_json::json;

use crate::{Etcd, Process, Rest, Signal, eventually, free_port};

/// The admin token of every server started here.
pub const ADMIN_TOKEN: &str = "admin-token-for-tests";

/// The store that servers run on.
pub enum Backing {
    /// Each server has its own, in its scratch folder.
    Embedded,
    /// All servers share this etcd.
    Etcd(Etcd),
}

impl Backing {
    /// A new etcd of one member.
    pub async fn etcd() -> Self {
        Self::Etcd(Etcd::start(1, &[]).await)
    }

    /// Whether several servers can share it.
    pub fn is_shared(&self) -> bool {
        matches!(self, Self::Etcd(_))
    }
}

/// How to start a server.
#[must_use]
pub struct Launch {
    binary: OsString,
    wrapper: Vec<String>,
    settings: Vec<(String, String)>,
}

impl Launch {
    /// Runs `binary` on `backing`, on a free port, with [`ADMIN_TOKEN`].
    pub fn new(binary: impl Into<OsString>, backing: &Backing) -> Self {
        let port = free_port();
        let launch = Self { binary: binary.into(), wrapper: Vec::new(), settings: Vec::new() }
            .env("FLOODWALL_LISTEN", &format!("127.0.0.1:{port}"))
            .env("FLOODWALL_NODE", &format!("node-{port}"))
            .env("FLOODWALL_ADMIN_TOKEN", ADMIN_TOKEN);
        match backing {
            Backing::Embedded => launch,
            Backing::Etcd(etcd) => launch.env("FLOODWALL_ETCD", &etcd.urls.join(",")),
        }
    }

    /// Sets a variable, which is how each flag is given. The last value counts.
    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.settings.push((name.into(), value.into()));
        self
    }

    /// Loads `library` into the server, beside any others.
    pub(crate) fn preload(self, library: &str) -> Self {
        let others = self.settings.iter().rfind(|(name, _)| name == "LD_PRELOAD").map_or("", |(_, value)| value);
        let all = format!("{others} {library}");
        self.env("LD_PRELOAD", &all)
    }

    /// Runs the server through a program that replaces itself with it, such as `taskset`.
    pub fn through(self, wrapper: &[&str]) -> Self {
        Self { wrapper: wrapper.iter().map(|word| (*word).to_owned()).collect(), ..self }
    }

    /// Starts the server without waiting for it, for tests of a start that fails.
    pub fn spawn(self) -> Server {
        let (_, listen) = self.settings.iter().rfind(|(name, _)| name == "FLOODWALL_LISTEN").unwrap();
        let url = format!("http://{listen}");
        let mut words = self.wrapper.into_iter().map(OsString::from).chain([self.binary.clone(), "serve".into()]);
        let mut command = isolated(words.next().unwrap());
        command.args(words).envs(self.settings);
        Server {
            process: Process::spawn(command),
            admin: Rest::anonymous(&url).with_token(ADMIN_TOKEN),
            url,
            binary: self.binary,
        }
    }

    /// Starts the server, and waits until it is ready.
    pub async fn start(self) -> Server {
        let mut server = self.spawn();
        server.wait_until_ready().await;
        server
    }
}

/// A command that sees none of the developer's own `FLOODWALL_*` variables.
fn isolated(program: OsString) -> Command {
    let mut command = Command::new(program);
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("FLOODWALL_")) {
        command.env_remove(name);
    }
    command
}

/// A running server.
pub struct Server {
    /// Its process, to kill, pause or read the log of.
    pub process: Process,
    /// Where it serves.
    pub url: String,
    /// Calls it with the admin token.
    pub admin: Rest,
    binary: OsString,
}

/// What a command left behind.
#[derive(Debug)]
pub struct Output {
    /// Its exit code, or -1 after a signal.
    pub code: i32,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

impl Output {
    /// Runs `command` to its end.
    pub async fn of(command: Command) -> Self {
        let output = tokio::process::Command::from(command).kill_on_drop(true).output().await.unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self { code: output.status.code().unwrap_or(-1), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    /// Asserts success, and returns the standard output.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, 0, "{self:?}");
        self.stdout
    }
}

impl Server {
    /// Waits until it answers `/readyz`.
    pub async fn wait_until_ready(&mut self) {
        eventually("the server is ready", async || {
            assert_eq!(self.process.ended(), None, "the server has ended");
            self.admin
                .request(reqwest::Method::GET, "//readyz")
                .send()
                .await
                .is_ok_and(|reply| reply.status().is_success())
        })
        .await;
    }

    /// Stops it with SIGTERM, and asserts a clean exit.
    pub async fn stop(&mut self) {
        self.process.signal(Signal::TERM);
        assert!(self.process.wait().await.success());
    }

    /// Starts it again on the same port and data, after `kill -9` if it still runs.
    pub async fn restart(&mut self) {
        self.process.respawn(|_| {});
        self.wait_until_ready().await;
    }

    /// Starts it again, asserts that it refuses to, and returns what it said.
    pub async fn refused_start(&mut self) -> String {
        self.process.kill();
        let said_before = self.process.log().len();
        self.process.respawn(|_| {});
        assert_eq!(self.process.wait().await.code(), Some(1));
        self.process.log().split_off(said_before)
    }

    /// Makes a token named after its role.
    pub async fn token(&self, role: &str) -> String {
        self.admin.post("/tokens", json!({"name": role, "role": role})).await.ok()["token"].as_str().unwrap().to_owned()
    }

    /// A `floodwall` command aimed at this server, with the admin token.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = isolated(self.binary.clone());
        command
            .args(arguments)
            .env("FLOODWALL_URL", &self.url)
            .env("FLOODWALL_TOKEN", ADMIN_TOKEN)
            .stdin(Stdio::null());
        command
    }

    /// Runs a `floodwall` command against this server.
    pub async fn run(&self, arguments: &[&str]) -> Output {
        Output::of(self.command(arguments)).await
    }
}
