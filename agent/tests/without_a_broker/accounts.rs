//! `apply`: users, groups and SSH keys, with the real shadow tools.

use std::{fs, os::unix::fs::symlink};

use serde_json::{Value, json};

use crate::{Root, is_root};

fn passwd(passwd: Value) -> Value {
    json!({"ignition": {"version": "3.4.0"}, "passwd": passwd})
}

#[test]
fn makes_a_user_whom_a_file_of_the_same_config_can_belong_to() {
    if !is_root() {
        return;
    }
    let root = Root::new();
    let user = json!({
        "name": "core", "uid": 1500, "gecos": "Core User", "shell": "/bin/bash", "groups": ["ops"],
        "passwordHash": "$6$salt$hunter2", "sshAuthorizedKeys": ["ssh-ed25519 AAAA one"],
    });
    let mut config =
        passwd(json!({"users": [user], "groups": [{"name": "ops", "gid": 900, "passwordHash": "$6$g$h"}]}));
    config["storage"] =
        json!({"files": [{"path": "/home/core/f", "user": {"name": "core"}, "group": {"name": "ops"}}]});
    let planned = root.apply(&config, &["--dry-run"]);
    assert!(planned.code == 0 && !planned.stdout.contains("hunter2") && root.is_untouched(), "{}", planned.stderr);

    root.converge(&config);
    assert!(root.read("etc/passwd").ends_with("core:x:1500:1500:Core User:/home/core:/bin/bash\n"));
    assert!(root.read("etc/group").contains("\nops:x:900:core\n") && root.read("etc/gshadow").contains("ops:$6$g$h:"));
    assert!(root.read("etc/shadow").contains("\ncore:$6$salt$hunter2:"));
    let found = ["f", ".ssh", ".ssh/authorized_keys"].map(|name| root.attributes(&format!("home/core/{name}")));
    assert_eq!(found, [(0o644, 1500, 900), (0o700, 1500, 1500), (0o600, 1500, 1500)]);
}

#[test]
fn takes_away_only_the_keys_and_memberships_that_it_added() {
    if !is_root() {
        return;
    }
    let root = Root::new();
    root.write("etc/passwd", "admin:x:1000:1000::/home/admin:/bin/sh\n");
    root.write("etc/group", "admin:x:1000:\nsudo:x:27:admin\nops:x:900:\n");
    root.write("home/admin/.ssh/authorized_keys", "# mine\ntheirs");
    root.converge(passwd(
        json!({"users": [{"name": "admin", "groups": ["ops"], "sshAuthorizedKeys": ["theirs", "old"]}]}),
    ));
    assert!(root.read("etc/group").ends_with("sudo:x:27:admin\nops:x:900:admin\n"));

    root.converge(passwd(json!({"users": [{"name": "admin", "sshAuthorizedKeys": ["new"]}]})));
    assert_eq!(root.read("home/admin/.ssh/authorized_keys"), "# mine\ntheirs\nnew\n");
    assert!(root.read("etc/group").ends_with("sudo:x:27:admin\nops:x:900:\n"));
}

#[test]
fn deletes_a_user_and_a_group_but_no_home_directory() {
    if !is_root() {
        return;
    }
    let root = Root::new();
    root.converge(passwd(json!({"users": [{"name": "core"}]})));
    root.write("home/core/work", "kept");
    let gone = |name: &str| json!([{"name": name, "shouldExist": false}]);
    root.apply(passwd(json!({"groups": gone("core")})), &[]).fails(1, "the primary group of core");
    root.apply(passwd(json!({"users": gone("root")})), &[]).fails(1, "never deleted");

    root.converge(passwd(json!({"users": gone("core"), "groups": gone("core")})));
    assert!(!root.read("etc/passwd").contains("core") && !root.read("etc/group").contains("core"));
    assert_eq!(root.read("home/core/work"), "kept");
}

#[test]
fn refuses_a_taken_id_or_a_missing_group_before_it_changes_anything() {
    let root = Root::new();
    for (users, cause) in [
        (json!([{"name": "a"}, {"name": "b", "uid": 0}]), "the user root already has the id 0"),
        (json!([{"name": "a", "uid": 7}, {"name": "b", "uid": 7}]), "given to two users"),
        (json!([{"name": "a"}, {"name": "b", "groups": ["docker"]}]), "there is no group docker"),
    ] {
        root.apply(passwd(json!({"users": users})), &[]).fails(1, cause);
        assert!(root.is_untouched());
    }
}

#[test]
fn no_link_leads_an_account_out_of_the_root_or_a_key_out_of_its_home() {
    if !is_root() {
        return;
    }
    let config = passwd(json!({"users": [{"name": "core", "sshAuthorizedKeys": ["key"]}]}));
    for link in ["home", "etc", "etc/passwd"] {
        let root = Root::new();
        let outside = root.0.path().join("outside");
        fs::create_dir(&outside).unwrap();
        fs::write(outside.join("passwd"), "").unwrap();
        fs::create_dir_all(root.path(link).parent().unwrap()).unwrap();
        symlink(if link == "etc/passwd" { outside.join("passwd") } else { outside.clone() }, root.path(link)).unwrap();
        assert_eq!(root.apply(&config, &[]).code, 1, "{link}");
        assert_eq!((fs::read_dir(&outside).unwrap().count(), fs::read(outside.join("passwd")).unwrap()), (1, vec![]));
    }

    let root = Root::new();
    root.converge(passwd(json!({"users": [{"name": "core"}]})));
    root.write("root/.ssh/authorized_keys", "");
    symlink("/root/.ssh", root.path("home/core/.ssh")).unwrap();
    root.apply(&config, &[]).fails(1, "/home/core/.ssh is a link");
    assert_eq!(root.read("root/.ssh/authorized_keys"), "");
}
