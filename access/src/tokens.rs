//! Making, checking and revoking tokens.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use floodwall_model::{Name, Namespace, Problem, ProblemKind, random_hex};
use floodwall_store::{Guard, Key, Mirror, Op, Outcome, Txn, View};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout_at};

use crate::caller::Grant;
use crate::credentials::{Credentials, Hash, Known, TOKENS, TokenRecord};
use crate::{Act, Audit, Caller, RequestId, Role};

const MOST_TOKENS: usize = 10_000;
/// How long an unknown secret is held, in case another server has only just made it. This also slows guessing.
const UNKNOWN_HELD_FOR: Duration = Duration::from_millis(250);
const FIRST_ADMIN: &str = "admin";
/// Stays once the first token is made, so that a revoked first token cannot come back with a restart.
const SET_UP: &str = "access/set-up";

/// Text that grants access. It does not show in debug output.
#[derive(Clone, Serialize, utoipa::ToSchema)]
#[serde(transparent)]
pub struct Secret(String);

impl Secret {
    const SHORTEST: usize = 16;

    /// A new secret of 192 random bits.
    pub fn generate() -> Self {
        Self(format!("fw_{}", random_hex::<24>()))
    }

    /// A secret of someone's own choosing. Spaces and line ends around it are no part of it.
    pub fn chosen(text: &str) -> Result<Self, &'static str> {
        let text = text.trim();
        if !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            Err("may hold only ASCII letters, digits and punctuation, since it travels in a header")
        } else if text.len() < Self::SHORTEST {
            Err("must have 16 characters or more")
        } else {
            Ok(Self(text.to_owned()))
        }
    }

    /// The text, to hand to its owner.
    pub fn reveal(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

/// A token to make.
#[derive(Debug, Deserialize, utoipa::ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewToken {
    /// Shown in the audit trail, and used to revoke it.
    pub name: Name,
    /// What it may do.
    pub role: Role,
    /// The only namespace that it works in. Without one it works in all.
    pub namespace: Option<Namespace>,
}

/// A token, without its secret.
#[derive(Debug, Serialize, utoipa::ToSchema)]
pub struct TokenInfo {
    /// Its name.
    pub name: Name,
    /// What it may do.
    pub role: Role,
    /// The only namespace that it works in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<Namespace>,
    /// When it was made.
    pub created: DateTime<Utc>,
}

/// Tokens and dashboard sign-ins.
pub struct Access {
    pub(crate) mirror: Mirror,
    pub(crate) credentials: Arc<Credentials>,
    audit: Audit,
}

fn token_key(name: &str) -> Key {
    Key::new(TOKENS).join(name)
}

fn put(NewToken { name, role, namespace }: NewToken, secret: &Secret) -> Op {
    let key = token_key(&name);
    Op::put_json(
        key,
        &TokenRecord { name, hash: Hash::of(secret.reveal()), role, namespace, created: Utc::now() },
        None,
    )
}

impl Access {
    /// Knows no token until its [`Self::view`] is loaded.
    pub fn new(mirror: Mirror, audit: Audit) -> Arc<Self> {
        Arc::new(Self { mirror, credentials: Arc::default(), audit })
    }

    /// What the mirror keeps up to date.
    pub fn view(&self) -> Arc<dyn View> {
        self.credentials.clone()
    }

    /// Finds out whose token `secret` is.
    pub async fn authenticate(&self, secret: &str, request_id: RequestId) -> Result<Caller, Problem> {
        let hash = Hash::of(secret);
        let grant = self.find(|known| known.grants.get(&hash).cloned()).await;
        let unknown = || Problem::new(ProblemKind::Unauthenticated, "the token is unknown, or has been revoked");
        Ok(Caller { grant: grant.ok_or_else(unknown)?, request_id })
    }

    pub(crate) async fn find(&self, look: impl Fn(&Known) -> Option<Arc<Grant>>) -> Option<Arc<Grant>> {
        let look = || look(&self.credentials.known.read());
        if let Some(grant) = look() {
            return Some(grant);
        }
        let deadline = Instant::now() + UNKNOWN_HELD_FOR;
        loop {
            let changed = self.credentials.changed.notified();
            if let Some(grant) = look() {
                return Some(grant);
            }
            timeout_at(deadline, changed).await.ok()?;
        }
    }

    /// Whether the store has yet to get its first token.
    pub fn is_new(&self) -> bool {
        self.credentials.known.read().tokens.is_empty()
    }

    /// Makes `secret` the admin token of a new store. Returns false if it has had one before.
    pub async fn create_first_admin(&self, secret: &Secret) -> Result<bool, Problem> {
        let token = NewToken { name: Name::new(FIRST_ADMIN)?, role: Role::Admin, namespace: None };
        let ops = [put(token, secret), Op::put_json(Key::new(SET_UP), &Utc::now(), None)];
        let txn = Txn::new([Guard::absent(Key::new(SET_UP))], ops);
        let outcome = self.audit.commit(&Caller::system(), [Act::new("token.create", None, FIRST_ADMIN)], txn).await?;
        if let Outcome::Refused(_) = outcome {
            self.mirror.catch_up().await?;
            return Ok(false);
        }
        Ok(true)
    }

    /// Makes a token, and returns its secret this once.
    pub async fn create_token(&self, caller: &Caller, token: NewToken) -> Result<Secret, Problem> {
        caller.require_in(Role::Admin, token.namespace.as_ref())?;
        if token.name.eq_ignore_ascii_case(Caller::SYSTEM) {
            return Err(Problem::invalid("name", "the server itself goes by this name in the audit trail"));
        }
        if self.credentials.known.read().tokens.len() >= MOST_TOKENS {
            return Err(Problem::new(
                ProblemKind::Exhausted,
                format!("there may be {MOST_TOKENS} tokens; revoke some"),
            ));
        }
        let (secret, name) = (Secret::generate(), token.name.clone());
        let act = Act::new("token.create", token.namespace.as_ref(), &name).with_detail(format!("role {}", token.role));
        let txn = Txn::new([Guard::absent(token_key(&name))], [put(token, &secret)]);
        if let Outcome::Refused(_) = self.audit.commit(caller, [act], txn).await? {
            let detail = format!("a token named \"{name}\" exists; revoke it, or choose another name");
            return Err(Problem::new(ProblemKind::Conflict, detail).in_field("name"));
        }
        Ok(secret)
    }

    /// The tokens that `caller` manages.
    pub fn tokens(&self, caller: &Caller) -> Result<Vec<TokenInfo>, Problem> {
        caller.require_anywhere(Role::Admin)?;
        let known = self.credentials.known.read();
        let records = known.tokens.values().map(|(record, _)| record.clone());
        Ok(records
            .filter(|record| caller.require_in(Role::Admin, record.namespace.as_ref()).is_ok())
            .map(|TokenRecord { name, role, namespace, created, .. }| TokenInfo { name, role, namespace, created })
            .collect())
    }

    /// Revokes a token, which ends its streams and sign-ins on every server.
    pub async fn revoke_token(&self, caller: &Caller, name: &Name) -> Result<(), Problem> {
        caller.require_anywhere(Role::Admin)?;
        loop {
            // The token may be one that another server has only just made.
            self.mirror.catch_up().await?;
            let (act, txn) = self.plan_revocation(caller, name)?;
            if let Outcome::Written(_) = self.audit.commit(caller, [act], txn).await? {
                return Ok(());
            }
        }
    }

    fn plan_revocation(&self, caller: &Caller, name: &Name) -> Result<(Act, Txn), Problem> {
        let (known, key) = (self.credentials.known.read(), token_key(name));
        let missing = || Problem::new(ProblemKind::NotFound, format!("there is no token named \"{name}\""));
        let (record, written) = known.tokens.get(&key).ok_or_else(missing)?;
        caller.require_in(Role::Admin, record.namespace.as_ref())?;
        // Guarding on a remaining admin keeps two revocations at once from locking everyone out.
        let remaining = known
            .tokens
            .iter()
            .find(|(other, (record, _))| **other != key && record.role == Role::Admin && record.namespace.is_none());
        let last =
            || Problem::new(ProblemKind::Conflict, format!("\"{name}\" is the last admin token; make another first"));
        let (admin, (_, admin_written)) = remaining.ok_or_else(last)?;
        let guards = [Guard::Modified(key.clone(), *written), Guard::Modified(admin.clone(), *admin_written)];
        Ok((Act::new("token.revoke", record.namespace.as_ref(), name), Txn::new(guards, [Op::Delete(key)])))
    }
}
