//! Says in plain words what a rule does.

use std::fmt;

use super::values::words;
use super::{Access, Algorithm, Amount, Breaker, Concurrency, Counting, Force, Kind, Overload, Rate, Rule, Scope};

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let target = target(self);
        let sentence = match self.kind() {
            Kind::Rate(rule) => rate(rule, &target),
            Kind::Concurrency(rule) => concurrency(rule, &target),
            Kind::Breaker(rule) => breaker(rule, &target),
            Kind::Timeout(rule) => format!("Give up on calls {target} after {}", words(rule.after.get())),
            Kind::Access(rule) => access(rule, &target),
            Kind::Overload(rule) => overload(rule),
        };
        let shadow = if self.is_shadow() { " (shadow: only counted, nothing is refused)" } else { "" };
        write!(f, "{sentence}{shadow}.")
    }
}

fn target(rule: &Rule) -> String {
    let resource = if rule.resource() == super::WHOLE_PROCESS { "the whole process" } else { rule.resource() };
    let mut text = format!("to {resource}");
    text.extend(rule.caller().map(|caller| format!(" from {caller}")));
    text.extend(rule.via().map(|entry| format!(" through {entry}")));
    text.extend((rule.scope() == Scope::Fleet).then_some(" across the fleet"));
    text
}

fn rate(rule: &Rate, target: &str) -> String {
    let period = match rule.per().as_millis() {
        1_000 => "a second".to_owned(),
        60_000 => "a minute".to_owned(),
        3_600_000 => "an hour".to_owned(),
        86_400_000 => "a day".to_owned(),
        _ => format!("every {}", words(rule.per())),
    };
    let mut manner = match rule.algorithm() {
        Algorithm::TokenBucket => rule.burst.map(|burst| format!(", in bursts of up to {burst}")).unwrap_or_default(),
        Algorithm::LeakyBucket if rule.max_wait().is_zero() => ", evenly spaced".to_owned(),
        Algorithm::LeakyBucket => format!(", evenly spaced with a wait of up to {}", words(rule.max_wait())),
        Algorithm::FixedWindow => ", counted in fixed windows".to_owned(),
        Algorithm::SlidingWindow => ", counted in a sliding window".to_owned(),
    };
    manner.extend(rule.warm_up.as_ref().map(|warm_up| {
        format!(", warming up from {} of that over {}", percent(1.0 / rule.cold_factor()), words(warm_up.get()))
    }));
    limit(rule.limit, &period, target, &rule.counting, &manner)
}

fn concurrency(rule: &Concurrency, target: &str) -> String {
    let manner = match rule.queue() {
        0 => String::new(),
        queue => format!(", let {queue} more wait up to {}", words(rule.max_wait())),
    };
    limit(rule.limit, "at once", target, &rule.counting, &manner)
}

fn limit(limit: Amount, period: &str, target: &str, counting: &Counting, manner: &str) -> String {
    let allowance = format!("{} {period}", count(limit.0, "call"));
    let apart = counted_apart(counting);
    let mut text = match &counting.related {
        _ if limit.0 == 0.0 => return format!("Refuse every call {target}{apart}"),
        Some(related) => format!("Refuse calls {target} while {related} is at {allowance}{manner}"),
        None => format!("Allow {allowance} {target}{apart}{manner}, and refuse the rest"),
    };
    for (priority, share) in [("low", counting.low_priority_share), ("normal", counting.normal_priority_share)] {
        text.extend(share.map(|share| format!("; {priority}-priority calls stop at {}", percent(share.0))));
    }
    text
}

fn counted_apart(counting: &Counting) -> String {
    let (each, exceptions) = if counting.is_per_key() {
        let limits = counting.key_limits.iter().flatten();
        (" for each key", limits.map(|(key, limit)| format!("{limit} for {key}")).collect())
    } else if counting.is_per_caller() {
        (" from each caller", counting.except_callers.clone().unwrap_or_default())
    } else {
        ("", Vec::new())
    };
    if exceptions.is_empty() { each.to_owned() } else { format!("{each} (except {})", list(&exceptions)) }
}

fn breaker(rule: &Breaker, target: &str) -> String {
    match rule.force {
        Some(Force::Open) => return format!("Refuse every call {target}: the breaker is forced open"),
        Some(Force::Closed) => return format!("Pass every call {target}: the breaker is forced closed"),
        None => {}
    }
    let window = words(rule.window());
    let sample = format!("of at least {} in {window}", count(rule.min_calls() as f64, "call"));
    let slow = rule.slow_ratio.zip(rule.slow_after.as_ref());
    let causes = [
        rule.error_ratio.map(|ratio| format!("{} {sample} fail", percent(ratio.0))),
        rule.error_count.map(|errors| match rule.min_calls {
            Some(_) => format!("{errors} {sample} fail"),
            None => format!("{window} brings {}", count(errors.0, "failure")),
        }),
        rule.consecutive_failures.map(|failures| format!("it sees {} in a row", count(failures.0, "failure"))),
        slow.map(|(ratio, after)| format!("{} {sample} take over {}", percent(ratio.0), words(after.get()))),
    ];
    let causes = causes.into_iter().flatten().collect::<Vec<_>>().join(" or ");
    let probes = count(rule.probes() as f64, "good probe");
    format!("Stop calls {target} for {} when {causes}, and resume after {probes}", words(rule.open_for()))
}

fn access(rule: &Access, target: &str) -> String {
    let allowing = rule.allow.is_some();
    let mut callers = rule.listed().to_vec();
    if rule.allows_anonymous() == allowing {
        callers.insert(0, "unnamed callers".to_owned());
    }
    match (allowing, callers.is_empty()) {
        (true, true) => format!("Refuse every call {target}"),
        (true, false) => format!("Allow calls {target} only from {}", list(&callers)),
        (false, true) => format!("Allow every call {target}"),
        (false, false) => format!("Refuse calls {target} from {}", list(&callers)),
    }
}

fn overload(rule: &Overload) -> String {
    format!(
        "Shed the calls that the process has no capacity for while CPU is above {} or memory above {}, and for {} after",
        percent(rule.cpu()),
        percent(rule.memory()),
        words(rule.cool_down())
    )
}

fn count(number: f64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1.0 { "" } else { "s" })
}

fn percent(ratio: f64) -> String {
    format!("{}%", (ratio * 10_000.0).round() / 100.0)
}

fn list(items: &[String]) -> String {
    const SHOWN: usize = 5;
    match items {
        _ if items.len() > SHOWN => format!("{} and {} more", items[..SHOWN].join(", "), items.len() - SHOWN),
        [most @ .., last] if !most.is_empty() => format!("{} and {last}", most.join(", ")),
        _ => items.concat(),
    }
}
