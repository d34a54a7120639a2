//! Who may do what, and who did: tokens, roles, dashboard sign-ins and the audit trail.
//! Also how much of the server's [`Memory`] each token holds.
//!
//! A door turns a secret into a [`Caller`]. Each operation then asks that caller for the role it needs,
//! so a permission is checked in one place however many doors lead to it.

mod access;
mod audit;
mod caller;
mod credentials;
mod memory;
mod request_id;
mod restore;
mod secret;
mod sign_in;
mod tokens;

pub use access::Access;
pub use audit::{Act, Audit, AuditEntry, AuditFilter, AuditPage, Reason};
pub use caller::{Caller, Role};
pub use memory::{Account, Buffer, Buffered, Charge, Memory, Pinned, Pool, SMALL_BYTES, WeakBuffered, holding};
pub use request_id::RequestId;
pub use restore::keep_through_restore;
pub use secret::Secret;
pub use sign_in::SIGN_IN_LASTS;
pub use tokens::{NewToken, TokenInfo};
