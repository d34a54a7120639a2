//! Forms. The script sends them, and shows a problem beside the field that it names.

use askama::Template;

use super::Url;
use super::html::renders;

#[derive(Clone, Copy, PartialEq)]
enum Look {
    /// Fields above a main button.
    Full,
    /// The same, for what cannot be taken back.
    Dangerous,
    /// A lone button.
    Button,
    /// A lone toggle, on or off, whose label is the submit text.
    Toggle(bool),
    /// Fields in a row that change the view, and nothing else.
    Query,
}

#[derive(Template)]
#[template(path = "form.html")]
pub(crate) struct Form {
    action: Url,
    submit: String,
    look: Look,
    hidden: Vec<(String, String)>,
    fields: Vec<Field>,
    /// Fields that stay folded away under a title, unless one has a value.
    folds: Vec<(&'static str, Vec<Field>)>,
    preview: Option<Url>,
}

renders!(Form, Field);

impl Form {
    pub fn new(action: Url, submit: &str) -> Self {
        let (hidden, fields, folds, preview) = Default::default();
        Self { action, submit: submit.into(), look: Look::Full, hidden, fields, folds, preview }
    }

    pub fn button(action: Url, label: &str) -> Self {
        Self { look: Look::Button, ..Self::new(action, label) }
    }

    pub fn toggle(action: Url, label: &str, is_on: bool) -> Self {
        Self { look: Look::Toggle(is_on), ..Self::new(action, label) }
    }

    /// A form that loads `view` with its fields in the query.
    pub fn query(view: Url, submit: &str) -> Self {
        let hidden = view.parameters().to_vec();
        Self { look: Look::Query, hidden, ..Self::new(view, submit) }
    }

    pub fn dangerous(self) -> Self {
        Self { look: Look::Dangerous, ..self }
    }

    /// A value that stays as it is from the first keystroke on, however the page changes.
    pub fn hidden(mut self, name: &str, value: impl ToString) -> Self {
        self.hidden.push((name.into(), value.to_string()));
        self
    }

    pub fn field(self, field: Field) -> Self {
        self.fields([field])
    }

    pub fn fields(mut self, fields: impl IntoIterator<Item = Field>) -> Self {
        self.fields.extend(fields.into_iter().map(|field| field.within(&self.action)));
        self
    }

    pub fn fold(mut self, title: &'static str, fields: impl IntoIterator<Item = Field>) -> Self {
        let fields: Vec<_> = fields.into_iter().map(|field| field.within(&self.action)).collect();
        self.folds.extend((!fields.is_empty()).then_some((title, fields)));
        self
    }

    /// Sends the fields to `url` as they are typed, and shows the answer above the button.
    pub fn preview(self, url: Url) -> Self {
        Self { preview: Some(url), ..self }
    }

    fn any_set(fields: &[Field]) -> bool {
        fields.iter().any(|field| !field.value.is_empty())
    }
}

enum Input {
    /// An `<input>` of this type.
    Line(&'static str),
    Lines(u8),
    /// Values with their labels.
    Choice(Vec<(String, String)>),
    /// It sends this value when it is ticked.
    Tick(String),
}

#[derive(Template)]
#[template(path = "field.html")]
pub(crate) struct Field {
    id: String,
    name: &'static str,
    label: String,
    input: Input,
    value: String,
    placeholder: String,
    hint: &'static str,
    is_required: bool,
    is_wide: bool,
}

impl Field {
    fn new(name: &'static str, label: &str, input: Input) -> Self {
        let (value, placeholder, hint, is_required, is_wide) = Default::default();
        Self { id: name.into(), name, label: label.into(), input, value, placeholder, hint, is_required, is_wide }
    }

    pub fn text(name: &'static str, label: &str) -> Self {
        Self::new(name, label, Input::Line("text"))
    }

    pub fn secret(name: &'static str, label: &str) -> Self {
        Self::new(name, label, Input::Line("password"))
    }

    pub fn lines(name: &'static str, label: &str, rows: u8) -> Self {
        Self::new(name, label, Input::Lines(rows)).wide()
    }

    pub fn choice<'a>(name: &'static str, label: &str, choices: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let choices = choices.into_iter().map(|(value, label)| (value.into(), label.into()));
        Self::new(name, label, Input::Choice(choices.collect()))
    }

    pub fn tick(name: &'static str, label: &str, sends: impl ToString) -> Self {
        let sends = sends.to_string();
        // A tick for one value must not carry over to another.
        Self { id: format!("{name}-{sends}"), ..Self::new(name, label, Input::Tick(sends)).wide() }
    }

    pub fn reason() -> Self {
        Self::text("reason", "Reason").placeholder("Optional, for the audit trail").wide()
    }

    pub fn timer() -> Self {
        Self::text("revert_after", "Undo after").placeholder("never").hint("Such as 10m or 2h.")
    }

    pub fn value(self, value: impl ToString) -> Self {
        Self { value: value.to_string(), ..self }
    }

    pub fn maybe(self, value: Option<impl ToString>) -> Self {
        self.value(value.map(|value| value.to_string()).unwrap_or_default())
    }

    pub fn placeholder(self, placeholder: impl ToString) -> Self {
        Self { placeholder: placeholder.to_string(), ..self }
    }

    pub fn hint(self, hint: &'static str) -> Self {
        Self { hint, ..self }
    }

    pub fn required(self) -> Self {
        Self { is_required: true, ..self }
    }

    pub fn wide(self) -> Self {
        Self { is_wide: true, ..self }
    }

    /// A page and its dialog may both have a field of this name.
    fn within(self, action: &Url) -> Self {
        Self { id: format!("{}-{}", action.path().replace('/', "-"), self.id), ..self }
    }
}
