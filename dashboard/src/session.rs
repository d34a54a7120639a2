//! Signing in and out, and what keeps strangers and other sites away.

use std::sync::Arc;

use askama::Template;
use axum::Extension;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, RawQuery, Request, State};
use axum::http::{HeaderMap, Method, Uri};
use axum::middleware::Next;
use axum::response::{self, IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use axum_extra::extract::cookie::{Cookie, CookieJar, SameSite};
use floodwall_access::{RequestId, SIGN_IN_LASTS, Secret};
use floodwall_api::SignedIn;
use floodwall_model::{Problem, ProblemKind};

use crate::fields::Fields;
use crate::routing::{Done, Refusal};
use crate::ui::{Field, Form, Html, Url};
use crate::{Routes, Site};

/// Only our own script can send this: another site's would need a CORS permission that is never given.
const SCRIPT_HEADER: &str = "floodwall-script";
/// Anyone may send one.
const LARGEST_SIGN_IN: usize = 8 * 1024;

/// How sign-ins are kept in the browser.
pub struct Cookies {
    name: String,
    secure: bool,
}

impl Cookies {
    /// For a server of the store `store_id` that is reached at `url`.
    pub fn new(store_id: &str, url: &str) -> Self {
        // Cookies ignore ports, so two clusters on one host would otherwise sign each other out.
        Self { name: format!("floodwall-{store_id}"), secure: url.starts_with("https:") }
    }

    fn holding(&self, secret: &str) -> Cookie<'static> {
        // Lax, so that a link in an alert opens signed in. No GET changes anything.
        let cookie = Cookie::build((self.name.clone(), secret.to_owned())).path("/").same_site(SameSite::Lax);
        let lasts = SIGN_IN_LASTS.try_into().expect("it is some hours");
        cookie.http_only(true).secure(self.secure).max_age(lasts).build()
    }

    fn start(&self, secret: &Secret) -> CookieJar {
        CookieJar::new().add(self.holding(secret.reveal()))
    }
}

#[derive(Template)]
#[template(path = "sign_in.html")]
struct SignIn {
    form: Html,
    is_link: bool,
}

pub(crate) fn routes() -> Routes {
    let routes = Routes::new().route("/sign-in", get(ask).post(sign_in)).route("/sign-out", post(sign_out));
    routes.layer(DefaultBodyLimit::max(LARGEST_SIGN_IN))
}

fn is_from_script(headers: &HeaderMap) -> bool {
    headers.contains_key(SCRIPT_HEADER)
}

pub(crate) async fn refuse_cross_site(request: Request, next: Next) -> Response {
    if matches!(*request.method(), Method::GET | Method::HEAD) || is_from_script(request.headers()) {
        return next.run(request).await;
    }
    let detail = "only the dashboard's own pages may send its forms; scripts use the REST API under /api/v1";
    Refusal(Problem::new(ProblemKind::Forbidden, detail)).into_response()
}

pub(crate) async fn require_sign_in(
    State(site): State<Arc<Site>>,
    Extension(request_id): Extension<RequestId>,
    Extension(signed_in): Extension<SignedIn>,
    jar: CookieJar,
    mut request: Request,
    next: Next,
) -> Response {
    if let Some(cookie) = jar.get(&site.cookies.name)
        && let Some(caller) = site.rooms.access.resume_sign_in(cookie.value(), request_id).await
    {
        signed_in.set(&caller);
        request.extensions_mut().insert(caller);
        return next.run(request).await;
    }
    if is_from_script(request.headers()) {
        return Refusal(Problem::new(ProblemKind::Unauthenticated, "you are signed out; sign in again"))
            .into_response();
    }
    let wanted = request.uri().path_and_query().map(|wanted| wanted.as_str()).filter(|wanted| *wanted != "/");
    Redirect::to(&Url::new("/sign-in").with("next", wanted.unwrap_or_default()).to_string()).into_response()
}

/// `next` if it is a path on this site. Browsers read `//host` and `/\host` as another one.
fn local(next: &str) -> &str {
    let is_path = next.starts_with('/') && !next[1..].starts_with(['/', '\\']) && next.parse::<Uri>().is_ok();
    if is_path { next } else { "/" }
}

/// A link only leads to a button, since chat programs and mail scanners open links to preview them.
async fn ask(RawQuery(query): RawQuery) -> response::Html<String> {
    let fields = Fields::parse(query.as_deref(), &[]);
    let (form, is_link) =
        (Form::new(Url::new("/sign-in").with("next", fields.text("next")), "Sign in"), fields.has("code"));
    let form = match is_link {
        true => form.hidden("code", fields.text("code")),
        false => form.field(Field::secret("token", "Token").required().wide()),
    };
    response::Html(Html::of(&SignIn { form: form.into(), is_link }).into_string())
}

async fn sign_in(
    State(site): State<Arc<Site>>,
    Extension(request_id): Extension<RequestId>,
    RawQuery(query): RawQuery,
    body: Bytes,
) -> Result<(CookieJar, Done), Refusal> {
    let fields = Fields::parse(query.as_deref(), &body);
    let access = &site.rooms.access;
    let secret = match fields.has("code") {
        true => access.sign_in_by_link(fields.text("code")).await?,
        false => access.sign_in(fields.text("token").trim(), request_id).await.map_err(|why| why.in_field("token"))?,
    };
    Ok((site.cookies.start(&secret), Done::default().then_go(local(fields.text("next")))))
}

async fn sign_out(
    State(site): State<Arc<Site>>,
    Extension(request_id): Extension<RequestId>,
    jar: CookieJar,
) -> Result<(CookieJar, Done), Refusal> {
    // Checked first, so that strangers cannot cause writes.
    if let Some(cookie) = jar.get(&site.cookies.name)
        && site.rooms.access.resume_sign_in(cookie.value(), request_id).await.is_some()
    {
        site.rooms.access.sign_out(cookie.value()).await?;
    }
    Ok((jar.remove(site.cookies.holding("")), Done::default().then_go("/sign-in")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signing_in_leads_only_to_this_site() {
        assert_eq!(local("/switch?name=a%2Fb"), "/switch?name=a%2Fb");
        for elsewhere in ["", "//example.org", "/\\example.org", "/\t/example.org", "https://example.org"] {
            assert_eq!(local(elsewhere), "/", "{elsewhere}");
        }
    }

    #[test]
    fn the_cookie_is_secure_on_https_alone() {
        let is_secure = |url| Cookies::new("store", url).holding("secret").to_string().contains("Secure");
        assert!(is_secure("https://a:7420") && !is_secure("http://a:7420"));
    }
}
