//! `facts`, `check` and `apply`, through the built agent, under a root directory.

use std::{
    fs,
    io::Write,
    os::unix::fs::{MetadataExt, symlink},
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::{Value, json};

struct Root(tempfile::TempDir);

struct Ran {
    code: i32,
    stdout: String,
    stderr: String,
}

impl Root {
    fn new() -> Self {
        let root = Self(tempfile::tempdir().unwrap());
        fs::create_dir(root.path("")).unwrap();
        root
    }

    fn path(&self, inside: &str) -> PathBuf {
        self.0.path().join("root").join(inside)
    }

    fn write(&self, inside: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(inside).parent().unwrap()).unwrap();
        fs::write(self.path(inside), contents).unwrap();
    }

    fn read(&self, inside: &str) -> String {
        fs::read_to_string(self.path(inside)).unwrap()
    }

    fn run(&self, arguments: &[&str]) -> Ran {
        let mut command = Command::new(env!("CARGO_BIN_EXE_slipway-agent"));
        let output = command.current_dir(self.0.path()).args(arguments).args(["--root", "root"]).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Ran { code: output.status.code().unwrap(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }

    fn json(&self, arguments: &[&str]) -> (i32, Value) {
        let ran = self.run(&[arguments, &["-o", "json"]].concat());
        (ran.code, serde_json::from_str(&ran.stdout).expect(&ran.stderr))
    }

    fn apply(&self, input: impl ToString, flags: &[&str]) -> Ran {
        fs::write(self.0.path().join("input"), input.to_string()).unwrap();
        self.run(&[&["apply", "input"], flags].concat())
    }

    /// Applies twice, and requires that the second time changes nothing.
    fn converge(&self, input: impl ToString) {
        let first = self.apply(input.to_string(), &[]);
        assert_eq!(first.code, 0, "{}", first.stderr);
        let second = self.apply(input, &[]);
        assert!(second.stdout.ends_with("Nothing to change.\n"), "{}{}", second.stdout, second.stderr);
    }
}

fn ignition(storage: Value) -> Value {
    json!({"ignition": {"version": "3.4.0"}, "storage": storage})
}

fn corpus(part: &str) -> Option<PathBuf> {
    let corpus = std::env::var_os("SLIPWAY_CORPUS").map(|corpus| Path::new(&corpus).join(part));
    if corpus.is_none() {
        // The test harness would swallow `eprintln!`.
        writeln!(std::io::stderr(), "SKIPPED: the {part} corpus, since SLIPWAY_CORPUS is not set").ok();
    }
    corpus
}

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

#[test]
fn applies_ignition_files_directories_links_and_units() {
    let root = Root::new();
    let mut config = ignition(json!({
        "directories": [{"path": "/opt/d", "mode": 448}],
        "files": [{"path": "/opt/d/f", "mode": 416, "contents": {"source": "data:,a"}, "append": [{"source": "data:,b"}]}],
        "links": [{"path": "/soft", "target": "/opt/d/f"}, {"path": "/hard", "target": "/opt/d/f", "hard": true}],
    }));
    let unit = json!({"name": "a.service", "enabled": true, "contents": "[Install]\nWantedBy=multi-user.target\n", "dropins": [{"name": "x.conf", "contents": "x"}]});
    config["systemd"] = json!({"units": [unit, {"name": "b.service", "mask": true}]});

    assert!(root.apply(&config, &["--dry-run"]).stdout.contains("file /opt/d/f: would create /opt/d/f"));
    assert_eq!(fs::read_dir(root.path("")).unwrap().count(), 0, "a dry run writes nothing");
    root.converge(&config);

    let mode = |path| fs::metadata(root.path(path)).unwrap().mode() & 0o7777;
    assert_eq!((root.read("hard"), mode("opt/d/f"), mode("opt/d"), mode("opt")), ("ab".into(), 0o640, 0o700, 0o755));
    let target = |path| fs::read_link(root.path(path)).unwrap();
    let targets =
        ["soft", "etc/systemd/system/b.service", "etc/systemd/system/multi-user.target.wants/a.service"].map(target);
    assert_eq!(targets, ["/opt/d/f", "/dev/null", "/etc/systemd/system/a.service"].map(PathBuf::from));
    assert_eq!(root.read("etc/systemd/system/a.service.d/x.conf"), "x");
}

#[test]
fn appends_to_the_original_however_often_it_is_applied_or_edited() {
    let root = Root::new();
    root.write("etc/hosts", "original\n");
    for line in ["first", "second"] {
        root.converge(ignition(
            json!({"files": [{"path": "/etc/hosts", "append": [{"source": format!("data:,{line}")}]}]}),
        ));
        assert_eq!(root.read("etc/hosts"), format!("original\n{line}"));
    }
}

#[test]
fn overwrite_matters_only_when_a_path_is_taken_over_and_a_refusal_changes_nothing() {
    let root = Root::new();
    root.write("theirs", "kept");
    root.write("full/file", "kept");
    let file = |path: &str| json!({"path": path, "contents": {"source": "data:,ours"}});
    let over_a_directory = json!({"path": "/full", "overwrite": true, "contents": {"source": "data:,"}});
    let ran = root.apply(ignition(json!({"files": [file("/ours"), file("/theirs"), over_a_directory]})), &[]);
    assert!(
        ran.code == 1 && ran.stderr.contains("/theirs is already there") && ran.stderr.contains("/full is a directory"),
        "{}",
        ran.stderr
    );
    assert!(!root.path("ours").exists() && root.read("theirs") == "kept");

    let config = ignition(json!({"files": [file("/ours")]}));
    root.converge(&config);
    root.write("ours", "edited by hand");
    root.converge(&config);
    assert_eq!(root.read("ours"), "ours");
}

#[test]
fn nothing_is_written_outside_the_root() {
    let root = Root::new();
    let outside = root.0.path().join("outside");
    fs::create_dir(&outside).unwrap();
    fs::create_dir_all(root.path("etc/systemd/system")).unwrap();
    symlink(&outside, root.path("etc/systemd/system/multi-user.target.wants")).unwrap();
    symlink("../outside", root.path("up")).unwrap();
    for command in [
        json!({"type": "file", "path": "/up/f", "contents": "x"}),
        json!({"type": "file", "path": "/../outside/f", "contents": "x"}),
        json!({"type": "directory", "path": "/up/d"}),
        json!({"type": "unit", "name": "a.service", "enabled": true, "contents": "[Install]\nWantedBy=multi-user.target"}),
    ] {
        assert_ne!(root.apply(json!([command]), &[]).code, 0, "{command}");
    }
    assert_eq!(fs::read_dir(outside).unwrap().count(), 0);
}

#[test]
fn turns_swap_off_and_sets_the_kernel_for_the_next_boot() {
    let root = Root::new();
    root.write("etc/fstab", "/dev/vda1 / ext4 defaults 0 1\n/swapfile\tnone swap sw 0 0");
    root.converge("- {type: swapOff}\n- {type: sysctl, settings: {vm.swappiness: 0}}\n- {type: kernelModules, modules: [br-netfilter]}");
    assert_eq!(
        root.read("etc/fstab"),
        "/dev/vda1 / ext4 defaults 0 1\n# Disabled by Slipway: /swapfile\tnone swap sw 0 0\n"
    );
    assert_eq!(fs::read_link(root.path("etc/systemd/system/swap.target")).unwrap(), Path::new("/dev/null"));
    assert_eq!(
        [root.read("etc/sysctl.d/zz-slipway.conf"), root.read("etc/modules-load.d/slipway.conf")],
        ["vm.swappiness = 0\n", "br_netfilter\n"]
    );
}

#[test]
fn formats_nothing_under_a_root() {
    let root = Root::new();
    let ran =
        root.apply("- {type: file, path: /a}\n- {type: volume, mountPath: /data, format: xfs, disk: {size: 1Gi}}", &[]);
    assert!(ran.code == 1 && ran.stderr.contains("nothing is formatted or mounted under --root"), "{}", ran.stderr);
    assert!(!root.path("a").exists());
}

#[test]
fn bad_input_exits_2_with_file_line_and_cause() {
    let ran = Root::new()
        .apply("{\n \"ignition\": {\"version\": \"3.4.0\"},\n \"storage\": {\"files\": [{\"path\": \"a\"}]}}", &[]);
    assert_eq!(
        (ran.code, ran.stderr.as_str()),
        (2, "error: input:3:25: storage.files[0].path: \"a\" is not an absolute path\n")
    );
}

#[test]
fn applies_or_refuses_by_name_every_ignition_of_the_corpus() {
    let Some(corpus) = corpus("ignition") else { return };
    let mut applied = 0;
    for file in fs::read_dir(corpus)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().is_some_and(|end| end == "ign"))
    {
        let (root, text) = (Root::new(), fs::read_to_string(&file).unwrap());
        let ran = root.apply(&text, &[]);
        if ran.code == 0 {
            root.converge(text);
            applied += 1;
        } else {
            assert!(
                ran.code == 2 && ["not supported", "running system"].iter().any(|why| ran.stderr.contains(why)),
                "{file:?}: {}",
                ran.stderr
            );
            assert_eq!(fs::read_dir(root.path("")).unwrap().count(), 0, "{file:?}");
        }
    }
    assert!(applied > 0);
}
