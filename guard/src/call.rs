//! What an application tells the guard about a call, before and after.

/// Who is refused first when a limit nears.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Priority {
    /// Refused first, such as a prefetch or a batch job.
    Low,
    /// Most calls.
    #[default]
    Normal,
    /// Refused last, and first out of a bulkhead's queue.
    High,
}

/// How a call ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The resource did its job, even if its answer was "no".
    Success,
    /// An error that counts against the resource.
    Failure,
    /// Given up on for taking too long, which breakers count as a failure.
    Timeout,
    /// Says nothing of the resource, as when it was cancelled. Breakers count it only if it was already slow.
    Ignored,
}

/// A call about to be made. A resource's name alone converts into one.
///
/// ```
/// use floodwall_guard::{Call, Guard, Priority};
///
/// let call = Call::to("search").caller("storefront").key("user-42").cost(5).priority(Priority::Low);
/// assert!(Guard::new().try_enter(call).is_ok());
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Call<'a> {
    pub(crate) resource: &'a str,
    pub(crate) caller: Option<&'a str>,
    pub(crate) key: Option<&'a str>,
    pub(crate) via: Option<&'a str>,
    pub(crate) degraded_by: Option<&'a str>,
    pub(crate) cost: u64,
    pub(crate) priority: Priority,
    pub(crate) inbound: bool,
}

impl<'a> Call<'a> {
    /// An inbound call of cost 1 and normal priority.
    #[inline]
    pub fn to(resource: &'a str) -> Self {
        let priority = Priority::Normal;
        Self { resource, caller: None, key: None, via: None, degraded_by: None, cost: 1, priority, inbound: true }
    }

    /// Who is calling. An empty name is no name.
    pub fn caller(self, caller: impl Into<Option<&'a str>>) -> Self {
        Self { caller: caller.into().filter(|caller| !caller.is_empty()), ..self }
    }

    /// What `per_key` rules count this call under, such as a user or an address.
    pub fn key(self, key: impl Into<Option<&'a str>>) -> Self {
        Self { key: key.into(), ..self }
    }

    /// The key that it was given.
    #[inline]
    pub fn given_key(&self) -> Option<&'a str> {
        self.key
    }

    /// How many permits it takes from rate limits. 0 takes none, and is refused only if 1 would be.
    pub fn cost(self, cost: u64) -> Self {
        Self { cost, ..self }
    }

    /// How much it matters.
    pub fn priority(self, priority: Priority) -> Self {
        Self { priority, ..self }
    }

    /// Marks a call that this process makes, rather than serves. Overload and `*` rules leave it alone.
    pub fn outbound(self) -> Self {
        Self { inbound: false, ..self }
    }

    /// Marks an outbound call made while serving the resource `entry`, for rules with `via`.
    pub fn via(self, entry: &'a str) -> Self {
        Self { via: Some(entry), ..self.outbound() }
    }

    /// Has the call refused in the name of `switch` if that is `degraded`, so that its fallback runs.
    pub fn switch(self, switch: &'a str, degraded: bool) -> Self {
        Self { degraded_by: self.degraded_by.or(degraded.then_some(switch)), ..self }
    }
}

impl<'a> From<&'a str> for Call<'a> {
    #[inline]
    fn from(resource: &'a str) -> Self {
        Self::to(resource)
    }
}
