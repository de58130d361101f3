//! cloud-config's packages and apt sources.

use serde_json::json;

use crate::{assert_refused, cloud_config, command, lower, names, script};

const KEY: &str =
    r#""-----BEGIN PGP PUBLIC KEY BLOCK-----\nVersion: 1\n\nmQEN\nBA==\n=abcd\n-----END PGP PUBLIC KEY BLOCK-----""#;

fn source(fields: &str) -> String {
    cloud_config(&format!("apt:\n  sources:\n    a.list: {{{fields}}}"))
}

#[test]
fn packages_come_after_their_sources_and_before_deferred_files() {
    let config = cloud_config(
        "runcmd: [date]\npackages: [nginx]\npackage_upgrade: true\n\
         write_files: [{path: /a, defer: true}, {path: /b}]\n\
         apt: {sources: {s: {source: 'deb http://h/ $RELEASE main'}}}",
    );
    assert_eq!(names(&config), ["file /b", "apt", "package_upgrade", "packages", "file /a", "runcmd"]);
    let edited = config.replace("nginx", "nginx, jq");
    assert_eq!(command(&config, "package_upgrade"), command(&edited, "package_upgrade"));
    assert_ne!(command(&config, "packages")["id"], command(&edited, "packages")["id"]);
}

#[test]
fn upgrades_an_installed_package_only_to_a_version_that_is_asked_for() {
    let config = cloud_config("packages: [g++, [a, 1.10], {apt: [b/sid, 'c=1:2*']}, d]");
    let expected = "update\napt_get install --allow-downgrades -- 'a=1.10' 'b/sid' 'c=1:2*'\n\
                    apt_get install --no-upgrade -- 'g++' 'd'\n";
    assert!(script(&config, "packages").ends_with(expected));
    assert!(script(&cloud_config("apt_update: true"), "packages").ends_with("}\nupdate\n"));
    assert!(names(cloud_config("packages: []\npackage_upgrade: false")).is_empty());
}

#[test]
fn refuses_a_package_that_is_an_option_a_path_or_a_command() {
    for package in ["--purge", "./a.deb", "a b", "a;b", "$(a)", "a=", "a=1 b", "?installed"] {
        assert_refused(cloud_config(&format!("packages:\n- '{package}'")), "f:3:3: packages[0]: expected one package");
    }
    assert_refused(cloud_config("packages: [{snap: [a]}]"), "packages[0].snap: not supported");
}

#[test]
fn the_software_of_a_node_is_a_fault_only_in_a_cluster() {
    let faults =
        lower(cloud_config("packages:\n- jq\n- kubelet=1.34.3-1.1\n- containerd-")).unwrap().faults_in_a_cluster;
    let faults = crate::texts(faults);
    assert!(faults.len() == 2 && faults[0].starts_with("f:4:3: packages: kubelet would change"), "{faults:?}");
}

#[test]
fn a_source_that_needs_nothing_of_the_machine_is_a_file() {
    let config = source(&format!("source: 'deb [signed-by=$KEY_FILE] http://h/$(ARCH) /', key: {KEY}"));
    assert_eq!(names(&config), ["file /etc/apt/cloud-init.gpg.d/a.gpg", "file /etc/apt/sources.list.d/a.list"]);
    assert_eq!(command(&config, "file /etc/apt/cloud-init.gpg.d/a.gpg")["contents"], json!({"base64": "mQENBA=="}));
    assert_eq!(
        command(&config, "file /etc/apt/sources.list.d/a.list")["contents"],
        "deb [signed-by=/etc/apt/cloud-init.gpg.d/a.gpg] http://h/$(ARCH) /\n"
    );
    assert_eq!(names(source(&format!("key: {KEY}"))), ["file /etc/apt/trusted.gpg.d/a.gpg"]);
}

#[test]
fn a_script_fetches_a_key_and_then_writes_its_source_as_text() {
    let text = script(&source("source: \"deb http://h/it's`x` ${RELEASE}-a main\", keyid: 0xABCD EF01"), "apt");
    let expected = r#"receive_key 'keyserver.ubuntu.com' ABCDEF01 '/etc/apt/trusted.gpg.d/a.gpg'
settle_mirrors
printf %s 'deb http://h/it'\''s`x` '"$RELEASE"'-a main
' | put '/etc/apt/sources.list.d/a.list'
"#;
    assert!(text.ends_with(expected), "{text}");
    assert!(script(&source("source: 'ppa:a/b'"), "apt").ends_with("--no-update 'ppa:a/b'\n"));
}

#[test]
fn sources_of_one_file_add_up_unless_one_says_otherwise() {
    let config = cloud_config("apt_sources: [{source: deb u a m}, {source: deb u b m, append: true}]");
    let contents =
        |config: &str| command(config, "file /etc/apt/sources.list.d/cloud_config_sources.list")["contents"].clone();
    assert_eq!(contents(&config), "deb u a m\ndeb u b m\n");
    assert_eq!(contents(&config.replace("true", "false")), "deb u b m\n");
}

#[test]
fn refuses_a_source_that_would_stop_apt() {
    for (fields, saying) in [
        (r#"source: "deb u a m\nhunter2""#, "f:4:14: apt.sources.a.list.source: expected `deb URL"),
        ("source: 'deb u $(lsb_release -cs) m'", "write $RELEASE"),
        ("source: 'deb http://u:$hunter2@h a m'", "unknown variable"),
        ("source: 'deb [signed-by=$KEY_FILE] u a m'", "needs a key"),
        ("source: deb u a m, filename: ../../passwd", "filename: \"../../passwd\" is not a name"),
        ("key: hunter2", "expected a PGP PUBLIC KEY BLOCK"),
        ("keyid: 'a; b'", "in hex digits"),
        ("keyid: ABCDEF01, keyserver: --help", "expected a server"),
    ] {
        assert_refused(source(fields), saying);
    }
}

#[test]
fn a_mirror_replaces_the_distributions_sources_unless_they_are_preserved() {
    let config = cloud_config(
        "apt:\n  disable_suites: [backports, a]\n  \
         primary: [{arches: [default], uri: 'http://a/'}, {arches: [arm64], search: ['http://b/']}]",
    );
    let text = script(&config, "apt");
    assert!(text.contains("'arm64') PRIMARY='http://b/' ;;\n*) PRIMARY='http://a/' ;;\nesac\n"), "{text}");
    assert!(text.ends_with("'-backports'' ''a'\ndistribution_sources | replace_sources /etc/apt/sources.list\n"));
    assert!(!script(&format!("{config}  preserve_sources_list: true"), "apt").contains("| replace_sources"));
    let own = script(&cloud_config("apt: {sources_list: \"Types: deb\\nURIs: $MIRROR\"}"), "apt");
    assert!(own.ends_with("| replace_sources \"/etc/apt/sources.list.d/$ID.sources\"\n"), "{own}");
}

#[test]
fn a_proxy_is_one_setting_and_private_if_it_has_a_password() {
    let file = command(&cloud_config("apt: {proxy: 'http://u:p@h:1'}"), "file /etc/apt/apt.conf.d/90slipway-proxy");
    assert_eq!(json!([file["contents"], file["mode"]]), json!(["Acquire::http::Proxy \"http://u:p@h:1\";\n", "0600"]));
    assert_refused(cloud_config("apt: {proxy: 'http://hunter2\";A::B\"'}"), "apt.proxy: expected a URL");
}
