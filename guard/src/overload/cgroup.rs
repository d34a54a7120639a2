//! Reads a container's CPU and memory from cgroup v1 or v2. A file that is missing means no limit.

use std::fs;
use std::path::{Path, PathBuf};

/// CPU time used so far, and how many cores' worth may be used.
#[derive(Clone, Copy)]
pub(super) struct CpuUse {
    pub nanos: u64,
    pub cores: f64,
}

/// The process's groups and their ancestors, any of which may set the limit that binds.
pub(super) struct Groups {
    /// The folder with the quota, and the one with the usage: v1 may mount them apart.
    cpu: Vec<(PathBuf, PathBuf)>,
    memory: Vec<PathBuf>,
}

impl Groups {
    pub fn find(root: &Path) -> Self {
        let membership = fs::read_to_string(root.join("proc/self/cgroup")).unwrap_or_default();
        let mounts = root.join("sys/fs/cgroup");
        // Lines read `id:controllers:path`, and v2's has no controllers.
        let lines = || membership.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
        let folders = |controller: &str| -> Vec<PathBuf> {
            let v1 = lines().find(|(controllers, _)| controllers.split(',').any(|name| name == controller));
            let Some((mount, path)) = v1.or_else(|| lines().find(|(controllers, _)| controllers.is_empty())) else {
                return Vec::new();
            };
            // In a container the path may be the host's, while the mount's top is the container's own group.
            let levels = Path::new(path.trim_start_matches('/')).ancestors();
            levels.map(|level| mounts.join(mount).join(level)).filter(|folder| folder.is_dir()).collect()
        };
        let cpu = folders("cpu").into_iter().rev().zip(folders("cpuacct").into_iter().rev()).collect();
        Self { cpu, memory: folders("memory") }
    }

    /// Use against the tightest quota, which is read each time since it can be resized in place.
    pub fn cpu(&self) -> Option<CpuUse> {
        let quotas = self.cpu.iter().rev().filter_map(|(limits, usage)| Some((quota(limits)?, usage)));
        let (cores, usage) = quotas.min_by(|a, b| a.0.total_cmp(&b.0))?;
        let v2 = || Some(field(usage, "cpu.stat", "usage_usec")?.saturating_mul(1000));
        Some(CpuUse { nanos: number(usage, "cpuacct.usage").or_else(v2)?, cores })
    }

    /// The share in use of the tightest limit, leaving out page cache that the kernel would drop first.
    pub fn memory(&self) -> Option<f64> {
        let (limit, folder, [_, usage, cache]) = self.tightest_memory_limit()?;
        let used = number(folder, usage)?.saturating_sub(field(folder, "memory.stat", cache).unwrap_or(0));
        Some(used as f64 / limit as f64)
    }

    /// With its folder, and the names of the files there.
    fn tightest_memory_limit(&self) -> Option<(u64, &PathBuf, [&'static str; 3])> {
        const V2: [&str; 3] = ["memory.max", "memory.current", "inactive_file"];
        const V1: [&str; 3] = ["memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"];
        // v1 spells "no limit" as a number near 2^63.
        const NO_LIMIT: u64 = 1 << 62;
        let places = self.memory.iter().flat_map(|folder| [(folder, V2), (folder, V1)]);
        let limits = places.filter_map(|(folder, files)| Some((number(folder, files[0])?, folder, files)));
        limits.filter(|(limit, ..)| (1..NO_LIMIT).contains(limit)).min_by_key(|(limit, ..)| *limit)
    }
}

/// The bytes of memory that this process's container has, or else its machine.
pub fn memory_limit() -> Option<u64> {
    let root = Path::new("/");
    let of_group = Groups::find(root).tightest_memory_limit().map(|(limit, ..)| limit);
    of_group.into_iter().chain(field(root, "proc/meminfo", "MemTotal:").map(|kibibytes| kibibytes << 10)).min()
}

/// The process's resident memory, as a share of the machine's.
pub(super) fn process_memory(root: &Path) -> Option<f64> {
    Some(field(root, "proc/self/status", "VmRSS:")? as f64 / field(root, "proc/meminfo", "MemTotal:")? as f64)
}

/// In cores. No quota is `max` in v2 and `-1` in v1, and neither parses.
fn quota(folder: &Path) -> Option<f64> {
    let (quota, period): (u64, u64) = match fs::read_to_string(folder.join("cpu.max")) {
        Ok(text) => {
            text.trim().split_once(' ').and_then(|(quota, period)| quota.parse().ok().zip(period.parse().ok()))?
        }
        Err(_) => (number(folder, "cpu.cfs_quota_us")?, number(folder, "cpu.cfs_period_us")?),
    };
    (quota > 0 && period > 0).then(|| quota as f64 / period as f64)
}

fn number(folder: &Path, file: &str) -> Option<u64> {
    fs::read_to_string(folder.join(file)).ok()?.trim().parse().ok()
}

/// The number after `name`, in a file with a name at the start of each line.
fn field(folder: &Path, file: &str, name: &str) -> Option<u64> {
    fs::read_to_string(folder.join(file)).ok()?.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        (words.next()? == name).then(|| words.next()?.parse().ok())?
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzzed_files_give_figures_or_none() {
        let root = tempfile::tempdir().unwrap();
        let files = [
            ("proc/self/cgroup", "4:memory:/pod1\n0::/pod1/app\n"),
            ("sys/fs/cgroup/pod1/cpu.max", "25000 100000\n"),
            ("sys/fs/cgroup/pod1/cpu.stat", "usage_usec 7\nuser_usec 5\n"),
            ("sys/fs/cgroup/memory/pod1/memory.limit_in_bytes", "1000\n"),
            ("sys/fs/cgroup/memory/pod1/memory.usage_in_bytes", "900\n"),
            ("sys/fs/cgroup/memory/pod1/memory.stat", "cache 1\ntotal_inactive_file 150\n"),
        ]
        .map(|(path, text)| (root.path().join(path), text));
        for (path, text) in &files {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        for (path, text) in &files {
            floodwall_harness::fuzz(150, &[text], |bytes| {
                fs::write(path, bytes).unwrap();
                let groups = Groups::find(root.path());
                let figures = [groups.cpu().map(|used| used.cores), groups.memory()];
                assert!(figures.iter().flatten().all(|figure| figure.is_finite() && *figure >= 0.0));
                figures.iter().all(Option::is_some)
            });
            fs::write(path, text).unwrap();
        }
    }
}
