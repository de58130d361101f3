//! A client outside the cluster reaches a pod, through MetalLB and Traefik.

use slipway_tests::{Lab, checks};

use crate::{APPLY, DEFAULT_POLICY, addons::prepare_ctl, await_success, fetch_kubeconfig, write_manifest};

const ADDONS: &str =
    "  addons: [{name: metallb, values: {addresses: [10.77.0.200-10.77.0.209]}}, {name: traefik}]\n  pools:";
const ROUTE: &str = "apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: web}
spec:
  parentRefs: [{name: traefik, namespace: traefik}]
  hostnames: [route.example]
  rules: [{backendRefs: [{name: web, port: 80}]}]
";

/// `ctl` is on the nodes' subnet, and no part of the cluster.
#[track_caller]
fn await_page(lab: &Lab, address_of: &str, request: &str) {
    let address = format!("address=$(kubectl get {address_of})");
    await_success(lab, "ctl", &format!("{address}; curl -fskm 3 {request} | grep -x hello"));
}

#[test]
#[ignore = "long"]
fn a_client_outside_reaches_a_pod_by_load_balancer_ingress_and_gateway() {
    let Some(lab) = Lab::with_network_addons(&["ctl", "n1", "n2"]) else { return };
    lab.enrol(&[("n1", "role=control-plane"), ("n2", "role=worker")]);
    prepare_ctl(&lab);
    write_manifest(&lab, &[DEFAULT_POLICY, ("replicas: 2", "replicas: 1"), ("  pools:", ADDONS)]);
    lab.sh("n2", "iptables -P FORWARD DROP");
    lab.sh("ctl", "slipway apply -f /root/cluster.yaml --timeout 10m");
    fetch_kubeconfig(&lab);
    let serve = "sh -c 'echo hello >/tmp/index.html; exec httpd -f -h /tmp'";
    lab.sh("ctl", &format!("kubectl run web --image registry.k8s.io/busybox:lab -- {serve}"));
    lab.sh("ctl", "kubectl expose pod web --port 80 --type LoadBalancer");
    checks!(lab =>
        a_service_gets_an_address_that_answers(&lab),
        an_ingress_with_no_class_answers_with_and_without_tls(&lab),
        a_route_on_the_gateway_answers(&lab),
        installing_again_changes_nothing(&lab),
        the_apply_that_corrects_the_engines_image_succeeds(&lab),
        a_reset_takes_the_rules_of_policies_away(&lab),
    );
}

fn a_service_gets_an_address_that_answers(lab: &Lab) {
    await_page(lab, "service web -o 'jsonpath={.status.loadBalancer.ingress[0].ip}'", "$address");
}

fn an_ingress_with_no_class_answers_with_and_without_tls(lab: &Lab) {
    lab.sh("ctl", "kubectl create ingress web --rule 'ingress.example/*=web:80'");
    for scheme in ["http", "https"] {
        let request = format!("-H 'Host: ingress.example' {scheme}://$address");
        await_page(lab, "ingress web -o 'jsonpath={.status.loadBalancer.ingress[0].ip}'", &request);
    }
}

fn a_route_on_the_gateway_answers(lab: &Lab) {
    lab.write("ctl", "/root/route.yaml", ROUTE);
    lab.sh("ctl", "kubectl apply -f /root/route.yaml");
    let gateway = "-n traefik gateway traefik -o 'jsonpath={.status.addresses[0].value}'";
    await_page(lab, gateway, "-H 'Host: route.example' $address");
}

fn installing_again_changes_nothing(lab: &Lab) {
    let said = lab.sh("ctl", "slipway addon install metallb gateway-api traefik network-policy");
    assert_eq!(said.matches("Ready: nothing changed").count(), 4, "{said}");
    lab.run("ctl", "slipway addon install metallb --set addresses=null").fails(1, "it needs free addresses");
    let install = |range| lab.run("ctl", &format!("slipway addon install metallb --set 'addresses=[{range}]'"));
    install("10.77.0.5-10.77.0.11").fails(1, "include that of a node");
    install("10.77.0.200-220").fails(2, "ranges of two whole addresses");
}

fn the_apply_that_corrects_the_engines_image_succeeds(lab: &Lab) {
    lab.run("ctl", "slipway addon install network-policy --set nodePorts=1:2x").fails(2, "cannot use them");
    lab.sh("ctl", "slipway addon install network-policy --set image=docker.io/no/such:1 --no-wait");
    await_success(lab, "ctl", "slipway status | grep -F '[NetworkPolicy]'");
    assert!(lab.sh("ctl", APPLY).contains("Cluster demo is Ready"));
}

fn a_reset_takes_the_rules_of_policies_away(lab: &Lab) {
    lab.sh("n2", "iptables-save | grep KUBE-POD-FW");
    lab.sh("ctl", "slipway delete demo --yes");
    assert_eq!(lab.sh("n2", "iptables-save | grep -cE 'KUBE-(ROUTER|POD-FW|NWPLCY)|slipway' || true"), "0");
}
