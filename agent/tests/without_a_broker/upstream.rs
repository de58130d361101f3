//! The same configs through Debian's build of Ignition, which knows specs 3.0 to 3.3 at least.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::{Value, json};

use crate::{Root, corpus, data_url, gzip, is_root};

/// Unpacked, since installing it would rebuild this machine's initramfs.
fn unpacked() -> PathBuf {
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join("ignition");
    if !directory.exists() {
        let scratch = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let script = "apt-get download -qq ignition && dpkg-deb -x ignition_*.deb unpacked";
        assert!(Command::new("sh").args(["-c", script]).current_dir(&scratch).status().unwrap().success());
        fs::rename(scratch.path().join("unpacked"), &directory).unwrap();
    }
    directory
}

fn prepared() -> Root {
    let root = Root::new();
    root.write("etc/passwd", "root:x:0:0::/root:/bin/sh\ncore:x:500:500::/home/core:/bin/sh\n");
    root.write("etc/group", "root:x:0:\ncore:x:500:\n");
    root.write("etc/shadow", "root:*:::::::\ncore:*:::::::\n");
    root.write("etc/gshadow", "root:*::\ncore:*::\n");
    root.write("etc/selinux/config", "SELINUXTYPE=none\n");
    // Ignition makes users in their order, and so can give away a uid that a later one asks for.
    root.write("etc/login.defs", "UID_MIN 2000\nUSERGROUPS_ENAB yes\n");
    root.write("etc/hosts", "original\n");
    root
}

/// Only the stage that writes files, with no network and a /run of its own.
fn run_ignition(root: &Root, config: &Value) {
    let cache = root.0.path().join("config.json");
    fs::write(&cache, config.to_string()).unwrap();
    let program = unpacked().join("usr/lib/dracut/modules.d/30ignition/ignition");
    // It ends by relabelling for SELinux, which has no policy here.
    let script = r#"mount -t tmpfs tmpfs /run; ln -s /bin/true /run/setfiles; PATH=/run:$PATH exec "$@""#;
    let mut command = Command::new("unshare");
    command.args(["--mount", "--net", "sh", "-ec", script, "sh"]).arg(program);
    command
        .args(["-stage=files", "-platform=file", "-log-to-stdout", "-config-cache"])
        .arg(cache)
        .arg("-root")
        .arg(root.path(""));
    let output = command.env("IGNITION_WRITE_AUTHORIZED_KEYS_FRAGMENT", "false").output().unwrap();
    assert!(output.status.success(), "{config}: {}", String::from_utf8_lossy(&output.stdout));
}

/// With accounts in any order. All but each program's own records, the shadow tools' backups, and how a unit is enabled.
fn listing(root: &Root) -> String {
    let script = r"for f in passwd group shadow gshadow; do sort -o etc/$f etc/$f; done
        find . \( -path ./var -o -name '.ignition*' -o -name '*-' -o -name system-preset -o -name '*.wants' \) -prune \
        -o -printf '%p %y %m %U:%G %l\n' -type f -printf '%p %n links\n' -exec cksum {} + | sort";
    String::from_utf8(Command::new("sh").args(["-c", script]).current_dir(root.path("")).output().unwrap().stdout)
        .unwrap()
}

fn own_config() -> Value {
    let user = json!({"name": "app", "uid": 1500, "gecos": "App", "homeDir": "/srv/app", "shell": "/bin/false", "groups": ["ops"], "passwordHash": "$6$a$b", "sshAuthorizedKeys": ["one", "two"]});
    let unit =
        json!({"name": "a.service", "contents": "[Unit]\n", "dropins": [{"name": "b.conf", "contents": "[Unit]\n"}]});
    json!({
        "ignition": {"version": "3.3.0"},
        "passwd": {"groups": [{"name": "ops", "gid": 900, "passwordHash": "$6$c$d"}], "users": [user, {"name": "daemon", "system": true, "noCreateHome": true, "primaryGroup": "ops"}]},
        "systemd": {"units": [unit, {"name": "c.service", "mask": true}]},
        "storage": {
            "directories": [{"path": "/opt/d", "mode": 448, "user": {"name": "app"}}, {"path": "/opt/plain"}],
            "links": [{"path": "/opt/soft", "target": "d/f", "user": {"id": 7}}, {"path": "/opt/hard", "target": "/opt/d/f", "hard": true}],
            "files": [
                {"path": "/etc/hosts", "append": [{"source": "data:,a%0A"}, {"source": "data:,b+c"}]},
                {"path": "/opt/d/f", "mode": 416, "group": {"name": "ops"}, "contents": {"source": data_url(gzip(b"x")), "compression": "gzip"}},
                {"path": "/opt/new/empty"},
            ],
        },
    })
}

#[test]
#[ignore = "long"]
fn leaves_the_same_files_as_ignition() {
    if !is_root() {
        return;
    }
    let others =
        corpus::configs().into_iter().map(|file| serde_json::from_slice::<Value>(&fs::read(file).unwrap()).unwrap());
    let is_comparable = |config: &Value| {
        ("3.0.0"..="3.3.0").contains(&config["ignition"]["version"].as_str().unwrap())
            && config["ignition"]["config"].is_null()
            // Ignition deletes a user's group before the user, which fails.
            && !config["passwd"].to_string().contains("shouldExist")
            && !config.to_string().contains("\"source\":\"http")
            && prepared().apply(config, &[]).code == 0
    };
    for config in others.filter(is_comparable).chain([own_config()]) {
        let (ours, theirs) = (prepared(), prepared());
        ours.converge(&config);
        run_ignition(&theirs, &config);
        assert_eq!(listing(&ours), listing(&theirs), "{config}");
    }
}
