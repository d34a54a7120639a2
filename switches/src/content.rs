//! What a document may hold: the one validation of each kind.

use bytes::Bytes;
use floodwall_guard::Rule;
use floodwall_model::documents::MAX_BODY_BYTES;
use floodwall_model::{Problem, ProblemKind, json};
use serde::Serialize;
use serde_json::{Map, Value};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::describe::READ_ONLY_FIELDS;
use crate::{Format, Kind, Plan, Switch};

const LONGEST_DESCRIPTION: usize = 2048;
/// A larger body is checked off the runtime.
pub(crate) const CHECKED_IN_PLACE: usize = 16 * 1024;

/// Parsing or comparing one large document can take a hundred times its size, so only this many go on at once.
static TURNS: Semaphore = Semaphore::const_new(2);

/// A valid body. A config's is as it was given; any other is JSON in one canonical form.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Content {
    /// The bytes.
    pub body: Bytes,
    /// The format set for a config.
    pub format: Option<Format>,
}

impl Content {
    /// Checks what someone wants to write. The fields that a read adds, such as `revision`, are dropped.
    pub fn checked(kind: Kind, name: &str, body: Bytes, format: Option<Format>) -> Result<Self, Problem> {
        if body.len() > MAX_BODY_BYTES {
            let detail = format!("body: is {} bytes long, and may be at most {MAX_BODY_BYTES}", body.len());
            return Err(Problem::new(ProblemKind::TooLarge, detail).in_field("body"));
        }
        if format.is_some() && kind != Kind::Config {
            return Err(Problem::invalid("format", "only a config has one"));
        }
        let fields = || {
            let mut fields: Map<String, Value> = json::parse(&body)?;
            // In a body that was not read, `rollout` or `revert_at` is a wish, which must not be dropped in silence.
            let was_read = fields.contains_key("revision");
            fields.retain(|field, _| field != "name" && !(was_read && READ_ONLY_FIELDS.contains(&field.as_str())));
            Ok::<_, Problem>(Value::Object(fields))
        };
        Ok(match kind {
            Kind::Switch => Self::json(&checked_switch(json::read(fields()?, "body")?)?),
            Kind::Rule => Self::json(&checked_rule(&fields()?)?),
            Kind::Plan => Self::json(&Plan::checked(fields()?)?),
            Kind::Config => {
                let read_as = Format::of(name, format);
                let broken =
                    |why| Problem::invalid("body", format!("is not valid {}: {why}", read_as.as_str().to_uppercase()));
                read_as.check(&body).map_err(broken)?;
                Self { body, format }
            }
        })
    }

    pub(crate) async fn check(kind: Kind, name: &str, body: Bytes, format: Option<Format>) -> Result<Self, Problem> {
        if body.len() <= CHECKED_IN_PLACE {
            return Self::checked(kind, name, body, format);
        }
        let name = name.to_owned();
        off_runtime(move || Self::checked(kind, &name, body, format)).await?
    }

    pub(crate) fn json(value: &impl Serialize) -> Self {
        Self { body: serde_json::to_vec(value).expect("documents serialise without error").into(), format: None }
    }

    /// Reads the body of a switch, rule or plan.
    pub fn parse<T: serde::de::DeserializeOwned>(&self) -> Result<T, Problem> {
        let unreadable =
            |why| Problem::new(ProblemKind::Internal, format!("this release cannot read a document: {why}"));
        serde_json::from_slice(&self.body).map_err(unreadable)
    }

    /// A few words for the audit trail. They never quote a config, which may hold secrets.
    pub(crate) fn summary(&self, kind: Kind) -> Option<String> {
        match kind {
            Kind::Switch => self.parse().ok().map(|switch| match switch {
                Switch { degraded: false, .. } => "not degraded".into(),
                Switch { percent: None, .. } => "degraded".into(),
                Switch { percent: Some(percent), .. } => format!("degraded for {percent}% of keys"),
            }),
            Kind::Rule => self.parse::<Rule>().ok().map(|rule| shortened(rule.to_string())),
            Kind::Config | Kind::Plan => None,
        }
    }
}

/// Cuts text that is only kept as an explanation.
pub(crate) fn shortened(mut text: String) -> String {
    text.truncate(text.floor_char_boundary(500));
    text.shrink_to_fit();
    text
}

pub(crate) fn checked_switch(switch: Switch) -> Result<Switch, Problem> {
    check_description("description", switch.description.as_deref())?;
    check_description("owner", switch.owner.as_deref())?;
    Ok(switch)
}

pub(crate) fn check_description(field: &str, text: Option<&str>) -> Result<(), Problem> {
    if text.is_some_and(|text| text.len() > LONGEST_DESCRIPTION) {
        return Err(Problem::invalid(field, format!("may be at most {LONGEST_DESCRIPTION} bytes long")));
    }
    Ok(())
}

pub(crate) fn checked_rule(fields: &Value) -> Result<Rule, Problem> {
    Rule::from_json(fields).map_err(|invalid| Problem::invalid(invalid.field, invalid.message))
}

/// Says in which of several documents `problem` lies, as in `rules.checkout.limit`.
pub(crate) fn within(kind: Kind, name: &str, problem: Problem) -> Problem {
    let path = format!("{}.{name}", kind.plural());
    match &problem.field {
        Some(field) => {
            Problem { detail: format!("{path}.{}", problem.detail), field: Some(format!("{path}.{field}")), ..problem }
        }
        None => Problem { detail: format!("{path}: {}", problem.detail), field: Some(path), ..problem },
    }
}

/// `items` in runs that weigh up to `most` each, or that are one item.
pub(crate) fn runs<T>(mut items: &[T], most: usize, weight: impl Fn(&T) -> usize) -> impl Iterator<Item = &[T]> {
    std::iter::from_fn(move || {
        let mut sum = 0;
        let fitting = items.iter().take_while(|item| {
            sum += weight(item);
            sum <= most
        });
        items.split_off(..fitting.count().max(1))
    })
}

/// Waits until work on one large document may begin.
pub(crate) async fn take_turn() -> SemaphorePermit<'static> {
    TURNS.acquire().await.expect("it is never closed")
}

/// Runs work on a document or two that is too long for a thread that serves calls.
pub async fn off_runtime<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, Problem> {
    let turn = take_turn().await;
    // The work goes on if its caller leaves, so it holds the turn itself.
    on_own_thread(move || (work(), turn).0).await
}

pub(crate) async fn on_own_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, Problem> {
    tokio::task::spawn_blocking(work).await.map_err(|cause| Problem::new(ProblemKind::Internal, cause.to_string()))
}
