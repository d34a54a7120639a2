//! A wall clock for other processes, which a test can step while they run.

use std::process::Command;
use std::sync::LazyLock;

use tempfile::TempDir;

use crate::Launch;

/// `faketime` itself forks, so signals would miss the process. Its library is loaded directly instead.
static LIBRARY: LazyLock<String> = LazyLock::new(|| {
    let ask = || Command::new("faketime").args(["-m", "-f", "+0", "printenv", "LD_PRELOAD"]).output().unwrap();
    // It fails if a killed process with the same ID has left its semaphore behind.
    let answer = std::iter::repeat_with(ask).take(20).find(|answer| answer.status.success()).unwrap();
    String::from_utf8(answer.stdout).unwrap().trim().to_owned()
});

/// One clock, for any number of processes.
pub struct FakeClock(TempDir);

impl FakeClock {
    /// It starts out right.
    #[expect(clippy::new_without_default, reason = "it makes a folder")]
    pub fn new() -> Self {
        let clock = Self(tempfile::tempdir().unwrap());
        clock.set(0.0);
        clock
    }

    /// Puts it `seconds` ahead of the real one.
    pub fn set(&self, seconds: f64) {
        let draft = self.0.path().join("draft");
        std::fs::write(&draft, format!("{seconds:+.3}\n")).unwrap();
        std::fs::rename(draft, self.0.path().join("offset")).unwrap();
    }

    /// The environment that puts a process on this clock.
    pub fn variables(&self) -> [(&'static str, String); 4] {
        [
            ("LD_PRELOAD", LIBRARY.clone()),
            ("FAKETIME_TIMESTAMP_FILE", self.0.path().join("offset").display().to_string()),
            ("FAKETIME_NO_CACHE", "1".into()),
            ("FAKETIME_DONT_FAKE_MONOTONIC", "1".into()),
        ]
    }

    /// Puts a server on this clock.
    pub fn govern(&self, launch: Launch) -> Launch {
        self.variables().iter().fold(launch, |launch, (name, value)| launch.env(name, value))
    }
}
