//! A document's kind, to and from the wire.

use floodwall_model::Problem;
use floodwall_model::documents::Kind;

use crate::v1::DocumentKind;

impl From<Kind> for DocumentKind {
    fn from(kind: Kind) -> Self {
        match kind {
            Kind::Switch => Self::Switch,
            Kind::Rule => Self::Rule,
            Kind::Config => Self::Config,
            Kind::Plan => Self::Plan,
        }
    }
}

impl TryFrom<DocumentKind> for Kind {
    type Error = Problem;

    fn try_from(wire: DocumentKind) -> Result<Self, Problem> {
        let known = Self::ALL.into_iter().find(|kind| DocumentKind::from(*kind) == wire);
        known.ok_or_else(|| Problem::invalid("kind", "is missing or unknown"))
    }
}
