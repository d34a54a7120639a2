//! What a member and the pool say to each other. Times are in nanoseconds, counted from the reply.

use serde::{Deserialize, Serialize};

use crate::Priority;

/// All that a member has to say at one moment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Request {
    /// Names the member among all others.
    pub member: String,
    /// From a server, how many servers there are. 0 from a client.
    pub servers: u32,
    /// The [`Reply::term`] that it last heard, or 0.
    pub term: u64,
    /// The calls that it has judged by its shares since its last request.
    pub judged_alone: u64,
    /// It is enforcing its shares, since its last request got no answer in time.
    pub is_cut_off: bool,
    /// The rules that it uses.
    pub rules: Vec<RuleRequest>,
}

/// A member's business with one rule.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RuleRequest {
    /// The rule's name.
    pub rule: String,
    /// The [`RuleReply::share`] that it last heard, or 0.
    pub share: f64,
    /// It has stopped using the rule, so that no room is kept for it.
    pub done: bool,
    /// Asks for permits. Under a concurrency rule they only ask whether there is room.
    pub permits: Vec<PermitAsk>,
    /// Asks for places.
    pub places: Vec<PlaceAsk>,
}

/// Asks for, returns and reports permits of one key and priority.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PermitAsk {
    /// The key or caller, if the rule counts each apart.
    pub key: Option<String>,
    /// The priority of the calls.
    pub priority: Priority,
    /// Fewer permits than this let no waiting call through.
    pub least: u64,
    /// The permits that calls are waiting for.
    pub need: u64,
    /// The permits that it expects to use soon, on top of those.
    pub extra: u64,
    /// Permits that it has used without having been given them.
    pub owed: u64,
    /// Permits that it gives back.
    pub unused: u64,
    /// The [`PermitAnswer::receipt`] that those came with.
    pub receipt: u64,
}

/// States and asks for places of one key and priority.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PlaceAsk {
    /// The key or caller, if the rule counts each apart.
    pub key: Option<String>,
    /// The priority of the calls.
    pub priority: Priority,
    /// The most calls that it may have in flight before the answer comes.
    pub held: u64,
    /// The places that it could use, in all.
    pub need: u64,
}

/// The pool's answer to a [`Request`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reply {
    /// Tells this pool from those before and after it.
    pub term: u64,
    /// How many members the pool has, whatever rules they use.
    pub members: u32,
    /// One for each rule of the request, in order.
    pub rules: Vec<RuleReply>,
}

/// The answer to a [`RuleRequest`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RuleReply {
    /// The part of the limit that the member may use while it is cut off. 0 if the pool has no such rule.
    pub share: f64,
    /// One for each ask, in order.
    pub permits: Vec<PermitAnswer>,
    /// One for each ask, in order.
    pub places: Vec<PlaceAnswer>,
}

/// The answer to a [`PermitAsk`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PermitAnswer {
    /// The permits given.
    pub granted: u64,
    /// When the first may be used.
    pub wait: u64,
    /// The time between two of them.
    pub spacing: u64,
    /// When those that are left lapse.
    pub good_for: u64,
    /// To quote when giving some back.
    pub receipt: u64,
    /// When there will be more, if there are none now.
    pub retry_after: u64,
    /// Whether the fleet wants more than there is.
    pub scarce: bool,
    /// The permits in use over the whole fleet.
    pub in_use: f64,
}

/// The answer to a [`PlaceAsk`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PlaceAnswer {
    /// The calls that the member may have in flight from now on, in all.
    pub allowed: u64,
}
