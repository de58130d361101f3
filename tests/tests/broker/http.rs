//! The HTTP API, with `curl`.

use serde_json::{Value, json};
use slipway_tests::{Site, eventually};

/// The status and the body.
fn request(site: &Site, token: &str, path: &str, flags: &str) -> (u16, Value) {
    let url = format!("https://127.0.0.1:{}/api/v1/{path}", site.port + 1);
    let line = format!(
        "curl -s --noproxy '*' --cacert \"$SLIPWAY_DIR/ca.crt\" -w '\\n%{{http_code}}' -H 'Authorization: Bearer {token}' {flags} '{url}'"
    );
    let said = site.shell(&line).wait().stdout;
    let (body, status) = said.rsplit_once('\n').unwrap();
    (status.parse().unwrap(), serde_json::from_str(body).unwrap_or_default())
}

pub fn post(site: &Site, token: &str, path: &str, body: &str) -> (u16, Value) {
    request(site, token, path, &format!("--data-binary '{body}'"))
}

pub fn start() -> Site {
    let site = Site::start();
    eventually("it serves HTTPS", || request(&site, "", "openapi.json", "").0 == 200);
    site
}

pub fn token_of_new(site: &Site, user: &str, role: &str, out: &str) -> String {
    site.slipway(&["user", "create", user, "--role", role, "--out", out]).ok();
    site.slipway(&["--dir", out, "api-token", "create"]).ok()
}

#[test]
fn a_token_has_its_users_role_and_is_audited_and_ends_with_the_user() {
    let mut site = start();
    let _agent = site.node("a", "role=x");
    let (viewer, operator) = (token_of_new(&site, "vi", "viewer", "vi"), token_of_new(&site, "op", "operator", "op"));
    assert_eq!(post(&site, &viewer, "node-list", "").1["nodes"][0]["name"], "a");
    assert_eq!(post(&site, &operator, "run", r#"{"command": "echo hi", "all": true}"#).0, 200);
    eventually("the output is listed", || {
        post(&site, &operator, "run-list", r#"{"node": "a"}"#).1["runs"][0]["stdout"] == "hi\n"
    });
    std::fs::write(site.path("large"), vec![b' '; 2 << 20]).unwrap();
    for (token, path, body, status) in [
        ("", "node-list", "", 401),
        (&format!("{}x", &viewer[..viewer.len() - 1]), "node-list", "", 401),
        (&viewer, "run-list", r#"{"node": "a"}"#, 403),
        (&viewer, "admin/setup/run-all", "", 403),
        (&operator, "user-list", "", 403),
        (&operator, "addon-remove", r#"{"addons": ["registry"], "deleteData": true}"#, 403),
        (&operator, "api-token-create", "", 404),
        (&operator, "admin/setup/check", "", 404),
        (&operator, "admin/setup/check?clutser=a", "", 400),
        (&operator, "node-list", r#"{"selectr": {}}"#, 400),
        (&operator, "node-list", "@large", 413),
    ] {
        let (code, refusal) = post(&site, token, path, body);
        assert_eq!((code, &refusal["error"]["code"]), (status, &json!(status)), "{path} {body}");
    }
    assert!(site.slipway(&["audit", "--user", "op"]).ok().contains("run a script on all nodes"));
    assert!(!site.controller.as_ref().unwrap().output().contains(&operator[22..]));

    site.slipway(&["user", "revoke", "op"]).ok();
    token_of_new(&site, "op", "admin", "op-anew");
    site.controller = None;
    site.start_controller(&[]);
    eventually("a token outlives a restart", || post(&site, &viewer, "node-list", "").0 == 200);
    assert_eq!(post(&site, &operator, "node-list", "").0, 401);
    site.slipway(&["api-token", "revoke", viewer.split('_').nth(1).unwrap()]).ok();
    assert_eq!(post(&site, &viewer, "node-list", "").0, 401);
    let brief = site.slipway(&["api-token", "create", "--ttl", "1s"]).ok();
    eventually("it expires", || post(&site, &brief, "node-list", "").0 == 401);
}

#[test]
fn a_link_is_no_token_and_signs_in_once() {
    let site = start();
    let link = site.slipway(&["dashboard"]).ok();
    let code = link.rsplit('/').next().unwrap();
    assert_eq!(post(&site, code, "node-list", "").0, 401);
    let sign_in = |code: &str| post(&site, "", "session", &json!({"code": code}).to_string());
    let token = sign_in(code).1["token"].as_str().unwrap().to_owned();
    assert_eq!(request(&site, &token, "session", "").1["role"], "admin");
    assert_eq!((sign_in(code).0, sign_in(&token).0), (401, 401));
}

#[test]
fn the_openapi_document_has_every_route_with_its_fields() {
    let site = start();
    let (document, token) = (request(&site, "", "openapi.json", "").1, site.slipway(&["api-token", "create"]).ok());
    let paths = document["paths"].as_object().unwrap();
    assert!(paths.len() > 50);
    for path in paths.keys() {
        let (status, refusal) =
            post(&site, &token, &path["/api/v1/".len()..].replace("{component}", "registry"), r#"{"noSuchField": 1}"#);
        assert!(status == 400 && refusal.to_string().contains("noSuchField"), "{path}: {refusal}");
    }
    let reply = &paths["/api/v1/addon-list"]["post"]["responses"]["200"]["content"]["application/json"]["schema"];
    let (described, listed) =
        (&reply["properties"]["addons"]["items"]["properties"], post(&site, &token, "addon-list", "").1);
    // That one is given only where it is true.
    let described = described.as_object().unwrap().keys().filter(|field| *field != "unwanted");
    assert!(listed["addons"][0].as_object().unwrap().keys().eq(described));
}
