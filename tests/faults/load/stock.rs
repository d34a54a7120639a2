//! Buyers, some of whom ask twice, and some of whom give their tickets back.

use fastrand::Rng;

use super::{Application, Load};
use crate::history::Event;

impl Load<'_> {
    pub(super) async fn buy(&self, Application { name, client, .. }: &Application, mut random: Rng) {
        let (mut count, mut won) = (0, Vec::new());
        while self.after(80).await {
            // Whoever got no answer, or is picked to, asks again.
            let (sale, buyer) = (self.sale.borrow().clone(), format!("{name}-{count}"));
            let (stock, mut ticket) = (client.stock(&sale), None);
            let taking = async {
                ticket = stock.take(&buyer).await?;
                Ok(ticket.as_ref().map(|ticket| ticket.number))
            };
            let event = |answer| Event::Take { sale: sale.clone(), buyer: buyer.clone(), answer };
            if self.history.call(name, taking, event).await.is_none() || random.u8(..5) == 0 {
                continue;
            }
            count += 1;
            won.retain(|(of, _)| *of == sale);
            won.extend(ticket.map(|ticket| (sale.clone(), ticket)));
            // So that a sale which is sold out goes on changing.
            if !won.is_empty() && random.u8(..6) == 0 {
                let (sale, ticket) = won.swap_remove(random.usize(..won.len()));
                let event = |answer| Event::Release { sale, ticket: ticket.number, answer };
                self.history.call(name, stock.release_ticket(&ticket), event).await;
            }
        }
    }
}
