//! A caller that stores all that it can in a namespace of its own, through every server.

use fastrand::Rng;
use floodwall_harness::Rest;
use reqwest::Method;

use super::{Application, Load, status_of};
use crate::history::Event;

pub(crate) const GREEDY: &str = "greedy";
pub(crate) const GREEDY_QUOTA: usize = 1 << 20;
pub(crate) const GREEDY_WRITE: usize = 32 << 10;

impl Load<'_> {
    pub(super) async fn store_greedily(&self, application: &Application, mut random: Rng) {
        let servers = application.urls.iter().map(|url| Rest::anonymous(url).with_token(&self.tokens.greedy));
        let (servers, mut stored) = (Vec::from_iter(servers), Vec::new());
        for name in 0.. {
            if !self.after(100).await {
                return;
            }
            let (server, path) = (random.choice(&servers).unwrap(), format!("/configs/{name}?namespace={GREEDY}"));
            let put = server.request(Method::PUT, &path).body(vec![b'x'; GREEDY_WRITE]);
            match self.history.call(GREEDY, status_of(put), Event::GreedyWrite).await {
                Some(200) => stored.push(path),
                // So that the count goes down as well as up.
                Some(429) if !stored.is_empty() && random.u8(..20) == 0 => {
                    let path = format!("{}&purge=true", stored.swap_remove(0));
                    drop(status_of(server.request(Method::DELETE, &path)).await);
                }
                _ => {}
            }
        }
    }
}
