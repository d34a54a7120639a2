//! Times Floodwall beside bare handlers and its peers.

fn main() {}
