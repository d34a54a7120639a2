//! A member's requests and the pool's replies, to and from their wire form.

use floodwall_guard::fleet::{PermitAnswer, PermitAsk, PlaceAnswer, PlaceAsk, Reply, Request, RuleReply, RuleRequest};

use crate::v1::{CallPriority, LimitReply, LimitRequest, limit_reply, limit_request};

impl LimitRequest {
    /// A client's `request` in `namespace`.
    pub fn new(namespace: &str, Request { member, term, judged_alone, is_cut_off, rules, .. }: Request) -> Self {
        let permits = |PermitAsk { key, priority, least, need, extra, owed, unused, receipt }| {
            let priority = CallPriority::from(priority).into();
            limit_request::Permits { key, priority, least, need, extra, owed, unused, receipt }
        };
        let places = |PlaceAsk { key, priority, held, need }| {
            let priority = CallPriority::from(priority).into();
            limit_request::Places { key, priority, held, need }
        };
        let rule = |asked: RuleRequest| limit_request::Rule {
            rule: asked.rule,
            share: asked.share,
            done: asked.done,
            permits: map(asked.permits, permits),
            places: map(asked.places, places),
        };
        Self { namespace: namespace.into(), member, term, judged_alone, is_cut_off, rules: map(rules, rule) }
    }
}

impl From<LimitRequest> for Request {
    fn from(LimitRequest { member, term, judged_alone, is_cut_off, rules, .. }: LimitRequest) -> Self {
        let known = |priority| CallPriority::try_from(priority).unwrap_or_default().into();
        let permits = |limit_request::Permits { key, priority, least, need, extra, owed, unused, receipt }| PermitAsk {
            key,
            priority: known(priority),
            least,
            need,
            extra,
            owed,
            unused,
            receipt,
        };
        let places = |limit_request::Places { key, priority, held, need }| PlaceAsk {
            key,
            priority: known(priority),
            held,
            need,
        };
        let rule = |limit_request::Rule { rule, share, done, permits: for_permits, places: for_places }| RuleRequest {
            rule,
            share,
            done,
            permits: map(for_permits, permits),
            places: map(for_places, places),
        };
        Self { member, servers: 0, term, judged_alone, is_cut_off, rules: map(rules, rule) }
    }
}

impl From<Reply> for LimitReply {
    fn from(Reply { term, members, rules }: Reply) -> Self {
        let batch = |PermitAnswer { granted, wait, spacing, good_for, receipt, retry_after, scarce, in_use }| {
            limit_reply::Permits { granted, wait, spacing, good_for, receipt, retry_after, scarce, in_use }
        };
        let rule = |RuleReply { share, permits, places }| {
            let places = map(places, |PlaceAnswer { allowed }| limit_reply::Places { allowed });
            limit_reply::Rule { share, permits: map(permits, batch), places }
        };
        Self { term, members, rules: map(rules, rule) }
    }
}

impl From<LimitReply> for Reply {
    fn from(LimitReply { term, members, rules }: LimitReply) -> Self {
        let batch =
            |limit_reply::Permits { granted, wait, spacing, good_for, receipt, retry_after, scarce, in_use }| {
                PermitAnswer { granted, wait, spacing, good_for, receipt, retry_after, scarce, in_use }
            };
        let rule = |limit_reply::Rule { share, permits, places }| {
            let places = map(places, |limit_reply::Places { allowed }| PlaceAnswer { allowed });
            RuleReply { share, permits: map(permits, batch), places }
        };
        Self { term, members, rules: map(rules, rule) }
    }
}

fn map<A, B>(items: Vec<A>, convert: impl Fn(A) -> B) -> Vec<B> {
    items.into_iter().map(convert).collect()
}
