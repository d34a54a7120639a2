//! Rules as people write them, and their one validation.
//!
//! A [`Rule`] can only be made by parsing, so every one is valid. It keeps unset fields unset and
//! durations as they were spelled, so it prints as it was written; methods supply the defaults.

mod breaker;
mod fields;
mod limits;
mod others;
mod sentence;
mod values;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

pub use breaker::{Breaker, Force};
use fields::{Fields, Unknown, ensure};
pub use limits::{Algorithm, Concurrency, Counting, Rate};
pub use others::{Access, Overload, Timeout};
pub use values::{Amount, Span};

/// The `resource` that stands for all inbound calls of the process together.
pub const WHOLE_PROCESS: &str = "*";

/// The longest name of a resource, caller or key in a rule, in bytes.
#[doc(hidden)]
pub const MAX_NAME_BYTES: usize = 255;

/// Why a rule was not accepted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {message}")]
pub struct InvalidRule {
    /// The field at fault, or `rule` when the whole is.
    pub field: String,
    /// What is wrong with it.
    pub message: String,
}

/// One valid rule. `Display` says in a sentence what it does, and `Deserialize` is [`Rule::from_json_lenient`].
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Rule {
    #[serde(flatten)]
    kind: Kind,
    /// What the rule guards; `*` is every inbound call. All kinds but `overload` need it.
    #[serde(skip_serializing_if = "Option::is_none")]
    resource: Option<String>,
    /// Narrows the rule to calls from this caller.
    #[serde(skip_serializing_if = "Option::is_none")]
    caller: Option<String>,
    /// Narrows the rule to calls made while serving this entry resource.
    #[serde(skip_serializing_if = "Option::is_none")]
    via: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    scope: Option<Scope>,
    /// Counts what the rule would refuse, and refuses nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    shadow: Option<bool>,
}

/// What a rule does, with the fields of that kind.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(as = RuleKind))]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Kind {
    /// Limits calls over time.
    Rate(Rate),
    /// Limits calls in flight.
    Concurrency(Concurrency),
    /// Stops calling what keeps failing.
    Breaker(Breaker),
    /// Gives up on slow calls.
    Timeout(Timeout),
    /// Allows or denies callers.
    Access(Access),
    /// Sheds load when the process is short of CPU or memory.
    Overload(Overload),
}

/// Who shares a limit's count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(as = RuleScope))]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    /// Each process counts its own calls.
    #[default]
    Instance,
    /// All processes share one count. A guard on its own counts it as `instance`.
    Fleet,
}

impl Kind {
    /// The value of the `kind` field.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Rate(_) => "rate",
            Self::Concurrency(_) => "concurrency",
            Self::Breaker(_) => "breaker",
            Self::Timeout(_) => "timeout",
            Self::Access(_) => "access",
            Self::Overload(_) => "overload",
        }
    }

    /// What the rule counts, if it is a limit.
    pub fn counting(&self) -> Option<&Counting> {
        match self {
            Self::Rate(rate) => Some(&rate.counting),
            Self::Concurrency(concurrency) => Some(&concurrency.counting),
            Self::Breaker(_) | Self::Timeout(_) | Self::Access(_) | Self::Overload(_) => None,
        }
    }

    fn read(fields: &mut Fields) -> Result<Self, InvalidRule> {
        const KINDS: &str = "rate, concurrency, breaker, timeout, access or overload";
        Ok(match fields.optional::<String>("kind").as_deref() {
            Some("rate") => Self::Rate(Rate::read(fields)),
            Some("concurrency") => Self::Concurrency(Concurrency::read(fields)),
            Some("breaker") => Self::Breaker(Breaker::read(fields)),
            Some("timeout") => Self::Timeout(Timeout::read(fields)),
            Some("access") => Self::Access(Access::read(fields)),
            Some("overload") => Self::Overload(Overload::read(fields)),
            Some(other) => return Err(InvalidRule::new("kind", format!("must be {KINDS}, not {other:?}"))),
            None => return Err(InvalidRule::new("kind", format!("is required: {KINDS}"))),
        })
    }

    fn validate(&self) -> Result<(), InvalidRule> {
        match self {
            Self::Rate(rate) => rate.validate(),
            Self::Concurrency(concurrency) => concurrency.validate(),
            Self::Breaker(breaker) => breaker.validate(),
            Self::Timeout(timeout) => timeout.validate(),
            Self::Access(access) => access.validate(),
            Self::Overload(overload) => overload.validate(),
        }
    }
}

impl Rule {
    /// Reads a rule that someone is writing: a field that its kind does not have is an error.
    ///
    /// ```
    /// use floodwall_guard::Rule;
    /// use serde_json::json;
    ///
    /// let rule = Rule::from_json(&json!({"kind": "concurrency", "resource": "db", "limit": 20}))?;
    /// assert_eq!(rule.to_string(), "Allow 20 calls at once to db, and refuse the rest.");
    ///
    /// let misspelt = Rule::from_json(&json!({"kind": "concurrency", "resource": "db", "limt": 20}));
    /// assert_eq!(misspelt.unwrap_err().field, "limt");
    /// # Ok::<(), floodwall_guard::InvalidRule>(())
    /// ```
    pub fn from_json(json: &Value) -> Result<Self, InvalidRule> {
        Self::read(json, Unknown::Refuse)
    }

    /// Reads a rule that a newer server may have written: unknown fields are ignored, and the rest validated.
    ///
    /// ```
    /// let json = serde_json::json!({"kind": "timeout", "resource": "db", "after": "1s", "revision": 7});
    /// assert!(floodwall_guard::Rule::from_json_lenient(&json).is_ok());
    /// ```
    pub fn from_json_lenient(json: &Value) -> Result<Self, InvalidRule> {
        Self::read(json, Unknown::Ignore)
    }

    /// What the rule does.
    pub fn kind(&self) -> &Kind {
        &self.kind
    }

    /// What the rule guards: [`WHOLE_PROCESS`] for an overload rule.
    pub fn resource(&self) -> &str {
        self.resource.as_deref().unwrap_or(WHOLE_PROCESS)
    }

    /// The one caller that the rule applies to.
    pub fn caller(&self) -> Option<&str> {
        self.caller.as_deref()
    }

    /// The one entry resource whose calls the rule applies to.
    pub fn via(&self) -> Option<&str> {
        self.via.as_deref()
    }

    /// Who shares the count.
    pub fn scope(&self) -> Scope {
        self.scope.unwrap_or_default()
    }

    /// Whether the rule only counts what it would refuse.
    pub fn is_shadow(&self) -> bool {
        self.shadow == Some(true)
    }

    fn read(json: &Value, unknown: Unknown) -> Result<Self, InvalidRule> {
        let mut fields = Fields::of(json)?;
        let kind = Kind::read(&mut fields)?;
        let (resource, caller, via) = match kind {
            Kind::Overload(_) => (None, None, None),
            Kind::Access(_) => (Some(fields.required("resource")), None, fields.optional("via")),
            _ => (Some(fields.required("resource")), fields.optional("caller"), fields.optional("via")),
        };
        let rule =
            Self { kind, resource, caller, via, scope: fields.optional("scope"), shadow: fields.optional("shadow") };
        fields.finish(rule.kind.name(), unknown)?;
        rule.validate()?;
        Ok(rule)
    }

    fn validate(&self) -> Result<(), InvalidRule> {
        values::check_names("resource", &self.resource)?;
        values::check_names("caller", &self.caller)?;
        values::check_names("via", &self.via)?;
        self.kind.validate()?;
        if self.resource() == WHOLE_PROCESS {
            ensure(!matches!(self.kind, Kind::Breaker(_)), "resource", "a breaker guards one resource, not \"*\"")?;
            ensure(self.via.is_none(), "via", "cannot narrow \"*\", which covers only inbound calls")?;
        }
        let Some(counting) = self.kind.counting() else {
            return ensure(
                self.scope() == Scope::Instance,
                "scope",
                "only rate and concurrency rules can be \"fleet\"",
            );
        };
        ensure(!counting.is_per_caller() || self.caller.is_none(), "per_caller", "cannot be combined with `caller`")?;
        ensure(counting.related != self.resource, "related", "must differ from `resource`")
    }
}

impl std::str::FromStr for Rule {
    type Err = InvalidRule;

    /// Reads JSON text as [`Rule::from_json`] does.
    fn from_str(text: &str) -> Result<Self, InvalidRule> {
        let json = serde_json::from_str(text.trim_start_matches('\u{feff}'));
        Self::from_json(&json.map_err(|error| InvalidRule::new("rule", error))?)
    }
}

impl<'de> Deserialize<'de> for Rule {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        Self::from_json_lenient(&Value::deserialize(input)?).map_err(serde::de::Error::custom)
    }
}

impl InvalidRule {
    fn new(field: &str, message: impl ToString) -> Self {
        Self { field: field.to_owned(), message: message.to_string() }
    }
}
