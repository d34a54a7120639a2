//! Completes the OpenAPI document that the handlers describe, with what holds for all of them.

use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{Content, Info, OpenApi, Ref, ResponseBuilder};
use utoipa::{PartialSchema, ToSchema};

use super::failure::{PROBLEM_JSON, ProblemDocument};

pub(crate) fn describe(mut api: OpenApi) -> Vec<u8> {
    api.info = Info::new("Floodwall", env!("CARGO_PKG_VERSION"));
    api.security = Some(vec![SecurityRequirement::new("token", [""; 0])]);

    let components = api.components.get_or_insert_default();
    components.add_security_scheme("token", SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)));
    let mut schemas = vec![(ProblemDocument::name().into_owned(), ProblemDocument::schema())];
    ProblemDocument::schemas(&mut schemas);
    // Query and path parameters refer to these, but do not bring them in.
    schemas.extend(parameter_schemas());
    components.schemas.extend(schemas);

    let problem = Content::new(Some(Ref::from_schema_name(ProblemDocument::name())));
    let failure = ResponseBuilder::new().description("The call failed").content(PROBLEM_JSON, problem).build();
    for path in api.paths.paths.values_mut() {
        for operation in
            [&mut path.get, &mut path.put, &mut path.post, &mut path.patch, &mut path.delete].into_iter().flatten()
        {
            operation.responses.responses.insert("default".into(), failure.clone().into());
        }
    }
    serde_json::to_vec(&api).expect("the document has string keys and serialises without error")
}

fn parameter_schemas() -> impl Iterator<Item = (String, utoipa::openapi::RefOr<utoipa::openapi::Schema>)> {
    use floodwall_access::Reason;
    use floodwall_model::{DocumentName, InstanceId, Name, Namespace, NodeName, Revision, ServiceName};
    macro_rules! named {
        ($($type:ty),*) => { [$((<$type>::name().into_owned(), <$type>::schema())),*] };
    }
    named![DocumentName, InstanceId, Name, Namespace, NodeName, Reason, Revision, ServiceName].into_iter()
}
