//! No more tickets are ever out than there are items, no ticket has two buyers, and none that was given is lost.

use std::collections::{BTreeMap, HashMap};

use super::{Verdict, must_show, require, require_some, restores};
use crate::history::{Answer, Event, Record};

struct Ticket<'a> {
    buyer: &'a str,
    /// The first reply that told of it.
    won: &'a Record,
    /// When its buyer began to give it back. From then on it may be on sale again, whatever the answer.
    given_up: f64,
}

impl Ticket<'_> {
    fn is_out_at(&self, time: f64) -> bool {
        (self.won.end..self.given_up).contains(&time)
    }
}

type Sales<'a> = HashMap<&'a str, BTreeMap<u64, Ticket<'a>>>;

fn tickets_in(history: &[Record]) -> Result<Sales<'_>, String> {
    let mut sales = Sales::new();
    for record in history {
        match &record.event {
            Event::Take { sale, buyer, answer: Answer::Done(Some(number)) } => {
                let new = Ticket { buyer, won: record, given_up: f64::INFINITY };
                let Ticket { buyer: first, won, .. } = sales.entry(sale).or_default().entry(*number).or_insert(new);
                require(first == buyer, || format!("one ticket has two buyers: {won:?} and {record:?}"))?;
            }
            Event::Release { sale, ticket, .. } => {
                sales.entry(sale).or_default().entry(*ticket).and_modify(|ticket| ticket.given_up = record.start);
            }
            _ => {}
        }
    }
    Ok(sales)
}

pub(super) fn check(history: &[Record]) -> Verdict {
    let (sales, restores) = (tickets_in(history)?, restores(history));
    let tickets_of = |sale: &str| sales.get(sale).into_iter().flatten();
    for record in history {
        match &record.event {
            Event::Offer { sale, total } => {
                for (_, Ticket { won, .. }) in tickets_of(sale) {
                    let out = tickets_of(sale).filter(|(_, ticket)| ticket.is_out_at(won.end)).count();
                    require(out as u64 <= *total, || format!("{out} tickets are out for {total} items at {won:?}"))?;
                }
            }
            Event::Take { sale, buyer, answer: Answer::Done(got) } => {
                let mut held = tickets_of(sale).filter(|(_, it)| it.buyer == buyer && it.is_out_at(record.end));
                let other = held.find(|(number, it)| Some(**number) != *got && must_show(&restores, it.won, record));
                require(other.is_none(), || format!("a buyer with a ticket got another answer: {record:?}"))?;
            }
            Event::Audit(audit) => {
                for (number, ticket) in tickets_of(&audit.sale) {
                    let is_due = ticket.is_out_at(record.end) && must_show(&restores, ticket.won, record);
                    let is_there = audit.tickets.get(number).is_some_and(|buyer| buyer == ticket.buyer);
                    require(is_there || !is_due, || format!("{:?} is lost at {:.3}", ticket.won, record.start))?;
                }
            }
            _ => {}
        }
    }
    require_some(sales.len(), "tickets")
}

#[cfg(test)]
mod tests {
    use super::super::samples::{fails, in_turn, restored};
    use super::*;
    use crate::history::Audit;

    fn take(buyer: &str, ticket: Option<u64>) -> Event {
        Event::Take { sale: String::new(), buyer: buyer.into(), answer: Answer::Done(ticket) }
    }

    /// Ann wins the first of `total` items, and then `events` follow.
    fn sale(total: u64, events: impl IntoIterator<Item = Event>) -> Vec<Record> {
        in_turn([Event::Offer { sale: String::new(), total }, take("ann", Some(1))].into_iter().chain(events))
    }

    #[test]
    fn one_ticket_too_many_fails_unless_another_may_have_come_back_first() {
        let release = || Event::Release { sale: String::new(), ticket: 1, answer: Answer::Unknown(String::new()) };
        assert_eq!(check(&sale(1, [release(), take("bob", Some(2))])), Ok(()));
        fails(check(&sale(1, [take("bob", Some(2)), release()])), "2 tickets are out");
    }

    #[test]
    fn not_even_a_restore_excuses_selling_a_ticket_or_an_item_twice() {
        fails(check(&restored(sale(5, [take("bob", Some(1))]), 0.5, 1.5)), "two buyers");
        fails(check(&restored(sale(1, [take("bob", Some(2))]), 0.5, 1.5)), "2 tickets are out");
    }

    #[test]
    fn a_forgotten_ticket_fails() {
        assert_eq!(check(&sale(5, [take("ann", Some(1))])), Ok(()));
        fails(check(&sale(5, [take("ann", Some(2))])), "another answer");
        fails(check(&sale(5, [take("ann", None)])), "another answer");
        fails(check(&sale(5, [Event::Audit(Audit::default())])), "is lost");
    }
}
