//! The parts that pages are made of. Text becomes [`Html`] only by being escaped.

mod blocks;
mod chart;
mod element;
pub(crate) mod figures;
mod form;
mod html;
mod navigation;
mod page;
mod table;
mod url;

pub(crate) use blocks::{Card, columns, command, diff, empty, facts, notice, tabs, tile, tiles};
pub(crate) use chart::{Chart, Mark, Series, sparkline};
pub(crate) use element::{Element, Tone, badge, button, buttons, code, link, meter, muted, subline, time, toned};
pub(crate) use form::{Field, Form};
pub(crate) use html::{Html, html};
pub(crate) use page::Page;
pub(crate) use table::{Column, Folded, Paged, Row, Search, Table, row};
pub(crate) use url::Url;
