//! `apply`: files, units and kernel settings.

use std::{
    fs,
    os::unix::fs::{MetadataExt, symlink},
    path::{Path, PathBuf},
};

use serde_json::json;

use crate::{Root, ignition};

#[test]
fn applies_ignition_files_directories_links_and_units() {
    let root = Root::new();
    let mut config = ignition(json!({
        "directories": [{"path": "/opt/d", "mode": 448}],
        "files": [{"path": "/opt/d/f", "mode": 416, "contents": {"source": "data:,a"}, "append": [{"source": "data:,b"}]}],
        "links": [{"path": "/soft", "target": "/opt/d/f"}, {"path": "/hard", "target": "/opt/d/f", "hard": true}],
    }));
    let unit = json!({"name": "a.service", "enabled": true, "contents": "[Install]\nWantedBy=multi-user.target\n", "dropins": [{"name": "x.conf", "contents": "x"}]});
    config["systemd"] = json!({"units": [unit, {"name": "b.service", "mask": true}]});

    assert!(root.apply(&config, &["--dry-run"]).stdout.contains("file /opt/d/f: would create /opt/d/f"));
    assert_eq!(fs::read_dir(root.path("")).unwrap().count(), 0, "a dry run writes nothing");
    root.converge(&config);

    let mode = |path| fs::metadata(root.path(path)).unwrap().mode() & 0o7777;
    assert_eq!((root.read("hard"), mode("opt/d/f"), mode("opt/d"), mode("opt")), ("ab".into(), 0o640, 0o700, 0o755));
    let target = |path| fs::read_link(root.path(path)).unwrap();
    let targets =
        ["soft", "etc/systemd/system/b.service", "etc/systemd/system/multi-user.target.wants/a.service"].map(target);
    assert_eq!(targets, ["/opt/d/f", "/dev/null", "/etc/systemd/system/a.service"].map(PathBuf::from));
    assert_eq!(root.read("etc/systemd/system/a.service.d/x.conf"), "x");
}

#[test]
fn appends_to_the_original_however_often_it_is_applied_or_edited() {
    let root = Root::new();
    root.write("etc/hosts", "original\n");
    for line in ["first", "second"] {
        root.converge(ignition(
            json!({"files": [{"path": "/etc/hosts", "append": [{"source": format!("data:,{line}")}]}]}),
        ));
        assert_eq!(root.read("etc/hosts"), format!("original\n{line}"));
    }
}

#[test]
fn overwrite_matters_only_when_a_path_is_taken_over_and_a_refusal_changes_nothing() {
    let root = Root::new();
    root.write("theirs", "kept");
    root.write("full/file", "kept");
    let file = |path: &str| json!({"path": path, "contents": {"source": "data:,ours"}});
    let over_a_directory = json!({"path": "/full", "overwrite": true, "contents": {"source": "data:,"}});
    let ran = root.apply(ignition(json!({"files": [file("/ours"), file("/theirs"), over_a_directory]})), &[]);
    assert!(
        ran.code == 1 && ran.stderr.contains("/theirs is already there") && ran.stderr.contains("/full is a directory"),
        "{}",
        ran.stderr
    );
    assert!(!root.path("ours").exists() && root.read("theirs") == "kept");

    let config = ignition(json!({"files": [file("/ours")]}));
    root.converge(&config);
    root.write("ours", "edited by hand");
    root.converge(&config);
    assert_eq!(root.read("ours"), "ours");
}

#[test]
fn nothing_is_written_outside_the_root() {
    let root = Root::new();
    let outside = root.0.path().join("outside");
    fs::create_dir(&outside).unwrap();
    fs::create_dir_all(root.path("etc/systemd/system")).unwrap();
    symlink(&outside, root.path("etc/systemd/system/multi-user.target.wants")).unwrap();
    symlink("../outside", root.path("up")).unwrap();
    for command in [
        json!({"type": "file", "path": "/up/f", "contents": "x"}),
        json!({"type": "file", "path": "/../outside/f", "contents": "x"}),
        json!({"type": "directory", "path": "/up/d"}),
        json!({"type": "unit", "name": "a.service", "enabled": true, "contents": "[Install]\nWantedBy=multi-user.target"}),
    ] {
        assert_ne!(root.apply(json!([command]), &[]).code, 0, "{command}");
    }
    assert_eq!(fs::read_dir(outside).unwrap().count(), 0);
}

#[test]
fn turns_swap_off_and_sets_the_kernel_for_the_next_boot() {
    let root = Root::new();
    root.write("etc/fstab", "/dev/vda1 / ext4 defaults 0 1\n/swapfile\tnone swap sw 0 0");
    root.converge("- {type: swapOff}\n- {type: sysctl, settings: {vm.swappiness: 0}}\n- {type: kernelModules, modules: [br-netfilter]}");
    assert_eq!(
        root.read("etc/fstab"),
        "/dev/vda1 / ext4 defaults 0 1\n# Disabled by Slipway: /swapfile\tnone swap sw 0 0\n"
    );
    assert_eq!(fs::read_link(root.path("etc/systemd/system/swap.target")).unwrap(), Path::new("/dev/null"));
    assert_eq!(
        [root.read("etc/sysctl.d/zz-slipway.conf"), root.read("etc/modules-load.d/slipway.conf")],
        ["vm.swappiness = 0\n", "br_netfilter\n"]
    );
}

#[test]
fn formats_nothing_under_a_root() {
    let root = Root::new();
    let ran =
        root.apply("- {type: file, path: /a}\n- {type: volume, mountPath: /data, format: xfs, disk: {size: 1Gi}}", &[]);
    assert!(ran.code == 1 && ran.stderr.contains("nothing is formatted or mounted under --root"), "{}", ran.stderr);
    assert!(!root.path("a").exists());
}

#[test]
fn bad_input_exits_2_with_file_line_and_cause() {
    let ran = Root::new()
        .apply("{\n \"ignition\": {\"version\": \"3.4.0\"},\n \"storage\": {\"files\": [{\"path\": \"a\"}]}}", &[]);
    assert_eq!(
        (ran.code, ran.stderr.as_str()),
        (2, "error: input:3:25: storage.files[0].path: \"a\" is not an absolute path\n")
    );
}

#[test]
fn refuses_a_hard_link_to_nothing_and_keeps_one_to_a_file_that_is_rewritten() {
    let root = Root::new();
    let link = json!({"type": "link", "path": "/hard", "target": "/f", "hard": true});
    root.apply(json!([{"type": "file", "path": "/other"}, link]), &[]).fails(1, "there is no file at /f");
    assert!(root.is_untouched());
    for contents in ["first", "second"] {
        root.converge(json!([{"type": "file", "path": "/f", "contents": contents}, link]));
        assert_eq!(root.read("hard"), contents);
    }
}
