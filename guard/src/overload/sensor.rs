//! Where an overload rule gets its CPU and memory figures.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::cgroup::{self, CpuUse};
use crate::clock::nanos;

/// How much of what the process may use is in use, each from 0 to 1.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Load {
    /// Of its container's CPU quota, or of its cores if that is higher.
    pub cpu: f64,
    /// Of its container's memory limit, or of the machine's memory if that is higher.
    pub memory: f64,
}

/// A source of [`Load`] samples.
///
/// ```
/// use floodwall_guard::{Clock, Guard, Load, Sensor};
///
/// let clock = Clock::manual();
/// let guard = Guard::with(clock.clone(), Sensor::from_fn(|| Load { cpu: 0.95, memory: 0.1 }));
/// guard.load([("shed", r#"{"kind": "overload"}"#.parse()?)]);
/// clock.advance(std::time::Duration::from_secs(2));
/// assert!(guard.system_load().is_some_and(|load| load.cpu > 0.9));
/// # Ok::<(), floodwall_guard::InvalidRule>(())
/// ```
#[derive(Clone)]
pub struct Sensor(Source);

#[derive(Clone)]
enum Source {
    System(System),
    Custom(Arc<dyn Fn() -> Load + Send + Sync>),
}

#[derive(Clone, Default)]
struct System {
    root: PathBuf,
    /// Found at the first reading, since most guards have no overload rule.
    groups: Option<Arc<cgroup::Groups>>,
    read_at: u64,
    process: Option<CpuUse>,
    container: Option<CpuUse>,
}

impl Sensor {
    /// This process and its container, under cgroup v1 or v2. Other processes on the host do not count.
    pub fn system() -> Self {
        Self::system_under(Path::new("/"))
    }

    /// Figures of your own. `read` is called about every 100 ms from a guarded call, and must not use the guard.
    pub fn from_fn(read: impl Fn() -> Load + Send + Sync + 'static) -> Self {
        Self(Source::Custom(Arc::new(read)))
    }

    fn system_under(root: &Path) -> Self {
        Self(Source::System(System { root: root.to_owned(), ..System::default() }))
    }

    /// The load since the last reading.
    pub(super) fn read(&mut self, now: u64) -> Load {
        match &mut self.0 {
            Source::System(system) => system.read(now),
            Source::Custom(read) => read(),
        }
    }
}

impl System {
    fn read(&mut self, now: u64) -> Load {
        let groups = self.groups.get_or_insert_with(|| Arc::new(cgroup::Groups::find(&self.root)));
        let elapsed = now.saturating_sub(std::mem::replace(&mut self.read_at, now)).max(1) as f64;
        let share =
            |last: &mut Option<CpuUse>, current: Option<CpuUse>| match (std::mem::replace(last, current), current) {
                (Some(last), Some(current)) if last.cores == current.cores => {
                    current.nanos.saturating_sub(last.nanos) as f64 / elapsed / current.cores
                }
                _ => 0.0,
            };
        Load {
            cpu: share(&mut self.process, process_cpu()).max(share(&mut self.container, groups.cpu())),
            memory: groups.memory().unwrap_or(0.0).max(cgroup::process_memory(&self.root).unwrap_or(0.0)),
        }
    }
}

#[cfg(unix)]
fn process_cpu() -> Option<CpuUse> {
    let used = rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime).try_into().ok()?;
    Some(CpuUse { nanos: nanos(used), cores: cores()? })
}

#[cfg(not(unix))]
fn process_cpu() -> Option<CpuUse> {
    None
}

/// The main thread's cores, since the calling thread may be pinned to one. std's count would round a quota down.
#[cfg(target_os = "linux")]
fn cores() -> Option<f64> {
    Some(rustix::thread::sched_getaffinity(Some(rustix::process::getpid())).ok()?.count().into())
}

#[cfg(all(unix, not(target_os = "linux")))]
fn cores() -> Option<f64> {
    Some(std::thread::available_parallelism().ok()?.get() as f64)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use tempfile::TempDir;

    use super::*;

    /// Far more than this process's own CPU time, which so reads as nothing.
    const LONG: u64 = 1000 * crate::clock::SECOND;

    fn write(root: &TempDir, files: &[(&str, &str)]) {
        for (path, text) in files {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
    }

    fn load_between(before: &[(&str, &str)], after: &[(&str, &str)]) -> Load {
        let root = TempDir::new().unwrap();
        write(&root, before);
        let mut sensor = Sensor::system_under(root.path());
        sensor.read(0);
        write(&root, after);
        sensor.read(LONG)
    }

    #[test]
    fn a_saturated_fractional_quota_reads_as_full_under_v2() {
        for (quota, used) in
            [("25000 100000\n", "usage_usec 250000000\n"), ("125000 100000\n", "usage_usec 1250000000\n")]
        {
            let before = [
                ("proc/self/cgroup", "0::/pod/app\n"),
                ("sys/fs/cgroup/pod/app/cpu.max", "max 100000\n"),
                ("sys/fs/cgroup/pod/cpu.max", quota),
                ("sys/fs/cgroup/pod/cpu.stat", "usage_usec 0\nuser_usec 0\n"),
            ];
            assert_eq!(load_between(&before, &[("sys/fs/cgroup/pod/cpu.stat", used)]).cpu, 1.0);
        }
    }

    #[test]
    fn a_v1_container_is_found_though_its_path_is_the_hosts() {
        let before = [
            ("proc/self/cgroup", "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n0::/\n"),
            ("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "25000\n"),
            ("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n"),
            ("sys/fs/cgroup/cpu,cpuacct/cpuacct.usage", "0\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "1000\n"),
            ("sys/fs/cgroup/memory/memory.usage_in_bytes", "900\n"),
            ("sys/fs/cgroup/memory/memory.stat", "inactive_file 1\ntotal_inactive_file 150\n"),
        ];
        let after = [("sys/fs/cgroup/cpu,cpuacct/cpuacct.usage", "125000000000\n")];
        assert_eq!(load_between(&before, &after), Load { cpu: 0.5, memory: 0.75 });
    }

    #[test]
    fn a_busy_host_does_not_count_against_an_idle_process() {
        let before = [
            ("proc/self/cgroup", "0::/\n"),
            ("proc/self/status", "Name:\tapp\nVmRSS:\t  100 kB\n"),
            ("proc/meminfo", "MemTotal:  1000 kB\nMemAvailable: 1 kB\n"),
            ("sys/fs/cgroup/cpu.stat", "usage_usec 0\n"),
        ];
        let load = load_between(&before, &[("sys/fs/cgroup/cpu.stat", "usage_usec 64000000000\n")]);
        assert!(load.cpu < 0.01, "{load:?}");
        assert_eq!(load.memory, 0.1);
    }

    #[test]
    fn page_cache_that_can_be_dropped_is_not_memory_in_use() {
        let files = [
            ("proc/self/cgroup", "0::/\n"),
            ("sys/fs/cgroup/memory.max", "1000\n"),
            ("sys/fs/cgroup/memory.current", "990\n"),
            ("sys/fs/cgroup/memory.stat", "anon 200\ninactive_file 740\n"),
        ];
        assert_eq!(load_between(&files, &[]).memory, 0.25);
    }

    #[test]
    #[cfg(unix)]
    fn the_real_process_shows_the_cpu_that_it_burns() {
        let mut sensor = Sensor::system();
        sensor.read(0);
        let start = process_cpu().unwrap();
        while process_cpu().unwrap().nanos < start.nanos + 20_000_000 {}
        assert!(sensor.read(20_000_000).cpu >= 1.0 / start.cores);
    }
}
