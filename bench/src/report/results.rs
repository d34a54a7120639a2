//! The figures of all runs so far, and the files that are made of them.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::{Row, chart, table};
use crate::Group;

const FIGURES: &str = "figures.json";
const TABLE: &str = "performance-table.md";
const CHART: &str = "performance.svg";

/// A row, or why there is none.
#[derive(Serialize, Deserialize)]
pub(crate) struct Outcome {
    pub(crate) group: Group,
    pub(crate) title: String,
    pub(crate) row: Result<Row, String>,
}

pub(crate) struct Results {
    folder: PathBuf,
    outcomes: Vec<Outcome>,
}

impl Results {
    /// Reads what earlier runs have left in `folder`.
    pub(crate) fn open(folder: PathBuf) -> Result<Self> {
        std::fs::create_dir_all(&folder)?;
        let file = folder.join(FIGURES);
        let outcomes = match std::fs::read(&file) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            read => serde_json::from_slice(&read?)
                .with_context(|| format!("cannot read {}; delete it to start afresh", file.display()))?,
        };
        Ok(Self { folder, outcomes })
    }

    pub(crate) fn forget(&mut self, group: Group) {
        self.outcomes.retain(|outcome| outcome.group != group);
    }

    /// Replaces the row of that title, on disk too, so that a run that is cut short loses nothing.
    pub(crate) fn keep(&mut self, outcome: Outcome) -> Result<()> {
        match self.outcomes.iter_mut().find(|old| (old.group, &old.title) == (outcome.group, &outcome.title)) {
            Some(old) => *old = outcome,
            None => self.outcomes.push(outcome),
        }
        self.outcomes.sort_by_key(|outcome| outcome.group);
        write(&self.folder.join(FIGURES), &serde_json::to_string_pretty(&self.outcomes)?)
    }

    /// Prints the table, and writes it and the chart beside the figures, and into `manual` if given.
    pub(crate) fn present(&self, manual: Option<&Path>) -> Result<()> {
        let (table, chart) = (table::render(&self.outcomes), chart::render(&self.outcomes)?);
        println!("{table}");
        let page = format!(include_str!("../../templates/page.md"), table = table, chart = CHART);
        for folder in [&*self.folder].into_iter().chain(manual) {
            write(&folder.join(TABLE), &page)?;
            write(&folder.join(CHART), &chart)?;
            eprintln!("Wrote {TABLE} and {CHART} in {}", folder.display());
        }
        Ok(())
    }
}

fn write(file: &Path, text: &str) -> Result<()> {
    std::fs::write(file, text).with_context(|| format!("cannot write {}", file.display()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::Goal;

    #[test]
    fn a_later_run_replaces_only_its_own_rows() {
        let folder = tempfile::tempdir().unwrap();
        for (group, title, figure) in [(Group::Ids, "a", 1.0), (Group::Ids, "b", 2.0), (Group::Ids, "a", 3.0)] {
            let row = Ok(Row::new("ms").ours("REST", Goal::None, figure));
            Results::open(folder.path().into()).unwrap().keep(Outcome { group, title: title.into(), row }).unwrap();
        }
        let kept = Results::open(folder.path().into()).unwrap().outcomes;
        let figures: Vec<_> = kept.into_iter().map(|outcome| outcome.row.unwrap().entries[0].sample.figure).collect();
        assert_eq!(figures, [3.0, 2.0]);
    }
}
