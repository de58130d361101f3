//! From an empty machine to a cluster, and its daily work, with one command and then only a browser.

use slipway_tests::{Browser, Lab, built, checks, eventually, tool};

use crate::{await_success, example};

const SETUP: &str = "/opt/slipway-controller setup --advertise 10.77.0.10";
const POST: &str = "      postKubeadmCommands: ['test -e /root/fine || { echo not fine >&2; exit 7; }']\n";

#[test]
#[ignore = "long"]
fn a_cluster_is_built_and_run_from_the_dashboard() {
    let Some(lab) = Lab::up(&["ctl", "n1", "n2", "n3"]) else { return };
    one_command_starts_the_controller(&lab);
    let mut browser = Browser::beside(&lab);
    browser.open(&lab.sh("ctl", "slipway dashboard"));
    nodes_arrive_and_are_approved_and_labelled(&lab, &mut browser);
    the_forms_manifest_is_corrected_planned_and_applied(&mut browser);
    a_failed_script_is_shown_first_and_retried(&lab, &mut browser);
    checks!(lab =>
        a_kubeconfig_works(&lab, &mut browser),
        the_timeline_outlasts_the_controller(&lab, &mut browser),
        a_rollback_is_drawn_as_one_and_history_takes_the_edit_back(&mut browser),
        only_the_plan_that_was_read_is_applied(&lab, &mut browser),
        logs_snapshots_and_traffic_are_shown(&lab, &mut browser),
        an_addon_is_ready_and_a_check_is_stored_and_repeated(&lab, &mut browser),
        a_maintenance_is_held_cancelled_and_carried_out(&lab, &mut browser),
        a_node_is_removed(&lab, &mut browser),
    );
    let audit = lab.sh("ctl", "slipway audit");
    for order in ["approve node n1", "apply cluster demo", "rollout-pause for demo", "remove node n3"] {
        assert!(audit.contains(order), "{audit}");
    }
    assert_eq!(browser.errors, [""; 0]);
}

fn one_command_starts_the_controller(lab: &Lab) {
    for program in ["slipway", "slipway-controller", "slipway-agent"]
        .map(|name| built().join(name))
        .into_iter()
        .chain([tool("nats-server")])
    {
        lab.control(&["install", "ctl", program.to_str().unwrap(), "/opt"]);
    }
    lab.sh("ctl", "systemctl start nats-server");
    await_success(lab, "ctl", "ss -ltn | grep :4222");
    lab.run("ctl", SETUP).fails(1, "cannot listen on port 4222");
    lab.sh("ctl", "systemctl stop nats-server");
    lab.run("ctl", "/opt/slipway-controller setup --port 5222").fails(1, "--advertise HOST");
    lab.run("ctl", &format!("{SETUP} --nats-server /bin/true")).fails(1, "/bin/true is no nats-server");
    let mirror = "tested=$(/opt/nats-server --version | cut -d' ' -f2)
        mkdir -p /srv/nats-server/releases/download/$tested; cd $_; echo other >nats-server-$tested-linux-amd64.tar.gz
        systemd-run --quiet busybox httpd -f -p 8082 -h /srv";
    lab.sh("ctl", mirror);
    lab.run("ctl", &format!("{SETUP} --nats-releases http://127.0.0.1:8082")).fails(1, "and should be");
    lab.sh("ctl", "test ! -e /var/lib/slipway; test ! -e /usr/local/bin/slipway");

    let slip = "/opt/slipway-controller setup --advertise 10.77.0.31 --nats-server /opt/nats-server";
    assert!(lab.sh("ctl", slip).contains("10.77.0.31 is no address of this machine"));
    lab.sh("ctl", "systemctl stop slipway-broker slipway-controller; mv /var/lib/slipway /var/lib/slipway.old");

    let said = lab.sh("ctl", &format!("umask 077; {SETUP} --nats-server /opt/nats-server"));
    assert!(said.contains("in /usr/local/libexec/slipway/nats-server") && said.contains("slipway example"), "{said}");
    assert!(!said.contains("Warning"), "{said}");
    let state =
        "sha256sum /var/lib/slipway/controller/keys.json; systemctl show -P MainPID slipway-broker slipway-controller";
    let before = lab.sh("ctl", state);
    lab.sh("ctl", &format!("{SETUP} --nats-server /opt/nats-server; slipway-controller setup"));
    lab.run("ctl", "slipway-controller setup --advertise other.example")
        .fails(1, "if it has no nodes, start over with");
    assert_eq!(lab.sh("ctl", state), before);
}

fn nodes_arrive_and_are_approved_and_labelled(lab: &Lab, browser: &mut Browser) {
    browser.press("Enrol machines, and build one");
    browser.await_text("main", "no free node has the label role=control-plane");
    browser.press("I will approve each");
    browser.press("Make a join line");
    browser.await_text(".join", "slipway-agent");
    let line = browser.eval("document.querySelector('.join').textContent");
    for host in ["n3", "n2", "n1"] {
        lab.sh(host, line.as_str().unwrap());
        browser.await_text("tr", &format!("{host} Unapproved 10.77"));
        if host != "n1" {
            browser.press("Label");
            browser.fill("dialog input", "role");
            browser.press("Save");
            browser.await_text("dialog", "role: expected KEY=VALUE");
            browser.fill("dialog input", "role=worker, rack=r1");
            browser.press("Save");
            eventually("it is saved", || browser.text("dialog").is_empty());
        }
        browser.press("Approve");
        browser.press("Approve it");
        browser.await_text("tr", &format!("{host} Online"));
    }
    browser.fill("[name=name]", "demo");
    browser.await_text("pre.plan", r#"name: "demo""#);
    browser.await_text("pre.plan", "replicas: 2");
    browser.look("start");
}

fn edit(browser: &mut Browser, change: impl FnOnce(String) -> String) {
    browser.await_text(".rows", "1");
    let text = change(browser.value("textarea"));
    browser.fill("textarea", &text);
    browser.press("Plan");
}

fn open_tab(browser: &mut Browser, tab: &str) {
    browser.press("Clusters");
    browser.press("demo");
    browser.await_text(".tiles", "Nodes Ready");
    browser.press(tab);
}

fn the_forms_manifest_is_corrected_planned_and_applied(browser: &mut Browser) {
    browser.press("Plan it");
    browser.await_text("pre.plan", "Create cluster demo");
    let for_lab = example("lab.yaml", &[]);
    let for_lab = &for_lab[for_lab.find("  kubeadm:").unwrap()..];
    edit(browser, |text| {
        let text = text.replace("#volumes:", "volumes:").replace("#  - {mount", "  - {mount");
        let text = text.replace("    replicas: 1\n", "    replicas: 1\n    volums: []\n");
        let network = if text.contains("  network:\n") {
            text.replace("  network:\n", "  network:\n    policy: false\n")
        } else {
            text + "  network: {policy: false}\n"
        };
        network.replace("      replicas: 2\n", &format!("      replicas: 2\n{POST}")) + for_lab
    });
    browser.await_text(".fault", "did you mean volumes?");
    let line = browser.value("textarea").lines().position(|line| line.contains("volums")).unwrap() + 1;
    assert_eq!(browser.text(".marked"), line.to_string());
    browser.look("faults");

    edit(browser, |text| text.replace("    volums: []\n", ""));
    browser.await_text(".destructive", "n2: format the blank /dev/");
    browser.look("plan");
    browser.press("Apply this plan");
    browser.fill("dialog input", "demo");
    browser.look("consent");
    browser.press("Apply");
    browser.await_text(".span.busy", "kubeadm init");
    browser.look("building");
}

fn a_failed_script_is_shown_first_and_retried(lab: &Lab, browser: &mut Browser) {
    browser.await_text("header", "demo Stuck");
    browser.await_text(".banner.bad", "n2: postKubeadmCommands[0] failed: exited with status 7 not fine help:");
    browser.press("Fleet");
    browser.await_text("tbody tr:first-child", "n2 Stuck postKubeadmCommands[0] failed");
    browser.look("fleet-in-trouble");
    browser.press("n2");
    browser.await_text("header + .banner.bad", "not fine");
    assert_eq!(browser.text("header .badge"), "Stuck");

    ["n2", "n3"].iter().for_each(|host| drop(lab.sh(host, "touch /root/fine")));
    browser.press("demo");
    browser.press("Retry");
    browser.press("Retry now");
    browser.await_text("header", "demo Ready");
    browser.await_text(".tiles", "3 of 3");
    browser.look("overview");
}

fn a_kubeconfig_works(lab: &Lab, browser: &mut Browser) {
    browser.press("Kubeconfig");
    browser.press("Download");
    lab.sh("ctl", "mkdir -p /root/.kube");
    lab.write("ctl", "/root/.kube/config", &browser.downloaded("demo.kubeconfig"));
    assert_eq!(lab.sh("ctl", "kubectl get nodes -o name | xargs"), "node/n1 node/n2 node/n3");
}

fn the_timeline_outlasts_the_controller(lab: &Lab, browser: &mut Browser) {
    let drawn = "[...document.querySelectorAll('.span')].map(own => own.className + own.title).join()";
    await_success(lab, "ctl", "slipway events | grep 'it is seen to work'");
    lab.sh("ctl", "systemctl restart slipway-controller");
    await_success(lab, "ctl", "slipway status --check");
    let before = browser.eval(drawn);
    assert!(before.as_str().unwrap().contains("span badpostKubeadmCommands[0]"), "{before}");
    browser.eval("location.reload()");
    browser.await_text("header", "demo Ready");
    eventually("it is drawn as before", || browser.eval(drawn) == before);
}

fn a_rollback_is_drawn_as_one_and_history_takes_the_edit_back(browser: &mut Browser) {
    open_tab(browser, "Manifest");
    edit(browser, |text| {
        text.replace("      replicas: 2\n", "      replicas: 2\n      kubeletExtraArgs: {no-such-flag: x}\n")
    });
    browser.press("Apply this plan");
    browser.await_text(".lane", "n2 rollback");
    browser.await_text("header", "demo Stuck");
    assert_eq!(browser.eval("document.querySelectorAll('.span.rollback').length > 0"), true);
    assert_eq!(browser.eval("document.querySelectorAll('.span.rollback ~ .span.good').length"), 0);
    browser.look("rollback");

    browser.press("History");
    browser.await_text("td", "no-such-flag");
    browser.look("history");
    browser.press("Roll back");
    browser.press("Apply this plan");
    browser.await_text("select", "Revision 3");
    browser.await_text("header", "demo Ready");
    browser.press("History");
    browser.press("Revision 1");
    browser.await_text(".span", "kubeadm init");
}

fn only_the_plan_that_was_read_is_applied(lab: &Lab, browser: &mut Browser) {
    open_tab(browser, "Manifest");
    let labelled = |value| format!("      replicas: 2\n      labels: {{by: {value}}}\n");
    edit(browser, |text| text.replace("      replicas: 2\n", &labelled("browser")));
    browser.await_text("pre.plan", "labels.by");
    lab.write(
        "ctl",
        "/root/cluster.yaml",
        &(lab.sh("ctl", "slipway get") + "\n").replace("      replicas: 2\n", &labelled("cli")),
    );
    lab.sh("ctl", crate::APPLY);
    browser.press("Apply this plan");
    browser.await_text("dialog", "has failed");
    browser.press("Close");
    browser.await_text(".banner.warn", "Another manifest has been applied");
    assert!(lab.sh("ctl", "slipway get").contains("by: cli"));
}

fn logs_snapshots_and_traffic_are_shown(lab: &Lab, browser: &mut Browser) {
    open_tab(browser, "Snapshots");
    browser.press("Take a snapshot");
    browser.await_text("tr", "just now requested");
    browser.await_text("td .badge", "Proven");
    browser.look("snapshots");

    browser.press("Traffic");
    browser.fill("[name=image]", "registry.k8s.io/busybox:lab");
    browser.press("Try pod traffic");
    browser.await_text(".banner.good", "12 of 12 checks passed");
    let _filter = lab.on_failure("n3", "nft delete table inet cut");
    lab.sh("n3", "nft add table inet cut; nft add chain inet cut pods '{ type filter hook forward priority -10; }'; nft add rule inet cut pods ip saddr 10.244.0.0/16 ip daddr 10.244.0.0/16 meta l4proto tcp drop");
    browser.press("Try pod traffic");
    browser.await_text(".banner.bad", "of 12 checks passed");
    lab.sh("n3", "nft delete table inet cut");
    let failed = browser
        .eval("[...document.querySelectorAll('.arrow.bad title')].map(own => own.textContent.split(':')[0]).join()");
    assert_eq!(failed, "n2 to n3,n3 to n1");
    browser.look("traffic");

    browser.press("n2");
    browser.fill("[name=unit]", "kubelet");
    browser.press("Read the log");
    browser.await_text(".log", "kubelet");
}

fn an_addon_is_ready_and_a_check_is_stored_and_repeated(lab: &Lab, browser: &mut Browser) {
    let own = "  addons:
    - definition:
        apiVersion: slipway.dev/v1
        kind: Addon
        metadata: {name: greeting}
        spec:
          description: One ConfigMap
          namespace: default
          objects: [{apiVersion: v1, kind: ConfigMap, metadata: {name: greeting}}]
          checks: [{get: {path: /api/v1/namespaces/default/configmaps/greeting}}]
";
    open_tab(browser, "Manifest");
    browser.press("Discard them");
    browser.await_text("header", "Revision 4.");
    edit(browser, |text| text + own);
    browser.press("Apply this plan");
    browser.await_text(".tiles", "3 of 3");
    browser.press("Add-ons");
    browser.await_text("tr", "greeting One ConfigMap Ready");

    let class = "{apiVersion: storage.k8s.io/v1, kind: StorageClass, provisioner: example.org/own,
        metadata: {name: own, annotations: {storageclass.kubernetes.io/is-default-class: 'true'}}}";
    lab.write("ctl", "/root/class.yaml", &format!("---\n{class}"));
    lab.sh("ctl", "kubectl create -f /root/class.yaml");
    browser.press("Check");
    browser.await_text("tr", "Present the cluster has its own");
    await_success(lab, "ctl", "slipway addon list | grep 'storage-class .*Present'");
    browser.look("addons");

    lab.sh("ctl", "kubectl delete storageclass own; kubectl delete configmap greeting");
    browser.await_text("tr", "greeting One ConfigMap Failed");
    await_success(lab, "ctl", "slipway addon list | grep 'storage-class .*NotInstalled'");
    lab.sh("ctl", "slipway get >/root/cluster.yaml; slipway plan -f /root/cluster.yaml --check");
    browser.press("Retry");
    browser.await_text("tr", "greeting One ConfigMap Ready");
}

fn maintain(browser: &mut Browser, script: &str) {
    browser.press("Fleet");
    browser.press("n2");
    browser.press("Maintain");
    browser.fill("dialog textarea", script);
    browser.press("Then reboot it");
    browser.press("Drain and maintain");
    browser.await_text("tbody tr:first-child", "maintenance of n2");
}

fn a_maintenance_is_held_cancelled_and_carried_out(lab: &Lab, browser: &mut Browser) {
    open_tab(browser, "Pause");
    browser.await_text(".banner", "The rollout is paused");
    maintain(browser, "echo first >>/root/maintained");
    browser.await_text("tr", "Waiting");
    browser.look("operations");
    browser.press("Cancel");
    browser.press("Cancel it");
    browser.await_text("td .badge", "Cancelled");
    browser.press("Resume");
    browser.await_text("header", "Pause ");
    maintain(browser, "echo second >>/root/maintained");
    browser.await_text("td .badge", "Done");
    assert_eq!(lab.sh("n2", "cat /root/maintained"), "second");
}

fn a_node_is_removed(lab: &Lab, browser: &mut Browser) {
    browser.press("Fleet");
    browser.press("n3");
    browser.press("Remove");
    browser.fill("[name=typed]", "n3");
    browser.press("Remove it");
    browser.await_text("tbody tr:first-child", "removal of n3");
    browser.await_text("tbody tr:first-child", "Done");
    assert_eq!(lab.sh("ctl", "kubectl get nodes -o name | xargs"), "node/n1 node/n2");
    browser.press("removal of n3");
    browser.await_text(".lane", "n3");
}
