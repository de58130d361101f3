//! cloud-config and its templates.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::json;
use slipway_messages::{command::Command, userdata::ScriptStage};

use crate::{assert_refused, commands, gzip, lower, names, warnings};

fn config(body: &str) -> String {
    format!("## template: jinja\n#cloud-config\n{body}\n")
}

fn file(fields: &str) -> String {
    config(&format!("write_files:\n- {{path: /f, {fields}}}"))
}

pub fn template(text: &str) -> String {
    config(&format!("write_files:\n- path: /f\n  content: |-\n    {text}"))
}

#[test]
fn reads_each_encoding() {
    let packed = BASE64_STANDARD.encode(gzip(b"hi"));
    for fields in [
        "content: hi".into(),
        "content: aGk=, encoding: b64".into(),
        "content: aGk, encoding: Base64".into(),
        "content: !!binary aGk=".into(),
        format!("content: {packed}, encoding: gzip+base64"),
        format!("content: !!binary {packed}, encoding: gzip"),
    ] {
        assert_eq!(commands(file(&fields))[0]["contents"], "hi", "{fields}");
    }
    assert_refused(file("content: hunter2!, encoding: b64"), "f:4:14: write_files[0].content: not valid base64");
    let bomb = BASE64_STANDARD.encode(gzip(&[0; 1 << 20]).repeat(9));
    assert_refused(file(&format!("content: {bomb}, encoding: gz+b64")), "limit of 8 MiB");
}

#[test]
fn reads_a_mode_as_cloud_init_does_unless_it_is_in_doubt() {
    for mode in ["0644", "'0644'", "'644'", "0o644", "420"] {
        assert_eq!(commands(file(&format!("permissions: {mode}")))[0]["mode"], "0644", "{mode}");
    }
    for mode in ["644", "'420'"] {
        assert_refused(file(&format!("permissions: {mode}")), "octal or decimal");
    }
}

#[test]
fn a_later_entry_for_a_file_adds_to_it_or_takes_its_place() {
    let entries = "[{path: /f, content: c, append: true, defer: true}, {path: /f, content: a}, {path: /f, content: b}]";
    let found = commands(config(&format!("write_files: {entries}")));
    assert_eq!(
        json!([found[0]["contents"], found[0]["appendParts"], found[1]]),
        json!(["b", [{"contents": "c"}], null])
    );
}

#[test]
fn scripts_go_first_and_last_and_are_known_by_their_text() {
    let text = config("runcmd: [cd /, [echo, \"it's\", 1.10], true]\nwrite_files: [{path: /f}]\nbootcmd: [date]");
    let stage = |command: &Command| if let Command::Shell(shell) = command { ScriptStage::of(shell) } else { None };
    let stages: Vec<_> = lower(&text).unwrap().commands.iter().map(stage).collect();
    assert_eq!(stages, [Some(ScriptStage::Early), None, Some(ScriptStage::Late)]);
    let (before, after) = (commands(&text), commands(text.replace("date", "uptime")));
    assert_eq!(before[2]["script"], "cd /\n'echo' 'it'\\''s' '1.10'\ntrue\n");
    assert!(before[0]["id"] != after[0]["id"] && before[2]["id"] == after[2]["id"]);
    assert_refused(config("runcmd:\n- echo token: hunter2"), "f:4:3: runcmd[0]: YAML reads this command as a map");
}

#[test]
fn lowers_disks_filesystems_and_mounts() {
    let text = config(
        "mounts: [[LABEL=etcd, /var/lib/etcd], [vdb2, /data, xfs, 'noatime,x-systemd.after=cloud-init.service']]\n\
         fs_setup: [{label: etcd, filesystem: ext4, device: /dev/vdb, extra_opts: [-m, 0]}]\n\
         disk_setup: {/dev/vdb: {table_type: gpt, layout: [25, [75, 8e]]}, /dev/vdc: {layout: false}}",
    );
    assert_eq!(
        names(&text),
        ["partitions /dev/vdb", "filesystem /dev/vdb label etcd", "mount /data", "mount /var/lib/etcd"]
    );
    let found = commands(&text);
    let [first, last] = [0, 1].map(|index| &found[0]["partitions"][index]);
    assert_eq!(
        json!([first["percent"], last["percent"], last["type"]]),
        json!([25, null, "e6d6d379-f507-44c2-a23c-238f2a3df928"])
    );
    assert_eq!(
        json!([found[1]["options"], found[2]["device"], found[2]["options"]]),
        json!([["-m", "0"], "/dev/vdb2", ["noatime"]])
    );
    assert_refused(format!("{text}write_files: [{{path: /etc/fstab, append: true}}]"), "beside a mount");
    assert_refused(text.replace("25", "26"), "at most 100");
    assert_refused(text.replace("vdb2", "ephemeral0.1"), "mounts[1][0]: a cloud's own names");
}

#[test]
fn names_what_it_does_not_do() {
    assert_refused(config("puppet: {install: true}"), "f:3:1: puppet: not supported");
    assert_refused(config("fs_setup: [{cmd: mkfs}]"), "fs_setup[0].cmd: not supported");
    let found = warnings(config("users:\n- default\n- name: a\n  inactive: true"));
    assert!(
        found[1].starts_with("f:4:3: users[0]: ") && found[0].starts_with("f:6:3: users[1].inactive: "),
        "{found:?}"
    );
    assert_refused("runcmd: [date]", "begins with #cloud-config");
}

#[test]
fn reads_a_config_the_same_however_it_is_written() {
    let clean = config(
        "write_files:\n- path: /f\n  permissions: '0600'\n  content: |\n    {{ local_hostname }}\n    b\nruncmd:",
    );
    let anchored =
        config("---\n---\nwrite_files:\n- {content: \"n1\\nb\\n\", <<: &m {permissions: 384}, path: /f}\n---");
    for text in [
        format!("\u{feff}{clean}"),
        clean.replace('\n', "\r\n"),
        clean.replace('\n', "\r"),
        format!("\n{clean}"),
        anchored,
    ] {
        assert_eq!(commands(text), commands(&clean));
    }
    assert_eq!(commands("#cloud-config\n"), json!([]));
}

#[test]
fn fills_in_host_variables_only_in_a_template() {
    for (text, filled) in [
        ("{{ ds.meta_data.local_hostname }} {{ v1.local_hostname }} {{ instance_id }}", "n1.example.org n1 i-1"),
        ("{{ ds.meta_data['local-ipv4'] | replace('.', '-') }}", "192-0-2-7"),
        ("{% set parts = ds.meta_data.name.split('.') %}{{ parts[1] | upper }}", "EXAMPLE"),
        ("{% if v1.region is defined %}a{% else %}{{ v1.region | default('b') }}{% endif %}", "b"),
        ("{% raw %}{{ .Go * 2 }}{% endraw %}", "{{ .Go * 2 }}"),
    ] {
        assert_eq!(commands(template(text))[0]["contents"], filled);
    }
    assert_eq!(commands(template("{{ a }}").replace("## template: jinja\n", ""))[0]["contents"], "{{ a }}");
    assert_refused(template("hunter2 {{ ds.meta_data.zone }}"), "f:6:");
    assert_refused(template("hunter2 {{ ds.meta_data.zone }}"), "ds.meta_data.zone is undefined");
}

#[test]
fn refuses_a_template_that_would_run_or_grow_without_end() {
    let loops = |body: &str| format!("{}{body}{}", "{% for c in 'abcdefghij' %}".repeat(12), "{% endfor %}".repeat(12));
    for (text, saying) in [
        (loops(""), "limit on its steps"),
        (loops(&"x".repeat(10_000)), "limit of 1 MiB"),
        ("{{ 'x' * 99999999 }}".into(), "multiplication"),
        (format!("{{% set a = 'x' %}}{}", "{% set a = a ~ a %}".repeat(40)), "limit on joining"),
        (format!("{{{{ 'xx'{} }}}}", "|replace('x','xxxxxxxx')".repeat(15)), "limit of 512 bytes"),
        ("{% set a %}x{% endset %}".into(), "set needs a value"),
        ("{% macro a() %}{{ a() }}{% endmacro %}".into(), "macro is not supported"),
        (format!("{{{{ {} }}}}", "(".repeat(10_000)), "512 bytes a tag"),
    ] {
        assert_refused(template(&text), saying);
    }
}

#[test]
fn a_pool_of_time_servers_is_one_for_chrony_too() {
    let all = json!(commands(config("ntp: {servers: [a], pools: [b]}"))).to_string();
    assert!(all.contains(r"server a iburst prefer\npool b iburst prefer\n"), "{all}");
}

#[test]
fn refuses_a_source_that_would_stop_apt() {
    let source = |line: &str| config(&format!("apt: {{sources: {{a: {{source: '{line}'}}}}}}"));
    for line in ["deb http://a stable", "deb [arch=amd64 trusted=yes] http://a stable", "deb http://a / main"] {
        assert_refused(source(line), "expected `deb URL SUITE COMPONENT`");
    }
    assert!(
        ["deb [arch=amd64] http://a /", "deb http://a stable main # b"].iter().all(|line| lower(source(line)).is_ok())
    );
}
