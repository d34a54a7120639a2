//! What operators do. Each change is in the audit trail, and on every server that answers, before its reply.

use std::time::Duration;

use chrono::SubsecRound;
use floodwall_access::{Act, Caller, Reason, Role};
use floodwall_model::{Name, Namespace, Problem, ProblemKind, clock, random_hex, share_of};
use floodwall_quotas::Write;
use floodwall_store::{Guard, Op, Outcome, Txn};
use humantime::format_duration;
use serde::Deserialize;
use utoipa::ToSchema;

use super::desk::unavailable;
use super::ledger::bytes_of;
use super::records::{Part, Terms, restore_key, terms_key};
use super::sale::Sale;
use super::shelves::Contents;
use super::{StockName, StockStatus, Stocks};

/// A namespace that is alone gets 10,000 of them.
const MOST_STOCKS: usize = 12_500;
const MOST_ITEMS: u64 = 10_000_000;
const MOST_BARRED: usize = 100_000;
/// Far below 2^53, so that JavaScript reads every ticket number exactly.
const HIGHEST_TICKET: u64 = 1 << 48;
const SHORTEST_HOLD: Duration = Duration::from_millis(100);
const LONGEST_HOLD: Duration = Duration::from_secs(30 * 24 * 3600);
const TRIES: usize = 10;

/// What is for sale.
#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Offer {
    /// How many items there are, those already taken included. At most 10,000,000.
    pub total: u64,
    /// How long a buyer has to confirm a new ticket, from 100ms to 30 days. Without it, none has to.
    #[serde(default, with = "floodwall_model::duration")]
    #[schema(value_type = Option<String>)]
    pub hold: Option<Duration>,
}

/// What an operator has found to be true after a restore.
#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Recount {
    /// How many items may still be sold.
    pub left: u64,
    /// The highest ticket number that anyone has seen, so that none is given out again.
    pub last_ticket: Option<u64>,
}

/// A change to make, with its account for the audit trail. `None` if all is as wanted already.
type Edit = Option<(Txn, String)>;

fn at_most(field: &str, value: u64, limit: u64) -> Result<(), Problem> {
    if value > limit { Err(Problem::invalid(field, format!("is {value}, and may be at most {limit}"))) } else { Ok(()) }
}

fn put_terms(stock: &StockName, guards: Vec<Guard>, terms: &Terms) -> Txn {
    Txn::new(guards, [Op::put_json(terms_key(stock), terms, None)])
}

fn describe(terms: &Terms) -> String {
    format!(
        "total {}, hold {}",
        terms.total,
        terms.hold.map_or("none".into(), |hold| format_duration(hold).to_string())
    )
}

impl Offer {
    fn check(&self) -> Result<(), Problem> {
        if self.hold.is_some_and(|hold| !(SHORTEST_HOLD..=LONGEST_HOLD).contains(&hold)) {
            return Err(Problem::invalid("hold", "must be from 100ms to 30 days; leave it out for no hold"));
        }
        at_most("total", self.total, MOST_ITEMS)
    }

    fn create(&self, contents: &Contents, stock: &StockName) -> Result<Edit, Problem> {
        let own = contents.sales_in(&stock.namespace).count();
        let most = share_of(MOST_STOCKS, own, contents.count());
        if own >= most {
            let detail = format!("this namespace may have {most} stocks, beside those of the others; delete some");
            return Err(Problem::new(ProblemKind::Exhausted, detail));
        }
        let terms = Terms {
            sale: random_hex::<8>(),
            total: self.total,
            hold: self.hold,
            counted_after: contents.restore.value.clone(),
            numbers_above: 0,
            holds_kept_until: None,
        };
        let guards = vec![Guard::absent(terms_key(stock)), Guard::Modified(restore_key(), contents.restore.modified)];
        Ok(Some((put_terms(stock, guards, &terms), describe(&terms))))
    }

    /// Not guarded by the tally, which a busy sale rewrites too often for an operator to get a turn.
    fn amend(&self, sale: Sale<'_>) -> Result<Edit, Problem> {
        let (old, taken) = (&sale.terms.value, sale.ledger.taken());
        if self.total < taken {
            let (out, which) = if taken == 1 { ("ticket is", "that") } else { ("tickets are", "some") };
            let detail = format!("total: {taken} {out} out, so it cannot be lower; release {which} first");
            return Err(Problem::new(ProblemKind::Conflict, detail).in_field("total"));
        }
        let new = Terms { total: self.total, hold: self.hold, ..old.clone() };
        let detail = format!("{} (was {})", describe(&new), describe(old));
        Ok((new != *old).then(|| (put_terms(sale.name, sale.guards(), &new), detail)))
    }
}

impl Recount {
    fn thaw(&self, sale: Sale<'_>) -> Result<Edit, Problem> {
        if !sale.is_frozen() {
            return Err(Problem::new(
                ProblemKind::Conflict,
                format!("{} is not frozen; set its total instead", sale.name),
            ));
        }
        let (old, taken) = (&sale.terms.value, sale.ledger.taken());
        at_most("left", self.left, MOST_ITEMS.saturating_sub(taken))?;
        at_most("last_ticket", self.last_ticket.unwrap_or(0), HIGHEST_TICKET)?;
        let new = Terms {
            total: taken + self.left,
            counted_after: sale.restore.value.clone(),
            // Each item that has gone since the backup has used up a number at least.
            numbers_above: self
                .last_ticket
                .unwrap_or(0)
                .max(sale.last_ticket() + sale.left().saturating_sub(self.left)),
            holds_kept_until: old.hold.map(|hold| clock::now().trunc_subsecs(3) + hold),
            ..old.clone()
        };
        let mut guards = sale.guards();
        guards.push(Guard::Modified(Part::Tally.key(sale.id()), sale.ledger.tallied));
        Ok(Some((put_terms(sale.name, guards, &new), format!("{} left (the backup had {})", self.left, sale.left()))))
    }
}

impl Stocks {
    /// A stock's counts.
    pub fn status(&self, caller: &Caller, stock: &StockName) -> Result<StockStatus, Problem> {
        caller.require(Role::Viewer, &stock.namespace)?;
        self.look(stock, |sale| self.status_of(sale))
    }

    /// Every stock in `namespace`, by name.
    pub fn list(&self, caller: &Caller, namespace: &Namespace) -> Result<Vec<StockStatus>, Problem> {
        caller.require(Role::Viewer, namespace)?;
        Ok(self.shelves.read().sales_in(namespace).map(|sale| self.status_of(sale)).collect())
    }

    fn status_of(&self, sale: Sale<'_>) -> StockStatus {
        sale.status(self.servers.owner(&sale.name.subject()))
    }

    /// Makes a stock, or changes its total and hold. Tickets that are out stay as they are.
    pub async fn put(
        &self,
        caller: &Caller,
        stock: &StockName,
        offer: &Offer,
        reason: Option<Reason>,
    ) -> Result<StockStatus, Problem> {
        let plan = |contents: &Contents| {
            offer.check()?;
            contents.sale(stock).map_or_else(|_| offer.create(contents, stock), |sale| offer.amend(sale))
        };
        self.edit(caller, stock, "stock.put", reason, plan).await?;
        self.status(caller, stock)
    }

    /// Confirms the count of a stock that a restore has frozen, and so puts it on sale again.
    pub async fn recount(
        &self,
        caller: &Caller,
        stock: &StockName,
        recount: &Recount,
        reason: Option<Reason>,
    ) -> Result<StockStatus, Problem> {
        self.edit(caller, stock, "stock.recount", reason, |contents| recount.thaw(contents.sale(stock)?)).await?;
        self.status(caller, stock)
    }

    /// Deletes a stock with all its tickets.
    pub async fn delete(&self, caller: &Caller, stock: &StockName, reason: Option<Reason>) -> Result<(), Problem> {
        let plan = |contents: &Contents| {
            let sale = contents.sale(stock)?;
            let tombstone = Op::put_json(Part::Tombstone.key(sale.id()), stock, None);
            let ops = [Op::Delete(terms_key(stock)), tombstone, stock.subject().disown()];
            let detail = format!("{} of {} taken", sale.ledger.taken(), sale.terms.value.total);
            Ok(Some((Txn::new(sale.guards(), ops), detail)))
        };
        self.edit(caller, stock, "stock.delete", reason, plan).await
    }

    /// The barred buyers, in order.
    pub fn barred(&self, caller: &Caller, stock: &StockName) -> Result<Vec<Name>, Problem> {
        caller.require(Role::Viewer, &stock.namespace)?;
        self.look(stock, |sale| sale.ledger.barred.iter().cloned().collect())
    }

    /// Stops `buyer` from taking and confirming, or lets them again. A ticket that they have stays theirs.
    pub async fn set_barred(
        &self,
        caller: &Caller,
        stock: &StockName,
        buyer: &Name,
        barred: bool,
        reason: Option<Reason>,
    ) -> Result<(), Problem> {
        let plan = |contents: &Contents| {
            let sale = contents.sale(stock)?;
            if sale.ledger.barred.contains(buyer) == barred {
                return Ok(None);
            } else if barred && sale.ledger.barred.len() >= MOST_BARRED {
                return Err(Problem::new(
                    ProblemKind::Exhausted,
                    format!("at most {MOST_BARRED} buyers can be barred"),
                ));
            }
            let key = Part::Bar(buyer.clone()).key(sale.id());
            let op = if barred { Op::put_json(key, &(), None) } else { Op::Delete(key) };
            Ok(Some((Txn::new(sale.guards(), [op]), format!("buyer {buyer}"))))
        };
        caller.require(Role::Operator, &stock.namespace)?;
        let write = Write { is_urgent: true, may_overdraw: true, ..Write::adding(bytes_of(buyer)) };
        let _admission = barred.then(|| self.quotas.admit(&stock.namespace, write)).transpose()?;
        self.edit(caller, stock, if barred { "stock.bar" } else { "stock.unbar" }, reason, plan).await
    }

    async fn edit(
        &self,
        caller: &Caller,
        stock: &StockName,
        action: &str,
        reason: Option<Reason>,
        plan: impl Fn(&Contents) -> Result<Edit, Problem>,
    ) -> Result<(), Problem> {
        caller.require(Role::Operator, &stock.namespace)?;
        for _ in 0..TRIES {
            // Even "nothing to do" must not be judged from a mirror that lags.
            self.mirror.catch_up().await?;
            let Some((txn, detail)) = plan(&self.shelves.read())? else { return Ok(()) };
            let act =
                Act::new(action, Some(&stock.namespace), &stock.name).with_detail(detail).with_reason(reason.clone());
            if let Outcome::Written(revision) = self.audit.commit(caller, [act], txn).await? {
                self.peers.spread(revision).await;
                return Ok(());
            }
        }
        Err(unavailable("others keep changing it"))
    }
}
