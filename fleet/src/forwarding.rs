//! Asking the one server that owns a subject.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use floodwall_model::{Problem, ProblemKind, Revision};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use crate::questions::{decode, encode};
use crate::servers::no_owner;
use crate::{Peers, Question, Servers, Subject, Tenure};

type Reply<Q> = Result<<Q as Question>::Answer, Problem>;
type OwnAnswerer<Q> = Arc<dyn Fn(Tenure, Q) -> BoxFuture<'static, Reply<Q>> + Send + Sync>;

#[derive(Serialize, Deserialize)]
struct Forwarded<Q> {
    subject: Subject,
    /// The owner first catches up with this, so that it knows of its subject and of owning it.
    seen: Revision,
    question: Q,
}

impl Peers {
    /// Says how this server answers a `Q` about a subject that it owns. The asker has checked permissions.
    /// The answer's future is dropped if the asker stops waiting.
    pub fn on_owned<Q, F>(&self, answer: impl Fn(Tenure, Q) -> F + Send + Sync + 'static)
    where
        Q: Question + Send + 'static,
        F: Future<Output = Reply<Q>> + Send + 'static,
    {
        let answer: OwnAnswerer<Q> = Arc::new(move |tenure, question| answer(tenure, question).boxed());
        self.own_answerers.write().insert(Q::TOPIC, Box::new(answer.clone()));
        let servers = self.servers.clone();
        self.answers.insert(Q::TOPIC, move |body| {
            let (servers, answer) = (servers.clone(), answer.clone());
            async move { Ok(encode(&answer_forwarded(&servers, &answer, body).await)) }.boxed()
        });
    }

    /// Asks the owner of `subject`, first giving it one if need be. With no answer `within` that time, the
    /// problem is [`ProblemKind::Unavailable`], and the owner may or may not have acted.
    pub async fn ask_owner<Q: Question + 'static>(&self, subject: &Subject, question: Q, within: Duration) -> Reply<Q> {
        let asking = async {
            match self.servers.tenure(subject) {
                Some(tenure) => self.own_answerer::<Q>()?(tenure, question).await,
                // Boxed, so that the owner's own calls do not carry its size.
                None => Box::pin(self.forward(subject, question)).await,
            }
        };
        timeout(within, asking).await.unwrap_or_else(|_| Err(no_owner(format_args!("no answer in {within:?}"))))
    }

    async fn forward<Q: Question + 'static>(&self, subject: &Subject, question: Q) -> Reply<Q> {
        self.servers.appoint(subject).await?;
        if let Some(tenure) = self.servers.tenure(subject) {
            return self.own_answerer::<Q>()?(tenure, question).await;
        }
        let (term, owner) = self.servers.owning_member(subject).ok_or_else(|| no_owner("it has just left"))?;
        if self.servers.admits(&owner.record.secret) {
            return Err(no_owner("it is this one, which cannot renew its lease"));
        }
        let seen = term.max(self.servers.mirror.revision());
        let body = encode(&Forwarded { subject: subject.clone(), seen, question });
        let reply = (self.transport)(owner.record.ask(Q::TOPIC, body)).await;
        decode::<Reply<Q>>(&reply.map_err(|cause| no_owner(format_args!("{}: {cause}", owner.record.node)))?)?
    }

    fn own_answerer<Q: Question + 'static>(&self) -> Result<OwnAnswerer<Q>, Problem> {
        let answerers = self.own_answerers.read();
        let answerer = answerers.get(Q::TOPIC).and_then(|answerer| <dyn Any>::downcast_ref(&**answerer)).cloned();
        answerer.ok_or_else(|| Problem::new(ProblemKind::Internal, format!("no owner answers {}", Q::TOPIC)))
    }
}

async fn answer_forwarded<Q: Question>(servers: &Servers, answer: &OwnAnswerer<Q>, body: Bytes) -> Reply<Q> {
    let Forwarded { subject, seen, question } = decode(&body)?;
    servers.mirror.reach(seen).await?;
    let tenure = servers.tenure(&subject).ok_or_else(|| no_owner("its term is over"))?;
    answer(tenure, question).await
}
