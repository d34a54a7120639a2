//! Applying a file. It is read a document at a time, and only what must be written or shown is kept.

use std::sync::Arc;

use bytes::Bytes;
use floodwall_access::{Caller, Charge, Reason, Role};
use floodwall_model::documents::{ConfigFile, Entry, MAX_BODY_BYTES};
use floodwall_model::{DocumentName, Namespace, Problem, ProblemKind, Revision};
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use crate::batch::{Batch, MOST_OF_A_KIND, MOST_PER_TRANSACTION};
use crate::content::{CHECKED_IN_PLACE, on_own_thread, take_turn, within};
use crate::edits::check_writable;
use crate::shelves::Shelves;
use crate::{Action, Address, Bundle, Content, Document, Documents, Kind, unified_diff};

/// Leaves a transaction room for the notes, audit entries and keys of all its documents.
const MOST_BYTES_PER_TRANSACTION: usize = MAX_BODY_BYTES;
/// Of all differences in one reply.
const MOST_DIFF_BYTES: usize = 16 << 20;
const DIFF_LEFT_OUT: &str = "The difference is left out, since those before it are long.\n";
/// What the parser keeps of each document beside its name, to notice a second of that name.
const BYTES_PER_NAME: usize = 128;
/// Aliases can make a short file this much longer.
const MOST_EXPANSION: usize = 256;
/// The differences of documents up to this size wait until the file is read, so that a refusal does not wait for them.
const LARGEST_DEFERRED: usize = 256;

/// What applying a file did, or would do.
#[derive(Debug, Default, Serialize, Deserialize, utoipa::ToSchema)]
#[schema(as = AppliedFile)]
pub struct Changes {
    /// The documents that differ from the file.
    pub changes: Vec<Change>,
    /// How many are as the file has them already.
    pub unchanged: usize,
    /// The revision of the last write, if there was one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<Revision>,
}

/// One document that differs from the file.
#[derive(Debug, Serialize, Deserialize, utoipa::ToSchema)]
#[schema(as = FileChange)]
pub struct Change {
    /// Its kind.
    pub kind: Kind,
    /// Its name.
    pub name: DocumentName,
    /// Whether it is new.
    pub change: ChangeKind,
    /// The difference.
    pub diff: String,
}

/// How a file changes a document.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ChangeKind {
    /// It did not exist.
    Create,
    /// It held something else.
    Update,
}

type Draft = (Address, Content);
/// A place in the list of changes, with the old content and the new.
type Deferred = (usize, Option<Content>, Content);

/// Compares the documents of a file with the live ones.
struct Comparison {
    shelves: Arc<Shelves>,
    namespace: Namespace,
    changes: Changes,
    counts: [usize; Kind::ALL.len()],
    diff_bytes: usize,
    deferred: Vec<Deferred>,
    /// What differs. A dry run keeps none.
    drafts: Option<Vec<Draft>>,
    charge: Charge,
}

impl Comparison {
    fn add(&mut self, name: DocumentName, entry: Entry) -> Result<(), Problem> {
        self.charge.add(BYTES_PER_NAME + name.len())?;
        let (kind, Content { body, format }) = match entry {
            Entry::Switch(switch) => (Kind::Switch, Content::json(&switch)),
            Entry::Rule(rule) => (Kind::Rule, Content { body: rule.into_json().into(), format: None }),
            Entry::Config(ConfigFile { format, bytes }) => {
                (Kind::Config, Content { body: bytes.into_boxed_slice().into(), format })
            }
            Entry::Plan(plan) => (Kind::Plan, Content { body: plan.into_json().into(), format: None }),
        };
        self.counts[kind as usize] += 1;
        if self.counts[kind as usize] > MOST_OF_A_KIND {
            let detail = format!("a namespace may have {MOST_OF_A_KIND} {}, and the file has more", kind.plural());
            return Err(Problem::new(ProblemKind::Exhausted, detail));
        }
        let address = Address { namespace: self.namespace.clone(), kind, name: name.clone() };
        let current = self.shelves.state.read().document(&address);
        let _turn = (body.len() + current.size() > CHECKED_IN_PLACE).then(|| Handle::current().block_on(take_turn()));
        let content = Content::checked(kind, &name, body, format).map_err(|problem| within(kind, &name, problem))?;
        if current.live.content.as_ref() == Some(&content) {
            self.changes.unchanged += 1;
            return Ok(());
        }
        check_writable(&current)?;
        // Twice, since a list may be half empty.
        self.charge.add(2 * size_of::<Change>() + name.len())?;
        let diff = if content.body.len() + current.size() <= LARGEST_DEFERRED {
            self.charge.add(2 * size_of::<Deferred>() + content.body.len())?;
            self.deferred.push((self.changes.changes.len(), current.live.content.clone(), content.clone()));
            String::new()
        } else {
            self.diff(kind, current.live.content.as_ref(), &content)?
        };
        if let Some(drafts) = &mut self.drafts {
            self.charge.add(2 * size_of::<Draft>() + name.len() + content.body.len())?;
            drafts.push((address, content));
        }
        let change = if current.exists() { ChangeKind::Update } else { ChangeKind::Create };
        self.changes.changes.push(Change { kind, name, change, diff });
        Ok(())
    }

    fn diff(&mut self, kind: Kind, old: Option<&Content>, new: &Content) -> Result<String, Problem> {
        let diff = match self.diff_bytes < MOST_DIFF_BYTES {
            true => unified_diff(kind, old, Some(new)),
            false => DIFF_LEFT_OUT.into(),
        };
        self.diff_bytes += diff.len();
        self.charge.add(diff.len()).map(|()| diff)
    }

    /// Puts what it has found in the order of an export, whatever the file's.
    fn sort(&mut self) {
        self.changes.changes.sort_unstable_by(|a, b| (a.kind, &a.name).cmp(&(b.kind, &b.name)));
        self.drafts.iter_mut().for_each(|drafts| drafts.sort_unstable_by(|(a, _), (b, _)| a.cmp(b)));
    }
}

/// As many of the first `drafts` as fit in one transaction.
fn first_transaction(drafts: &[Draft]) -> &[Draft] {
    let mut bytes = 0;
    let fitting = drafts.iter().take(MOST_PER_TRANSACTION).take_while(|(_, content)| {
        bytes += content.body.len();
        bytes <= MOST_BYTES_PER_TRANSACTION
    });
    &drafts[..fitting.count().max(1)]
}

impl Documents {
    /// Writes the documents of a YAML `file` that differ from the live ones, and leaves all others alone. Nothing is
    /// written unless all are valid. Up to 40 documents and 1 MiB make one transaction. The charge is for the result.
    pub async fn apply(
        &self,
        caller: &Caller,
        namespace: &Namespace,
        file: Bytes,
        dry_run: bool,
        reason: Option<&Reason>,
    ) -> Result<(Changes, Charge), Problem> {
        caller.require(Self::role_to_apply(dry_run), namespace)?;
        self.catch_up().await?;
        let mut comparison = Comparison {
            shelves: self.shelves.clone(),
            namespace: namespace.clone(),
            changes: Changes::default(),
            counts: Default::default(),
            diff_bytes: 0,
            deferred: Vec::new(),
            drafts: (!dry_run).then(Vec::new),
            charge: caller.memory().charge(Bundle::READING_BYTES.min(file.len().saturating_mul(MOST_EXPANSION)))?,
        };
        let left = CancellationToken::new();
        let _on_leaving = left.clone().drop_guard();
        let compare = move || {
            let is_wanted = || match left.is_cancelled() {
                true => Err(Problem::new(ProblemKind::Unavailable, "the caller has left")),
                false => Ok(()),
            };
            Bundle::read_each(&file, |name, entry| is_wanted().and_then(|()| comparison.add(name, entry)))?;
            for (place, old, new) in std::mem::take(&mut comparison.deferred) {
                is_wanted()?;
                let kind = comparison.changes.changes[place].kind;
                comparison.changes.changes[place].diff = comparison.diff(kind, old.as_ref(), &new)?;
            }
            comparison.sort();
            Ok::<_, Problem>(comparison)
        };
        let Comparison { mut changes, drafts, charge, .. } = on_own_thread(compare).await??;
        changes.revision = self.write_all(caller, &drafts.unwrap_or_default(), reason).await?;
        Ok((changes, charge))
    }

    /// The role that [`Self::apply`] needs, so that a door can refuse before it reads a large file.
    pub fn role_to_apply(dry_run: bool) -> Role {
        if dry_run { Role::Viewer } else { Role::Operator }
    }

    async fn write_all(
        &self,
        caller: &Caller,
        drafts: &[Draft],
        reason: Option<&Reason>,
    ) -> Result<Option<Revision>, Problem> {
        self.check_quota(caller, drafts, reason).await?;
        let (mut done, mut revision) = (0, None);
        while done < drafts.len() {
            let some = first_transaction(&drafts[done..]);
            let writing = |batch: &mut Batch<'_>, _: &Arc<Document>| {
                some.iter().try_for_each(|(address, content)| {
                    let before = self.current(address);
                    check_writable(&before).map(|()| _ = batch.write(&before, Action::Put, Some(content.clone())))
                })
            };
            let ((), written) = self.commit(caller, &some[0].0, reason, writing).await.map_err(|problem| {
                let progress = format!(
                    "{done} of {} documents are written; applying the file again writes the rest",
                    drafts.len()
                );
                Problem { detail: format!("{} ({progress})", problem.detail), ..problem }
            })?;
            (done, revision) = (done + some.len(), written.last().map(Document::changed));
        }
        Ok(revision)
    }
}
