//! The sections of the dashboard.

use floodwall_access::Role;

pub(super) struct Section {
    pub title: &'static str,
    pub path: &'static str,
    /// The heading above it, if it starts a group.
    pub group: &'static str,
    pub needs: Role,
    /// An SVG path on a grid of 16.
    pub icon: &'static str,
}

const fn section(title: &'static str, path: &'static str, icon: &'static str) -> Section {
    Section { title, path, group: "", needs: Role::Viewer, icon }
}

pub(super) const SECTIONS: &[Section] = &[
    section("Overview", "/", "M2 2h5v7H2zM10 2h4v4h-4zM10 9h4v5h-4zM2 12h5v2H2z"),
    section("Traffic", "/traffic", "M1 9h3l2-6 4 10 2-4h3"),
    section("Services", "/services", "M8 1.5l6 3.2v6.6l-6 3.2-6-3.2V4.7zM2 4.7L8 8l6-3.3M8 8v6.5"),
    Section {
        group: "Control",
        ..section("Switches", "/switches", "M5 4h6a4 4 0 010 8H5a4 4 0 010-8zM11 7a1 1 0 100 2 1 1 0 000-2")
    },
    section("Rules", "/rules", "M8 1.5l5.5 2v4c0 3.5-2.5 6-5.5 7-3-1-5.5-3.5-5.5-7v-4z"),
    section("Plans", "/plans", "M2 4l1 1 2-2M2 11l1 1 2-2M8 4h6M8 11h6"),
    section("Config", "/configs", "M3 1.5h6l4 4v9H3zM9 1.5v4h4M6 9h4M6 11.5h4"),
    Section { group: "Allocation", ..section("IDs", "/ids", "M6.5 2l-2 12M11.5 2l-2 12M2.5 5.5h12M1.5 10.5h12") },
    section("Stock", "/stocks", "M2 2h6l6 6-6 6-6-6zM5.2 5.2h.1"),
    Section { group: "Cluster", ..section("Audit trail", "/audit", "M8 2a6 6 0 100 12A6 6 0 008 2zM8 5v3l2 2") },
    Section {
        needs: Role::Admin,
        ..section("Tokens", "/tokens", "M5 8a3 3 0 100 6 3 3 0 000-6zM7.2 8.8L14 2M11.5 4.5l2 2")
    },
    section("Servers", "/servers", "M2 2.5h12v4.5H2zM2 9h12v4.5H2zM4.5 4.8h.1M4.5 11.2h.1"),
];
