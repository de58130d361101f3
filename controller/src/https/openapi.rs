//! The OpenAPI document, made from the types that the verbs read and write.

use std::sync::LazyLock;

use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};
use slipway_messages::query::Refusal;
use slipway_model::{
    api::{addons::Listing, sessions::Issued},
    role::UserRole,
};

use crate::api::VERBS;

pub static DOCUMENT: LazyLock<String> = LazyLock::new(|| format!("{:#}\n", document()));

fn content(schema: impl serde::Serialize) -> Value {
    json!({"application/json": {"schema": schema}})
}

fn operation(id: &str, summary: &str, request: Option<Value>, status: u16, reply: Value) -> Value {
    let responses = json!({
        status.to_string(): {"description": "The reply.", "content": content(reply)},
        "default": {"$ref": "#/components/responses/Refusal"},
    });
    let mut operation = json!({"operationId": id, "summary": summary, "responses": responses});
    if let Some(schema) = request {
        operation["requestBody"] = json!({"required": schema.get("required").is_some(), "content": content(schema)});
    }
    operation
}

fn document() -> Value {
    // Many types share a name, so each stands where it is used.
    let settings = SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true);
    let (mut requests, mut replies) = (settings.clone().into_generator(), settings.for_serialize().into_generator());
    let role = |name: &str| {
        let verb = VERBS.iter().find(|verb| verb.name == name).expect("each route stands for a verb");
        json!(format!("The least role is {}.", verb.role.as_str()))
    };
    let mut paths = Map::new();
    for verb in VERBS.iter().filter(|verb| verb.over_http) {
        let summary = verb.about.split(": {").next().unwrap_or_default();
        let mut post = operation(
            verb.name,
            summary,
            Some(json!((verb.request)(&mut requests))),
            200,
            json!((verb.reply)(&mut replies)),
        );
        post["description"] = role(verb.name);
        paths.insert(format!("/api/v1/{}", verb.name), json!({"post": post}));
    }

    let text = json!({"type": "string"});
    let cluster =
        json!({"name": "cluster", "in": "query", "description": "Optional if there is one cluster.", "schema": text});
    let component = json!({"name": "component", "in": "path", "required": true, "description": "An add-on's name.", "schema": text});
    for (path, id, summary, status, verb, parameters) in [
        ("check", "setup-check", "Run the add-ons' checks once", 200, "addon-check", json!([cluster])),
        (
            "run-all",
            "setup-run-all",
            "Start on all add-ons; addon-list shows how far they are",
            202,
            "addon-install",
            json!([cluster]),
        ),
        (
            "{component}/run",
            "setup-run",
            "Start on one add-on, and those it depends on",
            202,
            "addon-install",
            json!([component, cluster]),
        ),
    ] {
        let mut post = operation(id, summary, None, status, json!(replies.subschema_for::<Listing>()));
        (post["parameters"], post["description"]) = (parameters, role(verb));
        paths.insert(format!("/api/v1/admin/setup/{path}"), json!({"post": post}));
    }

    let code = json!({"type": "object", "required": ["code"], "properties": {"code": text}});
    let mut post = operation(
        "sign-in",
        "Exchange the code of a dashboard link for a token",
        Some(code),
        200,
        json!(replies.subschema_for::<Issued>()),
    );
    post["security"] = json!([]);
    let caller = json!({"type": "object", "properties": {"id": text, "user": text, "role": replies.subschema_for::<UserRole>()}});
    paths.insert(
        "/api/v1/session".into(),
        json!({"post": post, "get": operation("session", "Say whose token this is", None, 200, caller)}),
    );

    json!({
        "openapi": "3.1.0",
        "info": {"title": "Slipway", "version": env!("CARGO_PKG_VERSION"), "license": {"name": "Apache-2.0", "identifier": "Apache-2.0"}},
        "security": [{"bearer": []}],
        "paths": paths,
        "components": {
            "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}},
            "responses": {"Refusal": {"description": "Its code is the status.", "content": content(replies.subschema_for::<Refusal>())}},
        },
    })
}
