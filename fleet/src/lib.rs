//! Who is connected to Floodwall: its servers and their clients.
