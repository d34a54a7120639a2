//! The W3C `traceparent` header.

/// What a valid `traceparent` header says of its trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TraceParent {
    /// The trace's ID, which is never zero.
    pub trace: u128,
    /// 1 is "sampled", and 2 is "random ID".
    pub flags: u8,
}

impl TraceParent {
    /// Reads a header, unless it is malformed.
    pub fn parse(header: &str) -> Option<Self> {
        let mut fields = header.split('-');
        let mut field = |length| {
            let is_hex = |field: &&str| field.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'));
            u128::from_str_radix(fields.next().filter(|field| field.len() == length).filter(is_hex)?, 16).ok()
        };
        let (version, trace, parent, flags) = (field(2)?, field(32)?, field(16)?, field(2)?);
        // Later versions may add fields.
        let is_void = version == 0xff || (version == 0 && fields.next().is_some()) || trace == 0 || parent == 0;
        (!is_void).then_some(Self { trace, flags: flags as u8 })
    }
}
