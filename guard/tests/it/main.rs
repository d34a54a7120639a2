//! The guard, driven as an application drives it.

mod breakers;
mod bulkheads;
mod calling;
mod counting;
mod fleet;
mod models;
mod overload;
mod rates;
mod reloads;
mod rig;
mod rules;
mod statistics;
mod threads;
mod wall_clock;
