//! Reading and writing documents on the servers, for tools. An application follows them instead.

use std::time::Duration;

use bytes::Bytes;
use floodwall_proto::v1::documents_client::DocumentsClient;
use floodwall_proto::v1::{
    self, DeleteDocumentRequest, DocumentKind, DocumentWriteOptions, DocumentWritten, GetDocumentRequest,
    ListDocumentsRequest, PutDocumentRequest,
};

use super::feed::Progress;
use super::{Format, Kind};
use crate::link::Repeat;
use crate::{Client, Error, Revision};

/// The live version of a document.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Document {
    /// Its kind.
    pub kind: Kind,
    /// Its name.
    pub name: String,
    /// The revision that wrote it.
    pub revision: Revision,
    /// The format set for a config.
    pub format: Option<Format>,
    /// A config's bytes, or else JSON.
    pub body: Bytes,
}

impl TryFrom<v1::Document> for Document {
    type Error = Error;

    fn try_from(wire: v1::Document) -> Result<Self, Error> {
        let (kind, revision, format) = (wire.kind().try_into()?, Revision(wire.revision), wire.format.parse().ok());
        Ok(Self { kind, name: wire.name, revision, format, body: wire.body })
    }
}

/// A write to one document, which needs the `operator` role. When it returns, this client's own switches, rules
/// and configs show it, unless its stream is down.
///
/// ```no_run
/// # use floodwall_client::documents::Kind;
/// # async fn run(client: floodwall_client::Client) -> Result<(), floodwall_client::Error> {
/// let ten_minutes = std::time::Duration::from_secs(600);
/// client.edit(Kind::Switch, "reviews").reason("slow database").revert_after(ten_minutes).degrade(true).await?;
/// # Ok(()) }
/// ```
#[must_use]
pub struct Edit<'a> {
    client: &'a Client,
    kind: Kind,
    name: &'a str,
    format: Option<Format>,
    options: DocumentWriteOptions,
}

impl Edit<'_> {
    /// Writes only if the document is at `revision`. Zero means only if it does not exist.
    pub fn if_revision(mut self, revision: Revision) -> Self {
        self.options.if_revision = Some(revision.0);
        self
    }

    /// Says why, for the history and the audit trail.
    pub fn reason(mut self, reason: impl Into<String>) -> Self {
        self.options.reason = reason.into();
        self
    }

    /// Has the servers undo the write after `time`, unless another comes first.
    pub fn revert_after(mut self, time: Duration) -> Self {
        self.options.revert_after_ms = Some(time.as_millis().try_into().unwrap_or(u64::MAX));
        self
    }

    /// Sets a config's format, for a name that does not tell it.
    pub fn format(self, format: Format) -> Self {
        Self { format: Some(format), ..self }
    }

    /// Writes a config's bytes, or the JSON of any other kind.
    pub async fn put(self, body: impl Into<Bytes>) -> Result<Revision, Error> {
        self.write(body.into(), false).await
    }

    /// Degrades or restores a switch for all keys. It keeps its description and owner.
    pub async fn degrade(self, degraded: bool) -> Result<Revision, Error> {
        self.write(serde_json::json!({"degraded": degraded}).to_string().into(), true).await
    }

    /// Deletes the document.
    pub async fn delete(self) -> Result<Revision, Error> {
        let (namespace, kind) = self.client.place(self.kind);
        let request =
            &DeleteDocumentRequest { namespace, kind, name: self.name.into(), options: Some(self.options.clone()) };
        let deleting = |connection| async move { DocumentsClient::new(connection).delete(request.clone()).await };
        Ok(self.settle(self.client.0.link.call(Repeat::IfNotSent, deleting).await?).await)
    }

    async fn write(self, body: Bytes, keep_description: bool) -> Result<Revision, Error> {
        let ((namespace, kind), options) = (self.client.place(self.kind), Some(self.options.clone()));
        let format = self.format.map(|format| format.to_string()).unwrap_or_default();
        let request =
            &PutDocumentRequest { namespace, kind, name: self.name.into(), body, format, keep_description, options };
        let putting = |connection| async move { DocumentsClient::new(connection).put(request.clone()).await };
        Ok(self.settle(self.client.0.link.call(Repeat::IfNotSent, putting).await?).await)
    }

    async fn settle(&self, written: DocumentWritten) -> Revision {
        let (link, revision) = (&self.client.0.link, Revision(written.revision));
        link.wrote(revision);
        if let Some(feed) = self.client.0.documents.feed.get() {
            let shows = |progress: &Progress| {
                let is_followed =
                    self.kind.is_broadcast() || self.kind == Kind::Config && progress.wanted.contains_key(self.name);
                !is_followed || !progress.is_streaming || progress.revision >= revision
            };
            feed.until(link.settings().timeout, shows).await;
        }
        revision
    }
}

impl Client {
    fn place(&self, kind: Kind) -> (String, i32) {
        (self.0.link.settings().namespace.to_string(), DocumentKind::from(kind).into())
    }

    /// Starts a write to a document.
    pub fn edit<'a>(&'a self, kind: Kind, name: &'a str) -> Edit<'a> {
        Edit { client: self, kind, name, format: None, options: DocumentWriteOptions::default() }
    }

    /// Reads a document from a server. It is never older than this client's own writes.
    ///
    /// ```no_run
    /// # async fn run(client: floodwall_client::Client) -> Result<(), floodwall_client::Error> {
    /// use floodwall_client::documents::Kind;
    ///
    /// let read = client.document(Kind::Config, "banner.txt").await?;
    /// client.edit(Kind::Config, "banner.txt").if_revision(read.revision).put("Sale!").await?;
    /// # Ok(()) }
    /// ```
    pub async fn document(&self, kind: Kind, name: &str) -> Result<Document, Error> {
        let (link, (namespace, kind)) = (&self.0.link, self.place(kind));
        let request = &GetDocumentRequest { namespace, kind, name: name.into() };
        let reading = link.call(Repeat::Freely, |connection| async move {
            DocumentsClient::new(connection.at_least(link.written())).get(request.clone()).await
        });
        reading.await?.try_into()
    }

    /// Reads from a server all documents of a kind whose names start with `prefix`.
    ///
    /// ```no_run
    /// # async fn run(client: floodwall_client::Client) -> Result<(), floodwall_client::Error> {
    /// for config in client.documents(floodwall_client::documents::Kind::Config, "shop/").await? {
    ///     println!("{} has {} bytes", config.name, config.body.len());
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn documents(&self, kind: Kind, prefix: &str) -> Result<Vec<Document>, Error> {
        let (link, (namespace, kind), mut all) = (&self.0.link, self.place(kind), Vec::new());
        let mut request = ListDocumentsRequest { namespace, kind, prefix: prefix.into(), ..Default::default() };
        loop {
            let reading = link.call(Repeat::Freely, |connection| {
                let request = request.clone();
                async move { DocumentsClient::new(connection.at_least(link.written())).list(request).await }
            });
            let page = reading.await?;
            all.extend(page.documents);
            if page.next.is_empty() {
                return all.into_iter().map(TryInto::try_into).collect();
            }
            request.page = page.next;
        }
    }
}
