//! A client's description, to and from the wire.

use floodwall_model::{ClientInfo, Problem};

use crate::v1;

impl TryFrom<v1::ClientInfo> for ClientInfo {
    type Error = Problem;

    fn try_from(wire: v1::ClientInfo) -> Result<Self, Problem> {
        Self::new(&wire.id, &wire.app, &wire.labels)
    }
}

impl From<&ClientInfo> for v1::ClientInfo {
    fn from(client: &ClientInfo) -> Self {
        let labels = client.labels.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
        Self { id: client.id.to_string(), app: client.app.to_string(), labels }
    }
}
