//! A namespace as one file: export, and apply.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use floodwall_access::{Caller, Reason, Role};
use floodwall_model::documents::{ConfigFile, MAX_BODY_BYTES};
use floodwall_model::{DocumentName, Namespace, Problem, Revision};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::batch::{Batch, MOST_PER_TRANSACTION};
use crate::content::{off_runtime, within};
use crate::edits::check_writable;
use crate::{Action, Address, Bundle, Content, Document, Documents, Kind, unified_diff};

/// Leaves a transaction room for the notes, audit entries and keys of all its documents.
const MOST_BYTES_PER_TRANSACTION: usize = MAX_BODY_BYTES;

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

fn drafts(namespace: &Namespace, Bundle { switches, rules, configs, plans }: Bundle) -> Result<Vec<Draft>, Problem> {
    fn unchecked(
        kind: Kind,
        section: BTreeMap<DocumentName, impl Serialize>,
    ) -> impl Iterator<Item = (Kind, DocumentName, Content)> {
        section.into_iter().map(move |(name, fields)| (kind, name, Content::json(&fields)))
    }
    let configs = configs
        .into_iter()
        .map(|(name, ConfigFile { format, bytes })| (Kind::Config, name, Content { body: bytes.into(), format }));
    let all = unchecked(Kind::Switch, switches)
        .chain(unchecked(Kind::Rule, rules))
        .chain(configs)
        .chain(unchecked(Kind::Plan, plans));
    all.map(|(kind, name, Content { body, format })| {
        let content = Content::checked(kind, &name, body, format).map_err(|problem| within(kind, &name, problem))?;
        Ok((Address { namespace: namespace.clone(), kind, name }, content))
    })
    .collect()
}

fn bundle(documents: &[Arc<Document>]) -> Result<Bundle, Problem> {
    let mut bundle = Bundle::default();
    for document in documents {
        let (Some(content), name) = (&document.live.content, document.address.name.clone()) else { continue };
        match document.address.kind {
            Kind::Switch => _ = bundle.switches.insert(name, content.parse()?),
            Kind::Rule => _ = bundle.rules.insert(name, content.parse::<Value>()?.into()),
            Kind::Config => {
                _ = bundle.configs.insert(name, ConfigFile { format: content.format, bytes: content.body.to_vec() })
            }
            Kind::Plan => _ = bundle.plans.insert(name, content.parse::<Value>()?.into()),
        }
    }
    Ok(bundle)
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
    /// The live documents of `namespace`, all as of one revision, as YAML.
    pub async fn export(&self, caller: &Caller, namespace: &Namespace) -> Result<String, Problem> {
        caller.require(Role::Viewer, namespace)?;
        let documents: Vec<_> = {
            let state = self.shelves.state.read();
            Kind::ALL.iter().flat_map(|kind| state.shelf(namespace).row(*kind).documents.values().cloned()).collect()
        };
        off_runtime(move || bundle(&documents).map(|bundle| bundle.to_yaml())).await?
    }

    /// Writes the documents of a YAML `file` that differ from the live ones, and leaves all others alone. Nothing is
    /// written unless all are valid. Up to 40 documents and 1 MiB make one transaction.
    pub async fn apply(
        &self,
        caller: &Caller,
        namespace: &Namespace,
        file: Bytes,
        dry_run: bool,
        reason: Option<&Reason>,
    ) -> Result<Changes, Problem> {
        caller.require(Self::role_to_apply(dry_run), namespace)?;
        self.catch_up().await?;
        let (shelves, namespace) = (self.shelves.clone(), namespace.clone());
        let (mut changes, differing) = off_runtime(move || {
            let (mut changes, mut differing) = (Changes::default(), Vec::new());
            for (address, content) in drafts(&namespace, Bundle::from_yaml(&file)?)? {
                let current = shelves.state.read().document(&address);
                if current.live.content.as_ref() == Some(&content) {
                    changes.unchanged += 1;
                    continue;
                }
                check_writable(&current)?;
                let change = if current.exists() { ChangeKind::Update } else { ChangeKind::Create };
                let diff = unified_diff(address.kind, current.live.content.as_ref(), Some(&content));
                changes.changes.push(Change { kind: address.kind, name: address.name.clone(), change, diff });
                differing.push((address, content));
            }
            Ok::<_, Problem>((changes, differing))
        })
        .await??;
        if !dry_run {
            changes.revision = self.write_all(caller, &differing, reason).await?;
        }
        Ok(changes)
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
