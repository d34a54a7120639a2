//! The dashboard, in real Chromium and over plain HTTP.

mod documents;
mod guarding;
mod incident;
mod live;
mod sections;

use std::ops::Deref;

use floodwall_harness::{ADMIN_TOKEN, Backing, Browser, Server, eventually};
use serde_json::Value;

/// Markup, both quotes, Chinese, and what URLs reserve.
const AWKWARD: &str = "<img src=x onerror=alert(1)>\"结账'/a?b&c#d%";

/// Someone at a browser.
struct Operator {
    browser: Browser,
    url: String,
}

impl Deref for Operator {
    type Target = Browser;

    fn deref(&self) -> &Browser {
        &self.browser
    }
}

async fn signed_in() -> (Server, Operator) {
    let server = crate::start(&Backing::Embedded).await;
    let operator = Operator { browser: Browser::open().await, url: server.url.clone() };
    operator.sign_in(&server.url, ADMIN_TOKEN).await;
    (server, operator)
}

fn encoded(name: &str) -> String {
    name.bytes().map(|byte| format!("%{byte:02X}")).collect()
}

impl Operator {
    async fn visit(&self, path: &str) {
        self.goto(&format!("{}{path}", self.url)).await.unwrap();
    }

    async fn sees(&self, text: &str) {
        eventually(&format!("the page shows {text:?}"), async || self.text().await.contains(text)).await;
    }

    /// Types over what the field holds.
    async fn fill(&self, label: &str, text: &str) {
        const SELECT_ALL_AND_DELETE: &str = "\u{e009}a\u{e000}\u{e003}";
        self.field(label).await.send_keys(&format!("{SELECT_ALL_AND_DELETE}{text}")).await.unwrap();
    }

    async fn value_of(&self, label: &str) -> String {
        self.field(label).await.prop("value").await.unwrap().unwrap()
    }

    /// Clicks a button of the dialog's form, and waits until that has been accepted.
    async fn confirm(&self, label: &str) {
        self.press(&format!("//dialog//button[.='{label}']")).await;
        self.element("//dialog[not(@open)]").await;
    }

    async fn unfold(&self, title: &str) {
        self.press(&format!("//summary[.='{title}']")).await;
    }

    /// A preview may replace the error while it is being typed for, so this only waits for it to be there.
    async fn sees_error_beside(&self, label: &str, text: &str) {
        self.element(&format!("//label[.='{label}']/following-sibling::*[@role='alert'][contains(., '{text}')]")).await;
    }

    async fn script(&self, code: &str) -> Value {
        self.execute(code, Vec::new()).await.unwrap()
    }

    /// Chromium logs each refused request, so those with the `expected` statuses are let through.
    async fn assert_clean_console(&self, expected: &[u16]) {
        let mut errors = self.console_errors().await;
        errors.retain(|error| !expected.iter().any(|status| error.contains(&format!("a status of {status}"))));
        assert_eq!(errors, Vec::<String>::new());
    }
}
