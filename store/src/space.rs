//! How full the store is.

/// What is left of a store's space, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Space {
    /// The size of the volume, or etcd's quota, if that is known.
    pub capacity: Option<u64>,
    /// What new data may still take.
    pub free: u64,
    /// What urgent changes may take beyond that. Some more is kept for deletes.
    pub reserve: u64,
    /// Whether an operator should act now.
    pub is_low: bool,
    /// What they can do, as a sentence.
    pub advice: &'static str,
}

impl Space {
    pub(crate) const UNKNOWN: Self = Self { capacity: None, free: u64::MAX, reserve: 0, is_low: false, advice: "" };
}
