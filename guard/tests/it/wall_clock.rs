//! Steps the real wall clock under a guard, by running this test again under libfaketime.

use std::process::Command;
use std::time::UNIX_EPOCH;
use std::{env, fs};

use floodwall_guard::Guard;

use crate::rig::ALGORITHMS;

const OFFSET_FILE: &str = "FAKETIME_TIMESTAMP_FILE";

#[test]
#[ignore = "needs faketime"]
fn a_step_of_the_wall_clock_changes_no_limit_and_statistics_follow_it() {
    let Some(offset_file) = env::var_os(OFFSET_FILE) else { return run_under_faketime() };
    let unix = || UNIX_EPOCH.elapsed().unwrap().as_secs();
    let (guard, start) = (Guard::new(), unix());
    // A fixed window could end by itself during the test.
    let algorithms = ALGORITHMS.into_iter().filter(|algorithm| *algorithm != "fixed_window");
    let rule =
        |name| format!(r#"{{"kind": "rate", "resource": "{name}", "algorithm": "{name}", "limit": 1, "per": "10m"}}"#);
    guard.load(algorithms.clone().map(|name| (name, rule(name).parse().unwrap())));
    assert!(algorithms.clone().all(|name| guard.try_enter(name).is_ok()));

    for step in ["+15m", "-15m"] {
        fs::write(&offset_file, step).unwrap();
        assert!(unix().abs_diff(start) > 800, "the wall clock did not move");
        assert!(
            algorithms.clone().all(|name| guard.try_enter(name).unwrap_err().retry_after().unwrap().as_secs() <= 600)
        );
        assert!(guard.drain_all()[0].time.abs_diff(unix()) < 60);
    }
}

fn run_under_faketime() {
    let offset = tempfile::NamedTempFile::new().expect("a temporary file");
    fs::write(&offset, "+0").expect("a writable file");
    // The wrapper sets `FAKETIME`, which would win over the file.
    let output = Command::new("faketime")
        .args(["-m", "--exclude-monotonic", "-f", "+0", "env", "-u", "FAKETIME"])
        .arg(env::current_exe().expect("this test's path"))
        .args(["--ignored", "wall_clock::"])
        .env(OFFSET_FILE, offset.path())
        .env("FAKETIME_NO_CACHE", "1")
        .output()
        .expect("faketime on the PATH");
    assert!(String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"), "{output:?}");
}
