//! Random orders, batched at random, judged by what the buyers were told.

use std::time::Duration;

use floodwall_model::{Namespace, Revision};
use floodwall_store::{Entry, Key};

use super::*;
use crate::stock::records::{StockName, Terms, terms_key};
use crate::stock::shelves::Contents;

const TOTAL: u64 = 5;
const HOLD: Duration = Duration::from_secs(10);

/// Stands where the store and the mirror would.
#[derive(Default)]
struct Books {
    contents: Contents,
    modified: HashMap<Key, Revision>,
    revision: Revision,
}

impl Books {
    fn with_stock() -> (Self, StockName) {
        let name = StockName { namespace: Namespace::default(), name: Name::new("shoes").unwrap() };
        let terms: Terms = serde_json::from_str(&format!(r#"{{"sale":"s","total":{TOTAL},"hold":"10s"}}"#)).unwrap();
        let mut books = Self::default();
        assert!(books.commit(Txn::new([], [Op::put_json(terms_key(&name), &terms, None)])));
        (books, name)
    }

    fn commit(&mut self, txn: Txn) -> bool {
        let holds = |guard: &Guard| match guard {
            Guard::Modified(key, at) => self.modified.get(key).copied().unwrap_or_default() == *at,
            Guard::Present(key) => self.modified.contains_key(key),
        };
        if !txn.guards.iter().all(holds) {
            return false;
        }
        self.revision = self.revision.next();
        for op in txn.ops {
            let (key, modified) = (op.key().clone(), self.revision);
            self.modified.insert(key.clone(), modified);
            let entry = match op {
                Op::Put { key, value, lease } => Some(Entry { key, value, modified, lease }),
                Op::Delete(_) => None,
            };
            self.contents.write(modified, &key, entry.as_ref());
        }
        true
    }
}

fn take(buyer: &str) -> Order {
    Order::Take { buyer: Name::new(buyer).unwrap() }
}

#[test]
fn buyers_never_hold_more_tickets_than_there_are_items() {
    for seed in 0..100 {
        let (mut random, (mut books, name)) = (fastrand::Rng::with_seed(seed), Books::with_stock());
        let (mut now, mut last, mut told) = (DateTime::UNIX_EPOCH, 0, HashMap::<Name, Ticket>::new());
        for _ in 0..60 {
            now += HOLD / 4 * random.u32(..3);
            let mut batch = Batch::new(books.contents.sale(&name).unwrap(), now);
            for _ in 0..random.usize(..12) {
                let buyer = Name::new(&random.u8(..9).to_string()).unwrap();
                let order = match random.u8(..5) {
                    0 => Order::Confirm { buyer: buyer.clone(), ticket: None },
                    1 => Order::Release { buyer: buyer.clone(), ticket: None },
                    _ => take(&buyer),
                };
                match (batch.add(&order).unwrap(), order) {
                    (Answer::Changed(ticket), Order::Take { .. }) => {
                        last += 1;
                        assert_eq!((ticket.ticket, told.insert(buyer, ticket)), (last, None), "seed {seed}");
                    }
                    (Answer::Changed(ticket), Order::Release { .. }) => assert_eq!(told.remove(&buyer), Some(ticket)),
                    (Answer::Changed(ticket), _) => {
                        assert_eq!(told.insert(buyer, ticket.clone()).unwrap().ticket, ticket.ticket)
                    }
                    (Answer::Unchanged(ticket), _) => assert_eq!(told[&buyer], ticket, "seed {seed}"),
                    _ => assert!(!told.contains_key(&buyer), "seed {seed}"),
                }
                assert!(told.len() as u64 <= TOTAL, "seed {seed}");
            }
            batch.add_lapses();
            told.retain(|_, ticket| ticket.expires.is_none_or(|expires| now < expires));
            assert!(batch.into_txn().is_none_or(|txn| books.commit(txn)));
            let sale = books.contents.sale(&name).unwrap();
            let stored = sale.ledger.after(0).map(|(number, stub)| (stub.buyer.clone(), sale.ticket(number, stub)));
            assert_eq!(stored.collect::<HashMap<_, _>>(), told, "seed {seed}");
        }
    }
}

#[test]
fn a_batch_is_refused_once_anything_that_it_was_planned_from_has_changed() {
    let plan = |books: &Books, name, buyer| {
        let mut batch = Batch::new(books.contents.sale(name).unwrap(), DateTime::UNIX_EPOCH);
        batch.add(&take(buyer)).unwrap();
        batch.into_txn().unwrap()
    };
    let (fresh, name) = Books::with_stock();
    let rival_owner = plan(&fresh, &name, "rival");
    let restore = Txn::new([], [crate::stock::freeze_all()]);
    let deletion = Txn::new([], [Op::Delete(terms_key(&name))]);
    for change in [rival_owner, restore, deletion] {
        let (mut books, _) = Books::with_stock();
        let late = plan(&books, &name, "late");
        assert!(books.commit(change));
        assert!(!books.commit(late));
    }
}
