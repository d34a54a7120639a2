//! Ties calls to switches.

use super::{Call, Priority};
use crate::documents::Switch;

/// Ties a [`Call`] to a [`Switch`].
pub trait CallExt<'a> {
    /// Has the call refused with [`Reason::Switch`](super::Reason::Switch) if `switch` is degraded, so that its
    /// fallback runs. A call with a key gets the answer for that key.
    fn unless(self, switch: &'a Switch) -> SwitchedCall<'a>;
}

impl<'a> CallExt<'a> for Call<'a> {
    fn unless(self, switch: &'a Switch) -> SwitchedCall<'a> {
        SwitchedCall { call: self, first: switch, more: Vec::new() }
    }
}

/// A [`Call`] whose switches are read as it enters the guard, when its key is known.
#[derive(Clone, Debug)]
#[must_use]
pub struct SwitchedCall<'a> {
    call: Call<'a>,
    /// Apart from the rest, so that a call with one switch allocates nothing.
    first: &'a Switch,
    more: Vec<&'a Switch>,
}

macro_rules! as_on_a_call {
    ($($method:ident($($argument:ident: $type:ty),*);)*) => {$(
        #[doc = concat!("As [`Call::", stringify!($method), "`].")]
        pub fn $method(self, $($argument: $type),*) -> Self {
            Self { call: self.call.$method($($argument),*), ..self }
        }
    )*};
}

impl<'a> SwitchedCall<'a> {
    /// Adds a switch. Any one that is degraded refuses the call.
    pub fn unless(mut self, switch: &'a Switch) -> Self {
        self.more.push(switch);
        self
    }

    as_on_a_call! {
        caller(caller: impl Into<Option<&'a str>>);
        key(key: impl Into<Option<&'a str>>);
        cost(cost: u64);
        priority(priority: Priority);
        outbound();
        via(entry: &'a str);
        switch(switch: &'a str, degraded: bool);
    }
}

impl<'a> From<SwitchedCall<'a>> for Call<'a> {
    #[inline]
    fn from(SwitchedCall { call, first, more }: SwitchedCall<'a>) -> Self {
        more.into_iter().fold(under_switch(call, first), under_switch)
    }
}

/// Reads `switch` for the key that `call` has now.
#[inline]
pub(super) fn under_switch<'a>(call: Call<'a>, switch: &'a Switch) -> Call<'a> {
    let degraded = call.given_key().map_or_else(|| switch.is_degraded(), |key| switch.is_degraded_for(key));
    call.switch(switch.name(), degraded)
}
