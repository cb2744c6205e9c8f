//! Adds what all routes share to the OpenAPI document that their handlers generate.

use serde_json::{Value, json};
use utoipa::OpenApi;

use crate::wire::{ErrorBody, JobState, TENANT_HEADER};

#[derive(OpenApi)]
#[openapi(
    info(
        title = "wisk",
        description = "Runs Spark-style jobs, compiled to WebAssembly, on a cluster."
    ),
    components(schemas(ErrorBody, JobState))
)]
struct BaseDocument;

pub(super) fn complete_document(routes: utoipa::openapi::OpenApi) -> Value {
    let mut spec = json!(BaseDocument::openapi().merge_from(routes));
    let description = format!(
        "Needed once the cluster has a token. An operator's token acts as the tenant that the header \
         `{TENANT_HEADER}` names."
    );
    spec["components"]["securitySchemes"]["token"] =
        json!({"type": "http", "scheme": "bearer", "description": description});
    let error = json!({
        "description": "A refusal or a failure",
        "content": {"application/json": {"schema": {"$ref": "#/components/schemas/ErrorBody"}}},
    });

    let mut paths = json!({});
    for (path, item) in spec["paths"].as_object_mut().into_iter().flatten() {
        for operation in item.as_object_mut().into_iter().flat_map(|item| item.values_mut()) {
            if path != "/healthz" {
                operation["security"] = json!([{"token": []}, {}]);
                operation["responses"]["4XX"] = error.clone();
                operation["responses"]["5XX"] = error.clone();
            }
        }
        // OpenAPI has no way to say that a parameter may hold slashes.
        paths[path.replace("{*", "{")] = item.take();
    }
    spec["paths"] = paths;
    spec
}
