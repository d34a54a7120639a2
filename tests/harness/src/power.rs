//! A power cut: the server ends at once, and each sector that it wrote since a file's last sync may be lost.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use fastrand::Rng;
use tempfile::TempDir;

use crate::{Launch, Process};

const SECTOR: usize = 512;

/// The power supply of one server.
pub struct Power(TempDir);

impl Power {
    /// Builds the library that watches syncs.
    #[expect(clippy::new_without_default, reason = "it runs the compiler")]
    pub fn new() -> Self {
        let power = Self(tempfile::tempdir().unwrap());
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/preload/synced_copies.rs");
        let mut rustc = Command::new("rustc");
        rustc.args([source, "--edition=2024", "--crate-type=cdylib", "-Aunfulfilled_lint_expectations", "-o"]);
        assert!(rustc.arg(power.library()).status().unwrap().success());
        power
    }

    fn library(&self) -> PathBuf {
        self.0.path().join("synced_copies.so")
    }

    fn copies(&self) -> PathBuf {
        self.0.path().join("copies")
    }

    /// Puts a server on this supply.
    pub fn supply(&self, launch: Launch) -> Launch {
        launch.preload(self.library().to_str().unwrap()).env("SYNCED_COPIES", self.copies().to_str().unwrap())
    }

    /// Starts to note what is synced. That slows each sync, so it is done only shortly before a cut.
    pub fn watch_syncs(&self) {
        fs::create_dir(self.copies()).unwrap();
    }

    /// Whether `file` has been synced since [`Self::watch_syncs`]. A file that has not loses nothing in a cut.
    pub fn has_seen_sync_of(&self, file: &str) -> bool {
        self.copies().join(file).exists()
    }

    /// Kills `server`, and drops all or some of the unsynced writes in `data_dir`. Returns the sectors that it dropped.
    pub fn cut(&self, server: &mut Process, data_dir: &Path, random: &mut Rng) -> usize {
        server.kill();
        let (loses_all, mut dropped) = (random.bool(), 0);
        for file in fs::read_dir(data_dir).unwrap().map(Result::unwrap) {
            if let Ok(synced) = fs::read(self.copies().join(file.file_name())) {
                let mut bytes = fs::read(file.path()).unwrap();
                dropped += drop_writes(&mut bytes, synced, || loses_all || random.bool());
                fs::write(file.path(), bytes).unwrap();
            }
        }
        fs::remove_dir_all(self.copies()).unwrap();
        dropped
    }
}

fn drop_writes(written: &mut Vec<u8>, mut synced: Vec<u8>, mut is_lost: impl FnMut() -> bool) -> usize {
    if written.len() != synced.len() && is_lost() {
        written.truncate(synced.len());
        written.extend(&synced[written.len()..]);
    }
    synced.resize(written.len(), 0);
    let lost = written.chunks_mut(SECTOR).zip(synced.chunks(SECTOR)).filter(|(new, old)| new != old && is_lost());
    lost.map(|(new, old)| new.copy_from_slice(old)).count()
}

#[test]
fn a_cut_takes_back_single_sectors_and_a_change_of_length() {
    let after = |lost: &[bool]| {
        let (mut written, mut lost) = (vec![2; 3 * SECTOR], lost.iter());
        drop_writes(&mut written, vec![1; 2 * SECTOR], || *lost.next().unwrap());
        written.into_iter().step_by(SECTOR).collect::<Vec<_>>()
    };
    assert_eq!(after(&[true; 3]), [1, 1]);
    assert_eq!(after(&[false, true, false, true]), [1, 2, 0]);
}
