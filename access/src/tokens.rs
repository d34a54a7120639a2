//! Making, rotating and revoking tokens.

use std::time::Duration;

use chrono::{DateTime, Utc};
use floodwall_model::{Name, Namespace, Problem, ProblemKind, clock};
use floodwall_store::{Guard, Key, Op, Outcome, Txn};
use serde::{Deserialize, Serialize};

use crate::credentials::{Hash, Hashed, Known, TOKENS, TokenRecord};
use crate::{Access, Act, Caller, Role, Secret};

const MOST_TOKENS: usize = 10_000;
const LONGEST_LIFE: Duration = Duration::from_secs(10 * 366 * 86_400);
const LONGEST_GRACE: Duration = Duration::from_secs(31 * 86_400);
const FIRST_ADMIN: &str = "admin";
/// Stays once the first token is made, so that a revoked first token cannot come back with a restart.
const SET_UP: &str = "access/set-up";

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
    /// How long it works, such as `30d`. Without it, until it is revoked.
    #[serde(default, with = "floodwall_model::duration")]
    #[schema(value_type = Option<String>)]
    pub expires_in: Option<Duration>,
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
    /// When it was made, or last rotated.
    pub created: DateTime<Utc>,
    /// When it stops working.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires: Option<DateTime<Utc>>,
}

fn token_key(name: &str) -> Key {
    Key::new(TOKENS).join(name)
}

fn put(NewToken { name, role, namespace, expires_in }: NewToken, secret: &Secret, previous: Option<Hashed>) -> Op {
    let (key, created) = (token_key(&name), clock::now());
    let current = Hashed { hash: Hash::of(secret.reveal()), expires: expires_in.map(|life| created + life) };
    Op::put_json(key, &TokenRecord { name, role, namespace, created, current, previous }, None)
}

/// The token that `caller` wants to change, and the guard that it is still the same.
fn managed<'a>(known: &'a Known, caller: &Caller, name: &Name) -> Result<(&'a TokenRecord, Guard), Problem> {
    let missing = || Problem::new(ProblemKind::NotFound, format!("there is no token named \"{name}\""));
    let (record, written) = known.tokens.get(&token_key(name)).ok_or_else(missing)?;
    caller.require_in(Role::Admin, record.namespace.as_ref())?;
    Ok((record, Guard::Modified(token_key(name), *written)))
}

impl Access {
    /// Whether the store has yet to get its first token.
    pub fn is_new(&self) -> bool {
        self.credentials.known.read().tokens.is_empty()
    }

    /// Makes `secret` the admin token of a new store. Returns false if it has had one before.
    pub async fn create_first_admin(&self, secret: &Secret) -> Result<bool, Problem> {
        let token = NewToken { name: Name::new(FIRST_ADMIN)?, role: Role::Admin, namespace: None, expires_in: None };
        let ops = [put(token, secret, None), Op::put_json(Key::new(SET_UP), &clock::now(), None)];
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
        if token.expires_in.is_some_and(|life| life.is_zero() || life > LONGEST_LIFE) {
            return Err(Problem::invalid(
                "expires_in",
                "must be above 0 and at most 10 years; leave it out for no expiry",
            ));
        }
        if self.credentials.known.read().tokens.len() >= MOST_TOKENS {
            return Err(Problem::new(
                ProblemKind::Exhausted,
                format!("there may be {MOST_TOKENS} tokens; revoke some"),
            ));
        }
        let (secret, name) = (Secret::generate(), token.name.clone());
        let act = Act::new("token.create", token.namespace.as_ref(), &name).with_detail(format!("role {}", token.role));
        let txn = Txn::new([Guard::absent(token_key(&name))], [put(token, &secret, None)]);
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
            .map(|TokenRecord { name, role, namespace, created, current, .. }| TokenInfo {
                name,
                role,
                namespace,
                created,
                expires: current.expires,
            })
            .collect())
    }

    /// Gives a token a new secret, with as long a life as the old one had. The old one works for `grace` more.
    pub async fn rotate_token(&self, caller: &Caller, name: &Name, grace: Duration) -> Result<Secret, Problem> {
        if grace > LONGEST_GRACE {
            return Err(Problem::invalid("grace", "may be at most 31 days"));
        }
        let secret = Secret::generate();
        self.change_token(caller, |known| {
            let (TokenRecord { role, namespace, created, current, .. }, unchanged) = managed(known, caller, name)?;
            let expires_in = current.expires.and_then(|end| (end - *created).to_std().ok());
            let token = NewToken { name: name.clone(), role: *role, namespace: namespace.clone(), expires_in };
            let grace_ends = clock::now() + grace;
            let previous = Hashed {
                hash: current.hash,
                expires: Some(current.expires.map_or(grace_ends, |end| end.min(grace_ends))),
            };
            let put = put(token, &secret, (!grace.is_zero()).then_some(previous));
            Ok((Act::new("token.rotate", namespace.as_ref(), name), Txn::new([unchanged], [put])))
        })
        .await?;
        Ok(secret)
    }

    /// Revokes a token, which ends its streams and sign-ins on every server.
    pub async fn revoke_token(&self, caller: &Caller, name: &Name) -> Result<(), Problem> {
        self.change_token(caller, |known| {
            let (record, unchanged) = managed(known, caller, name)?;
            // Guarding on a remaining admin keeps two revocations at once from locking everyone out.
            let remaining = known.tokens.iter().find(|(_, (other, _))| other.name != *name && other.is_lasting_admin());
            let (admin, (_, written)) = remaining.ok_or_else(|| {
                Problem::new(
                    ProblemKind::Conflict,
                    format!("\"{name}\" is the last admin token with no expiry; make another first"),
                )
            })?;
            let txn = Txn::new([unchanged, Guard::Modified(admin.clone(), *written)], [Op::Delete(token_key(name))]);
            Ok((Act::new("token.revoke", record.namespace.as_ref(), name), txn))
        })
        .await
    }

    async fn change_token(
        &self,
        caller: &Caller,
        plan: impl Fn(&Known) -> Result<(Act, Txn), Problem>,
    ) -> Result<(), Problem> {
        caller.require_anywhere(Role::Admin)?;
        loop {
            // The token may be one that another server has only just made or changed.
            self.mirror.catch_up().await?;
            let (act, txn) = plan(&self.credentials.known.read())?;
            if let Outcome::Written(_) = self.audit.commit(caller, [act], txn).await? {
                return Ok(());
            }
        }
    }
}
