//! The engine of add-ons on a real cluster: a user's own, a chart, and other projects' manifests.

use slipway_tests::{Lab, Ran, checks, repository, tool};

use crate::{APPLY, await_success, fetch_kubeconfig, write_manifest};

/// With `helm`, and the stand-in for the catalogue's sites.
pub fn prepare_ctl(lab: &Lab) {
    lab.control(&["install", "ctl", tool("helm").to_str().unwrap(), "/usr/local/bin"]);
    lab.control(&["install", "ctl", repository().join("tests/lab/addon-sites").to_str().unwrap(), "/root"]);
    lab.control(&["install", "ctl", repository().join("tests/addons").to_str().unwrap(), "/root"]);
    lab.sh("ctl", "/root/addon-sites");
}

fn addon(lab: &Lab, line: &str) -> Ran {
    lab.run("ctl", &format!("cd /root/addons; slipway addon {line}"))
}

/// Changes if anything is written to the spec or the labels of an object.
fn fingerprint(lab: &Lab) -> String {
    let all =
        "kubectl get -A crd,deploy,ds,svc,sa,secret,clusterrole,validatingwebhookconfiguration --show-managed-fields";
    lab.sh("ctl", &format!("{all} -o 'jsonpath={{range .items[*]}}{{.metadata.uid}} {{.metadata.generation}} {{.metadata.managedFields[?(@.operation==\"Apply\")].time}}{{end}}' | sha256sum"))
}

#[test]
#[ignore = "long"]
fn addons_are_installed_in_order_checked_and_removed_without_their_data() {
    let Some(lab) = Lab::with_nodes(&[("n1", "role=control-plane")]) else { return };
    prepare_ctl(&lab);
    // The test's chart also stands in for Hetzner's.
    lab.sh(
        "ctl",
        "cd /var/www/addons; helm package /root/addons/chart; cp -r /root/addons/chart /root/hetzner
        sed -i 's/^name: .*/name: hcloud-cloud-controller-manager/; s/^version: .*/version: 1.35.0/' /root/hetzner/Chart.yaml
        rm /root/hetzner/templates/data.yaml; helm package /root/hetzner; helm repo index .",
    );
    let addons = "  addons: [{fromFile: addons/widgets.yaml}, {fromFile: addons/slow.yaml, values: {greeting: hello}}]\n  pools:";
    write_manifest(
        &lab,
        &[
            ("replicas: 2", "replicas: 0"),
            ("    replicas: 1\n", "    replicas: 1\n    taints: []\n"),
            ("  pools:", addons),
        ],
    );
    await_success(&lab, "ctl", "slipway node list | grep 10.77");
    let said = lab.sh("ctl", APPLY);
    fetch_kubeconfig(&lab);

    checks!(lab =>
        the_manifests_addons_are_installed_in_order(&lab, &said),
        installing_again_changes_nothing(&lab),
        a_failure_shows_the_log_and_skips_only_its_dependents(&lab),
        a_deleted_object_fails_the_check_until_it_is_installed_again(&lab),
        an_addon_that_cannot_work_here_is_refused(&lab),
        a_chart_survives_a_killed_controller_and_needs_its_site_only_once(&lab),
        a_chart_leaves_its_data_unless_told_to_delete_it(&lab),
        removal_spares_data(&lab),
        an_object_of_somebody_elses_is_taken_over_only_on_request(&lab),
        a_registered_cluster_gets_hetzners_secret_beside_other_keys(&lab),
        real_manifests_apply_twice_without_change_and_cannot_pull(&lab),
    );
}

fn the_manifests_addons_are_installed_in_order(lab: &Lab, said: &str) {
    assert!(said.contains("Install the add-ons widgets, slow") && said.contains("Cluster demo is Ready"), "{said}");
    assert_eq!(
        lab.sh("ctl", "kubectl get widget first -o name; kubectl -n slow logs deploy/slow"),
        "widget.example.org/first\nhello"
    );
}

fn installing_again_changes_nothing(lab: &Lab) {
    assert!(lab.sh("ctl", APPLY).contains("nothing to change"));
    let before = fingerprint(lab);
    assert_eq!(addon(lab, "install slow widgets").ok().matches("Ready: nothing changed").count(), 2);
    assert_eq!(fingerprint(lab), before);
    lab.sh("ctl", "kubectl get widget first");
}

fn a_failure_shows_the_log_and_skips_only_its_dependents(lab: &Lab) {
    let _broken = lab.on_failure("ctl", "slipway addon remove broken after-broken");
    lab.sh(
        "ctl",
        "cd /root/addons; sed 's/slow/after-broken/; s/\\[widgets\\]/[broken]/' slow.yaml >after-broken.yaml",
    );
    let ran = addon(lab, "install -f broken.yaml -f after-broken.yaml slow --timeout 12s");
    let ran = ran
        .fails(1, "has ended with status 3")
        .fails(1, "\n  cannot log in with [removed]")
        .fails(1, "after-broken: Skipped");
    assert!(!ran.stderr.contains("error: slow"), "{ran:?}");
    lab.run("ctl", "kubectl get namespace after-broken").fails(1, "NotFound");
    let secret = lab.sh("ctl", "kubectl -n broken get secret broken -o 'jsonpath={.data.password}' | base64 -d");
    assert_eq!(secret.len(), 24);
    assert!(
        !lab.sh("ctl", "slipway addon list -o json; slipway events; slipway audit; journalctl -u slipway-controller")
            .contains(&secret)
    );
    lab.sh("ctl", "slipway user create vi --role viewer --out /root/vi; slipway --dir /root/vi addon list -o json >/root/seen; grep 'status 3' /root/seen");
    lab.assert_finds_nothing("ctl", "grep 'log in' /root/seen");
    addon(lab, "remove broken").fails(1, "after-broken depends on broken");
    addon(lab, "remove broken after-broken").ok();
}

fn a_deleted_object_fails_the_check_until_it_is_installed_again(lab: &Lab) {
    lab.sh("ctl", "kubectl -n slow delete deployment slow");
    addon(lab, "check slow --timeout 1s").fails(1, "slow: Failed: there is no Deployment slow");
    addon(lab, "install slow --no-wait").ok();
    assert!(addon(lab, "check slow").ok().contains("Ready"));
}

fn an_addon_that_cannot_work_here_is_refused(lab: &Lab) {
    addon(lab, "install kubevirt").fails(1, "no node can run virtual machines\n  n1: ");
    addon(lab, "install cilium").fails(1, "network.plugin: none");
}

fn a_chart_survives_a_killed_controller_and_needs_its_site_only_once(lab: &Lab) {
    let revisions = || lab.sh("ctl", "helm -n charted list -o json | grep -o '\"revision\":\"[0-9]*\"'");
    let install = lab.spawn("ctl", "cd /root/addons; slipway addon install -f charted.yaml --set pause=4");
    await_success(lab, "ctl", "kubectl -n charted get secret -l status=pending-install | grep charted");
    lab.sh("ctl", "systemctl kill --signal=KILL slipway-controller");
    assert!(install.wait().ok().contains("Ready: its chart was installed"));
    let before = revisions();
    let serve_again = "cd /var/www/addons; systemd-run --quiet --same-dir --unit sites-again openssl s_server -quiet -WWW -accept 127.0.0.3:443 -cert /root/sites.crt -key /root/sites.key";
    let _sites = lab.on_failure("ctl", serve_again);
    lab.sh("ctl", "systemctl stop addon-sites");
    assert!(addon(lab, "install charted").ok().contains("Ready: nothing changed"));
    assert_eq!(revisions(), before);
    lab.sh("ctl", r#"kubectl -n charted patch configmap charted --patch '{"data": {"text": "by hand"}}'"#);
    addon(lab, "install charted --set pause=0 --set 'text=a, b: {c}'").ok();
    assert_eq!(lab.sh("ctl", "kubectl -n charted get configmap charted -o 'jsonpath={.data.text}'"), "a, b: {c}");
    lab.sh("ctl", serve_again);
}

fn a_chart_leaves_its_data_unless_told_to_delete_it(lab: &Lab) {
    addon(lab, "install -f charted.yaml --set pause=0").ok();
    lab.sh("ctl", "echo 'persists: false' >/root/addons/values");
    addon(lab, "install charted --chart-values values").ok();
    assert!(!lab.sh("ctl", "helm -n charted get manifest charted").contains("Claim"));
    lab.sh("ctl", "kubectl -n charted get pvc data");
    assert!(addon(lab, "remove charted").ok().contains("PersistentVolumeClaim data"));
    lab.sh("ctl", "kubectl -n charted get pvc/data crd/gadgets.example.org");
    assert_eq!(lab.sh("ctl", "helm -n charted list -q"), "");
    lab.run("ctl", "kubectl -n charted get configmap charted").fails(1, "NotFound");
    lab.sh("ctl", "echo 'persists: true' >/root/addons/values");
    addon(lab, "install charted --chart-values values").ok();
    addon(lab, "remove charted --delete-data").fails(2, "--yes");
    addon(lab, "remove charted --delete-data --yes").ok();
    assert_eq!(lab.sh("ctl", "kubectl get --ignore-not-found namespace/charted crd/gadgets.example.org"), "");
}

fn removal_spares_data(lab: &Lab) {
    let _addons = lab.on_failure("ctl", "slipway addon remove slow widgets");
    lab.sh("ctl", "kubectl apply -f - <<<'{\"apiVersion\": \"example.org/v1\", \"kind\": \"Widget\", \"metadata\": {\"name\": \"mine\"}}'");
    await_success(lab, "ctl", "kubectl -n widgets get pvc data-store-0 -o yaml | grep 'kind: StatefulSet'");
    let said = addon(lab, "remove slow widgets").ok();
    assert!(said.contains("StatefulSet store") && said.contains("1 CRD(s)"), "{said}");
    lab.sh("ctl", "kubectl get widget mine; kubectl -n widgets get pvc data-store-0");
    lab.run("ctl", "kubectl -n slow get deployment slow").fails(1, "NotFound");
}

fn an_object_of_somebody_elses_is_taken_over_only_on_request(lab: &Lab) {
    lab.sh("ctl", "kubectl -n slow create deployment slow --image theirs");
    addon(lab, "install -f slow.yaml -f widgets.yaml").fails(1, "has Deployment slow already, which is not Slipway's");
    addon(lab, "remove slow").ok();
    lab.sh("ctl", "kubectl -n slow get deployment slow -o yaml | grep theirs");
    addon(lab, "install -f slow.yaml --take-over --timeout 1s").fails(1, "pod(s) ready");
    lab.sh("ctl", "kubectl -n slow get deployment slow -o yaml | grep 'slipway.dev/addon: slow'");
}

fn a_registered_cluster_gets_hetzners_secret_beside_other_keys(lab: &Lab) {
    let other = |line: &str| lab.run("ctl", &format!("export SLIPWAY_DIR=/root/other; {line}"));
    lab.run("ctl", "HCLOUD_TOKEN=t0ken-1 slipway addon install hetzner-ccm").fails(1, "need --cloud-provider=external");
    lab.sh("ctl", "cp /root/.kube/config /root/k; kubectl --kubeconfig /root/k config rename-context slipway:admin@demo admin@dev");
    lab.run("ctl", "slipway cluster register again --kubeconfig /root/k").fails(1, "already, as demo");
    other(
        "slipway init --port 5222; systemd-run --quiet --unit other slipway-controller --dir /root/other --with-broker",
    )
    .ok();
    await_success(lab, "ctl", "slipway --dir /root/other cluster list");
    assert!(other("slipway cluster register edge --kubeconfig /root/k").ok().contains("pods in 10.244.0.0/16"));
    other("slipway addon install hetzner-ccm").fails(1, "set HCLOUD_TOKEN");

    lab.sh(
        "ctl",
        "kubectl -n kube-system create secret generic hcloud --from-literal token=old --from-literal csi=theirs",
    );
    let secret = || {
        lab.sh("ctl", "kubectl -n kube-system get secret hcloud -o go-template='{{range $k, $v := .data}}{{$k}}={{base64decode $v}} {{end}}'")
    };
    let networking =
        || lab.sh("ctl", "helm -n kube-system get values hetzner-ccm -o json | grep -o '\"networking[^}]*'");
    lab.sh("ctl", "helm -n kube-system install theirs /root/hetzner");
    other("HCLOUD_TOKEN=t0ken-1 slipway addon install hetzner-ccm").fails(1, "already, which is not Slipway's");
    assert_eq!(secret(), "csi=theirs token=old");
    lab.sh("ctl", "helm -n kube-system uninstall theirs");
    other("HCLOUD_TOKEN=t0ken-1 slipway addon install hetzner-ccm").ok();
    assert_eq!(secret(), "csi=theirs network=dev-network token=t0ken-1");
    assert_eq!(networking(), r#""networking":{"clusterCIDR":"10.244.0.0/16","enabled":true"#);
    other("slipway addon install hetzner-ccm --set network=").ok();
    assert!(secret() == "csi=theirs token=t0ken-1" && networking().ends_with("false"));
    other("slipway addon remove hetzner-ccm --delete-data --yes; slipway cluster forget edge; systemctl stop other")
        .ok();
    assert_eq!(secret(), "csi=theirs token=t0ken-1");
}

fn real_manifests_apply_twice_without_change_and_cannot_pull(lab: &Lab) {
    let Ok(corpus) = std::env::var("SLIPWAY_CORPUS") else { return };
    lab.control(&["install", "ctl", &format!("{corpus}/addons"), "/var/www/addons"]);
    lab.sh(
        "ctl",
        "cd /var/www/addons; install -D -t cloudnative-pg/cloudnative-pg/v1.30.0/releases addons/cnpg-1.30.0.yaml",
    );
    for (name, namespace, file, check) in [
        ("horn", "longhorn-system", "longhorn", "daemonSet: longhorn-manager"),
        ("ccm", "kube-system", "hcloud-ccm-networks", "deployment: hcloud-cloud-controller-manager"),
    ] {
        let spec = format!(
            "namespace: {namespace}, manifests: [{{url: 'https://github.com/addons/{file}.yaml'}}], checks: [{check}]"
        );
        lab.write(
            "ctl",
            &format!("/root/addons/{name}.yaml"),
            &format!("{{apiVersion: slipway.dev/v1, kind: Addon, metadata: {{name: {name}}}, spec: {{{spec}}}}}"),
        );
    }
    let install = "install cloudnative-pg -f horn.yaml -f ccm.yaml --timeout";
    assert_eq!(addon(lab, &format!("{install} 15s")).fails(1, "").stderr.matches("object(s) changed").count(), 3);
    let before = fingerprint(lab);
    assert_eq!(addon(lab, &format!("{install} 5s")).fails(1, "").stderr.matches("Failed: nothing changed").count(), 3);
    assert_eq!(fingerprint(lab), before);
    for (name, image) in [
        ("cloudnative-pg", "ghcr.io/cloudnative-pg/"),
        ("horn", "docker.io/longhornio/"),
        ("ccm", "docker.io/hetznercloud/"),
    ] {
        await_success(
            lab,
            "ctl",
            &format!("(slipway addon check {name} --timeout 1s 2>&1 || true) | grep 'cannot pull {image}'"),
        );
    }
}
