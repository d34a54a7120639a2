//! No input makes a parser panic, nor the code that takes what it has accepted.

mod files;
mod pages;
mod rules;
mod values;

/// The fuzzer is not asynchronous, and notices only the panics of its own thread.
fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}
