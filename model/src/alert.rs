//! Trouble that an operator should look at.

use serde::{Deserialize, Serialize};

use crate::Namespace;

/// A condition that holds now. It goes away with its cause.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Alert {
    /// One of a few fixed names, such as `store_unreachable`.
    pub kind: String,
    /// Where it applies, unless that is the whole cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<Namespace>,
    /// The service, generator or server concerned.
    pub subject: String,
    /// What is wrong, and what to do.
    pub message: String,
}
