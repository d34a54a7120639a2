//! What a task knows of the request that it is serving.

use std::sync::Arc;

use super::Trace;

tokio::task_local!(static SERVING: Serving);

/// The request that a server layer has let in. Client layers pass it along by themselves.
///
/// ```no_run
/// # async fn handler(guard: floodwall_client::traffic::Guard) {
/// use floodwall_client::traffic::{Call, Serving};
///
/// let serving = Serving::current().expect("a server layer is in front");
/// let permit = guard.enter(Call::to("db").via(serving.resource())).await;
/// tokio::spawn(serving.scope(async { /* calls from here belong to the same request */ }));
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Serving(Arc<Request>);

#[derive(Debug)]
struct Request {
    resource: String,
    caller: Option<String>,
    trace: Trace,
}

impl Serving {
    pub(super) fn new(resource: String, caller: Option<String>, trace: Trace) -> Self {
        Self(Arc::new(Request { resource, caller, trace }))
    }

    /// The request that this task is serving, if any.
    pub fn current() -> Option<Self> {
        SERVING.try_with(Self::clone).ok()
    }

    /// Runs `work` as part of this request, as a spawned task is not by itself.
    pub fn scope<F: Future>(self, work: F) -> impl Future<Output = F::Output> {
        SERVING.scope(self, work)
    }

    /// The resource that the request entered by.
    pub fn resource(&self) -> &str {
        &self.0.resource
    }

    /// The name that its caller gave.
    pub fn caller(&self) -> Option<&str> {
        self.0.caller.as_deref()
    }

    /// The trace that it came with, or a new one.
    pub fn trace(&self) -> &Trace {
        &self.0.trace
    }
}
