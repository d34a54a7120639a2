//! The time from the start of a write until the last watcher holds it. Each watcher has its own connection.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use bytes::Bytes;
use etcd_client::{GetOptions, WatchOptions};
use http::Response;
use memchr::memmem;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::cast::{Cast, Door, Host, Work};
use crate::cpu::until_idle;
use crate::load::{Http, Workload};
use crate::report::{Goal, Role, Row, median, number};
use crate::stage::OnLoadCore;

const PATIENCE: Duration = Duration::from_secs(60);
/// More would overflow a server's backlog of connections.
const JOINING_AT_ONCE: usize = 250;

/// Counts arrivals over all changes, since each watcher sees each change once.
#[derive(Default)]
struct Tally {
    /// The text that each change brings. The first is there before the watchers.
    markers: Vec<String>,
    arrived: AtomicUsize,
    awaited: AtomicUsize,
    all_in: Notify,
    last_bytes: AtomicUsize,
}

/// Tells a writer what the next change must hold.
#[derive(Clone, Default)]
pub(crate) struct Marker(Rc<Cell<u32>>);

impl Marker {
    pub(crate) fn text(&self) -> String {
        text_of(self.0.get())
    }
}

fn text_of(marker: u32) -> String {
    format!("{marker:08x}")
}

pub(crate) struct Watcher {
    tally: Arc<Tally>,
    seen: usize,
}

impl Watcher {
    /// To be called with what is there at first, and then with all that is pushed.
    pub(crate) fn see(&mut self, bytes: &[u8]) {
        let Tally { markers, arrived, awaited, all_in, last_bytes } = &*self.tally;
        if markers.get(self.seen).is_some_and(|marker| memmem::find(bytes, marker.as_bytes()).is_some()) {
            self.seen += 1;
            last_bytes.store(bytes.len(), Relaxed);
            if arrived.fetch_add(1, Relaxed) + 1 == awaited.load(Relaxed) {
                all_in.notify_one();
            }
        }
    }

    /// Asks for `path` again and again, with the revision of the last reply appended.
    pub(crate) async fn long_poll(mut self, url: &str, path: &str) -> Result<()> {
        let (http, mut revision) = (Http::connect(url).await?, 0);
        loop {
            let reply = http.get(&format!("{path}{revision}")).await?;
            self.see(reply.body());
            revision = revision_of(&reply).context("a reply without a revision")?;
        }
    }

    pub(crate) async fn follow_etcd(mut self, url: &str, prefix: &str) -> Result<()> {
        let mut client = etcd_client::Client::connect([url], None).await?;
        let mut changes = client.watch(prefix, Some(WatchOptions::new().with_prefix())).await?;
        changes.message().await?;
        let first = client.get(prefix, Some(GetOptions::new().with_prefix().with_limit(1))).await?;
        first.kvs().iter().for_each(|entry| self.see(entry.value()));
        while let Some(change) = changes.message().await? {
            change.events().iter().filter_map(|event| event.kv()).for_each(|entry| self.see(entry.value()));
        }
        Ok(())
    }
}

/// From a header, or else the first number of the body.
fn revision_of(reply: &Response<Bytes>) -> Option<u64> {
    let header = ["x-consul-index", "etag"].into_iter().find_map(|name| reply.headers().get(name));
    let text = header.map_or(&**reply.body(), |header| header.as_bytes());
    str::from_utf8(text.split(|byte| !byte.is_ascii_digit()).find(|digits| !digits.is_empty())?).ok()?.parse().ok()
}

/// Times pushes to `count` watchers through each door. With `fewer`, the goal is to take no longer for each watcher
/// than with that many.
pub(crate) async fn compare<W: Future<Output = Result<()>> + Send + 'static>(
    cast: &Cast<'_>,
    doors: &[Door],
    count: usize,
    fewer: Option<usize>,
    write: impl AsyncFn(Door, Marker) -> Result<Workload>,
    watch: impl Fn(Door, String, Watcher) -> W,
) -> Result<Row> {
    let (mut row, mut sizes) = (Row::new("ms"), Vec::new());
    for &door in doors {
        let (url, marker) = (cast.url(door).await?, Marker::default());
        let writer = write(door, marker.clone()).await?.caller().await?;
        let write = async |next| {
            marker.0.set(next);
            writer(0).await
        };
        let timing = |count| time(cast, door, count, &write, |watcher| watch(door, url.into(), watcher));
        let (took, bytes) = timing(count).await.context(door.name)?;
        // The write in a push is etcd's cost, and the fan-out is not, so neither goal for etcd fits.
        let mut role = if door.host == Host::OnEtcd { Role::Ours(Goal::None) } else { door.role(Work::Read) };
        if let Some(fewer) = fewer {
            let name = format!("{} to {}", door.name, number(fewer as f64));
            row = row.with(&name, Role::Yardstick, timing(fewer).await.context(door.name)?.0);
            role = Role::Ours(Goal::Within(count as f64 / fewer as f64, name));
        }
        row = row.with(door.name, role, took);
        sizes.push((door.name, bytes));
    }
    if sizes.iter().all(|(_, bytes)| *bytes == sizes[0].1) {
        return Ok(row);
    }
    let sizes: Vec<_> = sizes.into_iter().map(|(name, bytes)| format!("{name} {}", number(bytes as f64))).collect();
    Ok(row.note(format!("Bytes of content for each watcher: {}.", sizes.join("; "))))
}

/// The median milliseconds, and the bytes that a watcher got.
async fn time<W: Future<Output = Result<()>> + Send + 'static>(
    cast: &Cast<'_>,
    door: Door,
    count: usize,
    write: &impl AsyncFn(u32) -> Result<()>,
    watch: impl Fn(Watcher) -> W,
) -> Result<(f64, usize)> {
    let (_pinned, server) = (OnLoadCore::enter()?, cast.behind(door).await?.processes()[0]);
    let changes: Vec<_> = (0..=3 * cast.stage.rounds()).map(|_| fastrand::u32(..)).collect();
    let markers = changes.iter().copied().map(text_of).collect();
    let (tally, mut watchers) = (Arc::new(Tally { markers, ..Tally::default() }), JoinSet::new());
    let all_in = async |watchers: &mut JoinSet<Result<()>>| {
        tokio::select! {
            waited = timeout(PATIENCE, tally.all_in.notified()) => waited.context("a watcher has missed a change"),
            Some(ended) = watchers.join_next() => Err(ended?.err().unwrap_or_else(|| anyhow!("a watch has ended"))),
        }
    };
    write(changes[0]).await?;
    let (mut took, began) = (Vec::new(), Instant::now());
    while watchers.len() < count {
        let joining = JOINING_AT_ONCE.min(count - watchers.len());
        tally.awaited.fetch_add(joining, Relaxed);
        (0..joining).for_each(|_| drop(watchers.spawn(watch(Watcher { tally: tally.clone(), seen: 0 }))));
        all_in(&mut watchers).await?;
    }
    for &change in &changes[1..] {
        // Long polls open again after each change, which must not count in the next.
        until_idle(server).await?;
        tally.awaited.fetch_add(count, Relaxed);
        let started = Instant::now();
        let arriving = async { all_in(&mut watchers).await.map(|()| started.elapsed()) };
        took.push(tokio::try_join!(write(change), arriving)?.1.as_secs_f64() * 1e3);
        if began.elapsed() > cast.stage.allowance() {
            break;
        }
    }
    watchers.shutdown().await;
    until_idle(server).await?;
    Ok((median(took), tally.last_bytes.load(Relaxed)))
}
