//! Switches, configs and rules, through every door.
