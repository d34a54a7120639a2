//! One request by someone who is signed in.

use std::fmt::Display;
use std::ops::Deref;
use std::sync::Arc;

use floodwall_access::{Caller, Role};
use floodwall_api::Tags;
use floodwall_model::{Namespace, Problem};
use floodwall_switches::{Address, Kind};

use crate::fields::Fields;
use crate::ui::{Form, Html, Page, Url, button, link};
use crate::{Rooms, Site};

/// It derefs to the rooms.
#[derive(Clone)]
pub(crate) struct Visit {
    pub site: Arc<Site>,
    pub caller: Caller,
    pub namespace: Namespace,
    pub path: String,
    pub fields: Fields,
    /// The tag of what the browser shows already.
    pub shown: Tags,
}

impl Deref for Visit {
    type Target = Rooms;

    fn deref(&self) -> &Rooms {
        &self.site.rooms
    }
}

impl Visit {
    /// `path`, in this namespace.
    pub fn url(&self, path: &str) -> Url {
        Url::new(path).in_namespace(&self.namespace)
    }

    /// The page or form at `path` for the thing called `name`.
    pub fn url_of(&self, path: &str, name: &str) -> Url {
        self.url(path).with("name", name)
    }

    /// This very view.
    pub fn here(&self) -> Url {
        self.fields.iter().fold(Url::new(&self.path), |url, (name, value)| url.with(name, value))
    }

    /// A thing's name, leading to its page.
    pub fn name_link(&self, path: &str, name: &str) -> Html {
        link(&self.url_of(path, name), name).class("name").into()
    }

    /// A form that is sent to this very view.
    pub fn form(&self, submit: &str) -> Form {
        Form::new(self.here(), submit)
    }

    /// The document of `kind` that the `name` field names.
    pub fn address(&self, kind: Kind) -> Result<Address, Problem> {
        Ok(Address::new(&self.namespace, kind, &self.fields.required("name")?))
    }

    /// Whether to show the controls that change things. The rooms decide what is allowed.
    pub fn may_edit(&self) -> bool {
        self.caller.require(Role::Operator, &self.namespace).is_ok()
    }

    /// A button that opens the form at `url` in the dialog, for those who may edit.
    pub fn control(&self, url: &Url, label: &str) -> Html {
        self.may_edit().then(|| button(url, label).in_dialog()).into()
    }

    /// [`Self::control`] for what most people come to a page for.
    pub fn main_control(&self, url: &Url, label: &str) -> Html {
        self.may_edit().then(|| button(url, label).class("primary").in_dialog()).into()
    }

    /// Makes a costly page only if `stamp` differs from the one that it was last shown with.
    pub async fn when_changed(
        &self,
        stamp: impl Display,
        page: impl Future<Output = Result<Page, Problem>>,
    ) -> Result<Page, Problem> {
        let tag = Page::tag_of(&format!("{stamp} {}", self.here()));
        let page = if self.shown.include(&tag) { Page::default() } else { page.await? };
        Ok(page.tagged(tag))
    }
}
