//! One folder, and the processes that share it.

use std::os::unix::fs::MetadataExt;

use super::*;

fn day(number: i64) -> NaiveDate {
    NaiveDate::default() + TimeDelta::days(number)
}

/// A switch and the named configs, all written at `revision`.
fn state(revision: u64, configs: &[&str]) -> Saved {
    let as_of = Revision(revision);
    let version = |name| Version { revision: as_of, format: None, body: format!("{name} {revision}").into() };
    let config = |name| Config { latest: Some(version(name)), good: version(name), used: day(0) };
    Saved {
        as_of,
        broadcast: [((Kind::Switch, "switch".parse().unwrap()), version("switch"))].into(),
        configs: configs.iter().map(|name| (name.parse().unwrap(), config(name))).collect(),
    }
}

/// Returns the names of the configs that `state` lacks.
fn save_on(today: i64, folder: &Path, state: Saved) -> Vec<String> {
    let followed = state.configs.keys().cloned().collect();
    save(folder, state, &followed, day(today)).unwrap().keys().map(ToString::to_string).collect()
}

fn file_of(folder: &Path, body: &str) -> std::path::PathBuf {
    folder.join(Digest(xxh3_128(body.as_bytes())).file_name())
}

#[test]
fn a_change_writes_only_new_bodies_and_removes_the_rest() {
    let temporary = tempfile::tempdir().unwrap();
    let (folder, mut next) = (temporary.path(), state(2, &["b"]));
    save_on(0, folder, state(1, &["a", "b"]));
    let inode = || fs::metadata(file_of(folder, "a 1")).unwrap().ino();
    let before = inode();
    fs::write(folder.join(".tmp-of-a-crashed-writer"), "").unwrap();
    next.configs.extend(state(1, &["a"]).configs);
    save_on(0, folder, next.clone());
    assert_eq!((load(folder).unwrap(), inode()), (next, before));
    assert_eq!(fs::read_dir(folder).unwrap().count(), 5, "a manifest, a lock, the switches and two configs");
}

#[test]
fn the_config_of_another_process_is_neither_dropped_nor_left_behind_until_it_is_long_unused() {
    let temporary = tempfile::tempdir().unwrap();
    let (folder, mut later) = (temporary.path(), state(2, &["a"]));
    save_on(0, folder, state(1, &["a", "b"]));
    later.configs.values_mut().for_each(|config| config.used = day(30));
    assert_eq!(save_on(30, folder, later.clone()), ["b"]);
    assert_eq!(load(folder).unwrap(), state(1, &["a", "b"]));
    assert!(save_on(31, folder, later.clone()).is_empty());
    assert_eq!(load(folder).unwrap(), later);
}

#[test]
fn a_process_that_lags_saves_only_to_add_a_config() {
    let folder = tempfile::tempdir().unwrap();
    for (saved, found) in [
        (state(5, &["a"]), state(5, &["a"])),
        (state(4, &["a"]), state(5, &["a"])),
        (state(4, &["a", "b"]), state(4, &["a", "b"])),
    ] {
        save_on(0, folder.path(), saved);
        assert_eq!(load(folder.path()).unwrap(), found);
    }
}

#[test]
fn a_damaged_body_costs_only_its_config_and_is_written_anew() {
    let temporary = tempfile::tempdir().unwrap();
    let folder = temporary.path();
    save_on(0, folder, state(1, &["a", "b"]));
    fs::write(file_of(folder, "b 1"), "b").unwrap();
    assert_eq!(load(folder).unwrap(), state(1, &["a"]));
    save_on(0, folder, state(1, &["a", "b"]));
    assert_eq!(load(folder).unwrap(), state(1, &["a", "b"]));
}

#[test]
fn a_reader_finds_one_whole_revision_while_others_write() {
    let temporary = tempfile::tempdir().unwrap();
    let (folder, names) = (temporary.path(), ["a", "b", "c"]);
    save_on(0, folder, state(1, &names));
    // A writer may miss a turn on a busy machine.
    let write = || (2..30).for_each(|revision| drop(save(folder, state(revision, &names), &BTreeSet::new(), day(0))));
    std::thread::scope(|threads| {
        let (writers, mut newest) = ([threads.spawn(write), threads.spawn(write)], 1);
        while !writers.iter().all(|writer| writer.is_finished()) {
            let found = load(folder).unwrap();
            newest = newest.max(found.as_of.0);
            assert_eq!(found, state(newest, &names));
        }
    });
    assert!(load(folder).unwrap().as_of > Revision(1));
}
