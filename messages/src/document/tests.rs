use std::collections::BTreeMap;

use super::*;
use crate::values::Mode;

#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct Sample {
    #[serde(default)]
    labels: BTreeMap<String, String>,
    #[serde(default)]
    modes: Vec<Mode>,
}

fn read(bytes: impl AsRef<[u8]>) -> Result<Sample, String> {
    decode(bytes.as_ref()).and_then(|text| Node::parse(&text)?.read()).map_err(|fault| fault.in_file("f"))
}

#[test]
fn text_stays_as_it_was_written() {
    let sample = read("labels: {a: 1.30, b: false, c: 007, d: 1e3}\nmodes: [0644, '0644', 420]").unwrap();
    assert_eq!(sample.labels.values().collect::<Vec<_>>(), ["1.30", "false", "007", "1e3"]);
    assert_eq!(sample.modes, [Mode::PUBLIC; 3]);
}

#[test]
fn reads_a_file_the_same_however_it_was_saved() {
    let clean = "labels:\n  a: |\n    x\n    y\n";
    let utf16: Vec<u8> = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let saved = [
        format!("\u{feff}{clean}").into(),
        clean.replace('\n', "\r\n").into(),
        format!("---\n---\n{clean}---\n").into(),
        utf16,
    ];
    for bytes in saved {
        assert_eq!(read(bytes).unwrap(), read(clean).unwrap());
    }
}

#[test]
fn reads_json_with_tabs_and_surrogate_pairs() {
    let sample = read("{\n\t\"labels\":\t{\"a\":\"\\ud83d\\ude00\\/\"}\n}").unwrap();
    assert_eq!(sample.labels["a"], "\u{1f600}/");
}

#[test]
fn names_the_line_that_a_tab_indents() {
    for (text, place) in [
        ("labels:\n  a: b\n\tc: d\n", "3:1"),
        ("labels:\r\n  a: b\r\n\t\r\n\r\n \tc: d\r\n", "5:2"),
        ("labels:\n\ta: b\n\tc: d\n", "2:1"),
        ("labels:\n  a: |\n\tb\n", "3:1"),
    ] {
        let expected = format!("f:{place}: a tab indents this line, and YAML takes only spaces");
        assert_eq!(read(text).unwrap_err(), expected, "{text:?}");
    }
}

#[test]
fn own_keys_win_over_merged_ones() {
    let sample = read("labels: {a: own, <<: [{a: first, b: first}, {b: second, c: second}]}").unwrap();
    assert_eq!(sample.labels.values().collect::<Vec<_>>(), ["own", "first", "second"]);
}

#[test]
fn names_line_field_and_cause() {
    assert_eq!(read("labels: {}\nlables: {}").unwrap_err(), "f:2:1: lables: unknown field; did you mean labels?");
    assert!(read("modes:\n  - 0644\n  - 644").unwrap_err().starts_with("f:3:5: modes[1]: mode 644 could be"));
    assert_eq!(read("labels:\n  a: 1\n  a: 2").unwrap_err(), "f:3:3: the key \"a\" is given twice");
    assert!(read(b"labels:\n  a: caf\xe9").unwrap_err().starts_with("f:2:9: this is not UTF-8"));
}

#[test]
fn does_not_quote_a_misplaced_value() {
    assert_eq!(
        read("labels: hunter2").unwrap_err(),
        "f:1:9: labels: expected a map, found text; write it as {KEY: VALUE}"
    );
}

#[test]
fn finds_the_line_of_a_field_whose_key_has_dots() {
    let node = Node::parse("a:\n  - x: 1\n    x.y/z: 2\n").unwrap();
    let line = |field: &str| node.locate(Fault::new(field, "")).position.unwrap().line;
    assert_eq!([line("a[0].x"), line("a[0].x.y/z"), line("a[0].absent")], [2, 3, 2]);
}

#[test]
fn refuses_files_past_its_limits() {
    let bomb: String = (1..30).map(|n| format!("a{n}: &a{n} [*a{m}, *a{m}, *a{m}]\n", m = n - 1)).collect();
    assert!(read(format!("a0: &a0 [x]\n{bomb}")).unwrap_err().contains("with its aliases"));
    assert!(read("- ".repeat(100_000)).unwrap_err().contains("limit"));
    assert!(read("[".repeat(100_000)).unwrap_err().contains("limit"));
    assert!(read(format!("? {}\n: 1", "k".repeat(2000))).unwrap_err().contains("limit of 1024 bytes"));
    assert!(read(vec![b' '; MAX_BYTES + 1]).unwrap_err().contains("1 MiB"));
}
