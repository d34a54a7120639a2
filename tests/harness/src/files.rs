//! What operators and volumes do to a data folder.

use std::fs;
use std::path::Path;
use std::process::Command;

/// Runs `script` in `folder`, and asserts success.
pub fn shell(folder: &Path, script: &str) {
    assert!(Command::new("sh").args(["-c", script]).current_dir(folder).status().unwrap().success(), "{script}");
}

/// Gives `folder` the content of `snapshot` as a volume's rollback does: files stay the same files, and newer ones go.
pub fn roll_back(snapshot: &Path, folder: &Path) {
    let names = |folder| fs::read_dir(folder).unwrap().map(|file| file.unwrap().file_name());
    names(folder)
        .filter(|name| !snapshot.join(name).exists())
        .for_each(|name| fs::remove_file(folder.join(name)).unwrap());
    names(snapshot).for_each(|name| _ = fs::copy(snapshot.join(&name), folder.join(name)).unwrap());
}
