//! What each part of a Cluster API manifest, or of kubeadm's configuration, becomes.
//! The controller's tests have the rules of validation.

mod kubeadm;
mod scripts;

use serde_json::{Value, json};
use slipway_cluster_api::{Address, Conversion, convert, is_cluster_api};
use slipway_messages::document::{Fault, Node};

const HCS: &str = include_str!("../../../../../examples/cluster-api.yaml");
const V1BETA1: &str = include_str!("../manifests/v1beta1.yaml");
const V1BETA2: &str = include_str!("../manifests/v1beta2.yaml");
const DCS: &str = include_str!("../manifests/dcs.yaml");

fn conversion(text: &str) -> Conversion {
    convert(text, &|name| name.starts_with("HCS_").then(|| "key".into()), None).unwrap()
}

#[track_caller]
fn spec(text: &str) -> Value {
    let conversion = conversion(text);
    assert_eq!(conversion.faults, []);
    conversion.json()["spec"].take()
}

/// With these lines added to the control plane's `kubeadmConfigSpec`.
fn with_config(text: &str, lines: &str) -> String {
    let (key, lines) = ("  kubeadmConfigSpec:\n", lines.lines().map(|line| format!("    {line}\n")));
    assert!(text.contains(key));
    text.replace(key, &(key.to_owned() + &lines.collect::<String>()))
}

#[track_caller]
fn assert_has(list: &[Fault], text: &str) {
    assert!(list.iter().any(|one| one.to_string().contains(text)), "{text:?} is not in {list:#?}");
}

#[test]
fn a_native_manifest_that_mentions_cluster_api_stays_native() {
    assert!(is_cluster_api(HCS));
    assert!(!is_cluster_api("# from cluster.x-k8s.io/v1beta1\napiVersion: slipway.dev/v1\nkind: Cluster\n"));
}

#[test]
fn both_versions_give_the_same_manifest() {
    let expected = json!({
        "kubernetesVersion": "v1.34.3",
        "endpoint": {"host": "api.example.org", "port": 443},
        "network": {"podCIDR": "10.32.0.0/16"},
        "kubeadm": {"clusterConfiguration": {"apiServer": {"extraArgs": {"profiling": "false"}}}},
        "controlPlane": {"replicas": 3, "selector": {"role": "control"}, "nodeDrainTimeout": "90s"},
        "pools": [{
            "name": "workers", "replicas": 8, "maxUnavailable": 2,
            "labels": {"tier": "web"}, "kubeletExtraArgs": {"max-pods": "50"},
        }],
    });
    assert_eq!(spec(V1BETA1), expected);
    assert_eq!(spec(V1BETA2), expected);
}

#[test]
fn another_providers_half_is_listed_as_left() {
    let notes = conversion(V1BETA1).notes;
    assert_has(&notes, "OtherCluster/a spec: left to the infrastructure: region");
    assert_has(&notes, "OtherMachineTemplate/a spec: left to the infrastructure");
    assert_has(&notes, "MachineDeployment/workers: Slipway makes no machines from any OtherMachineTemplate");
}

#[test]
fn hcs_kinds_become_a_driver_and_slots() {
    let spec = spec(HCS);
    let (hcs, machines) = (&spec["infrastructure"]["hcs"], &spec["pools"][0]["machines"]);
    assert_eq!((&hcs["secretKey"], &hcs["region"]), (&json!({"fromEnv": "HCS_SECRET_KEY"}), &json!("region-1")));
    assert_eq!(
        hcs["loadBalancer"]["l7Addresses"],
        json!([{"subnet": "front", "addresses": ["172.20.0.8", "172.20.0.9"]}])
    );
    assert_eq!(spec["endpoint"], json!({"host": "172.20.0.5"}));
    let template = json!({
        "image": "debian-13", "flavors": ["s6.2xlarge.2"], "systemDisk": {"size": "40Gi", "storage": "SATA"},
        "disks": [{"mountPath": "/var/lib/containerd", "format": "xfs", "size": "100Gi", "storage": "SSD"}],
    });
    assert_eq!((&machines["template"], &machines["maxSurge"]), (&template, &json!(1)));
    assert_eq!(
        machines["slots"][2],
        json!({"hostname": "web-3", "nics": [{"network": "back", "address": "172.20.1.23"}]})
    );
}

#[test]
fn dcs_kinds_become_a_driver_and_slots() {
    let spec = spec(DCS);
    let dcs = json!({
        "endpoint": "https://vrm.example.org:7443", "user": "ops", "password": {"fromEnv": "DCS_AUTH_KEY"},
        "userType": "domain", "site": "east",
    });
    assert_eq!(spec["infrastructure"]["dcs"], dcs);
    assert_eq!(spec["endpoint"], json!({"vip": "10.1.0.5", "routerId": 9}));
    let machines = json!({
        "template": {
            "image": "flatcar", "cpus": 4, "memory": "8192Mi", "spread": "required", "systemDisk": {"storage": "fast"},
            "disks": [{"mountPath": "/var/lib/etcd", "format": "xfs", "size": "10Gi", "storage": "fast"}],
        },
        "slots": [{
            "hostname": "cp-1",
            "nics": [{
                "network": "nodes", "switch": "main", "address": "10.1.0.11", "prefixLength": 24,
                "gateway": "10.1.0.1", "dns": ["10.1.0.2", "10.1.0.3"],
            }],
            "persistentDisks": [{"mountPath": "/var/cpaas", "format": "ext4", "size": "40Gi", "storage": "slow"}],
        }],
    });
    assert_eq!(spec["controlPlane"]["machines"], machines);
    assert_has(&conversion(DCS).notes, "isoShare");
}

#[test]
fn kube_ovn_is_the_addon() {
    let name = "  name: ${CLUSTER_NAME:=shop}\n";
    let spec =
        spec(&HCS.replace(name, &format!("{name}  annotations: {{cpaas.io/kube-ovn-join-cidr: 100.65.0.0/16}}\n")));
    assert_eq!(spec["addons"], json!([{"name": "kube-ovn", "values": {"joinCIDR": "100.65.0.0/16"}}]));
    assert_eq!(spec["network"]["plugin"], "none");
}

#[test]
fn the_placeholder_for_encryption_is_never_written() {
    let path = "/etc/kubernetes/encryption-provider.conf";
    let text = with_config(HCS, &format!("files: [{{path: {path}, content: 'secret: <base64-key>'}}]"));
    let text = text.replace("profiling, value: \"false\"", &format!("encryption-provider-config, value: {path}"));
    assert!(!spec(&text).to_string().contains("encryption"));
    assert_has(&conversion(&text).notes, "files[0]: not written");
}

#[test]
fn encryption_that_slipway_would_weaken_is_refused() {
    let file = "files: [{path: /etc/e.yaml, content: 'resources: [{resources: [secrets], providers: [{kms: {}}]}]'}]";
    let text = with_config(V1BETA1, file).replace("profiling: \"false\"", "encryption-provider-config: /etc/e.yaml");
    assert_has(&conversion(&text).faults, "asks for a KMS");
}

#[test]
fn a_patch_may_name_the_kubelets_certificate_only_where_it_lands() {
    let with = |path: &str| {
        let file = format!("{{path: /p/kubeletconfiguration0+merge.yaml, content: 'tlsCertFile: {path}'}}");
        with_config(HCS, &format!("files: [{file}]\ninitConfiguration: {{patches: {{directory: /p}}}}"))
    };
    let content = "tlsCertFile: /etc/kubernetes/pki/kubelet.crt\n";
    let patches = json!([{"target": "kubeletconfiguration", "type": "merge", "content": content}]);
    assert_eq!(spec(&with("/etc/kubernetes/pki/kubelet.crt"))["controlPlane"]["patches"], patches);
    assert_has(&conversion(&with("/etc/mine.crt")).faults, "tlsCertFile must be /etc/kubernetes/pki/kubelet.crt");
}

#[test]
fn commands_are_one_script_and_templates_go_through_cloud_config() {
    let lines = "preKubeadmCommands: [cd /tmp, ls]\npostKubeadmCommands: ['echo {{ ds.meta_data.hostname }}']";
    let pool = &spec(&with_config(V1BETA1, lines))["controlPlane"];
    assert_eq!(pool["preKubeadmCommands"], json!(["cd /tmp\nls\n"]));
    assert_eq!(pool["postKubeadmCommands"], json!(["sh /etc/cluster-api/postKubeadmCommands.sh\n"]));
    let config = pool["cloudConfig"]["content"].as_str().unwrap();
    assert!(
        config.starts_with("## template: jinja\n") && config.contains("echo {{ ds.meta_data.hostname }}"),
        "{config}"
    );
}

#[test]
fn kube_vip_gives_way_to_slipways_vip() {
    let pod = "files: [{path: /etc/kubernetes/manifests/vip.yaml, content: 'image: ghcr.io/kube-vip/kube-vip:v1'}]";
    let spec = spec(&with_config(V1BETA2, pod).replace("api.example.org, port: 443", "10.0.0.5, port: 6443"));
    assert_eq!((&spec["endpoint"], &spec["controlPlane"]["files"]), (&json!({"vip": "10.0.0.5"}), &Value::Null));
}

#[test]
fn the_yaml_reads_back_as_it_was_meant() {
    let files =
        r#"files: [{path: /a, content: "  x: 'y'\n\n\n"}, {path: /b, content: "no\r\n\e"}, {path: /c, content: ""}]"#;
    let conversion = conversion(&with_config(V1BETA1, files));
    assert!(conversion.yaml().starts_with("apiVersion: slipway.dev/v1\n"), "{}", conversion.yaml());
    assert_eq!(Node::parse(&conversion.yaml()).unwrap().read::<Value>().unwrap(), conversion.json());
}

#[test]
fn a_slip_in_a_pools_kind_does_not_drop_the_pool() {
    let slipped = V1BETA1.replace("kind: MachineDeployment", "kind: MachineDeploymnet");
    assert_has(&conversion(&slipped).faults, "did you mean MachineDeployment?");
}

#[test]
fn the_flag_gives_the_endpoint_that_a_provider_would_make() {
    let without = V1BETA1.replace(", controlPlaneEndpoint: {host: api.example.org, port: 443}", "");
    assert_has(&conversion(&without).faults, "`slipway convert --endpoint HOST[:PORT]`");
    let with = |text: &str, address: &str| convert(text, &|_| None, Some(&address.parse().unwrap())).unwrap();
    for (address, expected) in [
        ("lb.example.org", json!({"host": "lb.example.org"})),
        ("192.0.2.1:443", json!({"host": "192.0.2.1", "port": 443})),
        ("2001:db8::1", json!({"host": "2001:db8::1"})),
        ("[2001:db8::1]:443", json!({"host": "2001:db8::1", "port": 443})),
    ] {
        let conversion = with(&without, address);
        assert_eq!(conversion.faults, []);
        assert_eq!(conversion.json()["spec"]["endpoint"], expected);
    }
    assert_eq!(with(V1BETA1, "api.example.org:443").faults, []);
    assert_has(&with(V1BETA1, "lb.example.org").faults, "gives another endpoint, api.example.org:443");
    for wrong in ["", "https://lb.example.org", "lb:0", "lb:65536", "lb:", "10.0.0.256"] {
        assert!(wrong.parse::<Address>().is_err(), "{wrong}");
    }
}

#[test]
fn a_misspelt_field_is_one_fault() {
    for (right, wrong) in [
        ("version", "verison"),
        ("replicas", "replcas"),
        ("controlPlaneRef", "controlPlanRef"),
        ("infrastructureRef", "infrastructurRef"),
        ("machineTemplate", "machineTemplat"),
        ("configRef", "confgRef"),
        ("clusterName", "clustername"),
        ("host", "hots"),
        ("port", "prot"),
        ("spec", "sepc"),
        ("metadata", "metdata"),
        ("name", "nmae"),
    ] {
        for (at, _) in V1BETA1.match_indices(&format!("{right}:")) {
            let (before, after) = (&V1BETA1[..at], &V1BETA1[at + right.len()..]);
            if before.ends_with("spec: {template: {") || before.ends_with("OtherMachineTemplate\nmetadata: {name: a}\n")
            {
                // The provider's own fields are not read.
                continue;
            }
            let faults = conversion(&format!("{before}{wrong}{after}")).faults;
            let [fault] = &faults[..] else { panic!("{wrong} at {at}: {faults:#?}") };
            assert!(fault.to_string().ends_with(&format!("{wrong}: unknown field; did you mean {right}?")), "{fault}");
            assert_eq!(fault.position.unwrap().line, before.matches('\n').count() + 1);
        }
    }
}

#[test]
fn faults_under_a_misspelt_field_are_found_too() {
    let text = V1BETA1.replace("machineTemplate:", "machineTemplat:").replace("nodeDrainTimeout", "nodeDrainTimout");
    let causes: Vec<String> = conversion(&text).faults.into_iter().map(|fault| fault.cause).collect();
    assert_eq!(
        causes,
        ["machineTemplate", "nodeDrainTimeout"].map(|name| format!("unknown field; did you mean {name}?"))
    );
}

#[test]
fn a_machine_health_check_becomes_the_repair_of_the_pools_that_it_selects() {
    let cluster = conversion(V1BETA1).json()["metadata"]["name"].take();
    let check = |version: &str, label: &str, rest: &str| {
        format!(
            "\n---\napiVersion: cluster.x-k8s.io/{version}\nkind: MachineHealthCheck\nmetadata: {{name: {version}}}\n\
             spec: {{clusterName: {cluster}, selector: {{matchLabels: {{{label}}}}}, {rest}}}\n"
        )
    };
    let conditions = "[{type: Ready, status: Unknown, timeout: 300s}, {type: Ready, status: 'False', timeout: 10m}]";
    let old = check(
        "v1beta1",
        "cluster.x-k8s.io/deployment-name: workers",
        &format!("maxUnhealthy: 2, unhealthyConditions: {conditions}"),
    );
    let checks = "checks: {unhealthyNodeConditions: [{type: Ready, status: Unknown, timeoutSeconds: 90}]}";
    let new = check("v1beta2", "cluster.x-k8s.io/control-plane: ''", checks);
    let spec = spec(&format!("{V1BETA1}{old}{new}"));
    let repairs = json!([spec["controlPlane"]["repair"], spec["pools"][0]["repair"]]);
    assert_eq!(repairs, json!([{"after": "1m30s"}, {"after": "10m", "maxUnhealthy": "2"}]));

    let paused = old.replace("{name: v1beta1}", "{name: a, annotations: {cluster.x-k8s.io/paused: ''}}");
    assert_eq!(conversion(&format!("{V1BETA1}{paused}")).json()["spec"]["pools"][0]["repair"], json!(null));

    let twice = conversion(&format!("{V1BETA1}{old}{}", check("v1beta2", "", checks)));
    assert_has(&twice.faults, "another MachineHealthCheck selects these Machines too");
    let by_another = check("v1beta2", "", &format!("{checks}, remediation: {{templateRef: {{name: a}}}}"));
    assert_has(&conversion(&format!("{V1BETA1}{by_another}")).faults, "no remediation of another's");
}
