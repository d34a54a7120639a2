//! One stream to a server: pushes come down it, and acknowledgements and usage go up.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, SystemTime};

use floodwall_model::DocumentName;
use floodwall_proto::v1::documents_client::DocumentsClient;
use floodwall_proto::v1::{DocumentsApplied, SwitchRead, WatchDocumentsRequest};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use super::Kind;
use super::feed::Feed;
use crate::Revision;
use crate::link::Connection;

/// The first push holds a whole namespace.
const LARGEST_PUSH: usize = 512 << 20;
/// An acknowledgement waits this long, so that the server first gets a change out to its other clients.
/// A rejection does not, since the application may not outlive it.
const ACKNOWLEDGE_AFTER: Duration = Duration::from_millis(30);
const LOOK_AT_SWITCHES_EVERY: Duration = Duration::from_millis(500);
const REPEAT_READS_EVERY: Duration = Duration::from_secs(30);
const REPORT_CALLS_EVERY: Duration = Duration::from_secs(3);

pub(super) async fn session(feed: &Feed, connection: Connection) -> Result<(), Status> {
    let (settings, mut reporter) = (feed.link.settings(), Reporter::new(feed));
    let (requests, outgoing) = mpsc::channel(1);
    let first = WatchDocumentsRequest {
        namespace: settings.namespace.to_string(),
        client: Some((&settings.client).into()),
        configs: reporter.new_configs(),
        ..Default::default()
    };
    requests.try_send(first).expect("the channel is new");
    let floor = feed.progress.borrow().revision.max(feed.link.written());
    let mut documents = DocumentsClient::new(connection.at_least(floor)).max_decoding_message_size(LARGEST_PUSH);
    let mut pushes = documents.watch(ReceiverStream::new(outgoing)).await?.into_inner();
    let receiving = async {
        while let Some(push) = pushes.message().await? {
            feed.receive(push);
        }
        Ok(())
    };
    tokio::select! {
        biased;
        ended = receiving => ended,
        () = reporter.keep_sending(&requests) => Ok(()),
    }
}

/// Remembers what this stream's server has been told.
struct Reporter<'a> {
    feed: &'a Feed,
    asked: BTreeSet<DocumentName>,
    applied: Option<DocumentsApplied>,
    rejections: u64,
    /// For each switch: the revision that was read, and whether as degraded.
    reads: HashMap<DocumentName, (Revision, bool)>,
    reads_cleared: Instant,
    totals: (u64, u64),
    totals_taken: Instant,
}

impl<'a> Reporter<'a> {
    fn new(feed: &'a Feed) -> Self {
        let (now, totals) = (Instant::now(), feed.totals.get().map_or((0, 0), |totals| totals()));
        let (asked, applied, reads) = Default::default();
        Self { feed, asked, applied, rejections: 0, reads, reads_cleared: now, totals, totals_taken: now }
    }

    /// Returns when a config is no longer wanted, since only a new stream can do without it.
    async fn keep_sending(&mut self, requests: &mpsc::Sender<WatchDocumentsRequest>) {
        let mut progress = self.feed.progress.subscribe();
        progress.mark_changed();
        loop {
            let has_news = timeout(LOOK_AT_SWITCHES_EVERY, progress.changed()).await.is_ok();
            let configs = self.new_configs();
            let rejections = self.feed.held.lock().rejections;
            let has_rejected = rejections > self.rejections;
            if self.asked.len() > self.feed.progress.borrow().wanted.len() {
                return;
            } else if has_news && configs.is_empty() && !has_rejected {
                let asked = self.asked.len();
                tokio::select! {
                    () = sleep(ACKNOWLEDGE_AFTER) => {}
                    _ = self.feed.until(Duration::MAX, |progress| progress.wanted.len() > asked) => {}
                }
            }
            let applied = (has_news || has_rejected).then(|| self.new_acknowledgement()).flatten();
            let mut receipt = 0;
            if has_rejected && self.applied.is_some() {
                (receipt, self.rejections) = (rejections, rejections);
            }
            let (calls, errors) = self.new_calls();
            let request = WatchDocumentsRequest {
                configs,
                applied,
                reads: self.new_reads(),
                calls,
                errors,
                receipt,
                ..Default::default()
            };
            if request != WatchDocumentsRequest::default() {
                // If the stream has ended, the receiving half says why.
                drop(requests.send(request).await);
            }
        }
    }

    fn new_configs(&mut self) -> Vec<String> {
        let wanted = &self.feed.progress.borrow().wanted;
        wanted.keys().filter(|name| self.asked.insert((*name).clone())).map(ToString::to_string).collect()
    }

    fn new_acknowledgement(&mut self) -> Option<DocumentsApplied> {
        let (held, progress) = (self.feed.held.lock(), self.feed.progress.borrow());
        let applied = progress
            .is_streaming
            .then(|| DocumentsApplied { revision: progress.revision.0, outcomes: held.outcomes() });
        if applied == self.applied {
            return None;
        }
        self.applied.clone_from(&applied);
        applied
    }

    fn new_reads(&mut self) -> Vec<SwitchRead> {
        let (held, mut reads) = (self.feed.held.lock(), Vec::new());
        let start_over = self.reads_cleared.elapsed() > REPEAT_READS_EVERY;
        for (name, cell) in &held.switches {
            let (true, exercised) = cell.marks() else { continue };
            let revision =
                held.in_force(&(Kind::Switch, name.clone())).map_or(Revision::ZERO, |version| version.revision);
            if self.reads.insert(name.clone(), (revision, exercised)) != Some((revision, exercised)) {
                reads.push(SwitchRead { name: name.to_string(), revision: revision.0, exercised });
            }
            if start_over {
                cell.clear_marks();
            }
        }
        if start_over {
            (self.reads, self.reads_cleared) = (HashMap::new(), Instant::now());
        }
        reads
    }

    fn new_calls(&mut self) -> (u64, u64) {
        let is_due = self.totals_taken.elapsed() >= REPORT_CALLS_EVERY;
        let Some(totals) = self.feed.totals.get().filter(|_| is_due) else { return (0, 0) };
        let (calls, errors) = std::mem::replace(&mut self.totals, totals());
        self.totals_taken = Instant::now();
        (self.totals.0.saturating_sub(calls), self.totals.1.saturating_sub(errors))
    }
}

/// It lives as long as its stream, however that ends.
impl Drop for Reporter<'_> {
    fn drop(&mut self) {
        let was_live = self.feed.is_live(&self.feed.progress.borrow());
        self.feed.progress.send_modify(|progress| {
            progress.confirmed = was_live.then(SystemTime::now).or(progress.confirmed);
            progress.is_streaming = false;
        });
    }
}
