//! The setuid, setgid and sticky bits of Ignition's modes.

use serde_json::{Value, json};

use crate::{Root, data_url};

/// A setuid file `NAME`, and a sticky directory `NAME.d`.
fn config(version: &str, name: &str) -> Value {
    let (file, directory) =
        (json!({"path": format!("/{name}"), "mode": 2541}), json!({"path": format!("/{name}.d"), "mode": "01777"}));
    json!({"ignition": {"version": version}, "storage": {"files": [file], "directories": [directory]}})
}

fn modes(root: &Root, name: &str) -> [u32; 2] {
    [root.attributes(name).0, root.attributes(&format!("{name}.d")).0]
}

#[test]
fn special_bits_are_ignored_with_a_warning_before_spec_3_6() {
    for version in ["2.3.0", "3.0.0", "3.3.0", "3.4.0", "3.5.0"] {
        let root = Root::new();
        let ran = root.apply(config(version, "f"), &[]);
        let warning =
            "storage.files[0].mode: the setuid, setgid and sticky bits need spec 3.6.0, so 04755 is taken as 0755";
        assert!(ran.code == 0 && ran.stderr.contains(warning), "{version}: {}", ran.stderr);
        assert_eq!(modes(&root, "f"), [0o755, 0o777], "{version}");
    }
    let root = Root::new();
    root.converge(config("3.6.0", "f"));
    assert_eq!(modes(&root, "f"), [0o4755, 0o1777]);
}

#[test]
fn each_merged_config_goes_by_its_own_spec() {
    for [parent, child] in [["new", "old"], ["old", "new"]] {
        let named = |name| config(if name == "new" { "3.6.0" } else { "3.4.0" }, name);
        let (root, mut whole) = (Root::new(), named(parent));
        whole["ignition"]["config"] = json!({"merge": [{"source": data_url(named(child).to_string())}]});
        root.converge(whole);
        assert_eq!([modes(&root, "old"), modes(&root, "new")], [[0o755, 0o777], [0o4755, 0o1777]]);
    }
}

#[test]
fn an_octal_mode_written_as_decimal_is_refused_in_an_early_spec() {
    let config = json!({"ignition": {"version": "3.3.0"}, "storage": {"files": [{"path": "/f", "mode": 644}]}});
    Root::new().apply(config, &[]).fails(2, "644 is read as decimal, which is 01204");
}
