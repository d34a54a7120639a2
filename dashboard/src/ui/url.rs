//! Links within the dashboard. Names travel in the query, where any text survives proxies.

use std::fmt;

use floodwall_model::Namespace;

#[derive(Clone, Default)]
pub(crate) struct Url {
    path: String,
    query: Vec<(String, String)>,
}

impl Url {
    pub fn new(path: &str) -> Self {
        Self { path: path.into(), query: Vec::new() }
    }

    pub fn path(&self) -> &str {
        &self.path
    }

    pub fn parameters(&self) -> &[(String, String)] {
        &self.query
    }

    /// Sets a parameter. An empty value takes it away.
    pub fn with(mut self, name: &str, value: impl ToString) -> Self {
        self.query.retain(|(other, _)| other != name);
        self.query.extend(Some((name.into(), value.to_string())).filter(|(_, value)| !value.is_empty()));
        self
    }

    pub fn in_namespace(self, namespace: &Namespace) -> Self {
        self.with("namespace", if *namespace == Namespace::default() { "" } else { namespace })
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.query).finish();
        write!(f, "{}{}{query}", self.path, if query.is_empty() { "" } else { "?" })
    }
}
