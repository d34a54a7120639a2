//! Lets a config's name hold plain slashes, as in `/configs/team/app.yaml/history`.
//!
//! The router cannot match a segment after a wildcard, so such a path is rewritten to the `%2F` form, and
//! routed again. A name whose own last part is one of the routes' words must use that form itself.

use axum::extract::Request;
use axum::response::Response;
use axum::routing::any;
use floodwall_model::Problem;
use tower::ServiceExt;
use utoipa_axum::router::OpenApiRouter;

use crate::front::take_caller;
use crate::rest::{Reply, no_such_method};

const PARENT: &str = "/configs/";

pub(super) fn allow(routes: OpenApiRouter) -> OpenApiRouter {
    let (router, description) = routes.clone().split_for_parts();
    let router = router.method_not_allowed_fallback(no_such_method).with_state(());
    let words: std::sync::Arc<[String]> = description
        .paths
        .paths
        .keys()
        .filter_map(|path| path.strip_prefix("/configs/{name}/"))
        .map(Into::into)
        .collect();
    let reroute = any(async move |request: Request| -> Reply<Response> {
        let Ok(response) = router.oneshot(escaped(request, &words)?).await;
        Ok(response)
    });
    routes.route("/configs/{name}/", reroute.clone()).route("/configs/{name}/{*more}", reroute)
}

fn escaped(request: Request, words: &[String]) -> Result<Request, Problem> {
    let (mut parts, body) = request.into_parts();
    let rest = parts.uri.path().strip_prefix(PARENT).unwrap_or_default();
    let word = rest.rsplit_once('/').filter(|(_, last)| words.iter().any(|word| word == last));
    let (name, ending) = rest.split_at(word.map_or(rest.len(), |(name, _)| name.len()));
    let uri = format!("{PARENT}{}{ending}?{}", name.replace('/', "%2F"), parts.uri.query().unwrap_or_default());
    parts.uri = uri.parse().map_err(|cause| Problem::invalid("path", cause))?;
    // The first routing has left its parameters there.
    let caller = take_caller(&mut parts.extensions)?;
    parts.extensions.clear();
    parts.extensions.insert(caller);
    Ok(Request::from_parts(parts, body))
}
