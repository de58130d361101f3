use std::path::Path;

use slipway_messages::document::Node;
use slipway_model::manifest::*;

use super::{ManifestFile, read_file};

/// A manifest whose `spec` holds these lines, which begin at line 6.
fn text(spec: &str) -> String {
    let spec: String = spec.lines().map(|line| format!("  {line}\n")).collect();
    format!(
        "apiVersion: slipway.dev/v1\nkind: Cluster\nmetadata: {{name: c}}\nspec:\n  kubernetesVersion: v1.34.3\n{spec}"
    )
}

fn parse(spec: &str) -> Result<ManifestFile, Vec<String>> {
    ManifestFile::parse(Path::new("c.yaml"), text(spec).as_bytes(), &Default::default())
}

pub fn manifest(spec: &str) -> Manifest {
    parse(spec).unwrap().manifest
}

fn faults(spec: &str) -> Vec<String> {
    parse(spec).err().expect("it is refused")
}

#[test]
fn every_example_is_valid_and_survives_the_trip_to_the_controller() {
    for name in ["minimal", "lab", "full", "machines", "libvirt", "proxmox", "zones"] {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../../examples/{name}.yaml"));
        let file = ManifestFile::parse(&path, &read_file(&path).unwrap(), &Default::default()).unwrap();
        let json = serde_json::to_string(&file.manifest).unwrap();
        assert_eq!(Node::parse(&json).unwrap().read::<Manifest>().unwrap(), file.manifest, "{name}");
        assert_eq!(serde_json::from_str::<Manifest>(&json).unwrap(), file.manifest, "{name}");
    }
}

#[test]
fn gives_every_fault_at_once_with_its_line() {
    let spec = "network: {podCIDR: 10.96.0.0/16}
controlPlane:
  replicas: 2
  volumes:
    - {mountPath: /data, format: xfs, disk: {size: 100Mi}}
    - {mountPath: /data/, format: xfs, disk: {serial: a}}
pools:
  - selector: {}";
    let expected = [
        "c.yaml:5:3: spec.endpoint: several control planes need one address in front of them: give a vip, or a host",
        "c.yaml:6:13: spec.network.podCIDR: 10.96.0.0/16 overlaps serviceCIDR 10.96.0.0/12",
        "c.yaml:8:5: spec.controlPlane.replicas: etcd needs a majority, so 2 survive no more failures than 1; give 1, 3 or 5",
        "c.yaml:10:48: spec.controlPlane.volumes[0].disk.size: xfs needs at least 300Mi",
        "c.yaml:11:10: spec.controlPlane.volumes[1].mountPath: /data is already the mount path of volumes[0]",
        "c.yaml:13:7: spec.pools[0].name: a pool needs a name",
    ];
    assert_eq!(faults(spec), expected);
}

#[test]
fn refuses_each_wrong_value_with_its_cause() {
    for (spec, cause) in [
        ("network: {podCIDR: 10.244.0.1/16}\ncontrolPlane: {}", "the network is 10.244.0.0/16"),
        ("network: {podCIDR: 10.244.0.0/24}\ncontrolPlane: {}\npools: [{name: a}]", "too small to give 2 nodes"),
        ("endpoint: {host: 10.96.0.1}\ncontrolPlane: {}", "lies in serviceCIDR"),
        ("controlPlane: {files: [{path: /etc/kubernetes/pki/ca.key, content: x}]}", "keys are kept there"),
        ("controlPlane: {files: [{path: /a, content: x}, {path: /a, content: y}]}", "/a is given twice"),
        ("controlPlane: {files: [{path: /a}]}", "give one of content"),
        ("controlPlane: {files: [{path: /a, fromEnv: SLIPWAY_TEST_UNSET}]}", "SLIPWAY_TEST_UNSET is not set"),
        ("controlPlane: {files: [{path: /a, fromFile: absent}]}", "cannot read absent"),
        ("controlPlane: {kubeletExtraArgs: {--v: 2}}", "without leading dashes"),
        ("controlPlane: {kubeletExtraArgs: {node-ip: 192.0.2.1}}", "Slipway sets this flag"),
        ("controlPlane: {kubeletExtraArgs: {v: “2”}}", "its quotes are curly"),
        ("controlPlane: {kubeletConfiguration: {evictionHard: {nodefs.available: “0%”}}}", "its quotes are curly"),
        ("network: {podCIDR: 'fd00::/56'}\ncontrolPlane: {}", "must begin with the same family"),
        ("network: {podCIDR: [10.1.0.0/16, 10.2.0.0/16]}\ncontrolPlane: {}", "an IPv4 and an IPv6 one"),
        (
            "controlPlane: {volumes: [{mountPath: /a, format: xfs, disk: {serial: a}, mkfsOptions: [-L thirteen-long]}]}",
            "at most 12 bytes",
        ),
        (
            "controlPlane: {}\nnodes: [{name: a, address: 192.0.2.1}, {name: b, address: 192.0.2.1}]",
            "is also given to a",
        ),
        (
            "controlPlane: {}\nnodes: [{name: a, interfaces: [{nic: e, addresses: [192.0.2.0/24]}]}]",
            "not a machine's address",
        ),
        ("controlPlane: {}\ntrustedCAs: [{content: text}]", "holds no certificate in PEM"),
        ("controlPlane: {labels: {a: b c}}", "not a label's value"),
        ("controlPlane: {require: [gpu]}", "\"gpu\" is not supported; expected virtualization"),
        ("controlPlane: {ignition: {content: '{\"ignition\": {}}'}}", "content:1:14: ignition.version: is missing"),
        ("controlPlane: {}\npools: [{name: a, patches: [{target: etcd, content: '{}'}]}]", "a worker has only"),
    ] {
        let found = faults(spec);
        assert!(found.len() == 1 && found[0].contains(cause), "{spec}: {found:?}");
    }
}

#[test]
fn takes_extra_arguments_as_a_map_or_as_a_list() {
    let map = manifest("controlPlane: {kubeletExtraArgs: {v: 1.30, a: false}}");
    let list = manifest("controlPlane: {kubeletExtraArgs: [{name: a, value: 'false'}, {name: v, value: '1.30'}]}");
    assert_eq!(map, list);
}

#[test]
fn no_fault_quotes_a_secret() {
    for spec in [
        "controlPlane: {files: [{path: /a, content: [hunter2]}]}",
        "controlPlane: {files: hunter2}",
        "controlPlane: {}\nproxy: {httpProxy: 'http://me:hunter2@proxy'}",
        "controlPlane: {volumes: [{mountPath: /a, format: xfs, disk: {serial: a}, luks: {key: hunter2}}]}",
        "controlPlane: {preKubeadmCommands: hunter2}",
        "controlPlane: {ignition: {content: '{\"ignition\": hunter2}'}}",
        "controlPlane: {files: [{path: /a, content: \"hunter2}]}",
    ] {
        assert!(!faults(spec).join("\n").contains("hunter2"), "{spec}");
    }
}

#[test]
fn the_manual_names_every_field() {
    fn fields(schema: &serde_json::Value, found: &mut Vec<String>) {
        found.extend(schema["properties"].as_object().into_iter().flat_map(|properties| properties.keys().cloned()));
        let children: Vec<_> = schema
            .as_object()
            .into_iter()
            .flat_map(|map| map.values())
            .chain(schema.as_array().into_iter().flatten())
            .collect();
        children.into_iter().for_each(|child| fields(child, found));
    }
    let mut all = Vec::new();
    fields(schema::<Manifest>().as_value(), &mut all);
    fields(schema::<slipway_model::alibaba_ack::Manifest>().as_value(), &mut all);
    let read = |page| std::fs::read_to_string(format!("{}/../../docs/{page}.md", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let pages = ["manifest", "addons", "machines", "drivers", "libvirt", "proxmox", "operations"];
    let pages = pages.map(read).concat();
    let words: Vec<&str> = pages.split(|c: char| !c.is_alphanumeric()).collect();
    assert!(all.len() > 50);
    all.retain(|field| !words.contains(&field.as_str()));
    assert_eq!(all, [""; 0]);
}

#[test]
fn a_printed_manifest_holds_no_content_but_cas_and_means_the_same() {
    let key = String::from("key").into();
    for name in ["minimal", "lab", "full", "machines", "zones", "proxmox"] {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../../examples/{name}.yaml"));
        let applied = ManifestFile::parse(&path, &read_file(&path).unwrap(), &Default::default()).unwrap().manifest;
        let text = slipway_cluster_api::yaml(&printed(&applied.metadata.name, &applied.spec, Some(&key)));
        let mut read = ManifestFile::parse(Path::new("c.yaml"), text.as_bytes(), &Default::default()).unwrap().manifest;
        for place in sources::places(&mut read.spec) {
            let is_ca = place.field.ends_with(".ca") || place.field.starts_with("spec.trustedCAs");
            assert_eq!(concealed::is_reference(place.content.as_ref().unwrap().bytes()), !is_ca, "{}", place.field);
        }
        let mut elsewhere = read.clone();
        concealed::resolve(&mut read, &key, [&applied.spec].into_iter()).unwrap();
        assert_eq!(read, applied, "{name}");
        if text.contains("stored:") {
            concealed::resolve(&mut elsewhere, &String::from("other").into(), [&applied.spec].into_iter()).unwrap_err();
        }
    }
}

#[test]
fn a_drivers_secret_goes_to_no_other_server() {
    let with = |server: &str, token: &str| {
        let exec = format!("{{program: p, settings: {{server: {server}}}, secrets: {{ca: {{content: '{token}'}}}}}}");
        Node::parse(&text(&format!("infrastructure: {{exec: {exec}}}\ncontrolPlane: {{}}")))
            .unwrap()
            .read::<Manifest>()
            .unwrap()
    };
    let (applied, key) = (with("a", "token"), String::from("key").into());
    let printed = printed(&applied.metadata.name, &applied.spec, Some(&key));
    let reference = printed["spec"]["infrastructure"]["exec"]["secrets"]["ca"]["content"].as_str().unwrap();
    let resolve = |server| concealed::resolve(&mut with(server, reference), &key, [&applied.spec].into_iter());
    assert!(concealed::is_reference(reference.as_bytes()) && resolve("a").is_ok());
    assert!(resolve("b").unwrap_err()[0].cause.contains("other settings of the driver"));
}

#[test]
fn nine_mistakes_of_every_kind_take_one_run() {
    let spec = "network: {podCIDR: 10.244.0.0/33, serviceCidr: 10.96.0.0/12}
containerd: {registries: [{host: r.example, login: {username: u, password: x}}]}
maintenanceWindow: {days: Sat}
controlPlane: {replicas: three}
pools:
  - name: a
    volumes:
      - {mountpath: /a, format: xfs, disk: {size: 1Gi}}
      - {mountPath: /b, format: xfs, disk: {size: 100Mi}}
      - {mountPath: /c, disk: {size: 1Gi}}";
    let text = text(spec).replace("v1.34.3", "1.34");
    let found = ManifestFile::parse(Path::new("c.yaml"), text.as_bytes(), &Default::default()).err().unwrap();
    let expected = [
        "5:22: spec.kubernetesVersion: ",
        "6:22: spec.network.podCIDR: ",
        "6:37: spec.network.serviceCidr: unknown field; did you mean serviceCIDR?",
        "7:78: spec.containerd.registries[0].login.password: expected a map, found text; write it as {content: TEXT}, {fromFile",
        "8:29: spec.maintenanceWindow.days: expected a list, found text; write it as [ITEM, ITEM]",
        "9:28: spec.controlPlane.replicas: expected a whole number",
        "13:12: spec.pools[0].volumes[0].mountpath: unknown field; did you mean mountPath?",
        "14:",
        "15:11: spec.pools[0].volumes[2]: missing field `format`",
    ];
    let is_as_expected = found.iter().zip(expected).all(|(line, start)| line.starts_with(&format!("c.yaml:{start}")));
    assert!(is_as_expected && found.len() == 9 && found[7].contains("volumes[1]"), "{found:#?}");
}

#[test]
fn a_difference_has_no_hash_of_a_secret() {
    let with = |addons: &str| {
        Node::parse(&text(&format!("controlPlane: {{}}\naddons: [{addons}]"))).unwrap().read::<Manifest>()
    };
    let after = with("{name: traefik, chartValues: {users: [{key: hunter2}], pairs: [[a, b]]}}").unwrap();
    let changes = Fields::of(&with("").unwrap().spec).changes_to(&Fields::of(&after.spec));
    let told = Vec::from_iter(changes.iter().map(ToString::to_string));
    let fields = ["pairs[0][0]", "pairs[0][1]", "users[0].key"];
    assert_eq!(told, fields.map(|field| format!("+ spec.addons[traefik].chartValues.{field}: (secret)")));
}
