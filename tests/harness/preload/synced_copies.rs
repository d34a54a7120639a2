//! Preloaded into a server, it keeps a copy of each file as of its last sync, which is all that a power cut must spare.
//! It works while the folder that `SYNCED_COPIES` names exists.
#![expect(unsafe_code, reason = "it replaces two functions of the C library")]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::fs;
use std::path::PathBuf;

const RTLD_NEXT: isize = -1;

unsafe extern "C" {
    fn dlsym(handle: isize, name: *const c_char) -> *mut c_void;
}

/// Returns the copy, and the name to give it once the sync has succeeded.
fn copy(descriptor: c_int) -> Option<(PathBuf, PathBuf)> {
    let (folder, file) = (PathBuf::from(std::env::var_os("SYNCED_COPIES")?), format!("/proc/self/fd/{descriptor}"));
    let (draft, name) = (folder.join(format!("draft-{descriptor}")), fs::read_link(&file).ok()?);
    folder.exists().then(|| fs::copy(&file, &draft))?.ok()?;
    Some((draft, folder.join(name.file_name()?)))
}

fn sync(function: &CStr, descriptor: c_int) -> c_int {
    let copied = copy(descriptor);
    // SAFETY: both functions have this signature.
    let real: extern "C" fn(c_int) -> c_int = unsafe { std::mem::transmute(dlsym(RTLD_NEXT, function.as_ptr())) };
    let result = real(descriptor);
    if let (0, Some((draft, name))) = (result, copied) {
        fs::rename(draft, name).expect("the copies' folder goes only when the server has ended");
    }
    result
}

#[unsafe(no_mangle)]
extern "C" fn fsync(descriptor: c_int) -> c_int {
    sync(c"fsync", descriptor)
}

#[unsafe(no_mangle)]
extern "C" fn fdatasync(descriptor: c_int) -> c_int {
    sync(c"fdatasync", descriptor)
}
