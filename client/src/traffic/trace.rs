//! W3C trace context, from the request being served to the calls that it makes.

use floodwall_model::TraceParent;
use http::{HeaderMap, HeaderName, HeaderValue};

const TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");
const TRACESTATE: HeaderName = HeaderName::from_static("tracestate");
const SAMPLED: u8 = 1;
const RANDOM: u8 = 2;

/// The trace that a request belongs to.
#[derive(Clone, Debug)]
pub struct Trace {
    id: u128,
    flags: u8,
    state: Vec<HeaderValue>,
}

impl Trace {
    /// The trace's ID. It is written as 32 hexadecimal digits: `{:032x}`.
    pub fn id(&self) -> u128 {
        self.id
    }

    /// Whether this request's spans should be recorded.
    pub fn is_sampled(&self) -> bool {
        self.flags & SAMPLED != 0
    }

    /// The trace in `headers`. If there is no valid one, a new one that is sampled with the chance `ratio`.
    pub(super) fn of(headers: &HeaderMap, ratio: f64) -> Self {
        match headers.get(TRACEPARENT).and_then(|header| TraceParent::parse(header.to_str().ok()?)) {
            Some(TraceParent { trace, flags }) => Self {
                id: trace,
                flags: flags & (SAMPLED | RANDOM),
                state: headers.get_all(TRACESTATE).iter().cloned().collect(),
            },
            None => {
                Self { id: fastrand::u128(1..), flags: RANDOM | u8::from(fastrand::f64() < ratio), state: Vec::new() }
            }
        }
    }

    pub(super) fn unsampled(self) -> Self {
        Self { flags: self.flags & !SAMPLED, ..self }
    }

    /// Names this trace in an outbound call's headers, unless a tracing library has named one.
    pub(super) fn pass_on(&self, headers: &mut HeaderMap) {
        if headers.contains_key(TRACEPARENT) {
            return;
        }
        let parent = format!("00-{:032x}-{:016x}-{:02x}", self.id, fastrand::u64(1..), self.flags);
        headers.insert(TRACEPARENT, parent.try_into().expect("it is ASCII"));
        for state in &self.state {
            headers.append(TRACESTATE, state.clone());
        }
    }
}
