//! The ID that ties a call's reply, log lines and audit entry together.

use std::fmt;

use floodwall_model::TraceParent;

/// Names one call. It is the caller's trace ID where there is one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RequestId([u8; 32]);

impl RequestId {
    /// A new ID, in the form of a trace ID.
    pub fn random() -> Self {
        Self::of(fastrand::u128(1..))
    }

    /// The trace ID of a W3C `traceparent` header, unless the header is malformed.
    pub fn from_traceparent(header: &str) -> Option<Self> {
        TraceParent::parse(header).map(|parent| Self::of(parent.trace))
    }

    fn of(trace: u128) -> Self {
        let mut digits = [0; 32];
        hex::encode_to_slice(trace.to_be_bytes(), &mut digits).expect("16 bytes make 32 digits");
        Self(digits)
    }

    /// The ID's 32 hexadecimal digits.
    pub fn as_str(&self) -> &str {
        std::str::from_utf8(&self.0).expect("the digits are ASCII")
    }
}

impl fmt::Display for RequestId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TRACE: &str = "0123456789abcdef0123456789abcdef";

    #[test]
    fn a_valid_traceparent_gives_its_trace_id() {
        for header in [format!("00-{TRACE}-00000000000000a1-01"), format!("01-{TRACE}-00000000000000a1-01-more")] {
            assert_eq!(RequestId::from_traceparent(&header).unwrap().as_str(), TRACE);
        }
    }

    #[test]
    fn a_malformed_traceparent_is_void() {
        for header in [
            format!("ff-{TRACE}-00000000000000a1-01"),
            format!("00-{TRACE}-0000000000000000-01"),
            format!("00-{TRACE}-00000000000000a1-01-more"),
            format!("00-{}-00000000000000a1-01", TRACE.to_uppercase()),
            format!("00-{}-00000000000000a1-01", "0".repeat(32)),
            format!("00-{TRACE}"),
        ] {
            assert_eq!(RequestId::from_traceparent(&header), None, "{header}");
        }
    }
}
