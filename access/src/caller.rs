//! An authenticated caller, and what it may do.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use floodwall_model::{Name, Namespace, Problem, ProblemKind};
use serde::{Deserialize, Serialize};
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};

use crate::{Account, Memory, RequestId};

/// What a token may do. Each role includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// Reads.
    Viewer,
    /// Also registers instances, takes IDs and checks limits.
    Service,
    /// Also edits switches, configs and rules, and steers instances.
    Operator,
    /// Also manages tokens.
    Admin,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl FromStr for Role {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        floodwall_model::json::read(serde_json::Value::from(text), "role")
    }
}

/// What a token or a sign-in allows, until it is revoked.
#[derive(Clone, Debug)]
pub(crate) struct Grant {
    pub(crate) name: Name,
    pub(crate) role: Role,
    pub(crate) namespace: Option<Namespace>,
    pub(crate) revoked: CancellationToken,
    pub(crate) memory: Account,
}

/// One call by the holder of a token.
#[derive(Clone, Debug)]
pub struct Caller {
    pub(crate) grant: Arc<Grant>,
    pub(crate) request_id: RequestId,
}

impl Caller {
    /// The name under which the server itself acts. No token can take it.
    pub const SYSTEM: &str = "floodwall";

    /// The server itself, as when a timer undoes a change. It may do anything.
    pub fn system() -> Self {
        let name = Name::new(Self::SYSTEM).expect("it is a valid name");
        let memory = Memory::default().account(Some(name.clone()));
        let grant = Grant { name, role: Role::Admin, namespace: None, revoked: CancellationToken::new(), memory };
        Self { grant: Arc::new(grant), request_id: RequestId::random() }
    }

    /// The token's name.
    pub fn name(&self) -> &Name {
        &self.grant.name
    }

    /// The token's role.
    pub fn role(&self) -> Role {
        self.grant.role
    }

    /// The one namespace that the token is bound to, if it is.
    pub fn namespace(&self) -> Option<&Namespace> {
        self.grant.namespace.as_ref()
    }

    /// Where the memory that this call takes is charged.
    pub fn memory(&self) -> &Account {
        &self.grant.memory
    }

    /// Names this call in logs.
    pub fn request_id(&self) -> RequestId {
        self.request_id
    }

    /// Completes when the token is revoked. Whatever stays open for a caller must end with it.
    pub fn revoked(&self) -> WaitForCancellationFutureOwned {
        self.grant.revoked.clone().cancelled_owned()
    }

    /// Requires `role` in `namespace`.
    pub fn require(&self, role: Role, namespace: &Namespace) -> Result<(), Problem> {
        self.require_in(role, Some(namespace))
    }

    /// Requires `role` over all namespaces, for what concerns the whole cluster.
    pub fn require_everywhere(&self, role: Role) -> Result<(), Problem> {
        self.require_in(role, None)
    }

    /// Requires `role` in any namespace, for what all of them share, such as IDs.
    pub fn require_anywhere(&self, role: Role) -> Result<(), Problem> {
        self.require_in(role, self.namespace())
    }

    pub(crate) fn require_in(&self, role: Role, wanted: Option<&Namespace>) -> Result<(), Problem> {
        let Grant { name, role: held, namespace, .. } = &*self.grant;
        let detail = match (namespace, wanted) {
            _ if *held < role => format!("this needs the {role} role, and token \"{name}\" has the {held} role"),
            (Some(bound), Some(wanted)) if bound != wanted => {
                format!("token \"{name}\" is bound to namespace \"{bound}\", and this call is for \"{wanted}\"")
            }
            (Some(bound), None) => {
                format!("this concerns all namespaces, and token \"{name}\" is bound to \"{bound}\"")
            }
            _ => return Ok(()),
        };
        Err(Problem::new(ProblemKind::Forbidden, detail))
    }
}
