//! Markup that is safe to send.

use std::fmt;

use askama::Template;
use askama::filters::{self, Escaper, HtmlSafe};
use serde::Serialize;

/// It is made from a template, or from text by escaping it, and in no other way.
#[derive(Clone, Default, Serialize)]
pub(crate) struct Html(String);

/// Joins anything that turns into [`Html`].
macro_rules! html {
    ($($part:expr),+ $(,)?) => {
        $crate::ui::Html::from_iter([$($crate::ui::Html::from($part)),+])
    };
}
pub(crate) use html;

/// Lets templates stand wherever [`Html`] does.
macro_rules! renders {
    ($($template:ty),+) => {$(
        impl From<$template> for $crate::ui::Html {
            fn from(template: $template) -> Self {
                Self::of(&template)
            }
        }
    )+};
}
pub(super) use renders;

impl Html {
    pub fn of(template: &impl Template) -> Self {
        Self(template.render().expect("our templates cannot fail"))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn into_string(self) -> String {
        self.0
    }
}

impl HtmlSafe for Html {}

impl fmt::Display for Html {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl From<&str> for Html {
    fn from(text: &str) -> Self {
        let mut escaped = String::with_capacity(text.len());
        filters::Html.write_escaped_str(&mut escaped, text).expect("a string takes any write");
        Self(escaped)
    }
}

impl From<String> for Html {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl<T: Into<Html>> From<Option<T>> for Html {
    fn from(part: Option<T>) -> Self {
        part.map(Into::into).unwrap_or_default()
    }
}

impl<T: Into<Html>> FromIterator<T> for Html {
    fn from_iter<I: IntoIterator<Item = T>>(parts: I) -> Self {
        Self(parts.into_iter().map(|part| part.into().0).collect())
    }
}
