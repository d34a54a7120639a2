//! What the server and the SDK must agree on about switches, rules and config files.

mod bundle;
mod entries;
mod format;
mod packed;
mod percent;
mod yaml;

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

pub use self::bundle::{Bundle, ConfigFile};
pub use self::entries::Entry;
pub use self::format::Format;
pub use self::packed::Packed;
pub use self::percent::{Buckets, Percent};
use crate::Problem;

/// The largest document, in bytes.
pub const MAX_BODY_BYTES: usize = 1 << 20;
/// The most configs that one client may follow.
pub const MAX_FOLLOWED_CONFIGS: usize = 1000;

/// A kind of versioned document. Each has names of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(as = DocumentKind))]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// Tells applications to take their fallback.
    Switch,
    /// A limit or a breaker.
    Rule,
    /// A file.
    Config,
    /// A set of switches and rules to apply together.
    Plan,
}

impl Kind {
    /// Every kind.
    pub const ALL: [Self; 4] = [Self::Switch, Self::Rule, Self::Config, Self::Plan];

    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Switch => ("switch", "switches"),
            Self::Rule => ("rule", "rules"),
            Self::Config => ("config", "configs"),
            Self::Plan => ("plan", "plans"),
        }
    }

    /// Its name.
    pub fn as_str(self) -> &'static str {
        self.names().0
    }

    /// Its name in routes and exported files.
    pub fn plural(self) -> &'static str {
        self.names().1
    }

    /// Whether clients get every document of this kind without asking for it by name.
    pub fn is_broadcast(self) -> bool {
        matches!(self, Self::Switch | Self::Rule)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl FromStr for Kind {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let known = Self::ALL.into_iter().find(|kind| kind.as_str() == text);
        known.ok_or_else(|| Problem::invalid("kind", format!("{text:?} is no kind of document")))
    }
}

/// A degradation switch, as people write it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct Switch {
    /// Whether applications take their fallback.
    pub degraded: bool,
    /// Narrows `degraded` to this share of keys, such as user IDs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub percent: Option<Percent>,
    /// What degrading it does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// Whom to ask about it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
}

impl Switch {
    /// The share of keys that it degrades.
    pub fn share(&self) -> Percent {
        if self.degraded { self.percent.unwrap_or(Percent::ALL) } else { Percent::NONE }
    }
}
