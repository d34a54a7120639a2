//! `floodwall register`, around real programs.

use std::sync::atomic::Ordering::Relaxed;

use floodwall_harness::{Backing, Output, Process, Server, Signal, eventually, on_both_stores, stays};
use serde_json::json;

use super::backend::Backend;
use super::{SECOND, listed};
use crate::{sdk, start};

/// A script that a killed wrapper does not leave behind.
pub(super) const WHILE_PARENT_LIVES: &str = "echo started; while kill -0 $PPID && [ ! -e stop ]; do sleep 0.1; done";

on_both_stores!(a_program_is_registered_while_it_lives, a_program_is_stopped_only_after_its_callers);

fn register(server: &Server, flags: &str, script: &str) -> std::process::Command {
    let words = ["register", "shop"].into_iter().chain(flags.split(' ')).chain(["--", "sh", "-c", script]);
    server.command(&words.collect::<Vec<_>>())
}

async fn until_listed(server: &Server, count: usize) {
    eventually(&format!("{count} are listed"), async || listed(server).await.len() == count).await;
}

async fn until_printed(process: &Process, text: &str) {
    eventually(text, async || process.log().contains(text)).await;
}

async fn a_program_is_registered_while_it_lives(backing: Backing) {
    let server = start(&backing).await;
    let flags = "--address 127.0.0.1:1 --weight 3 --zone east --metadata url=/a?b=c --tag blue";
    let script = format!("trap 'echo reloaded' HUP; {WHILE_PARENT_LIVES}; exit 42");
    let mut wrapper = Process::spawn(register(&server, flags, &script));
    until_listed(&server, 1).await;
    let instance = &listed(&server).await[0];
    let fields = ["id", "weight", "zone", "metadata", "tags"].map(|field| &instance[field]);
    assert_eq!(json!(fields), json!(["127.0.0.1:1", 3, "east", {"url": "/a?b=c"}, ["blue"]]));

    until_printed(&wrapper, "started").await;
    wrapper.signal(Signal::HUP);
    until_printed(&wrapper, "reloaded").await;
    assert_eq!(listed(&server).await.len(), 1);
    std::fs::write(wrapper.folder().join("stop"), "").unwrap();
    assert_eq!(wrapper.wait().await.code(), Some(42));
    assert_eq!(listed(&server).await.len(), 0);
}

async fn a_program_is_stopped_only_after_its_callers(backing: Backing) {
    let server = start(&backing).await;
    let script = format!("trap 'exit 7' TERM; {WHILE_PARENT_LIVES}");
    let mut wrapper = Process::spawn(register(&server, "--address 127.0.0.1:1", &script));
    until_listed(&server, 1).await;
    until_printed(&wrapper, "started").await;
    let balancer = sdk([&server.url]).connect().await.unwrap().balancer("shop").await.unwrap();
    let call = balancer.pick().unwrap();

    wrapper.signal(Signal::TERM);
    until_listed(&server, 0).await;
    stays(SECOND, "the program runs on", async || wrapper.ended().is_none()).await;
    call.succeeded();
    assert_eq!(wrapper.wait().await.code(), Some(7));
    assert!(!wrapper.log().contains("WARN"), "{}", wrapper.log());
}

#[tokio::test]
async fn a_program_is_registered_only_while_its_check_passes() {
    let (server, backend) = (start(&Backing::Embedded).await, Backend::start().await);
    backend.switches.broken.store(true, Relaxed);
    let checked = |check| {
        let flags = format!("--address {} --check-every 50ms --id {check}", backend.address);
        Process::spawn(register(&server, &flags, WHILE_PARENT_LIVES))
    };
    let wrappers = ["http --check-http /echo", "tcp --check-tcp"].map(checked);
    until_printed(&wrappers[0], "answered 503").await;
    until_listed(&server, 1).await;
    assert_eq!(listed(&server).await[0]["id"], "tcp");
    for (broken, count) in [(false, 2), (true, 1), (false, 2)] {
        backend.switches.broken.store(broken, Relaxed);
        until_listed(&server, count).await;
    }
    drop(backend);
    until_listed(&server, 0).await;
}

#[tokio::test]
async fn a_program_starts_during_an_outage_and_is_registered_after_it() {
    let mut server = start(&Backing::Embedded).await;
    server.stop().await;
    let mut wrapper = Process::spawn(register(&server, "--address 127.0.0.1:1", WHILE_PARENT_LIVES));
    until_printed(&wrapper, "started").await;
    server.restart().await;
    until_listed(&server, 1).await;
    server.process.kill();
    wrapper.signal(Signal::TERM);
    assert_eq!(wrapper.wait().await.code(), Some(128 + 15));
}

#[tokio::test]
async fn a_mistake_in_the_command_is_named_and_leaves_nothing_registered() {
    let server = start(&Backing::Embedded).await;
    let viewer = server.token("viewer").await;
    for (flags, code, cause) in [
        ("--ttl 10ms", 2, "ttl"),
        ("--check-http healthz", 2, "/healthz"),
        ("--check-tcp --check-every 0s", 2, "--check-every"),
        ("--check-every 1s", 2, "--check-tcp"),
        ("--token not-a-token-at-all", 5, "token"),
        (&format!("--token {viewer}"), 5, "role"),
    ] {
        let output = Output::of(register(&server, &format!("--address 127.0.0.1:1 {flags}"), WHILE_PARENT_LIVES)).await;
        assert!(output.code == code && output.stderr.contains(cause), "{flags}: {output:?}");
    }
    let missing = server.run(&["register", "shop", "--address", "127.0.0.1:1", "--", "./no-such-program"]).await;
    assert!(missing.code == 127 && missing.stderr.contains("no-such-program"), "{missing:?}");
    assert_eq!(Output::of(register(&server, "--address 127.0.0.1:1", "exit 3")).await.code, 3);
    assert_eq!(listed(&server).await.len(), 0);
}
