//! A wall clock for other processes, which a test can step while they run.

use std::process::Command;

use floodwall_harness::Launch;
use tempfile::TempDir;

pub(super) struct FakeClock(TempDir);

impl FakeClock {
    /// It starts out right.
    pub(super) fn new() -> Self {
        let clock = Self(tempfile::tempdir().unwrap());
        clock.set(0.0);
        clock
    }

    /// Puts it `seconds` ahead of the real one.
    pub(super) fn set(&self, seconds: f64) {
        let draft = self.0.path().join("draft");
        std::fs::write(&draft, format!("{seconds:+.3}\n")).unwrap();
        std::fs::rename(draft, self.0.path().join("offset")).unwrap();
    }

    /// `faketime` itself forks, so signals would miss the process. Its library is loaded directly instead.
    pub(super) fn variables(&self) -> [(&'static str, String); 4] {
        let library = Command::new("faketime").args(["-m", "-f", "+0", "printenv", "LD_PRELOAD"]).output().unwrap();
        [
            ("LD_PRELOAD", String::from_utf8(library.stdout).unwrap().trim().to_owned()),
            ("FAKETIME_TIMESTAMP_FILE", self.0.path().join("offset").display().to_string()),
            ("FAKETIME_NO_CACHE", "1".into()),
            ("FAKETIME_DONT_FAKE_MONOTONIC", "1".into()),
        ]
    }

    pub(super) fn govern(&self, launch: Launch) -> Launch {
        self.variables().iter().fold(launch, |launch, (name, value)| launch.env(name, value))
    }
}
