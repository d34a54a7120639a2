//! Documents over gRPC.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use floodwall_access::Account;
use floodwall_model::{DocumentName, Namespace, Problem, Revision};
use floodwall_proto::v1::documents_server::{self, DocumentsServer};
use floodwall_proto::v1::{
    DeleteDocumentRequest, Document, DocumentKind, DocumentList, DocumentOutcome, DocumentPush, DocumentWriteOptions,
    DocumentWritten, GetDocumentRequest, ListDocumentsRequest, PutDocumentRequest, WatchDocumentsRequest,
};
use floodwall_switches::{Address, Documents, Expect, Outcome, Page, Push, SwitchRead, Version, Watch, WriteOptions};
use futures_util::stream::{self, Fuse};
use futures_util::{FutureExt, StreamExt};
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint};
use tonic::{Request, Response, Status, Streaming};

use crate::grpc::{self, Replies, Reply, unreadable};
use crate::parts::Parts;
use crate::{Doors, Holds};

/// Below the 4 MiB that gRPC clients take by default.
const MOST_BYTES_PER_PAGE: usize = 3 << 20;
/// How many messages that have already arrived are still read when a stream ends.
const MOST_LAST_WORDS: usize = 16;
/// The numbers of `Document.body` and `DocumentPush.documents`.
const BODY_FIELD: u32 = 4;
const DOCUMENTS_FIELD: u32 = 3;

pub(super) fn mount(doors: &mut Doors, documents: Arc<Documents>) {
    doors.grpc(DocumentsServer::new(Handlers { documents, holds: doors.holds() }));
}

struct Handlers {
    documents: Arc<Documents>,
    holds: Holds,
}

fn address(namespace: &str, kind: DocumentKind, name: &str) -> Result<Address, Problem> {
    Ok(Address { namespace: Namespace::or_default(namespace)?, kind: kind.try_into()?, name: name.parse()? })
}

fn write_options(options: Option<DocumentWriteOptions>) -> Result<WriteOptions, Problem> {
    let DocumentWriteOptions { if_revision, reason, revert_after_ms } = options.unwrap_or_default();
    let reason = Some(reason).filter(|reason| !reason.is_empty()).map(TryInto::try_into).transpose();
    Ok(WriteOptions {
        expect: if_revision.map_or(Expect::Anything, |revision| Expect::Revision(Revision(revision))),
        reason: reason.map_err(|why| Problem::invalid("reason", why))?,
        revert_after: revert_after_ms.map(Duration::from_millis),
        rollout: None,
    })
}

fn document(version: &Version) -> Document {
    let format = version.content.as_ref().and_then(|content| content.format);
    Document {
        kind: DocumentKind::from(version.kind).into(),
        name: version.name.to_string(),
        revision: version.revision.0,
        body: version.body(),
        format: format.map(|format| format.to_string()).unwrap_or_default(),
        deleted: version.content.is_none(),
    }
}

/// A [`Document`] up to the bytes of its body. Those follow as they lie in memory, so no client needs a copy.
fn up_to_body(version: &Version) -> Vec<u8> {
    let mut document = document(version);
    let body = std::mem::take(&mut document.body);
    let mut bytes = document.encode_to_vec();
    start_field(BODY_FIELD, body.len(), &mut bytes);
    bytes
}

fn start_field(number: u32, length: usize, bytes: &mut Vec<u8>) {
    encode_key(number, WireType::LengthDelimited, bytes);
    encode_varint(length as u64, bytes);
}

/// One of a push's `documents`, up to its body. It is encoded once, however many clients get it.
fn pushed(version: &Version) -> &Bytes {
    version.encoded(|version| {
        let (document, mut bytes) = (up_to_body(version), Vec::new());
        start_field(DOCUMENTS_FIELD, document.len() + version.body().len(), &mut bytes);
        [bytes, document].concat().into()
    })
}

fn bodies(versions: &[Arc<Version>]) -> impl Iterator<Item = &Bytes> {
    versions.iter().flat_map(|version| &version.content).map(|content| &content.body)
}

/// Protobuf merges messages that follow each other, so a push is its own fields and then each document's.
fn encode(Push { revision, complete, versions }: Push, account: &Account) -> Result<Parts, Problem> {
    let pinned = account.pin(bodies(&versions))?;
    let own = DocumentPush { revision: revision.0, complete, ..Default::default() }.encode_to_vec();
    let lengths = versions.iter().map(|version| pushed(version)).chain(bodies(&versions)).map(Bytes::len);
    let length = own.len() + lengths.sum::<usize>();
    // They stay to the end, since their charges are known by their addresses.
    let documents = (0..versions.len()).flat_map(move |at| [pushed(&versions[at]).clone(), versions[at].body()]);
    Ok(Parts::new(length, [own.into()].into_iter().chain(documents), pinned))
}

fn take_in(watch: &mut Watch, request: WatchDocumentsRequest) -> Result<(), Problem> {
    for name in &request.configs {
        watch.follow(DocumentName::in_field("configs", name)?)?;
    }
    // A report that names nothing real is dropped, since ending the stream over it would cost the client more.
    let outcome = |wire: DocumentOutcome| {
        let document = (wire.kind().try_into().ok()?, wire.name.parse().ok()?);
        let rejection = Some(wire.rejection).filter(|reason| !reason.is_empty());
        let DocumentOutcome { overridden, unused, .. } = wire;
        Some((document, Outcome { revision: Revision(wire.revision), rejection, overridden, unused }))
    };
    if let Some(applied) = request.applied {
        watch.acknowledge(Revision(applied.revision), applied.outcomes.into_iter().filter_map(outcome));
    }
    for read in request.reads {
        if let Ok(name) = read.name.parse() {
            watch.note_read(SwitchRead { name, exercised: read.exercised.then_some(Revision(read.revision)) });
        }
    }
    watch.note_calls(request.calls, request.errors);
    watch.charge()
}

/// Both directions of one client's stream.
struct Conversation {
    watch: Watch,
    account: Account,
    requests: Fuse<Streaming<WatchDocumentsRequest>>,
    /// The receipt that is owed, or 0.
    receipt: u64,
}

impl Conversation {
    fn hear(&mut self, request: WatchDocumentsRequest) -> Result<(), Problem> {
        self.receipt = request.receipt;
        take_in(&mut self.watch, request)
    }

    /// Takes in the client's messages until there is something to send. A client may stop sending and still listen.
    async fn next_reply(&mut self) -> Result<Parts, Problem> {
        while self.receipt == 0 {
            tokio::select! {
                biased;
                push = self.watch.next() => return encode(push?, &self.account),
                Some(request) = self.requests.next() => self.hear(request.map_err(unreadable)?)?,
            }
        }
        let receipt = std::mem::take(&mut self.receipt);
        grpc::encoded(&DocumentPush { receipt, ..Default::default() }, &self.account)
    }
}

/// A client's last words may arrive together with its leaving, and may be a rejection.
impl Drop for Conversation {
    fn drop(&mut self) {
        for _ in 0..MOST_LAST_WORDS {
            let Some(Some(Ok(request))) = self.requests.next().now_or_never() else { return };
            drop(self.hear(request));
        }
    }
}

#[tonic::async_trait]
impl documents_server::Documents for Handlers {
    type WatchStream = Replies<DocumentPush>;

    async fn get(&self, request: Request<GetDocumentRequest>) -> Reply<Document> {
        grpc::unary_parts(request, |caller, request| {
            let address = address(&request.namespace, request.kind(), &request.name)?;
            let found = self.documents.get(&caller, &address)?;
            let body = found.live.content.as_ref().ok_or_else(|| address.not_found())?.body.clone();
            let (start, pinned) = (up_to_body(&found.live), caller.memory().pin([&body])?);
            Ok(Parts::new(start.len() + body.len(), [start.into(), body].into_iter(), pinned))
        })
    }

    async fn list(&self, request: Request<ListDocumentsRequest>) -> Reply<DocumentList> {
        grpc::unary(request, |caller, request| async move {
            let limit = Some(request.limit as usize).filter(|limit| *limit > 0);
            let page = Page { prefix: &request.prefix, after: &request.page, limit };
            let listing = self.documents.list(
                &caller,
                &Namespace::or_default(&request.namespace)?,
                request.kind().try_into()?,
                page,
            )?;
            let mut bytes = 0;
            let fitting = listing.items.iter().map(|found| document(&found.live)).take_while(|document| {
                bytes += document.encoded_len();
                bytes <= MOST_BYTES_PER_PAGE
            });
            let documents: Vec<_> = fitting.collect();
            let last = documents.last().filter(|_| listing.more || documents.len() < listing.items.len());
            Ok(DocumentList { next: last.map(|last| last.name.clone()).unwrap_or_default(), documents })
        })
        .await
    }

    async fn put(&self, request: Request<PutDocumentRequest>) -> Reply<DocumentWritten> {
        grpc::unary(request, |caller, request| async move {
            let address = address(&request.namespace, request.kind(), &request.name)?;
            let format =
                Some(&request.format).filter(|format| !format.is_empty()).map(|format| format.parse()).transpose()?;
            let options = write_options(request.options)?;
            let written = if request.keep_description {
                self.documents.toggle(&caller, &address, request.body, &options).await?
            } else {
                self.documents.put(&caller, &address, request.body, format, &options).await?
            };
            Ok(DocumentWritten { revision: written.live.revision.0 })
        })
        .await
    }

    async fn delete(&self, request: Request<DeleteDocumentRequest>) -> Reply<DocumentWritten> {
        grpc::unary(request, |caller, request| async move {
            let address = address(&request.namespace, request.kind(), &request.name)?;
            let deleted = self.documents.delete(&caller, &address, &write_options(request.options)?).await?;
            Ok(DocumentWritten { revision: deleted.live.revision.0 })
        })
        .await
    }

    async fn watch(
        &self,
        request: Request<Streaming<WatchDocumentsRequest>>,
    ) -> Result<Response<Self::WatchStream>, Status> {
        let documents = self.documents.clone();
        grpc::streaming_parts(&self.holds, request, |caller, mut requests| async move {
            let mut first = requests.message().await.map_err(unreadable)?.unwrap_or_default();
            let client = first.client.take().map(TryInto::try_into).transpose()?;
            let watch =
                documents.watch(&caller, Namespace::or_default(&first.namespace)?, client, !first.configs_only)?;
            let mut conversation = Box::new(Conversation {
                watch,
                account: caller.memory().clone(),
                requests: requests.fuse(),
                receipt: 0,
            });
            conversation.hear(first)?;
            Ok(stream::try_unfold(conversation, |mut conversation| async move {
                let reply = conversation.next_reply().await?;
                Ok(Some((reply, conversation)))
            }))
        })
        .await
    }
}
