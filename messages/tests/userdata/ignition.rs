//! One Ignition config at a time.

use serde_json::{Value, json};

use crate::{assert_refused, commands, data_url, gzip, lower, names, spec, warnings};

fn storage(storage: Value) -> Value {
    spec("3.3.0", json!({"storage": storage}))
}

fn file(contents: Value) -> Value {
    storage(json!({"files": [{"path": "/f", "contents": contents}]}))
}

#[test]
fn decodes_data_urls() {
    let contents = |source: &str| commands(file(json!({"source": source})))[0]["contents"].take();
    assert_eq!(contents("data:,a%20b+c?d%0A"), "a b+c?d\n");
    assert_eq!(contents("data:text/plain;charset=utf-8;base64,AP8="), json!({"base64": "AP8="}));
    assert_refused(file(json!({"source": "data:,#!/bin/sh"})), "percent-encoded");
}

#[test]
fn checks_the_hash_of_the_uncompressed_bytes() {
    // The SHA-256 of "abc", from FIPS 180.
    let hash = json!({"hash": "sha256-ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"});
    let config = |bytes| file(json!({"source": data_url(gzip(bytes)), "compression": "gzip", "verification": hash}));
    assert_eq!(commands(config(b"abc"))[0]["contents"], "abc");
    assert_refused(config(b"abd"), "do not have this hash");
}

#[test]
fn refuses_a_gzip_bomb() {
    let bomb = data_url(gzip(&[0; 1 << 20]).repeat(9));
    assert_refused(file(json!({"source": bomb, "compression": "gzip"})), "limit of 8 MiB");
}

#[test]
fn names_every_fault_with_its_line_and_no_secret() {
    let remote = json!({"path": "/b", "contents": {"source": "s3://user:hunter2@bucket/key"}});
    let config = storage(json!({"raid": [{}], "files": [{"path": "a"}, remote], "links": [{"path": "/c"}]}));
    assert_eq!(
        lower(format!("{config:#}")).unwrap_err(),
        [
            "f:22:5: storage.raid: RAID is not set up on a running system\nhelp: make the array with mdadm first",
            "f:8:9: storage.files[0].path: \"a\" is not an absolute path",
            "f:12:11: storage.files[1].contents.source: the scheme s3 is not supported\nhelp: use http or https",
            "f:18:7: storage.links[0].target: a link needs a path as its target",
        ]
    );
}

#[test]
fn refuses_by_name_what_a_running_system_cannot_do() {
    let partition = |partition: Value| json!({"disks": [{"device": "/dev/x", "partitions": [partition]}]});
    let filesystem =
        |key: &str, value: Value| json!({"filesystems": [{"device": "/dev/x", "format": "xfs", key: value}]});
    for (section, saying) in [
        (json!({"luks": [{"name": "a"}]}), "storage.luks: "),
        (partition(json!({"number": 1, "resize": true})), "partitions[0].resize: "),
        (partition(json!({"number": 1, "shouldExist": false})), "partitions[0].shouldExist: "),
        (filesystem("path", json!("/")), "the root filesystem"),
        (filesystem("device", json!("/dev/disk/by-label/root")), "the root filesystem"),
        (filesystem("path", json!("/usr")), "the running system needs"),
        (filesystem("label", json!("thirteen-long")), "at most 12 bytes"),
        (filesystem("options", json!(["-l", "logdev=/dev/y"])), "another device"),
    ] {
        assert_refused(storage(section), saying);
    }
    assert_refused(spec("3.3.0", json!({"kernelArguments": {"shouldExist": ["a"]}})), "kernelArguments: ");
    assert_refused(spec("3.6.0-experimental", json!({})), "ignition.version: ");
    assert_refused("variant: fcos\nversion: 1.5.0", "this is a Butane config");
}

#[test]
fn refuses_text_that_would_add_a_line_to_the_account_files() {
    for (key, value) in
        [("name", "a:b"), ("name", "-o"), ("gecos", "a\nb"), ("shell", "sh"), ("passwordHash", "hunter2\nroot:")]
    {
        assert_refused(
            spec("3.0.0", json!({"passwd": {"users": [{"name": "a", key: value}]}})),
            &format!("[0].{key}: "),
        );
    }
}

#[test]
fn a_key_that_is_unknown_or_of_another_spec_is_named_and_has_no_effect() {
    let sections =
        json!({"passwd": {"users": [{"name": "a", "shouldExist": false, "udi": 7}]}, "networkd": {"units": [{}]}});
    let config = format!("{:#}", spec("3.1.0", sections));
    assert_eq!(commands(&config)[0]["shouldExist"], true);
    assert_eq!(
        warnings(&config),
        [
            "f:5:3: networkd: unknown key in spec 3.1.0, which has no effect; it belongs to 2.1.0 to 2.3.0",
            "f:14:9: passwd.users[0].shouldExist: unknown key in spec 3.1.0, which has no effect; it belongs to 3.2.0 to 3.6.0",
            "f:15:9: passwd.users[0].udi: unknown key, which has no effect",
        ]
    );
}

#[test]
fn puts_each_thing_after_what_it_needs() {
    let unit = |name: &str, contents: &str| json!({"name": name, "enabled": true, "contents": contents});
    let config = json!({
        "systemd": {"units": [unit("a.service", "Requires=b.service"), unit("b.service", "Wants=a.service"), {"name": "c.service"}]},
        "passwd": {"users": [{"name": "any"}, {"name": "fixed", "uid": 1000}], "groups": [{"name": "g"}]},
        "storage": {
            "links": [{"path": "/h", "target": "/l/f", "hard": true}, {"path": "/l", "target": "/opt"}],
            "files": [{"path": "/l/f"}],
            "filesystems": [{"device": "/dev/x2", "format": "xfs", "path": "/d/e"}, {"device": "/dev/x1", "format": "xfs", "path": "/d"}],
            "disks": [{"device": "/dev/x"}],
        },
    });
    let order = "partitions /dev/x, filesystem /dev/x2, filesystem /dev/x1, mount /d, mount /d/e, group g, user fixed, \
                 user any, link /l, file /l/f, link /h, unit c.service, unit b.service, unit a.service";
    assert_eq!(names(spec("3.0.0", config)).join(", "), order);
}

#[test]
fn spec_2_means_what_its_twin_in_spec_3_does() {
    let mount = json!({"name": "data.mount", "contents": "[Mount]\nWhat=/dev/x1\nWhere=/data"});
    let dropins = json!([{"name": "a.conf", "contents": "a"}]);
    let old = json!({
        "storage": {
            "disks": [{"device": "/dev/x", "partitions": [{"size": 4096}]}],
            "filesystems": [{"name": "d", "mount": {"device": "/dev/x1", "format": "ext4", "create": {"force": true}}}],
            "files": [
                {"filesystem": "d", "path": "/f", "contents": {"source": "data:,lost"}},
                {"filesystem": "d", "path": "/f", "contents": {"source": "data:,a"}},
                {"filesystem": "d", "path": "/f", "contents": {"source": "data:,b"}, "append": true},
            ],
        },
        "passwd": {"users": [{"name": "u", "create": {"uid": 7}}]},
        "networkd": {"units": [{"name": "a.network", "contents": "n"}]},
        "systemd": {"units": [mount, {"name": "a.service", "enable": true}, {"name": "a.service", "dropins": dropins}]},
    });
    let new = json!({
        "storage": {
            "disks": [{"device": "/dev/x", "partitions": [{"number": 1, "sizeMiB": 2}]}],
            "filesystems": [{"device": "/dev/x1", "format": "ext4", "wipeFilesystem": true, "path": "/data"}],
            "files": [
                {"path": "/data/f", "overwrite": true, "contents": {"source": "data:,a"}, "append": [{"source": "data:,b"}]},
                {"path": "/etc/systemd/network/a.network", "overwrite": true, "contents": {"source": "data:,n"}},
            ],
        },
        "passwd": {"users": [{"name": "u", "uid": 7}]},
        "systemd": {"units": [mount, {"name": "a.service", "enabled": true, "dropins": dropins}]},
    });
    let old = spec("2.3.0", old);
    assert_eq!((commands(&old), warnings(&old)), (commands(spec("3.0.0", new)), vec![]));
    assert_refused(spec("2.3.0", json!({"storage": {"files": [{"filesystem": "oem", "path": "/f"}]}})), "\"oem\"");
}

#[test]
fn reads_a_config_the_same_however_it_is_written() {
    let config = |mode: &str, size: &str| {
        let storage = format!(
            r#"{{"files": [{{"path": "/f", "mode": {mode}}}], "disks": [{{"device": "/dev/x", "partitions": [{{"number": 1, "sizeMiB": {size}}}]}}]}}"#
        );
        format!("{{\n\"storage\": {storage},\n\"passwd\": null,\n\"ignition\": {{\"version\": \"3.4.0\"}}\n}}")
    };
    let clean = config("420", "102400");
    let yaml = "---\n---\nignition: {version: 3.4.0}\nstorage:\n  files: [{<<: &m {mode: 0644}, path: /f}]\n  \
                disks: [{device: /dev/x, partitions: [{number: 1, sizeMiB: 100Gi}]}]\n";
    for text in [
        format!("\u{feff}{clean}"),
        clean.replace('\n', "\r\n"),
        config("0644", "\"100 GiB\""),
        config("\"0644\"", "\"102400\""),
        yaml.into(),
    ] {
        assert_eq!(commands(text), commands(&clean));
    }
    assert_refused(config("\"644\"", "1"), "octal or decimal");
    assert!(warnings(config("644", "1"))[0].contains("644 is read as decimal, which is 01204"));
    assert_refused(clean.replace("null,", "null"), "f:4:1: not valid JSON");
    assert_refused(clean.replace("null,", "null, // none"), "it has no comments");
    assert_refused(clean.replace("\n}", ",\n}"), "a trailing comma");
}
