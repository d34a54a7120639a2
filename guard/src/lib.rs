//! Rate limiters, breakers, bulkheads and load shedding, steered by live rules.
