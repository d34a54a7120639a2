//! What happened, as the callers saw it. Times are seconds since the trial began, on one monotonic clock.

use std::cell::{Ref, RefCell};
use std::collections::BTreeMap;
use std::time::Instant;

use floodwall_client::{Error, ErrorKind};
use serde::Serialize;

use crate::fault::Fault;

/// How a call ended.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) enum Answer<T> {
    Done(T),
    /// It did not happen.
    Refused(String),
    /// It may have happened, or may yet.
    Unknown(String),
}

impl<T> From<Result<T, Error>> for Answer<T> {
    fn from(result: Result<T, Error>) -> Self {
        match result {
            Ok(value) => Self::Done(value),
            Err(error) if error.kind == ErrorKind::Internal => panic!("no fault excuses an internal error: {error}"),
            Err(error) if error.kind == ErrorKind::Unavailable => Self::Unknown(error.detail),
            Err(error) => Self::Refused(format!("{:?}: {error}", error.kind)),
        }
    }
}

impl<T> Answer<T> {
    pub(crate) fn done(&self) -> Option<&T> {
        if let Self::Done(value) = self { Some(value) } else { None }
    }
}

/// A version of a contested document. Its mark is its body, and no other version has the same.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Version {
    pub(crate) revision: u64,
    pub(crate) mark: String,
}

/// All that an application holds in memory, at one instant.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub(crate) struct View {
    /// The revision of each thing that it follows.
    pub(crate) revisions: BTreeMap<&'static str, u64>,
    /// Two switches that only a plan sets, and always alike.
    pub(crate) planned: [bool; 2],
    /// Two configs that are only written together, and always alike.
    pub(crate) twins: [u64; 2],
    /// Whether the switch that is always degraded reads so.
    pub(crate) has_switch: bool,
    /// Whether the rule that refuses everything does so.
    pub(crate) has_rule: bool,
    /// How many instances of the fleet that never deregisters are listed.
    pub(crate) fleet: usize,
    pub(crate) fleet_up: usize,
}

/// What one server holds, once it has every change that was made before the audit began.
#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct Audit {
    pub(crate) contested: String,
    pub(crate) twin: u64,
    pub(crate) visitors: Vec<String>,
    pub(crate) sale: String,
    pub(crate) tickets: BTreeMap<u64, String>,
    pub(crate) greedy_configs: usize,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) enum Event {
    Ids {
        way: &'static str,
        answer: Answer<Vec<i64>>,
    },
    Read(Answer<Version>),
    /// A write of `mark`, on condition that the document is still at `base`. It gives the new revision.
    Edit {
        base: Version,
        mark: String,
        answer: Answer<u64>,
    },
    /// An operator's other writes. `/apply` sets the twins to `turn`.
    Change {
        path: &'static str,
        turn: u64,
        answer: Answer<u16>,
    },
    /// An application starts anew, with only its cache.
    Start(Answer<()>),
    View(View),
    Register {
        id: String,
        answer: Answer<()>,
    },
    Deregister {
        id: String,
        answer: Answer<()>,
    },
    Offer {
        sale: String,
        total: u64,
    },
    Take {
        sale: String,
        buyer: String,
        answer: Answer<Option<u64>>,
    },
    Release {
        sale: String,
        ticket: u64,
        answer: Answer<()>,
    },
    /// A call to the resource with the fleet-wide limit, and whether it passed.
    Limited(Answer<bool>),
    /// A call with no valid token, and the HTTP status that it got.
    Trespass {
        call: String,
        answer: Answer<u16>,
    },
    /// The HTTP status that the greedy caller got.
    GreedyWrite(Answer<u16>),
    Audit(Audit),
    /// From the strike until everything works again.
    Round {
        faults: Vec<Fault>,
        healed: f64,
    },
    /// From the start of a backup until the store has gone back to it.
    Restore,
}

impl Event {
    /// The kind of work that this is a call of, and whether the caller was served.
    pub(crate) fn work(&self) -> Option<(&'static str, bool)> {
        Some(match self {
            Self::Ids { way, answer } => (way, answer.done().is_some()),
            Self::Read(answer) => ("reads", answer.done().is_some()),
            // An edit that lost its race has been served.
            Self::Edit { answer, .. } => ("edits", !matches!(answer, Answer::Unknown(_))),
            Self::Start(answer) => ("starts", answer.done().is_some()),
            Self::Register { answer, .. } | Self::Deregister { answer, .. } => ("registry", answer.done().is_some()),
            Self::Take { answer, .. } => ("stock", answer.done().is_some()),
            Self::Limited(answer) => ("permits", answer.done() == Some(&true)),
            _ => return None,
        })
    }
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Record {
    pub(crate) actor: &'static str,
    pub(crate) start: f64,
    pub(crate) end: f64,
    pub(crate) event: Event,
}

/// Records, in the order in which they ended.
pub(crate) struct History {
    began: Instant,
    records: RefCell<Vec<Record>>,
}

impl History {
    pub(crate) fn new() -> Self {
        Self { began: Instant::now(), records: RefCell::default() }
    }

    pub(crate) fn now(&self) -> f64 {
        self.began.elapsed().as_secs_f64()
    }

    /// Notes something that began at `start`, and has just ended.
    pub(crate) fn note(&self, actor: &'static str, start: f64, event: Event) {
        self.records.borrow_mut().push(Record { actor, start, end: self.now(), event });
    }

    /// Makes `call`, and notes it as `event` describes it.
    pub(crate) async fn call<T: Clone>(
        &self,
        actor: &'static str,
        call: impl Future<Output = Result<T, Error>>,
        event: impl FnOnce(Answer<T>) -> Event,
    ) -> Option<T> {
        let (start, answer) = (self.now(), Answer::from(call.await));
        let value = answer.done().cloned();
        self.note(actor, start, event(answer));
        value
    }

    pub(crate) fn records(&self) -> Ref<'_, Vec<Record>> {
        self.records.borrow()
    }

    pub(crate) fn into_records(self) -> Vec<Record> {
        self.records.into_inner()
    }
}
