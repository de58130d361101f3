//! The rules of add-ons that need no cluster.

use serde_json::{Value, json};
use slipway_messages::{document::Node, values::Name};
use slipway_model::{
    addons::{Selection, catalogue},
    records::addons::{Action, Addons, Order, Registered, State},
};

use crate::{
    Facts, facts,
    orders::{self, Manner},
    sequence::{self, AddonStep},
    sources,
};

fn name(text: &str) -> Name {
    text.parse().unwrap()
}

fn order(action: Action) -> Order {
    Order { serial: 0, at: Default::default(), action, timeout: None }
}

fn file(name: &str, spec: &str) -> String {
    format!("{{apiVersion: slipway.dev/v1, kind: Addon, metadata: {{name: {name}}},\n spec: {{namespace: x, {spec}}}}}")
}

/// A selection with an add-on of the user's.
fn own(name: &str, spec: &str) -> String {
    let object = "objects: [{apiVersion: v1, kind: ConfigMap, metadata: {name: c}}]";
    format!("{{definition: {}}}", file(name, &format!("{object}, {spec}")))
}

fn try_install(old: &Addons, selections: &str, manner: Manner) -> Result<(Addons, Vec<Name>), String> {
    let selections: Vec<Selection> = Node::parse(&format!("[{selections}]")).unwrap().read().unwrap();
    let result = orders::install(old, &selections, manner, order(Action::Install { take_over: false }));
    result.map_err(|faults| faults.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"))
}

fn install(selections: &str) -> Addons {
    try_install(&Addons::default(), selections, Manner::Command).unwrap().0
}

fn refusal(selections: &str) -> String {
    try_install(&Addons::default(), selections, Manner::Command).unwrap_err()
}

/// Those that begin together, round by round, and then those that were skipped.
fn rounds(addons: &mut Addons, failing: &str) -> Vec<String> {
    let mut rounds = Vec::new();
    while addons.all.values().any(|addon| addon.state.is_busy()) {
        let busy = addons.all.iter().filter(|(_, addon)| addon.state.is_busy());
        let (steps, mut begun) =
            (busy.map(|(name, _)| (name.clone(), sequence::step(addons, name))).collect::<Vec<_>>(), Vec::new());
        assert!(steps.iter().any(|(_, step)| !matches!(step, AddonStep::Wait(_))), "all wait");
        for (name, step) in steps {
            let own = addons.all.get_mut(&name).unwrap();
            own.state = match step {
                AddonStep::Wait(_) => continue,
                AddonStep::Skip(_) => State::Skipped,
                AddonStep::Begin if name.as_str() == failing => State::Failed,
                AddonStep::Begin if own.is_wanted() => State::Ready,
                AddonStep::Begin => State::Removed,
            };
            begun.extend((step == AddonStep::Begin).then(|| name.to_string()));
        }
        rounds.extend((!begun.is_empty()).then(|| begun.join(" ")));
    }
    let skipped = addons.all.iter().filter(|(_, addon)| addon.state == State::Skipped);
    rounds.into_iter().chain(skipped.map(|(name, _)| format!("skipped {name}"))).collect()
}

fn standard() -> Addons {
    install(
        &orders::all(&Addons::default()).iter().map(|name| format!("{{name: {name}}}")).collect::<Vec<_>>().join(","),
    )
}

fn registered(context: &str, is_k3s: bool) -> Facts {
    registered_with(context, is_k3s, Vec::new())
}

fn registered_with(context: &str, is_k3s: bool, nodes: Vec<facts::Node>) -> Facts {
    let cluster = json!({
        "uid": uuid::Uuid::nil(), "access": {"server": "https://api", "context": context}, "isK3s": is_k3s,
        "podCidr": "10.42.0.0/16", "serviceCidr": "10.43.0.0/16", "dnsDomain": "cluster.local",
    });
    Facts::of_registered(&name("edge"), &serde_json::from_value::<Registered>(cluster).unwrap(), nodes)
}

fn rendered(selection: &str, facts: &Facts) -> Value {
    let (addons, ordered) = try_install(&Addons::default(), selection, Manner::Command).unwrap();
    json!(crate::render(&addons.all[&ordered[0]].spec, facts).unwrap())
}

#[test]
fn every_entry_of_the_catalogue_is_valid() {
    for entry in catalogue::ENTRIES.iter() {
        assert_eq!(crate::faults(&entry.addon), [], "{}", entry.addon.metadata.name);
    }
}

#[test]
fn the_catalogue_goes_in_tiers_and_a_failure_skips_only_its_dependents() {
    let tiers =
        ["storage-class", "coredns metrics-server registry", "cloudnative-pg kubevirt prometheus", "object-storage"];
    assert_eq!(rounds(&mut standard(), ""), tiers);
    assert_eq!(rounds(&mut standard(), "kubevirt"), tiers);
    assert_eq!(
        rounds(&mut standard(), "storage-class"),
        [
            "storage-class",
            "coredns metrics-server",
            "cloudnative-pg kubevirt",
            "skipped object-storage",
            "skipped prometheus",
            "skipped registry"
        ]
    );
}

#[test]
fn a_dependency_is_met_by_what_provides_it_and_a_pod_network_goes_first() {
    assert_eq!(rounds(&mut install("{name: registry}"), ""), ["storage-class", "registry"]);
    let mut addons = install("{name: registry}, {name: longhorn}, {name: cilium}");
    assert!(!orders::all(&addons).contains(&name("storage-class")));
    assert_eq!(rounds(&mut addons, ""), ["cilium", "longhorn", "registry"]);
    assert_eq!(
        refusal("{name: cilium}, {name: kube-ovn}"),
        "cilium and kube-ovn would both be the cluster's pod-network"
    );
    assert!(refusal("{name: longhorn}, {name: storage-class}").contains("would both be"));
}

#[test]
fn refuses_a_cycle_and_an_unknown_dependency_by_name() {
    let ring = [own("a", "dependsOn: [b]"), own("b", "dependsOn: [c]"), own("c", "after: [b]")].join(",");
    assert_eq!(refusal(&ring), "these wait for each other: b -> c -> b");
    assert!(refusal(&own("a", "beforeReady: true, dependsOn: [coredns]")).ends_with("a -> coredns -> a"));
    assert!(refusal(&own("a", "dependsOn: [nothing]")).starts_with("[0]: a depends on nothing, which"));
}

#[test]
fn refuses_values_that_it_does_not_take() {
    for (selection, cause) in [
        ("{name: registry, values: {siez: 1Gi}}", "[0].values.siez: registry has no such; it takes size"),
        ("{name: kubevirt, values: {emulation: maybe}}", "[0].values.emulation: expected true or false"),
        ("{name: registry, chartValues: {a: 1}}", "registry has no chart"),
        ("{name: coredns, values: {hosts: {'a { import /etc/x': 10.0.0.1}}}", "must be one word"),
        ("{name: registry}, {name: registry}", "[1]: registry is named twice"),
        ("{name: minio}", "there is no add-on minio"),
    ] {
        assert!(refusal(selection).contains(cause), "{}", refusal(selection));
    }
}

#[test]
fn a_manifest_orders_only_what_differs_and_a_command_keeps_earlier_values_and_keys() {
    let selection = "{name: object-storage, values: {size: 1Gi}}";
    let mut addons = install(selection);
    rounds(&mut addons, "");
    let spec = |addons: &Addons| addons.all[&name("object-storage")].spec.clone();
    assert_eq!(try_install(&addons, selection, Manner::Manifest).unwrap().1, []);
    let (again, ordered) = try_install(&addons, "{name: object-storage}", Manner::Command).unwrap();
    assert_eq!((spec(&again), ordered), (spec(&addons), vec![name("object-storage")]));
    let (bare, _) = try_install(&addons, "{name: object-storage}", Manner::Manifest).unwrap();
    assert!(spec(&bare).values.is_empty() && spec(&bare).secrets == spec(&addons).secrets);
    assert_ne!(spec(&install(selection)).secrets, spec(&addons).secrets);
}

#[test]
fn a_manifest_orders_kube_ovn_again_when_the_control_planes_change_and_not_for_a_worker() {
    let facts = |nodes: &[(&str, bool)]| {
        let node =
            |&(address, control_plane): &(&str, bool)| facts::Node::new("n", address.into(), control_plane, None);
        registered_with("", false, nodes.iter().map(node).collect())
    };
    let mut addons = install("{name: kube-ovn}");
    let installed = addons.all.get_mut(&name("kube-ovn")).unwrap();
    installed.applied_digest =
        Some(crate::render(&installed.spec, &facts(&[("192.0.2.1", true)])).unwrap().contents_digest());

    let ordered = |nodes| {
        let (selections, order) = ([Selection::named(name("kube-ovn"))], order(Action::Install { take_over: false }));
        orders::with_outdated((addons.clone(), Vec::new()), &selections, &facts(nodes), order).1
    };
    assert_eq!(ordered(&[("192.0.2.1", true), ("192.0.2.9", false)]), []);
    assert_eq!(ordered(&[("192.0.2.2", true)]), [name("kube-ovn")]);
}

#[test]
fn removal_goes_in_reverse_and_spares_what_is_depended_on() {
    let (mut addons, gently) =
        (install("{name: registry}, {name: kubevirt}"), order(Action::Remove { delete_data: false }));
    rounds(&mut addons, "");
    addons.all.get_mut(&name("kubevirt")).unwrap().inventory.release = Some(name("x"));
    let remove =
        |names: &[&str]| orders::remove(&addons, &names.iter().map(|other| name(other)).collect::<Vec<_>>(), gently);
    assert!(remove(&["storage-class"]).unwrap_err().starts_with("registry depends on storage-class"));
    assert!(remove(&["kubevirt"]).unwrap_err().contains("every virtual machine"));
    assert_eq!(rounds(&mut remove(&["storage-class", "registry"]).unwrap(), ""), ["registry", "storage-class"]);
    assert_eq!(
        rounds(&mut remove(&["storage-class", "registry"]).unwrap(), "registry"),
        ["registry", "skipped storage-class"]
    );
}

#[test]
fn hetzners_network_is_the_given_one_or_the_contexts_or_the_clusters() {
    for (values, context, network) in [
        ("{network: mine}", "admin@dev", json!("mine")),
        ("{}", "admin@dev", json!("dev-network")),
        ("{}", "me@dev", json!("edge-network")),
        ("{}", "admin@", json!("edge-network")),
        ("{network: ''}", "admin@dev", Value::Null),
    ] {
        let recipe = rendered(
            &format!("{{name: hetzner-ccm, values: {values}, secrets: {{token: {{content: t}}}}}}"),
            &registered(context, false),
        );
        assert_eq!(recipe["objects"][0]["stringData"]["network"], network);
        assert_eq!(
            recipe["chart"]["values"]["networking"],
            json!({"enabled": !network.is_null(), "clusterCIDR": "10.42.0.0/16"})
        );
    }
    let spec = &install("{name: hetzner-ccm}").all[&name("hetzner-ccm")].spec;
    assert!(orders::refusal(spec, &Facts::example()).unwrap().contains("set HCLOUD_TOKEN"));
}

#[test]
fn a_value_stays_text_whatever_it_holds() {
    let spec = r#"values: {v: ""}, objects: [{apiVersion: v1, kind: ConfigMap, metadata: {name: c}, data: {a: "${{ values.v }}", b: "{{ x }} ${y} ${{ values.v }}"}}]"#;
    let text = "\"}\nkind: Secret ${{ secrets }} {% raw %}";
    let recipe =
        rendered(&format!("{{definition: {}, values: {{v: {}}}}}", file("a", spec), json!(text)), &Facts::example());
    assert_eq!(recipe["objects"][0]["data"], json!({"a": text, "b": format!("{{{{ x }}}} ${{y}} {text}")}));
}

#[test]
fn manifests_are_read_as_kubectl_reads_them() {
    let text = "\u{feff}---\n# only this\n---\nkind: List\nitems:\n- {apiVersion: v1, kind: A, metadata: {name: a}, mode: 0644, flag: yes}\n";
    assert_eq!(
        sources::parse(text).unwrap(),
        [json!({"apiVersion": "v1", "kind": "A", "metadata": {"name": "a"}, "mode": 420, "flag": true})]
    );
    let said = format!("{:#}", sources::parse("kind: Secret\ndata: {a: hunter2\n").unwrap_err());
    assert!(said.contains("line") && !said.contains("hunter2"), "{said}");
}

#[tokio::test]
async fn a_patch_cannot_double_an_object_without_end() {
    let copies = Vec::from_iter((0..45).map(|number| json!({"op": "copy", "from": "", "path": format!("/{number}")})));
    let object =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "c"}, "data": {"a": "x".repeat(9999)}});
    let recipe = json!({"namespace": "x", "manifests": [{"content": object.to_string()}],
        "patches": [{"kind": "ConfigMap", "name": "c", "operations": copies}]});
    let (blobs, known, used) =
        (slipway_installation::blobs::BlobStore("unused".into()), Default::default(), Default::default());
    let mut fetcher = sources::Fetcher { blobs, trusted_cas: Vec::new(), known, used };
    let error = fetcher.objects(&serde_json::from_value(recipe).unwrap()).await.unwrap_err();
    assert!(error.to_string().contains("the limit of 16 MiB"), "{error}");
}

#[test]
fn k3s_gets_its_zones_of_dns_in_the_config_map_that_it_leaves_alone() {
    let block =
        &rendered("{name: coredns, values: {zones: {corp: [10.0.0.1, 10.0.0.2]}}}", &registered("", true))["blocks"][0];
    assert_eq!(block["configMap"], "coredns-custom");
    let text = block["text"].as_str().unwrap();
    assert!(text.contains("corp:53 {") && text.contains("forward . 10.0.0.1 10.0.0.2\n"), "{text}");
}
