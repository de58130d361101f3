//! Seeded property tests of the parsers that are Slipway's own.

use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};
use serde_json::Value;
use slipway_messages::{
    document::Node,
    subject, userdata,
    values::{AbsolutePath, Contents, Mode, NodeName, Period, Size},
};

fn json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        any::<String>().prop_map(Value::from)
    ];
    leaf.prop_recursive(4, 32, 4, |inner| {
        let map = prop::collection::btree_map(".{0,8}", inner.clone(), 0..4).prop_map(Value::from_iter);
        prop_oneof![prop::collection::vec(inner, 0..4).prop_map(Value::from), map]
    })
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn values_come_back_from_their_text(bytes: u64, bits in 0..=0o7777u32, seconds in 1..315_360_000u32) {
        prop_assert_eq!(Size(bytes).to_string().parse(), Ok(Size(bytes)));
        prop_assert_eq!(Mode::from_bits(bits).to_string().parse(), Ok(Mode::from_bits(bits)));
        prop_assert_eq!(Period::seconds(seconds).to_string().parse(), Ok(Period::seconds(seconds)));
    }

    #[test]
    fn any_bytes_survive_as_contents(bytes: Vec<u8>, text in "(?s).{0,20}") {
        for contents in [Contents::from(bytes), Contents::from(text)] {
            let json = serde_json::to_string(&[&contents]).unwrap();
            prop_assert_eq!(&Node::parse(&json).unwrap().read::<Vec<Contents>>().unwrap()[0], &contents);
        }
    }

    #[test]
    fn a_document_in_json_reads_as_json_does(value in json()) {
        let wrapped = Value::from(vec![value]);
        prop_assert_eq!(Node::parse(&format!("{wrapped:#}")).unwrap().read::<Value>().unwrap(), wrapped);
    }

    #[test]
    fn a_fault_in_any_text_has_a_cause(text in r#"([-:?&*!|>'#",\[\]{} \n]|type|file|path|/a|<<|0644|---){0,24}"#) {
        prop_assert!(userdata::lower(text.as_bytes(), Default::default, |_: &_| Err("offline".into())).err().is_none_or(|faults| faults.iter().any(|fault| !fault.cause.is_empty())));
    }

    #[test]
    fn an_accepted_path_stays_below_the_root(text in r"(/|\.|\.\.|a){0,10}") {
        let is_plain = |path: AbsolutePath| path.as_str()[1..].split('/').all(|part| !["", ".", ".."].contains(&part));
        prop_assert!(text.parse().ok().is_none_or(is_plain));
    }

    #[test]
    fn an_accepted_name_is_one_token_of_a_subject(text in "[aZ1._*> -]{1,5}") {
        if let Ok(name) = text.parse::<NodeName>() {
            let subject = subject::agent(&name, "report");
            prop_assert!(subject.split('.').count() == 4 && !subject.contains(['*', '>', ' ']));
            prop_assert_eq!(subject::node_of(&subject), Some(name));
        }
    }
}
