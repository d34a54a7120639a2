//! The fields of each kind of rule, as a form shows them. What is valid is for the rule itself to say.

use floodwall_guard::rule::Kind;
use serde_json::{Map, Value};

use crate::ui::Field;

/// The form for one kind of rule.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum RuleForm {
    Rate,
    Concurrency,
    Breaker,
    Timeout,
    Access,
    Overload,
}

impl RuleForm {
    pub const ALL: [Self; 6] =
        [Self::Rate, Self::Concurrency, Self::Breaker, Self::Timeout, Self::Access, Self::Overload];

    pub fn of(kind: &Kind) -> Self {
        match kind {
            Kind::Rate(_) => Self::Rate,
            Kind::Concurrency(_) => Self::Concurrency,
            Kind::Breaker(_) => Self::Breaker,
            Kind::Timeout(_) => Self::Timeout,
            Kind::Access(_) => Self::Access,
            Kind::Overload(_) => Self::Overload,
        }
    }

    pub fn named(kind: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|form| form.kind() == kind)
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::Rate => "Rate",
            Self::Concurrency => "Concurrency",
            Self::Breaker => "Breaker",
            Self::Timeout => "Timeout",
            Self::Access => "Access",
            Self::Overload => "Overload",
        }
    }

    /// The value of a rule's `kind` field.
    pub fn kind(self) -> String {
        self.label().to_lowercase()
    }
}

#[derive(Clone, Copy)]
enum Shape {
    Text,
    Number,
    Flag,
    /// Values with their labels. The first stands for the default.
    Choice(&'static [(&'static str, &'static str)]),
    /// A name on each line.
    Names,
    /// `KEY = NUMBER` on each line.
    Limits,
}

#[derive(Clone, Copy)]
pub(super) struct Input {
    pub name: &'static str,
    label: &'static str,
    shape: Shape,
    /// The default, or an example.
    placeholder: &'static str,
}

const fn input(name: &'static str, label: &'static str, shape: Shape, placeholder: &'static str) -> Input {
    Input { name, label, shape, placeholder }
}

use Shape::{Choice, Flag, Limits, Names, Number, Text};

const RESOURCE: Input = input("resource", "Resource", Text, "");
const CALLER: Input = input("caller", "Only from caller", Text, "any");
const VIA: Input = input("via", "Only while serving", Text, "any resource");
const SHADOW: Input = input("shadow", "Shadow: count what it would refuse, and refuse nothing", Flag, "");
const SCOPE: Input = input("scope", "Counted for", Choice(&[("", "Each process"), ("fleet", "The whole fleet")]), "");
const MAX_WAIT: Input = input("max_wait", "Longest wait", Text, "500ms");
const ALGORITHMS: Shape = Choice(&[
    ("", "Token bucket"),
    ("leaky_bucket", "Leaky bucket"),
    ("fixed_window", "Fixed window"),
    ("sliding_window", "Sliding window"),
]);

const COUNTING: [Input; 10] = [
    CALLER,
    VIA,
    input("related", "Count this other resource instead", Text, ""),
    input("max_keys", "Most keys or callers", Number, "100000"),
    input("low_priority_share", "Share for low priority", Number, "0.8"),
    input("normal_priority_share", "Share for normal priority", Number, "1"),
    input("per_key", "Count each key apart", Flag, ""),
    input("key_limits", "Keys with a limit of their own", Limits, "vip = 500"),
    input("per_caller", "Count each caller apart", Flag, ""),
    input("except_callers", "Except these callers", Names, "One on each line"),
];

/// The inputs that most rules of a kind use, and the rest.
pub(super) fn inputs(form: RuleForm) -> (Vec<Input>, Vec<Input>) {
    match form {
        RuleForm::Rate => {
            let shaping = [
                input("algorithm", "Algorithm", ALGORITHMS, ""),
                input("burst", "Burst", Number, "the limit"),
                input("warm_up", "Warm up over", Text, "no time"),
                input("cold_factor", "Slower when cold by", Number, "3"),
                MAX_WAIT,
            ];
            let usual =
                vec![RESOURCE, input("limit", "Limit", Number, ""), input("per", "Per", Text, "1s"), SCOPE, SHADOW];
            (usual, [&shaping[..], &COUNTING].concat())
        }
        RuleForm::Concurrency => {
            let usual = vec![RESOURCE, input("limit", "Calls at once", Number, ""), SCOPE, SHADOW];
            (usual, [&[input("queue", "Calls that may wait", Number, "0"), MAX_WAIT][..], &COUNTING].concat())
        }
        RuleForm::Breaker => (
            vec![
                RESOURCE,
                input("error_ratio", "Open at error ratio", Number, "such as 0.5"),
                input("consecutive_failures", "Open at failures in a row", Number, ""),
                input("slow_ratio", "Open at slow ratio", Number, ""),
                input("slow_after", "A call is slow after", Text, ""),
                input("open_for", "Stay open for", Text, "10s"),
                SHADOW,
            ],
            vec![
                input("error_count", "Open at error count", Number, ""),
                input("min_calls", "Fewest calls to judge", Number, "20"),
                input("window", "Window", Text, "10s"),
                input("probes", "Good probes that close it", Number, "1"),
                input("force", "Force", Choice(&[("", "No"), ("open", "Open"), ("closed", "Closed")]), ""),
                CALLER,
                VIA,
            ],
        ),
        RuleForm::Timeout => {
            (vec![RESOURCE, input("after", "Give up after", Text, "such as 500ms"), SHADOW], vec![CALLER, VIA])
        }
        RuleForm::Access => {
            let anonymous =
                Choice(&[("", "Pass unless there is an allow list"), ("true", "Pass"), ("false", "Refuse")]);
            let lists = [("deny", "Refuse these callers"), ("allow", "Or pass only these")];
            let [deny, allow] = lists.map(|(name, label)| input(name, label, Names, "One on each line"));
            (
                vec![RESOURCE, deny, allow, SHADOW],
                vec![input("allow_anonymous", "Calls that name no caller", anonymous, ""), VIA],
            )
        }
        RuleForm::Overload => {
            let [cpu, memory] = [("cpu", "Shed above CPU share"), ("memory", "Shed above memory share")]
                .map(|(name, label)| input(name, label, Number, "0.8"));
            (vec![cpu, memory, input("cool_down", "Cool down", Text, "1s"), SHADOW], Vec::new())
        }
    }
}

/// A number or flag if `text` is one. Anything else stays text, for the rule to refuse in its own words.
fn scalar(text: &str) -> Value {
    serde_json::from_str(text)
        .ok()
        .filter(|value: &Value| value.is_number() || value.is_boolean())
        .unwrap_or_else(|| text.into())
}

fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

impl Input {
    pub fn field(&self, text: &str) -> Field {
        let field = match self.shape {
            Text | Number => Field::text(self.name, self.label),
            Flag => Field::tick(self.name, self.label, true),
            Choice(choices) => Field::choice(self.name, self.label, choices.iter().copied()),
            Names | Limits => Field::lines(self.name, self.label, 2),
        };
        field.placeholder(self.placeholder).value(text)
    }

    /// What the form shows for `value`.
    pub fn write(&self, value: &Value) -> String {
        match value {
            Value::Null => String::new(),
            Value::Array(names) => names.iter().map(|name| plain(name) + "\n").collect(),
            Value::Object(limits) => limits.iter().map(|(key, limit)| format!("{key} = {limit}\n")).collect(),
            _ => plain(value),
        }
    }

    /// What `text` stands for in a rule.
    pub fn read(&self, text: &str) -> Value {
        let lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
        match self.shape {
            Text => text.into(),
            Number | Flag | Choice(_) => scalar(text),
            Names => lines.collect(),
            Limits => {
                let pairs = lines.map(|line| line.rsplit_once('=').unwrap_or((line, "")));
                Map::from_iter(pairs.map(|(key, limit)| (key.trim_end().into(), scalar(limit)))).into()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use floodwall_guard::Rule;
    use serde_json::json;

    use super::*;

    /// A field that the form lacked would be dropped by saving.
    #[test]
    fn a_form_has_every_field_of_its_kind() {
        for form in RuleForm::ALL {
            let kind = form.kind();
            let refusal = Rule::from_json(&json!({"kind": kind, "stray": 1})).expect_err("it has a stray field");
            let (_, known) = refusal.message.split_once(" rules have ").expect("it lists the fields");
            let (usual, rest) = inputs(form);
            let shown = usual.iter().chain(&rest).map(|input| input.name).chain(["kind", "scope"]);
            assert_eq!(shown.collect::<BTreeSet<_>>(), known.split(", ").collect(), "{kind}");
        }
    }

    #[test]
    fn every_kind_is_offered() {
        let refusal = Rule::from_json(&json!({})).expect_err("it has no kind");
        let (_, kinds) = refusal.message.split_once(": ").expect("it lists the kinds");
        assert_eq!(kinds.replace(" or ", ", "), RuleForm::ALL.map(RuleForm::kind).join(", "));
    }

    #[test]
    fn a_value_comes_back_from_its_text() {
        for (shape, value) in [
            (Text, json!("404")),
            (Number, json!(0.25)),
            (Flag, json!(true)),
            (ALGORITHMS, json!("leaky_bucket")),
            (Names, json!(["a, b", "结账"])),
            (Limits, json!({"a=b": 5, "bot": 0})),
        ] {
            let input = input("", "", shape, "");
            assert_eq!(input.read(&input.write(&value)), value);
        }
    }
}
