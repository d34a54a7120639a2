//! What an import did, as JSON and for people.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use floodwall_bridges::sentinel::{Cause, Format, Import, Imported, LeftOut, RuleFile};
use floodwall_switches::{ChangeKind, Changes};
use serde::Serialize;

use crate::output;

#[derive(Serialize)]
pub(super) struct Report<'a> {
    dry_run: bool,
    files: Vec<FileRead<'a>>,
    rules: Vec<Saved<'a>>,
    left_out: &'a [LeftOut],
    deleted: Vec<String>,
    /// Rules of earlier imports that stay in force beside these.
    alongside: Vec<String>,
}

#[derive(Serialize)]
struct FileRead<'a> {
    name: &'a str,
    format: Option<Format>,
    rules: usize,
}

#[derive(Serialize)]
struct Saved<'a> {
    name: &'a str,
    change: &'static str,
    /// What an update undoes: an edit made since the last import.
    #[serde(skip_serializing_if = "Option::is_none")]
    diff: Option<&'a str>,
    #[serde(flatten)]
    imported: &'a Imported,
}

impl<'a> Report<'a> {
    pub(super) fn new(
        dry_run: bool,
        files: &'a [RuleFile],
        import: &'a Import,
        changes: &'a Changes,
        deleted: Vec<String>,
        alongside: Vec<String>,
    ) -> Self {
        let changed: HashMap<_, _> = changes.changes.iter().map(|change| (change.name.as_str(), change)).collect();
        let saved = |(name, imported): (&'a String, _)| {
            let (change, diff) = match changed.get(name.as_str()) {
                None => ("none", None),
                Some(change) if change.change == ChangeKind::Create => ("create", None),
                Some(change) => ("update", Some(change.diff.as_str())),
            };
            Saved { name, change, diff, imported }
        };
        let read = |file: &'a RuleFile| FileRead { name: file.name(), format: file.format(), rules: file.rule_count() };
        let (files, rules) = (files.iter().map(read).collect(), import.rules.iter().map(saved).collect());
        Self { dry_run, files, rules, left_out: &import.left_out, deleted, alongside }
    }

    pub(super) fn print(&self) -> Result<()> {
        let file = |FileRead { name, format, rules }: &FileRead| match format {
            Some(format) => format!("{name}: {format}, {rules} {}", if *rules == 1 { "rule" } else { "rules" }),
            None => format!("{name}: no rules"),
        };
        let (rules, notes) = self.rules_and_notes();
        let alongside = "Earlier imports' rules that also stay in force on these resources (import all your files with --prune to delete them):";
        let sections = [
            ("Files:", self.files.iter().map(file).collect()),
            ("Rules:", rules),
            ("Notes:", notes),
            ("Left out:", self.left_out.iter().map(left_out).collect()),
            (alongside, self.alongside.clone()),
        ];
        let mut text = String::new();
        for (title, lines) in sections.iter().filter(|(_, lines)| !lines.is_empty()) {
            let lines: String = lines.iter().map(|line| format!("  {}\n", output::plain(line))).collect();
            text += &format!("{title}\n{lines}\n");
        }
        output::line(text + &self.summary())
    }

    /// Many rules share a note, so each is printed once and referred to by number.
    fn rules_and_notes(&self) -> (Vec<String>, Vec<String>) {
        let (mut lines, mut notes, mut numbers) = (Vec::new(), Vec::new(), BTreeMap::new());
        for Saved { name, change, diff, imported } in &self.rules {
            let mut sentence = format!("        {}", imported.rule);
            for note in &imported.notes {
                let number = numbers.entry(note).or_insert_with(|| {
                    notes.push(format!("[{}] {note}", notes.len() + 1));
                    notes.len()
                });
                sentence += &format!(" [{number}]");
            }
            lines.extend([format!("{:<7} {name}", if *change == "none" { "same" } else { change }), sentence]);
            lines.extend(diff.unwrap_or_default().lines().map(|line| format!("        {line}")));
        }
        lines.extend(self.deleted.iter().map(|name| format!("delete  {name}")));
        (lines, notes)
    }

    fn summary(&self) -> String {
        let [created, updated, same] =
            ["create", "update", "none"].map(|change| self.rules.iter().filter(|rule| rule.change == change).count());
        let (deleted, left_out) = (self.deleted.len(), self.left_out.len());
        let lead = if self.dry_run { "Dry run, nothing saved. Would be: " } else { "" };
        format!("{lead}{created} created, {updated} updated, {deleted} deleted, {same} unchanged, {left_out} left out.")
    }
}

fn left_out(LeftOut { origin, cause, reason }: &LeftOut) -> String {
    let resource = origin.resource.as_ref().map(|resource| format!(" ({resource})")).unwrap_or_default();
    let cause = match cause {
        Cause::Unsupported => "unsupported",
        Cause::Invalid => "invalid",
        Cause::NoEffect => "no effect",
    };
    format!("{}, rule {}{resource}: {cause}: {reason}", origin.file, origin.position)
}
