//! The CPU time of other processes.

use std::time::Duration;

use anyhow::{Result, ensure};
use floodwall_harness::Process;

/// User and system time so far, over all threads. `/proc` would give it only in steps of 10 ms.
#[expect(unsafe_code, reason = "rustix cannot name another process's clock")]
pub(crate) fn time(process: &Process) -> Result<Duration> {
    let (pid, mut clock, mut time) = (process.id().try_into()?, 0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: each call only writes through its pointer, which is to a live local of the right type.
    let is_read = unsafe {
        libc::clock_getcpuclockid(pid, &raw mut clock) == 0 && libc::clock_gettime(clock, &raw mut time) == 0
    };
    ensure!(is_read, "cannot read the CPU clock of process {pid}");
    Ok(Duration::new(time.tv_sec.try_into()?, time.tv_nsec.try_into()?))
}

/// Waits until `server` has done with what came before.
pub(crate) async fn until_idle(server: &Process) -> Result<()> {
    const WINDOW: Duration = Duration::from_millis(60);
    loop {
        let before = time(server)?;
        tokio::time::sleep(WINDOW).await;
        if time(server)? - before <= WINDOW / 10 {
            return Ok(());
        }
    }
}
