//! `facts` and `check`.

use std::fs;

use serde_json::json;

use crate::{Root, corpus};

#[test]
fn judges_every_cpuinfo_of_the_corpus() {
    let Some(corpus) = corpus("cpuinfo") else { return };
    let expected = fs::read_to_string(corpus.join("EXPECTED.tsv")).unwrap();
    assert!(expected.lines().count() > 1);
    for row in expected.lines().skip(1) {
        let [file, _, flag, guest, support, _, cpus] = row.split('\t').collect::<Vec<_>>()[..] else { panic!("{row}") };
        let root = Root::new();
        root.write("proc/cpuinfo", fs::read(corpus.join(file)).unwrap());
        let (code, found) = root.json(&["check", "virtualization"]);
        let flag = json!(Some(flag).filter(|flag| !["none", "n/a"].contains(flag)));
        assert_eq!(
            [&found["cpuFlag"], &found["guest"], &found["cpuSupport"]],
            [&flag, &json!(guest), &json!(support)],
            "{file}"
        );
        assert_eq!((code, found["verdict"] == "unknown"), (1, support == "unknown"), "{file}");
        assert_eq!(root.json(&["facts"]).1["cpus"].to_string(), cpus, "{file}");

        root.write("dev/kvm", "");
        assert_eq!(root.run(&["check", "virtualization"]).code, i32::from(support == "no"), "{file}");
    }
}

#[test]
fn the_virtualization_check_passes_only_when_kvm_is_usable() {
    let root = Root::new();
    root.write("proc/cpuinfo", "processor : 0\nflags : fpu hypervisor\nvmx flags : vmx\n");
    let ran = root.run(&["check", "virtualization"]);
    assert!(ran.code == 1 && ran.stdout.contains("turn on nested virtualization"), "{}", ran.stdout);

    root.write("proc/cpuinfo", "processor : 0\nflags : fpu svm hypervisor\n");
    let ran = root.run(&["check", "virtualization"]);
    assert!(ran.code == 1 && ran.stdout.contains("modprobe kvm_amd"), "{}", ran.stdout);

    root.write("dev/kvm", "");
    root.write("sys/module/kvm_amd/parameters/nested", "0\n");
    let (code, found) = root.json(&["check", "virtualization"]);
    assert_eq!((code, &found["nested"], &found["allowsNesting"]), (0, &json!("yes"), &json!("no")));
}

#[test]
fn reads_facts_from_under_the_root() {
    let root = Root::new();
    root.write("etc/os-release", "ID=debian\nVERSION_ID=\"13\"\nPRETTY_NAME=\"Debian 13\"\n");
    root.write("proc/meminfo", "MemTotal:  2048 kB\nSwapTotal: 1024 kB\n");
    root.write("sys/fs/cgroup/cgroup.controllers", "cpu");
    root.write("sys/class/dmi/id/product_uuid", "AB-CD\n");
    root.write("proc/self/mountinfo", "30 1 254:1 / / rw - ext4 /dev/vda1 rw\n31 30 0:5 / /run rw - tmpfs tmpfs rw\n");
    let (_, facts) = root.json(&["facts"]);
    assert_eq!(facts["os"], json!({"id": "debian", "version": "13", "name": "Debian 13"}));
    let found = ["memoryBytes", "swapBytes", "cgroupVersion", "productUuid", "disks"].map(|key| facts[key].clone());
    assert_eq!(found, [json!(2 << 20), json!(1 << 20), json!(2), json!("ab-cd"), json!([])]);
    assert_eq!(facts["mounts"], json!([{"path": "/", "source": "/dev/vda1", "format": "ext4"}]));
}

#[test]
fn preflight_names_all_that_a_bare_machine_lacks() {
    let (code, found) = Root::new().json(&["check", "preflight"]);
    let names: Vec<&str> =
        found["faults"].as_array().unwrap().iter().map(|fault| fault["name"].as_str().unwrap()).collect();
    let expected =
        ["Systemd", "Cgroups", "Kubeadm", "Kubelet", "Containerd", "CNIPlugins", "FileExisting-ip", "FileExisting-nft"];
    assert_eq!((code, &names[..]), (1, &expected[..]));
}
