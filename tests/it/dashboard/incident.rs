//! `floodwall demo`, and the incident that it lets a newcomer play out.

use std::process::Stdio;

use floodwall_harness::{Browser, Rest, Signal, eventually};
use rustix::process::{Pid, kill_process};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::Command;

use super::Operator;

#[tokio::test]
#[ignore = "needs Chromium"]
async fn a_slow_dependency_is_found_limited_and_degraded_and_the_demo_leaves_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new(crate::BINARY);
    command.arg("demo").current_dir(folder.path()).env("TMPDIR", folder.path()).env("HOME", folder.path());
    // The demo must not take up the settings of a real server.
    command.env("FLOODWALL_DATA_DIR", "real-data").env("FLOODWALL_TLS_CERT", "missing.pem");
    let mut demo = command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let (mut lines, mut printed) = (BufReader::new(demo.stdout.take().unwrap()).lines(), String::new());
    while !printed.contains("Press Enter") {
        printed += &(lines.next_line().await.unwrap().expect("the demo starts") + "\n");
    }
    let word_after = |mark: &str| printed.split_once(mark).unwrap().1.split_whitespace().next().unwrap().to_owned();
    let operator = Operator { browser: Browser::open().await, url: word_after("FLOODWALL_URL=") };
    let rest = Rest::anonymous(&operator.url).with_token(&word_after("FLOODWALL_TOKEN="));
    let lately = async || rest.get("/traffic/recommendations?window=2s").await.ok();
    operator.goto(&word_after("Dashboard:")).await.unwrap();
    operator.click("Sign in").await;
    operator.element("//td/a[.='recommendations']").await;

    demo.stdin.as_mut().unwrap().write_all(b"\n").await.unwrap();
    let concern = "//*[@data-key='resource recommendations']";
    operator.element(&format!("{concern}[contains(., 'is failing')]")).await;
    operator.press(&format!("{concern}//a[.='Charts']")).await;
    operator.element("//h1[.='recommendations']").await;
    // The form is filled once, from the last few seconds, in which a stalled machine may have made no call.
    eventually("the form is filled from the failures", async || {
        operator.refresh().await.unwrap();
        operator.click("Limit this").await;
        operator.element("//dialog[@open]//form").await;
        operator.text().await.contains("of which only")
    })
    .await;
    assert_eq!(operator.value_of("Resource").await, "recommendations");
    operator.confirm("Save the rule").await;
    operator
        .element("//tr[contains(., 'recommendations-rate')][contains(., 'refusing')][contains(., 'applied on')]")
        .await;
    operator.element("//*[@class='marks'][contains(., 'rule.put recommendations-rate')]").await;

    operator.press("//a[.='Degrade recommendations']").await;
    operator.confirm("Save").await;
    eventually("no call fails any more", async || {
        let figures = lately().await;
        figures["errors"] == 0 && figures["refused_by"]["switch:recommendations"].as_u64() > Some(0)
    })
    .await;
    operator.sees("switch recommendations").await;
    operator.assert_clean_console(&[]).await;

    kill_process(Pid::from_raw(demo.id().unwrap().cast_signed()).unwrap(), Signal::INT).unwrap();
    assert!(demo.wait().await.unwrap().success());
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}
