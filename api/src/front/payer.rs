//! Whose call this is, for what it is charged.

use std::sync::{Arc, OnceLock};

use floodwall_access::{Account, Caller};

/// Among the extensions of a request for a page, whose sign-in the front does not check itself.
#[derive(Clone, Default)]
pub struct SignedIn(Arc<OnceLock<Account>>);

impl SignedIn {
    /// Has the request and its reply count against `caller`.
    pub fn set(&self, caller: &Caller) {
        self.0.get_or_init(|| caller.memory().clone());
    }
}

#[derive(Clone)]
pub(super) struct Payer {
    account: Account,
    signed_in: Option<SignedIn>,
}

impl Payer {
    pub(super) fn new(account: Account) -> Self {
        Self { account, signed_in: None }
    }

    /// Lets a page name the one who pays.
    pub(super) fn await_sign_in(&mut self) -> SignedIn {
        self.signed_in.get_or_insert_default().clone()
    }

    pub(super) fn account(&self) -> &Account {
        self.signed_in.as_ref().and_then(|signed_in| signed_in.0.get()).unwrap_or(&self.account)
    }

    pub(super) fn into_account(self) -> Account {
        if self.signed_in.is_some() { self.account().clone() } else { self.account }
    }
}
