//! Asking every server about what only it knows, such as its own clients. This costs the store nothing.

use std::any::Any;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use floodwall_model::{NodeName, Problem, ProblemKind, Revision};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all, ready};
use parking_lot::RwLock;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use crate::Servers;

const ANSWER_WITHIN: Duration = Duration::from_secs(2);
const SPREAD_WITHIN: Duration = Duration::from_secs(1);

/// Something that each server answers from its own memory, or that the owner of a subject answers.
pub trait Question: Serialize + DeserializeOwned {
    /// Tells this kind of question from the others on the wire.
    const TOPIC: &'static str;
    /// What one server says.
    type Answer: Serialize + DeserializeOwned;
}

/// Answered once the server shows that revision.
#[derive(Serialize, Deserialize)]
struct Reach(Revision);

impl Question for Reach {
    const TOPIC: &'static str = "reach";
    type Answer = ();
}

/// A question on its way to one server.
pub struct Ask {
    /// That server.
    pub to: crate::Address,
    /// What it asks of callers.
    pub secret: String,
    /// The question's [`Question::TOPIC`].
    pub topic: &'static str,
    /// The question, as JSON.
    pub body: Bytes,
}

/// Carries a question to another server's [`Answers::answer`], and the answer back.
pub type Transport = Box<dyn Fn(Ask) -> BoxFuture<'static, Result<Bytes, String>> + Send + Sync>;

/// What the servers said.
#[derive(Debug)]
pub struct Gathered<A> {
    /// The answers, this server's first.
    pub answers: Vec<(NodeName, A)>,
    /// The servers that did not answer in time. While there are any, the picture is incomplete.
    pub silent: Vec<NodeName>,
}

type Answerer = Arc<dyn Fn(Bytes) -> BoxFuture<'static, Result<Bytes, Problem>> + Send + Sync>;

/// This server's answer to each kind of question.
#[derive(Default)]
pub struct Answers(RwLock<HashMap<&'static str, Answerer>>);

impl Answers {
    /// Answers a question that has come over the wire.
    pub async fn answer(&self, topic: &str, question: Bytes) -> Result<Bytes, Problem> {
        let answerer = self.0.read().get(topic).cloned();
        let answerer =
            answerer.ok_or_else(|| Problem::new(ProblemKind::NotFound, format!("no such topic: {topic}")))?;
        answerer(question).await
    }

    pub(crate) fn insert(
        &self,
        topic: &'static str,
        answerer: impl Fn(Bytes) -> BoxFuture<'static, Result<Bytes, Problem>> + Send + Sync + 'static,
    ) {
        self.0.write().insert(topic, Arc::new(answerer));
    }
}

pub(crate) fn encode(message: &impl Serialize) -> Bytes {
    serde_json::to_vec(message).expect("questions and answers serialise without error").into()
}

pub(crate) fn decode<T: DeserializeOwned>(body: &[u8]) -> Result<T, Problem> {
    let unreadable =
        |cause| Problem::new(ProblemKind::Internal, format!("cannot read another server's message: {cause}"));
    serde_json::from_slice(body).map_err(unreadable)
}

/// Asks questions of all servers, and answers theirs.
pub struct Peers {
    pub(crate) servers: Arc<Servers>,
    pub(crate) transport: Transport,
    pub(crate) answers: Answers,
    /// The answerers of [`Self::on_owned`] with their types intact, for this server's own questions.
    pub(crate) own_answerers: RwLock<HashMap<&'static str, Box<dyn Any + Send + Sync>>>,
}

impl Peers {
    /// Reaches `servers` through `transport`.
    pub fn new(servers: Arc<Servers>, transport: Transport) -> Arc<Self> {
        let (answers, mirror) = (Answers::default(), servers.mirror.clone());
        answers.insert(Reach::TOPIC, move |body| {
            let mirror = mirror.clone();
            async move { Ok(encode(&mirror.reach(decode::<Reach>(&body)?.0).await?)) }.boxed()
        });
        Arc::new(Self { servers, transport, answers, own_answerers: RwLock::default() })
    }

    /// What this server answers.
    pub fn answers(&self) -> &Answers {
        &self.answers
    }

    /// Says how this server answers a `Q`. The asker has checked permissions.
    pub fn on<Q: Question>(&self, answer: impl Fn(Q) -> Q::Answer + Send + Sync + 'static) {
        self.answers
            .insert(Q::TOPIC, move |body| ready(decode(&body).map(|question| encode(&answer(question)))).boxed());
    }

    /// Waits until every server shows `revision`, or a second for one that does not answer.
    pub async fn spread(&self, revision: Revision) {
        drop(timeout(SPREAD_WITHIN, self.gather(&Reach(revision))).await);
    }

    /// Asks every server, this one included.
    pub async fn gather<Q: Question>(&self, question: &Q) -> Gathered<Q::Answer> {
        let body = encode(question);
        let own = (
            self.servers.node().clone(),
            self.answers.answer(Q::TOPIC, body.clone()).await.map_err(|problem| problem.detail),
        );
        let others = self.servers.others().into_iter().map(|member| {
            let (node, asking) =
                (member.record.node.clone(), (self.transport)(member.record.ask(Q::TOPIC, body.clone())));
            async { (node, timeout(ANSWER_WITHIN, asking).await.unwrap_or_else(|late| Err(late.to_string()))) }
        });
        let mut gathered = Gathered { answers: Vec::new(), silent: Vec::new() };
        for (node, reply) in std::iter::once(own).chain(join_all(others).await) {
            match reply.and_then(|body| decode(&body).map_err(|problem| problem.detail)) {
                Ok(answer) => gathered.answers.push((node, answer)),
                Err(cause) => {
                    tracing::debug!(%node, %cause, topic = Q::TOPIC, "a server did not answer");
                    gathered.silent.push(node);
                }
            }
        }
        gathered
    }
}
