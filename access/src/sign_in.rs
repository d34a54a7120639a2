//! Dashboard sign-ins. A browser holds a secret of its own that stands for a token, never the token.

use std::time::Duration;

use floodwall_model::{Problem, ProblemKind, clock};
use floodwall_store::{Guard, Op, Outcome, Txn};

use crate::credentials::{Hash, Pass, SIGN_INS};
use crate::{Access, Caller, RequestId, Secret};

/// How long a sign-in lasts.
pub const SIGN_IN_LASTS: Duration = Duration::from_secs(12 * 3600);
const LINK_LASTS: Duration = Duration::from_secs(3600);
const LINKS: &str = "access/links";
/// Past this, a token's oldest sign-in ends.
const MOST_SIGN_INS_PER_TOKEN: usize = 256;

impl Access {
    /// Exchanges a token for the secret of a new sign-in.
    pub async fn sign_in(&self, token: &str, request_id: RequestId) -> Result<Secret, Problem> {
        self.authenticate(token, request_id).await?;
        self.start_sign_in(Hash::of(token), Txn::default()).await
    }

    /// Makes a code that signs in once as `token`.
    pub async fn create_link_code(&self, token: &Secret) -> Result<Secret, Problem> {
        self.issue_pass(LINKS, Hash::of(token.reveal()), LINK_LASTS, Txn::default()).await
    }

    /// Uses up a code from [`Self::create_link_code`].
    pub async fn sign_in_by_link(&self, code: &str) -> Result<Secret, Problem> {
        let link = self.mirror.store().get(&Hash::of(code).key_under(LINKS)).await?.ok_or_else(used_link)?;
        let pass = Some(link.json::<Pass>()?).filter(|pass| pass.expires > clock::now()).ok_or_else(used_link)?;
        let use_up = Txn::new([Guard::Modified(link.key.clone(), link.modified)], [Op::Delete(link.key)]);
        self.start_sign_in(pass.token, use_up).await
    }

    /// Finds out who has signed in with `secret`.
    pub async fn resume_sign_in(&self, secret: &str, request_id: RequestId) -> Option<Caller> {
        let key = Hash::of(secret).key_under(SIGN_INS);
        let live = self.find(|known| {
            let (pass, grant) = known.sign_ins.get(&key)?;
            (pass.expires > clock::now() && !grant.revoked.is_cancelled()).then(|| grant.clone())
        });
        Some(Caller { grant: live.await?, request_id })
    }

    /// Ends a sign-in on every server.
    pub async fn sign_out(&self, secret: &str) -> Result<(), Problem> {
        self.mirror.commit(Txn::new([], [Op::Delete(Hash::of(secret).key_under(SIGN_INS))])).await?;
        Ok(())
    }

    async fn start_sign_in(&self, token: Hash, mut txn: Txn) -> Result<Secret, Problem> {
        let mut earlier: Vec<_> = {
            let known = self.credentials.known.read();
            let own = known.sign_ins.iter().filter(|(_, (pass, _))| pass.token == token);
            own.map(|(key, (pass, _))| (pass.expires, key.clone())).collect()
        };
        earlier.sort();
        let surplus = earlier.into_iter().rev().skip(MOST_SIGN_INS_PER_TOKEN - 1).take(Txn::MAX_PARTS / 2);
        txn.ops.extend(surplus.map(|(_, key)| Op::Delete(key)));
        self.issue_pass(SIGN_INS, token, SIGN_IN_LASTS, txn).await
    }

    async fn issue_pass(
        &self,
        under: &'static str,
        token: Hash,
        lasts: Duration,
        mut txn: Txn,
    ) -> Result<Secret, Problem> {
        let (secret, lease) = (Secret::generate(), self.mirror.store().grant(lasts).await?);
        let pass = Pass { token, expires: clock::now() + lasts };
        txn.ops.push(Op::put_json(Hash::of(secret.reveal()).key_under(under), &pass, Some(lease.id)));
        match self.mirror.commit(txn).await? {
            Outcome::Refused(_) => Err(used_link()),
            _ => Ok(secret),
        }
    }
}

fn used_link() -> Problem {
    Problem::new(ProblemKind::Unauthenticated, "this link has been used or has expired; sign in with a token")
}
