//! cloud-config's groups, default user, passwords and authorized keys.

use serde_json::json;

use crate::{assert_refused, cloud_config, command, names, script, warnings};

const SUDO: &str = "file /etc/sudoers.d/90-slipway-a";

#[test]
fn a_member_who_is_not_declared_is_not_made() {
    let config = cloud_config("users: [a]\ngroups: [{ops: [a, root, www-data]}, 'b, c']");
    assert_eq!(names(&config), ["group b", "group c", "group ops", "user a", "user root", SUDO, "groups"]);
    assert_eq!(command(&config, "user a")["groups"], json!(["ops"]));
    assert_eq!(command(&config, "user root")["lockPassword"], false);
    assert!(script(&config, "groups").contains("if id -- 'www-data'; then usermod --append --groups 'ops'"));
    assert_refused(cloud_config("groups: {ops: ['a;b']}"), "f:2:16: groups.ops[0]: \"a;b\" is not a name");
}

#[test]
fn keys_at_the_top_are_for_the_default_user_and_for_root_only_if_asked() {
    let with = |rest: &str| cloud_config(&format!("ssh_authorized_keys: [\"ssh-ed25519 A it's\"]\n{rest}"));
    let keys = json!(["ssh-ed25519 A it's"]);
    assert_eq!(names(with("")), ["ssh_authorized_keys"]);
    assert!(script(&with(""), "ssh_authorized_keys").contains(r"'ssh-ed25519 A it'\''s' | runuser"));
    assert_eq!(command(&with("user: ops"), "user ops")["sshAuthorizedKeys"], keys);
    assert_eq!(command(&with("system_info: {default_user: {name: ops}}"), "user ops")["sshAuthorizedKeys"], keys);
    assert_eq!(command(&with("users: []\ndisable_root: false"), "user root")["sshAuthorizedKeys"], keys);
    assert_eq!(names(with("users: [a]")), ["user a", SUDO]);
    assert!(warnings(with("users: [a]"))[0].contains("leaves out `default`"));
}

#[test]
fn a_named_default_user_has_sudo_unless_that_is_taken_away() {
    assert_eq!(
        names(cloud_config("user: a")),
        ["group adm", "group sudo", "user a", "file /etc/sudoers.d/90-slipway-a"]
    );
    assert_eq!(command(&cloud_config("user: {name: a, sudo: null, groups: []}"), SUDO)["contents"], "");
}

#[test]
fn a_hash_that_lasts_is_part_of_its_user_and_any_other_password_is_set_once() {
    let config = cloud_config(
        "users: [a, b]\nchpasswd:\n  expire: false\n  users: [{name: a, password: $6$s$h}]\n  \
         list: \"b:it's:x\\nc:$y$j$s$h\"",
    );
    let of = |config: &str, user| json!([command(config, user)["passwordHash"], command(config, user)["lockPassword"]]);
    assert_eq!([of(&config, "user a"), of(&config, "user b")], [json!(["$6$s$h", false]), json!([null, false])]);
    let expected = r"set -eu
printf '%s:%s\n' 'b' 'it'\''s:x' | chpasswd
printf '%s:%s\n' 'c' '$y$j$s$h' | chpasswd --encrypted
";
    assert_eq!(script(&config, "chpasswd"), expected);

    let expiring = config.replace("  expire: false\n", "");
    assert_eq!(of(&expiring, "user a"), json!([null, false]));
    assert!(script(&expiring, "chpasswd").contains("--encrypted\npasswd --expire -- 'a'\n"));
    assert!(script(&cloud_config("password: p"), "chpasswd").contains("\"$default_user\" 'p' | chpasswd\n"));
}

#[test]
fn a_users_plain_password_counts_only_if_it_is_unlocked() {
    let config = cloud_config("users: [{name: a, plain_text_passwd: p, lock_passwd: false, expiredate: 2030-01-02}]");
    assert!(script(&config, "chpasswd").ends_with("'a' 'p' | chpasswd\n"));
    assert!(script(&config, "expiredate").ends_with("usermod --expiredate 2030-01-02 -- 'a'\n"));
    assert_eq!(names(config.replace("false", "true")), ["user a", SUDO, "expiredate"]);
}

#[test]
fn refuses_a_password_without_quoting_it() {
    for (body, saying) in [
        (r#"password: "hunter2\nroot:x""#, "f:2:11: password: expected a password of one line"),
        ("chpasswd: {list: [hunter2]}", "expected USER:PASSWORD"),
        ("chpasswd: {list: ['hunter2 x:y']}", "expected USER:PASSWORD"),
        ("chpasswd: {users: [{name: a, password: hunter2}]}", "add `type: text`"),
        ("chpasswd: {users: [{name: a, type: RANDOM}]}", "nobody would be shown it"),
        ("ssh_authorized_keys: ['-----BEGIN OPENSSH PRIVATE KEY----- hunter2']", "expected a public key"),
    ] {
        assert_refused(cloud_config(body), saying);
    }
}

#[test]
fn refuses_a_setting_that_another_would_silently_override() {
    let default_user = "#cloud-config\nuser: ops\nsystem_info: {default_user: {name: a, sudo: false}}";
    crate::assert_refused(default_user, "keep one of them");
    let own_config = "#cloud-config\nssh_pwauth: false\nwrite_files: [{path: /etc/ssh/sshd_config, content: Port 22}]";
    crate::assert_refused(own_config, "would not read this");
}

#[test]
fn a_user_without_sudo_rules_loses_those_that_slipway_wrote() {
    for user in ["{name: a}", "{name: a, sudo: false}"] {
        assert_eq!(
            command(&cloud_config(&format!("users: [{user}]")), "file /etc/sudoers.d/90-slipway-a")["contents"],
            ""
        );
    }
}

#[test]
fn a_plain_password_or_a_private_key_in_the_wrong_field_reaches_no_node() {
    let keys = r#"["-----BEGIN OPENSSH PRIVATE KEY-----\nhunter2", hunter2, "no-pty ssh-rsa AAAA"]"#;
    let config = cloud_config(&format!("users: [{{name: a, passwd: hunter2, ssh_authorized_keys: {keys}}}]"));
    let user = command(&config, "user a");
    assert_eq!(json!([user["passwordHash"], user["sshAuthorizedKeys"]]), json!([null, ["no-pty ssh-rsa AAAA"]]));
    assert_eq!(crate::warnings(&config).len(), 2);
}
