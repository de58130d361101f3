//! What a plan makes of the platform's inventory.

use slipway_model::infrastructure::{Inventory, Offer};

use super::{
    cloud::{Cloud, SLOTS},
    *,
};

/// The faults, if the platform has only these images.
fn refusal(cloud: &Cloud, spec: &str, images: &[&str]) -> String {
    let offers = |names: &[&str]| Some(names.iter().copied().map(Offer::named).collect());
    let inventory = Inventory {
        images: offers(images),
        flavors: offers(&["small"]),
        networks: offers(&["nodes"]),
        storage: offers(&["SSD"]),
    };
    let origin = Origin { inventory: inventory.into(), ..Origin::default() };
    propose(&manifest(spec), &cloud.world.0, origin).err().map(spell).unwrap_or_default()
}

#[test]
fn each_unknown_name_is_refused_at_its_field_with_the_nearest() {
    let cloud = Cloud::with(&SLOTS.replace("replicas: 2", "replicas: 0"));
    let spec = SLOTS
        .replace("{image: one}", "{image: debain, flavors: [small, smal], systemDisk: {storage: ssd}}")
        .replace("{address: 192.0.2.12}", "{address: 192.0.2.12, network: node}")
        .replace("size: 10Gi", "size: 10Gi, storage: SATA");
    let expected = [
        r#"template.image: the platform has no image "debain"; the nearest is "debian""#,
        r#"template.flavors[1]: the platform has no flavour "smal"; the nearest is "small""#,
        r#"template.systemDisk.storage: the platform has no storage "ssd"; the nearest is "SSD""#,
        r#"slots[0].persistentDisks[0].storage: the platform has no storage "SATA"; the nearest is "SSD""#,
        r#"slots[1].nics[0].network: the platform has no network "node"; the nearest is "nodes""#,
    ];
    let expected = expected.map(|fault| format!("spec.pools[0].machines.{fault}")).join("\n");
    assert_eq!(refusal(&cloud, &spec, &["ubuntu", "debian"]), expected);
}

#[test]
fn what_has_gone_from_the_platform_blocks_only_an_edit_that_needs_it() {
    let spec = SLOTS.replace("one}", "one, flavors: [retired, small]}").replace("10Gi", "10Gi, storage: retired");
    let one = spec.replace("replicas: 2", "replicas: 1");
    let (cloud, labelled) = (Cloud::with(&one), one.replace("replicas: 1", "replicas: 1\n    labels: {a: b}"));
    assert_eq!(refusal(&cloud, &labelled, &["two"]), "");
    assert!(!needs_inventory(Some(&cloud.world.cluster().spec), &manifest(&labelled).spec));
    assert!(needs_inventory(Some(&cloud.world.cluster().spec), &manifest(&spec).spec));
    assert!(refusal(&cloud, &spec, &["two"]).contains(r#"no image "one""#));
    assert_eq!(refusal(&cloud, &one.replace("image: one", "image: two"), &["two"]), "");
    assert!(refusal(&cloud, &one.replace("image: one", "image: three"), &["two"]).contains(r#"no image "three""#));
    assert!(refusal(&cloud, &one.replace("retired, small", "retired"), &["one"]).contains(r#"no flavour "retired""#));
}

#[test]
fn a_name_that_only_another_zone_has_is_refused() {
    let cloud = Cloud::with(&SLOTS.replace("replicas: 2", "replicas: 0"));
    let refusal = |zone: &str| {
        let image = Offer { zones: Some(vec!["a".into(), "c".into()]), ..Offer::named("one") };
        let inventory = Inventory { images: Some(vec![image]), ..Inventory::default() };
        let origin = Origin { inventory: inventory.into(), ..Origin::default() };
        let spec = SLOTS.replace("image: one", &format!("image: one{zone}"));
        propose(&manifest(&spec), &cloud.world.0, origin).err().map(spell).unwrap_or_default()
    };
    assert_eq!((refusal(""), refusal(", zone: a")), (String::new(), String::new()));
    assert_eq!(
        refusal(", zone: b"),
        r#"spec.pools[0].machines.template.image: zone b has no image "one"; it is only in a, c"#
    );
}
