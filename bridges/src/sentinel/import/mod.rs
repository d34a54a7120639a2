//! Sentinel's rules to ours.
//!
//! Each file is converted by itself, as Sentinel loads it, so the result depends on no order of files.

mod authority;
mod breaker;
mod cluster;
mod draft;
mod flow;
mod keyed;
mod name;
mod system;

use std::collections::{BTreeMap, BTreeSet};

use draft::{Draft, Omission};
use floodwall_guard::Rule;
use floodwall_guard::rule::WHOLE_PROCESS;
pub use name::is_imported;
use serde::Serialize;

use super::file::Entry;
use super::{Dialect, Format, RuleFile};

/// What became of every rule of some files.
#[derive(Debug, Default, Serialize)]
pub struct Import {
    /// Our rules, by name.
    pub rules: BTreeMap<String, Imported>,
    /// The rules, or parts of rules, that became none.
    pub left_out: Vec<LeftOut>,
}

/// One of our rules, and where it came from.
#[derive(Debug, Serialize)]
pub struct Imported {
    /// The rule.
    pub rule: Rule,
    /// The rules of Sentinel's that say this.
    pub from: Vec<Origin>,
    /// How it behaves differently here, and what else to know about it.
    pub notes: BTreeSet<String>,
}

/// Where a rule of Sentinel's stands.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Origin {
    /// The file's name.
    pub file: String,
    /// Its place in the file, from 1.
    pub position: usize,
    /// Its resource, if it has one.
    pub resource: Option<String>,
}

/// A rule of Sentinel's, or a part of one, that was not imported.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct LeftOut {
    /// Which.
    #[serde(flatten)]
    pub origin: Origin,
    /// Whose doing that is.
    pub cause: Cause,
    /// Why, for a person.
    pub reason: String,
}

/// Why a rule was left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// Sentinel enforces it, and our rules cannot say it.
    Unsupported,
    /// It has a mistake. Sentinel skips such a rule too.
    Invalid,
    /// It is valid, and refuses no call in Sentinel.
    NoEffect,
}

/// The rules of one file that one application has for one resource. Their meanings depend on each other.
type Siblings<'a> = [&'a Entry];
/// What one of Sentinel's rules becomes: a system rule has several parts.
type Parts = Vec<Result<Draft, Omission>>;

/// Converts the rules of `files`.
pub fn import(files: &[RuleFile]) -> Import {
    let mut import = Import::default();
    for file in files {
        file.format.inspect(|format| import.add_file(file, *format));
    }
    import.left_out.sort();
    import.rules.values_mut().for_each(|imported| imported.from.sort());
    import
}

impl Import {
    /// Whether every rule that does something, or was meant to, was converted.
    pub fn is_complete(&self) -> bool {
        self.left_out.iter().all(|rule| rule.cause == Cause::NoEffect)
    }

    fn add_file(&mut self, file: &RuleFile, format: Format) {
        let mut groups = BTreeMap::<_, (Vec<usize>, Vec<&Entry>)>::new();
        for (index, entry) in file.entries.iter().enumerate() {
            let [app, resource] = ["app", "resource"].map(|field| entry.name(field).ok().flatten());
            let (positions, siblings) = groups.entry((app, resource)).or_default();
            positions.push(index + 1);
            siblings.push(entry);
        }
        let several_apps = groups.keys().filter_map(|(app, _)| app.as_ref()).collect::<BTreeSet<_>>().len() > 1;
        for ((_, resource), (positions, siblings)) in groups {
            for ((position, entry), parts) in positions.into_iter().zip(&siblings).zip(convert(format, &siblings)) {
                let origin = Origin { file: file.name.clone(), position, resource: resource.clone() };
                for part in parts {
                    let draft = part.map(|draft| draft.note_if(several_apps, SEVERAL_APPS));
                    self.add(origin.clone(), draft, stray_fields(entry, format));
                }
            }
        }
    }

    fn add(&mut self, origin: Origin, draft: Result<Draft, Omission>, strays: Option<String>) {
        let added = draft.and_then(Draft::finish).and_then(|(rule, notes)| {
            let new = || Imported { rule: rule.clone(), from: Vec::new(), notes: BTreeSet::new() };
            let imported = self.rules.entry(name::of(&rule)).or_insert_with(new);
            if imported.rule != rule {
                return Err(Omission::unsupported(
                    "another rule happens to get the same name: create this one by hand",
                ));
            }
            imported.from.push(origin.clone());
            imported.notes.extend(notes.into_iter().chain(strays.clone()));
            Ok(())
        });
        if let Err(Omission { cause, reason }) = added {
            let reason = strays.into_iter().fold(reason, |reason, strays| format!("{reason}; {strays}"));
            self.left_out.push(LeftOut { origin, cause, reason });
        }
    }
}

const SEVERAL_APPS: &str = "the file holds the rules of several applications, and here each rule applies to all \
                            that use its resource in the namespace";

/// The parts of each of `siblings`, in their order.
fn convert(format: Format, siblings: &Siblings) -> Vec<Parts> {
    let each = |convert: fn(&Entry) -> Result<Draft, Omission>| siblings.iter().map(|entry| convert(entry)).collect();
    let drafts: Vec<_> = match format {
        Format::JavaSystem => return siblings.iter().map(|entry| system::java(entry)).collect(),
        Format::GoSystem => return siblings.iter().map(|entry| vec![system::go(entry)]).collect(),
        Format::JavaAuthority => authority::java(siblings),
        Format::JavaFlow => flow::java(siblings),
        Format::JavaDegrade => each(breaker::java),
        Format::JavaParamFlow => keyed::with_one_key(siblings, keyed::param_flow),
        Format::JavaGateway => keyed::with_one_key(siblings, keyed::gateway),
        Format::GoFlow => each(flow::go),
        Format::GoBreaker => each(breaker::go),
        Format::GoIsolation => each(flow::isolation),
        Format::GoHotspot => keyed::with_one_key(siblings, keyed::hotspot),
    };
    let placed = |(entry, draft): (&&Entry, Result<Draft, Omission>)| {
        vec![resource_of(entry, format.dialect()).and_then(|resource| Ok(draft?.with("resource", resource)))]
    };
    siblings.iter().zip(drafts).map(placed).collect()
}

fn resource_of(entry: &Entry, dialect: Dialect) -> Result<String, Omission> {
    let resource = entry.name("resource")?.ok_or_else(|| Omission::invalid("`resource` is missing"))?;
    let matches_only_itself = dialect == Dialect::Java && !resource.contains(|c| r"\.[]{}()*+?^$|".contains(c));
    if entry.flag("regex")? == Some(true) && !matches_only_itself {
        Err(Omission::unsupported("a rule here names one resource, not a pattern: write one for each that matches"))
    } else if resource == WHOLE_PROCESS {
        Err(Omission::unsupported("to Sentinel \"*\" is a name like any other, and here it means every inbound call"))
    } else {
        Ok(resource)
    }
}

fn stray_fields(entry: &Entry, format: Format) -> Option<String> {
    let strays: Vec<_> = entry.strays(format).collect();
    (!strays.is_empty()).then(|| format!("ignored, as {format} rules have no such field: `{}`", strays.join("`, `")))
}
