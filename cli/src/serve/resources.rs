//! How much memory and how many open files this process may have, and how they are divided.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// For the store, etcd, the other servers, certificates, and connections that are closing.
const OWN_FILES: usize = 192;
const MOST_PROBES: usize = 512;
/// A connection takes less, but its calls need the rest.
const BYTES_PER_CONNECTION: usize = 64 * 1024;

/// The least of the limits on this process, on its cgroups and of the machine, in bytes.
pub(super) fn memory() -> usize {
    let limits = [Resource::Data, Resource::As].into_iter().filter_map(|resource| getrlimit(resource).current);
    let least = limits.chain(floodwall_guard::memory_limit()).min();
    least.and_then(|bytes| bytes.try_into().ok()).unwrap_or(usize::MAX)
}

/// Raises the soft limit, which is usually 1,024, since each client holds a connection.
pub(super) fn allow_many_connections() {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    if let Err(cause) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::debug!(%cause, "cannot raise the limit on open files");
    }
}

fn open_files() -> usize {
    getrlimit(Resource::Nofile).current.and_then(|files| files.try_into().ok()).unwrap_or(usize::MAX)
}

/// How many health checks may run at once.
pub(super) fn most_probes() -> usize {
    (open_files() / 8).clamp(1, MOST_PROBES)
}

/// `wanted`, or as many connections as the open files and `memory` allow.
pub(super) fn most_connections(wanted: usize, memory: usize) -> usize {
    let files = open_files();
    let by_files = files.saturating_sub(OWN_FILES.min(files / 2) + most_probes());
    wanted.min(by_files).min(memory / BYTES_PER_CONNECTION).max(1)
}
