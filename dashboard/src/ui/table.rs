//! Tables, with their search and paging. Only the rows in view are ever rendered.

use askama::Template;
use xxhash_rust::xxh3::xxh3_64;

use super::figures::count;
use super::html::renders;
use super::{Html, Url};
use crate::visit::Visit;

const ROWS_IN_A_PAGE: usize = 50;

#[derive(Clone, Copy)]
pub(crate) struct Column {
    title: &'static str,
    class: &'static str,
    is_minor: bool,
}

impl Column {
    /// For buttons, at the end of the row.
    pub const CONTROLS: Self = Self { title: "", class: "controls", is_minor: false };

    pub const fn text(title: &'static str) -> Self {
        Self { title, class: "text", is_minor: false }
    }

    /// How a row stands. On a phone it gets a line of its own.
    pub const fn state(title: &'static str) -> Self {
        Self { title, class: "state", is_minor: false }
    }

    /// As narrow as its content, which does not wrap.
    pub const fn short(title: &'static str) -> Self {
        Self { title, class: "short", is_minor: false }
    }

    pub const fn number(title: &'static str) -> Self {
        Self { title, class: "number", is_minor: false }
    }

    /// Left out on a phone.
    pub const fn minor(self) -> Self {
        Self { is_minor: true, ..self }
    }
}

pub(crate) struct Row {
    /// Lets the script keep a row, and the focus in it, when others come and go.
    key: u64,
    cells: Vec<Html>,
}

impl Row {
    pub fn new(key: &str, cells: Vec<Html>) -> Self {
        Self { key: xxh3_64(key.as_bytes()), cells }
    }
}

/// `row![key; cell, cell]`, with cells that turn into [`Html`].
macro_rules! row {
    ($key:expr; $($cell:expr),+ $(,)?) => {
        $crate::ui::Row::new($key, vec![$($crate::ui::Html::from($cell)),+])
    };
}
pub(crate) use row;

/// Text that is ready to be searched, many times over.
pub(crate) struct Folded(String);

impl Folded {
    pub fn new(text: &str) -> Self {
        Self(text.to_lowercase())
    }
}

/// What someone has typed to find things by, in any letter case.
pub(crate) struct Search(String);

impl Search {
    pub fn new(text: &str) -> Self {
        Self(text.trim().to_lowercase())
    }

    pub fn finds(&self, text: &str) -> bool {
        self.0.is_empty() || self.finds_in(&Folded::new(text))
    }

    pub fn finds_in(&self, text: &Folded) -> bool {
        text.0.contains(&self.0)
    }
}

struct Paging {
    /// The plural of what is listed. It is also the parameter that holds the search.
    things: &'static str,
    search: String,
    position: String,
    previous: Option<Url>,
    next: Option<Url>,
}

#[derive(Template)]
#[template(path = "table.html")]
pub(crate) struct Table {
    columns: Vec<Column>,
    rows: Vec<Row>,
    paging: Option<Paging>,
    when_empty: Html,
}

renders!(Table);

impl Table {
    /// All of a few rows.
    pub fn new(columns: &[Column], rows: impl IntoIterator<Item = Row>) -> Self {
        Self { columns: columns.to_vec(), rows: rows.into_iter().collect(), paging: None, when_empty: Html::default() }
    }

    /// Shown in place of a table that has no rows to search.
    pub fn when_empty(self, when_empty: impl Into<Html>) -> Self {
        Self { when_empty: when_empty.into(), ..self }
    }
}

/// The part of a long list that a visit asks for.
pub(crate) struct Paged<T> {
    pub items: Vec<T>,
    paging: Option<Paging>,
}

impl<T> Paged<T> {
    /// Keeps the items that match the search for `things`, and of those the page wanted.
    pub fn new(visit: &Visit, things: &'static str, mut items: Vec<T>, matches: impl Fn(&T, &Search) -> bool) -> Self {
        let (typed, parameter) = (visit.fields.text(things), format!("{things}_page"));
        if items.is_empty() && typed.is_empty() {
            return Self { items, paging: None };
        }
        let search = Search::new(typed);
        items.retain(|item| matches(item, &search));
        let (total, pages) = (items.len(), items.len().div_ceil(ROWS_IN_A_PAGE).max(1));
        let page = visit.fields.text(&parameter).parse().unwrap_or(1).clamp(1, pages);
        let (from, until) = ((page - 1) * ROWS_IN_A_PAGE, total.min(page * ROWS_IN_A_PAGE));
        let range = if pages > 1 { format!("{}–{} of ", count(from + 1), count(until)) } else { String::new() };
        let turn = |to: usize| (1..=pages).contains(&to).then(|| visit.here().with(&parameter, to));
        let position = format!("{range}{}{}", count(total), if pages > 1 { "" } else { " listed" });
        let paging = Paging { things, search: typed.into(), position, previous: turn(page - 1), next: turn(page + 1) };
        Self { items: items.drain(from..until).collect(), paging: Some(paging) }
    }

    pub fn try_map<U, E>(self, convert: impl FnMut(T) -> Result<U, E>) -> Result<Paged<U>, E> {
        Ok(Paged { items: self.items.into_iter().map(convert).collect::<Result<_, _>>()?, paging: self.paging })
    }

    pub fn table(self, columns: &[Column], row: impl FnMut(T) -> Row) -> Table {
        Table { paging: self.paging, ..Table::new(columns, self.items.into_iter().map(row)) }
    }

    /// For rows that were made from [`Self::items`] all at once.
    pub fn table_of(self, columns: &[Column], rows: Vec<Row>) -> Table {
        Table { paging: self.paging, ..Table::new(columns, rows) }
    }
}
