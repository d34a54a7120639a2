//! A process that uses Floodwall.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Name, Problem};

/// How a client describes itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct ClientInfo {
    /// Names the process among all others.
    pub id: Name,
    /// The application that the process runs.
    pub app: Name,
    /// Free-form labels, such as a zone or a version.
    pub labels: BTreeMap<Name, Name>,
}

impl ClientInfo {
    /// The most labels that a client may have.
    pub const MAX_LABELS: usize = 32;

    /// Checks a client's description.
    pub fn new(id: &str, app: &str, labels: &BTreeMap<String, String>) -> Result<Self, Problem> {
        if labels.len() > Self::MAX_LABELS {
            let reason = format!("there are {}, and may be at most {}", labels.len(), Self::MAX_LABELS);
            return Err(Problem::invalid("client.labels", reason));
        }
        let label = |text| Name::in_field("client.labels", text);
        Ok(Self {
            id: Name::in_field("client.id", id)?,
            app: Name::in_field("client.app", app)?,
            labels: labels.iter().map(|(key, value)| Ok((label(key)?, label(value)?))).collect::<Result<_, _>>()?,
        })
    }
}
