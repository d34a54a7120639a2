//! Who is connected: the servers that share a store, with their election, what each owns and the questions
//! that they ask each other, and the clients of each.

mod clients;
mod forwarding;
mod questions;
mod servers;
mod statistics;
mod time;

pub use clients::{Attendance, Clients, ConnectedClient};
pub use questions::{Answers, Ask, Gathered, Peers, Question, Transport};
pub use servers::{Address, Server, Servers, Subject, Tenure};
pub use statistics::{BreakerTally, CallerTally, Figures, Overview, Point, ResourceTraffic, Statistics, Timeline};
pub use time::ClusterTime;
