//! The catalogue with real programs, and the dashboard in a real browser.

use std::time::Duration;

use slipway_tests::{Browser, Lab, checks, within};

use crate::{APPLY, addons::prepare_ctl, await_success, fetch_kubeconfig, write_manifest};

const SITE: &str = "https://10.77.0.10:4223/";
const MARKUP: &str = "<img src=x onerror=document.title=1>";
const LOOKUP: &str =
    "kubectl run lookup --rm -qi --restart Never --image registry.k8s.io/busybox:lab -- nslookup -type=a nas.example.";

#[test]
#[ignore = "long"]
fn a_browser_follows_a_rollout_and_runs_all_and_the_platform_works() {
    let Some(lab) = Lab::with_addons(&["ctl", "n1", "n2", "n3"]) else { return };
    lab.deploy(&["controller"]);
    lab.sh("n3", &format!("echo 'PRETTY_NAME=\"{MARKUP}\"' >/usr/lib/os-release"));
    [("n1", "role=control-plane"), ("n2", "role=worker"), ("n3", "role=worker")]
        .iter()
        .for_each(|(host, role)| lab.deploy(&["node", host, role]));
    prepare_ctl(&lab);
    let mirrored =
        ["docker.io", "quay.io"].map(|host| format!("{{host: {host}, mirrors: [{{url: 'http://10.77.0.10:5000'}}]}}"));
    let settings = format!(
        "  containerd: {{registries: [{}]}}\n  addons: [{{name: coredns, values: {{hosts: {{nas.example: 192.0.2.7}}}}}}]\n  pools:",
        mirrored.join(",")
    );
    write_manifest(&lab, &[("  pools:", &settings)]);
    await_success(&lab, "ctl", "test $(slipway node list | grep -c 10.77) = 3");

    let (mut browser, link) = (Browser::beside(&lab), lab.sh("ctl", "slipway dashboard"));
    browser.open(SITE);
    browser.await_text("h1", "Sign in");
    browser.open(&link);
    browser.await_text("#user", "admin");
    assert_eq!(browser.eval("location.hash"), "#/clusters");
    checks!(lab =>
        the_rollout_is_followed_live(&lab, &mut browser),
        what_nodes_report_stays_text(&lab, &mut browser),
        run_all_installs_what_can_be(&mut browser),
        the_pages_raise_no_error_and_ask_no_other_site(&browser),
        another_site_cannot_act(&lab, &mut browser),
        a_link_signs_in_only_once(browser, &link),
        metrics_and_extra_names_are_served(&lab),
        object_storage_wants_its_keys_and_keeps_its_data(&lab),
        the_api_checks_and_runs_the_setup(&lab),
        removing_the_coredns_addon_takes_its_names_away(&lab),
    );
}

fn the_pages_raise_no_error_and_ask_no_other_site(browser: &Browser) {
    assert!(browser.errors.is_empty(), "{:?}", browser.errors);
    assert_eq!(browser.requests.iter().find(|url| !url.starts_with(SITE)), None);
}

fn a_link_signs_in_only_once(mut browser: Browser, link: &str) {
    browser.open(SITE);
    browser.press("Sign out");
    browser.await_text("h1", "Sign in");
    browser.open(link);
    browser.await_text("main .banner", "this link has been used");
}

fn the_rollout_is_followed_live(lab: &Lab, browser: &mut Browser) {
    let _cluster =
        lab.on_failure("ctl", &format!("{APPLY}; mkdir -p /root/.kube; slipway kubeconfig >/root/.kube/config"));
    let apply = lab.spawn("ctl", &APPLY.replace("5m", "10m"));
    browser.press("demo");
    browser.await_text("tr", "n1 control-plane");
    browser.await_text("td .badge", "Waiting");
    browser.await_text(".span.busy", "kubeadm init");
    browser.look("rollout-begun");
    browser.await_text(".tiles", "3 of 3");
    browser.await_text("header", "demo Ready");
    browser.look("rollout");
    let joins =
        "[...document.querySelectorAll('.span.good')].filter(own => own.title.startsWith('kubeadm join')).length";
    slipway_tests::eventually("both joins are drawn", || browser.eval(joins) == 2);
    apply.wait().ok();
    fetch_kubeconfig(lab);
}

fn what_nodes_report_stays_text(lab: &Lab, browser: &mut Browser) {
    lab.sh("ctl", &format!("slipway run -n n3 echo '{MARKUP}'"));
    browser.press("Fleet");
    browser.await_text(".count", "3 of 3");
    browser.look("fleet");
    browser.fill("input", "worker onerror");
    browser.await_text(".count", "1 of 3");
    browser.press("n3");
    browser.press("exit status 0");
    browser.await_text("details[open] pre", MARKUP);
    let page = browser.text("main");
    assert!(
        ["xfs", "/etc/kubernetes/pki/kubelet.crt", "volume /var/lib/containerd"].iter().all(|text| page.contains(text)),
        "{page}"
    );
    assert_eq!(
        browser.eval("scrollTo(0, 0), document.title + document.querySelectorAll('main img').length"),
        "Slipway0"
    );
    browser.look("node");
    browser.press("Events");
    browser.await_text("td", "the control plane is up");
    browser.look("events");
}

fn run_all_installs_what_can_be(browser: &mut Browser) {
    browser.press("Setup");
    browser.await_text(".badge", "Not installed");
    browser.press("Run All");
    browser.await_text(".badge", "Installing");
    browser.look("setup-begun");
    within(Duration::from_secs(900), "all have ended", || {
        !["Installing", "Waiting"].iter().any(|state| browser.text(".badge").contains(state))
    });
    browser.look("setup");
    let rows = browser.text("tbody tr");
    let states = browser.text("section:first-child .badge").replace('\n', " ");
    // The lab has no KVM, and no copy of CloudNativePG's manifest.
    assert_eq!(states, "Ready Ready Ready Ready Failed Failed Ready Ready", "{rows}");
    assert!(rows.contains("no node can run virtual machines"), "{rows}");
}

fn another_site_cannot_act(lab: &Lab, browser: &mut Browser) {
    let page = format!(
        "<iframe src={SITE}></iframe><script>const to = '{SITE}api/v1/token-create', how = {{method: 'POST', credentials: 'include', body: '{{}}'}};
        Promise.allSettled([fetch(to, {{...how, mode: 'no-cors'}}), fetch(to, {{...how, headers: {{Authorization: 'Bearer x'}}}})])
            .then(all => document.body.append('tried ' + all.map(own => own.status)))</script>"
    );
    lab.write("ctl", "/var/www/index.html", &page);
    lab.sh("ctl", "systemd-run --quiet busybox httpd -f -p 8081 -h /var/www");
    await_success(lab, "ctl", "curl -sf localhost:8081");
    let before = lab.sh("ctl", "slipway token list");
    browser.open("http://10.77.0.10:8081/");
    browser.await_text("body", "tried rejected,rejected");
    // The first request does reach the controller, though its answer does not reach the page.
    assert_eq!(lab.sh("ctl", "slipway token list"), before);
    within(Duration::from_secs(60), "the frame is refused", || {
        browser.eval("1") == 1 && browser.errors.concat().contains("frame-ancestors")
    });
}

fn metrics_and_extra_names_are_served(lab: &Lab) {
    await_success(lab, "ctl", "test $(kubectl top nodes | grep -c '%.*%$\\|% *$') = 3");
    assert!(
        !lab.sh("ctl", "kubectl -n kube-system get deployment metrics-server -o yaml").contains("kubelet-insecure-tls")
    );
    assert!(lab.sh("ctl", LOOKUP).contains("192.0.2.7"));
}

fn object_storage_wants_its_keys_and_keeps_its_data(lab: &Lab) {
    let address = |name: &str, service: &str| {
        lab.sh("ctl", &format!("kubectl -n {name} get service {service} -o 'jsonpath={{.spec.clusterIP}}'"))
    };
    let keys = "{{base64decode .data.AWS_ACCESS_KEY_ID}}:{{base64decode .data.AWS_SECRET_ACCESS_KEY}}";
    let keys = lab.sh("ctl", &format!("kubectl -n object-storage get secret s3 -o go-template='{keys}'"));
    let s3 = |words: &str| {
        format!(
            "curl -fsS --aws-sigv4 aws:amz:us-east-1:s3 --user {keys} http://{}:8333/{words}",
            address("object-storage", "s3")
        )
    };
    lab.sh("n1", &[s3("bucket -X PUT"), s3("bucket/file -X PUT -H 'Content-Type: text/plain' -d kept")].join(";"));
    lab.run("n1", &s3("bucket/file").replace(&keys, "a:b")).fails(22, "403");
    let pod = lab.sh("ctl", "kubectl -n object-storage get pod -o 'jsonpath={..podIP}'");
    for port in [8080, 8888, 9333, 18333, 18334] {
        lab.run("n1", &format!("curl -sS http://{pod}:{port}/")).fails(7, "");
    }

    assert!(lab.sh("ctl", "slipway addon remove object-storage").contains("PersistentVolumeClaim seaweedfs"));
    lab.sh("ctl", "slipway addon install object-storage");
    await_success(lab, "n1", &(s3("bucket/file") + " | grep -x kept"));
}

fn the_api_checks_and_runs_the_setup(lab: &Lab) {
    let post = "curl -fsS --cacert /var/lib/slipway/ca.crt -X POST -H @/root/header https://10.77.0.10:4223/api/v1/admin/setup";
    lab.sh("ctl", "echo \"Authorization: Bearer $(slipway api-token create)\" >/root/header");
    assert_eq!(lab.sh("ctl", &format!("{post}/check")).matches(r#""state":"Ready""#).count(), 6);
    assert!(lab.sh("ctl", &format!("{post}/registry/run?cluster=demo")).contains(r#""state":"Waiting""#));
    await_success(lab, "ctl", "slipway addon list | grep 'registry .*Ready .*nothing changed'");
}

fn removing_the_coredns_addon_takes_its_names_away(lab: &Lab) {
    lab.sh("ctl", "slipway addon remove coredns");
    assert!(!lab.sh("ctl", "kubectl -n kube-system get configmap coredns -o yaml").contains("nas.example"));
    within(Duration::from_secs(300), "CoreDNS has read its Corefile again", || {
        lab.run("ctl", LOOKUP).stdout.contains("can't find nas.example")
    });
}
