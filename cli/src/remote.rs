//! How commands reach a running server.

use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{ArgMatches, Args, FromArgMatches};
use floodwall_client::Client;
use floodwall_model::{Namespace, Problem, ProblemKind, pem};
use reqwest::{Certificate, Method, RequestBuilder, Response, StatusCode, Url};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::output;

const CONNECT_WITHIN: Duration = Duration::from_secs(3);
const ANSWER_WITHIN: Duration = Duration::from_secs(30);

/// The options that all commands but `serve` share.
#[derive(Args)]
#[command(next_help_heading = "Connection")]
pub(crate) struct Remote {
    /// The servers to try, with commas between them.
    #[arg(long = "url", value_name = "URL", global = true, env = "FLOODWALL_URL", value_delimiter = ',')]
    #[arg(default_value = "http://127.0.0.1:7420", value_parser = http_url)]
    urls: Vec<Url>,
    /// The token. Prefer the variable: other users of this machine can see arguments.
    #[arg(long, global = true, env = "FLOODWALL_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// The authorities to trust for https:// servers, as PEM [default: the system's].
    #[arg(long, value_name = "FILE", global = true, env = "FLOODWALL_CA")]
    ca: Option<PathBuf>,
    /// The namespace [default: default].
    #[arg(long, short = 'n', global = true, env = "FLOODWALL_NAMESPACE")]
    pub(crate) namespace: Option<Namespace>,
    /// Print JSON rather than text for people.
    #[arg(long, global = true)]
    pub(crate) json: bool,
    #[arg(skip)]
    http: OnceLock<reqwest::Client>,
}

pub(crate) fn http_url(text: &str) -> Result<Url, String> {
    let url = Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https") && url.has_host());
    // Credentials in a URL would be dropped in silence.
    let url = url.filter(|url| url.username().is_empty() && url.password().is_none());
    url.ok_or_else(|| "expected http://HOST:PORT or https://HOST:PORT".into())
}

impl Remote {
    pub(crate) fn from_matches(matches: &ArgMatches) -> Result<Self> {
        let (_, of_command) = matches.subcommand().expect("clap requires a command");
        Ok(Self::from_arg_matches(of_command)?)
    }

    fn http(&self) -> Result<&reqwest::Client> {
        if let Some(http) = self.http.get() {
            return Ok(http);
        }
        let mut builder = reqwest::Client::builder().connect_timeout(CONNECT_WITHIN).no_proxy();
        if self.urls.iter().all(|url| url.scheme() == "http") {
            // Reading the system's authorities takes time, and fails where there are none.
            builder = builder.tls_certs_only([]);
        } else if let Some(file) = &self.ca {
            let bytes = std::fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
            let text = pem::certificates(&bytes)
                .map_err(|why| Problem::invalid("ca", format!("{}: {why}", file.display())))?;
            builder = builder.tls_certs_only(Certificate::from_pem_bundle(text.as_bytes())?);
        }
        let http = builder.build()?;
        Ok(self.http.get_or_init(|| http))
    }

    fn token(&self) -> Result<&str, Problem> {
        let token = self.token.as_deref().map(str::trim).filter(|token| !token.is_empty());
        token.ok_or_else(|| {
            let detail = "there is no token: set FLOODWALL_TOKEN. A server's first start saves one as DIR/admin-token";
            Problem::new(ProblemKind::Unauthenticated, detail)
        })
    }

    /// The SDK, for commands that keep running. It keeps nothing on disk unless the caller chooses a folder.
    pub(crate) fn sdk(&self, app: &str) -> Result<floodwall_client::Builder> {
        let servers = self.urls.iter().map(|url| url.origin().ascii_serialization());
        let namespace = self.namespace.clone().unwrap_or_default();
        let builder = Client::builder(app).servers(servers).token(self.token()?).namespace(&*namespace).no_cache();
        Ok(self.ca.iter().fold(builder, floodwall_client::Builder::ca))
    }

    /// Calls `/api/v1/{path}` in the chosen namespace. A refusal comes back as a [`Problem`].
    pub(crate) async fn send(
        &self,
        method: Method,
        path: &[&str],
        prepare: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Response> {
        self.send_allowing(&[], method, path, prepare).await
    }

    /// As [`Self::send`], where a reply with one of `statuses` is an answer too.
    pub(crate) async fn send_allowing(
        &self,
        statuses: &[StatusCode],
        method: Method,
        path: &[&str],
        prepare: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Response> {
        self.try_each(statuses, method, path, |request| prepare(request.query(&[("namespace", &self.namespace)]))).await
    }

    /// Calls a route that lies in no namespace.
    pub(crate) async fn send_global(
        &self,
        method: Method,
        path: &[&str],
        prepare: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Response> {
        self.try_each(&[], method, path, prepare).await
    }

    async fn try_each(
        &self,
        answers: &[StatusCode],
        method: Method,
        path: &[&str],
        prepare: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Response> {
        let mut failures = Vec::new();
        for server in &self.urls {
            let mut url = server.clone();
            url.path_segments_mut().expect("an HTTP URL has a path").pop_if_empty().extend(["api", "v1"]).extend(path);
            let request = self.http()?.request(method.clone(), url).bearer_auth(self.token()?).timeout(ANSWER_WITHIN);
            let (cause, never_sent) = match prepare(request).send().await {
                Ok(response) if response.status().is_success() || answers.contains(&response.status()) => {
                    if response.headers().contains_key("floodwall-stale") {
                        let server = server.origin().ascii_serialization();
                        eprintln!("warning: {server} cannot reach its store, so its answer may be out of date");
                    }
                    return Ok(response);
                }
                Ok(response) => match problem_in(response).await {
                    problem if problem.kind == ProblemKind::Unavailable => (problem.detail, false),
                    problem => return Err(problem.into()),
                },
                Err(error) => {
                    let never_sent = error.is_connect();
                    (anyhow::Error::from(error).root_cause().to_string(), never_sent)
                }
            };
            failures.push(format!("{}: {cause}", server.origin().ascii_serialization()));
            // A write that may have happened must not happen twice.
            if method != Method::GET && !never_sent {
                break;
            }
        }
        Err(Problem::new(ProblemKind::Unavailable, failures.join("; ")).into())
    }

    /// Reads `/api/v1/{path}` in the chosen namespace.
    pub(crate) async fn get<T: DeserializeOwned>(&self, path: &[&str]) -> Result<T> {
        Ok(self.send(Method::GET, path, |request| request).await?.json().await?)
    }

    /// Prints `reply` as JSON if that was asked for, and otherwise through `for_people`.
    pub(crate) fn print(&self, reply: &Value, for_people: impl FnOnce(&Value) -> Result<()>) -> Result<()> {
        if self.json { output::json(reply) } else { for_people(reply) }
    }
}

async fn problem_in(response: Response) -> Problem {
    let status = response.status();
    let unexpected =
        |_| Problem::new(ProblemKind::Unavailable, format!("it answered {status}, and not as Floodwall does"));
    response.json().await.unwrap_or_else(unexpected)
}
