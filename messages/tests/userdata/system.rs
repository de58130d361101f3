//! cloud-config's host name, CAs, SSH server, time zone, locale and keyboard.

use serde_json::json;

use crate::{assert_refused, cloud_config, command, commands, names, script};

#[test]
fn chooses_the_host_name_as_cloud_init_does() {
    for (body, name) in [
        ("hostname: a.example.org", json!("a")),
        ("fqdn: a.example.org", json!("a")),
        ("hostname: b\nfqdn: a.example.org", json!("b")),
        ("hostname: b\nfqdn: a.example.org\nprefer_fqdn_over_hostname: true", json!("a.example.org")),
        ("hostname: b\npreserve_hostname: true", json!(null)),
    ] {
        assert_eq!(commands(cloud_config(body))[0]["name"], name, "{body}");
    }
    assert_refused(cloud_config("hostname: a b"), "f:2:11: hostname: ");
    assert_refused(cloud_config("hostname: a\nwrite_files: [{path: /etc/hostname}]"), "keep one of them");
}

#[test]
fn the_hosts_file_names_the_machine_whoever_writes_it() {
    let hosts = |body: &str| command(&cloud_config(body), "file /etc/hosts");
    let whole = hosts("manage_etc_hosts: true");
    assert!(whole["contents"].as_str().unwrap().starts_with("127.0.1.1 n1.example.org n1\n127.0.0.1 localhost\n"));
    assert_eq!(hosts("manage_etc_hosts: localhost\nfqdn: a.b")["append"], "\n127.0.1.1 a.b a\n");
    let own = hosts("hostname: a\nwrite_files: [{path: /etc/hosts, content: x}]");
    assert_eq!(own["appendParts"], json!([{"contents": "\n127.0.1.1 a\n"}]));
}

#[test]
fn takes_each_certificate_of_a_bundle_and_nothing_else() {
    let pem = "-----BEGIN CERTIFICATE-----\nMAMCAQE=\n-----END CERTIFICATE-----\n";
    let with = |text: String| cloud_config(&format!("ca-certs: {}", json!({"trusted": [text]})));
    assert_eq!(commands(with(format!("# ours\n{pem}{pem}")))[0]["certificates"], json!([pem, pem]));
    let with_key = format!("{pem}{}", pem.replace("CERTIFICATE", "PRIVATE KEY"));
    for text in ["hunter2".into(), pem.replace('\n', " "), pem.replace("MAMC", "!"), with_key] {
        assert_refused(with(text), "ca-certs.trusted[0]: expected certificates in PEM");
    }
}

#[test]
fn a_host_key_is_private_and_a_new_one_restarts_the_server() {
    let config = cloud_config(
        "ssh_pwauth: no\nssh_keys:\n  ed25519_certificate: c\n  \
         ed25519_private: \"-----BEGIN OPENSSH PRIVATE KEY-----\\nhunter2\\n-----END OPENSSH PRIVATE KEY-----\"",
    );
    assert_eq!(command(&config, "file /etc/ssh/ssh_host_ed25519_key")["mode"], "0600");
    assert_eq!(
        command(&config, "file /etc/ssh/sshd_config.d/40-slipway.conf")["contents"],
        "HostCertificate /etc/ssh/ssh_host_ed25519_key-cert.pub\nPasswordAuthentication no\n"
    );
    assert!(!script(&config, "ssh_keys").contains("hunter2"));
    for name in ["ssh_keys", "unit ssh.service"] {
        assert_ne!(command(&config, name), command(&config.replace("hunter2", "other"), name));
    }
    assert_refused(config.replace("_private", "_public"), "anybody can read it");
    assert!(names(cloud_config("ssh_pwauth: unchanged")).is_empty());
}

#[test]
fn a_time_zone_is_a_link_that_stays_among_the_zones() {
    let found = commands(cloud_config("timezone: America/Argentina/La_Rioja"));
    assert_eq!(found[1]["target"], "/usr/share/zoneinfo/America/Argentina/La_Rioja");
    for zone in ["Berlin", "europe/berlin", "Europe/", "Etc/../../../etc/shadow"] {
        assert_refused(cloud_config(&format!("timezone: {zone}")), "is not a time zone");
    }
}

#[test]
fn a_locale_and_a_keyboard_are_names_and_never_shell() {
    assert!(script(&cloud_config("locale: de_DE.UTF-8"), "locale").contains("locale='de_DE.UTF-8'"));
    assert!(names(cloud_config("locale: false")).is_empty());
    assert_refused(cloud_config("locale: $(a)"), "expected a locale");
    let keyboard = commands(cloud_config("keyboard: {layout: de}"));
    assert!(keyboard[0]["contents"].as_str().unwrap().starts_with("XKBMODEL=\"pc105\"\nXKBLAYOUT=\"de\"\n"));
    assert_refused(cloud_config("keyboard: {layout: $(a)}"), "keyboard.layout: expected XKB's names");
}
