//! The dashboard's files, which are part of the program.

use axum::{
    Router,
    http::{HeaderValue, header},
    response::Response,
    routing::get,
};

/// Nothing comes from elsewhere, no text can become a script, and no other site can frame it.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! files {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../dashboard/", $name)))),*] };
}

pub fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let files = files![
        "index.html",
        "icon.svg",
        "style.css",
        "actions.js",
        "api.js",
        "cluster.js",
        "clusters.js",
        "connection.js",
        "dom.js",
        "editor.js",
        "events.js",
        "fleet.js",
        "history.js",
        "main.js",
        "manifest.js",
        "node-actions.js",
        "node.js",
        "operations.js",
        "setup.js",
        "snapshots.js",
        "start.js",
        "status.js",
        "timeline.js",
        "timelines.js",
        "traffic.js"
    ];
    files.into_iter().fold(Router::new(), |routes, (name, text)| {
        let (path, sort) = match name.rsplit('.').next() {
            Some("html") => ("/".into(), "text/html; charset=utf-8"),
            Some("svg") => (format!("/dashboard/{name}"), "image/svg+xml"),
            Some("css") => (format!("/dashboard/{name}"), "text/css; charset=utf-8"),
            _ => (format!("/dashboard/{name}"), "text/javascript; charset=utf-8"),
        };
        routes.route(&path, get(([(header::CONTENT_TYPE, sort), (header::CACHE_CONTROL, "no-cache")], text)))
    })
}

/// For every answer on the port, since all share the dashboard's origin.
pub async fn guard(mut response: Response) -> Response {
    let headers = [
        ("content-security-policy", POLICY),
        ("x-content-type-options", "nosniff"),
        ("referrer-policy", "no-referrer"),
        ("cross-origin-opener-policy", "same-origin"),
        ("cross-origin-resource-policy", "same-origin"),
    ];
    for (name, value) in headers {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
