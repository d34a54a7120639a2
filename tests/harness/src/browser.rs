//! Real headless Chromium, driven through the `chromedriver` on `PATH`.

use std::ops::Deref;
use std::os::unix::process::CommandExt;
use std::process::Command;

use fantoccini::elements::Element;
use fantoccini::error::CmdError;
use fantoccini::{Client, ClientBuilder, Locator};
use hyper_util::client::legacy::connect::HttpConnector;
use rustix::process::{Pid, Signal, geteuid, kill_process_group};
use serde_json::json;

use crate::{Process, Rest, eventually, free_port};

/// One browser window.
pub struct Browser {
    client: Client,
    driver_url: String,
    driver: Process,
}

/// Repeats `command` until it succeeds, since a page that loads meanwhile fails any command.
async fn once_settled<T>(what: &str, command: impl AsyncFn() -> Result<T, CmdError>) -> T {
    let mut answer = None;
    eventually(what, async || {
        answer = command().await.ok();
        answer.is_some()
    })
    .await;
    answer.unwrap()
}

impl Browser {
    /// Opens a window with an empty profile.
    pub async fn open() -> Self {
        let port = free_port();
        let mut command = Command::new("chromedriver");
        command.arg(format!("--port={port}")).process_group(0);
        let mut driver = Process::spawn(command);
        let driver_url = format!("http://127.0.0.1:{port}");
        driver.wait_for_http(&format!("{driver_url}/status")).await;

        let profile = format!("--user-data-dir={}", driver.folder().join("profile").display());
        let mut flags = vec!["--headless", "--disable-gpu", "--no-first-run", "--window-size=1200,800", &profile];
        flags.extend([
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--disable-quic",
        ]);
        flags.push("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1");
        if geteuid().is_root() {
            // Chromium will not start as root with its sandbox on.
            flags.push("--no-sandbox");
        }
        let wanted = json!({"goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": {"browser": "SEVERE"}});
        let mut builder = ClientBuilder::new(HttpConnector::new());
        let client = builder.capabilities(wanted.as_object().unwrap().clone()).connect(&driver_url).await.unwrap();
        Self { client, driver_url, driver }
    }

    /// Waits for the element at `xpath`.
    pub async fn element(&self, xpath: &str) -> Element {
        once_settled(xpath, async || self.client.find(Locator::XPath(xpath)).await).await
    }

    /// Waits for the field whose label reads `label`.
    pub async fn field(&self, label: &str) -> Element {
        self.element(&format!("//*[@id=//label[normalize-space()='{label}']/@for]")).await
    }

    /// Waits for the link or button that reads `text`, and clicks it.
    pub async fn click(&self, text: &str) {
        self.press(&format!("//*[self::a or self::button][normalize-space()='{text}']")).await;
    }

    /// Clicks what a live update may move, or a toast may cover, at that very moment.
    pub async fn press(&self, xpath: &str) {
        eventually(xpath, async || self.element(xpath).await.click().await.is_ok()).await;
    }

    /// Signs in to the dashboard at `url`.
    pub async fn sign_in(&self, url: &str, token: &str) {
        self.client.goto(url).await.unwrap();
        self.field("Token").await.send_keys(token).await.unwrap();
        self.click("Sign in").await;
        self.element("//nav").await;
    }

    /// The text that the page shows.
    pub async fn text(&self) -> String {
        let read = async || self.client.execute("return document.body.innerText", Vec::new()).await;
        once_settled("the page's text", read).await.as_str().unwrap().to_owned()
    }

    /// The errors in the console since the last call.
    pub async fn console_errors(&self) -> Vec<String> {
        let path = format!("//session/{}/se/log", self.client.session_id().await.unwrap().unwrap());
        let log = Rest::anonymous(&self.driver_url).post(&path, json!({"type": "browser"})).await.ok();
        log["value"].as_array().unwrap().iter().map(|entry| entry["message"].to_string()).collect()
    }
}

impl Deref for Browser {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // The whole group, or Chromium would outlive its driver.
        kill_process_group(Pid::from_raw(self.driver.id().cast_signed()).unwrap(), Signal::KILL).ok();
    }
}
