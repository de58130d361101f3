use slipway_tests::{Site, repository};

fn minimal() -> String {
    std::fs::read_to_string(repository().join("examples/minimal.yaml")).unwrap()
}

fn assert_nothing_changed(site: &Site) {
    assert_eq!(site.slipway(&["status", "-o", "json"]).json()["clusters"], serde_json::json!([]));
}

#[test]
fn a_wrong_manifest_gets_file_line_and_cause_and_changes_nothing() {
    let site = Site::start();
    let volume = "        - {mountPath: /data, format: xfs, disk: {size: 1Gi}}\n";
    for (addition, expected) in [
        ("      replicaz: 3\n".into(), "c.yaml:14:7: spec.pools[0].replicaz: unknown field; did you mean replicas?"),
        (
            "  network: {podCIDR: 10.244.0.0/33}\n".into(),
            "c.yaml:14:22: spec.network.podCIDR: \"10.244.0.0/33\" is not a CIDR",
        ),
        (
            "  network:\n    podCIDR: 10.0.0.0/8\n".into(),
            "c.yaml:15:5: spec.network.podCIDR: 10.0.0.0/8 overlaps serviceCIDR 10.96.0.0/12",
        ),
        (
            format!("      volumes:\n{volume}{volume}"),
            "c.yaml:16:12: spec.pools[0].volumes[1].mountPath: /data is already the mount path",
        ),
    ] {
        std::fs::write(site.path("c.yaml"), minimal() + &addition).unwrap();
        for verb in ["validate", "plan", "apply"] {
            site.slipway(&[verb, "-f", "c.yaml"]).fails(2, expected);
        }
    }
    assert_nothing_changed(&site);
}

#[test]
fn the_controller_checks_a_manifest_itself_and_reads_no_file_for_it() {
    let site = Site::start();
    let spec = r#"{"kubernetesVersion":"v1.34.3","controlPlane":{"files":[{"path":"/a","fromFile":"/etc/hostname"}]}}"#;
    let manifest =
        format!(r#"{{"apiVersion":"slipway.dev/v1","kind":"Cluster","metadata":{{"name":"c"}},"spec":{spec}}}"#);
    std::fs::write(site.path("request"), format!(r#"{{"manifest":{manifest}}}"#)).unwrap();
    let error = &site.shell("nats request --raw --force-stdin slipway.api.admin.apply <request").wait().json()["error"];
    assert!(error["code"] == 400 && error["faults"][0]["field"] == "spec.controlPlane.files[0]", "{error}");
    assert_nothing_changed(&site);
}

#[test]
fn too_few_fit_nodes_gets_the_reason_for_each() {
    let site = Site::start();
    site.enrol("silent", "role=control-plane");
    site.enrol("other", "role=storage");
    std::fs::write(site.path("c.yaml"), minimal()).unwrap();
    let expected = "too few fit nodes for control-plane: 1 wanted, 0 found
  silent: its agent has not reported yet
  other: its labels (role=storage) do not match role=control-plane
error: too few fit nodes for workers: 2 wanted, 0 found";
    site.slipway(&["apply", "-f", "c.yaml"]).fails(1, expected);
    assert_nothing_changed(&site);
}

#[test]
fn a_node_that_gives_itself_the_name_of_a_control_plane_is_not_planned_as_one() {
    let site = Site::start();
    let _agent = site.node("master-1", "role=worker");
    for control_plane in ["{}", "{machines: {slots: [{hostname: master-1}]}}"] {
        let head = "apiVersion: slipway.dev/v1\nkind: Cluster\nmetadata: {name: prod}";
        let manifest = format!("{head}\nspec: {{kubernetesVersion: v1.34.3, controlPlane: {control_plane}}}");
        std::fs::write(site.path("prod.yaml"), manifest).unwrap();
        site.slipway(&["plan", "-f", "prod.yaml"])
            .fails(1, "master-1: its labels (role=worker) lack role=control-plane");
    }
}
