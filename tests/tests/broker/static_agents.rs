//! The agents of the packages, as a controller hands them out. It makes two release builds.

use std::{fs, process::Command};

use slipway_tests::{Ran, built, repository};

use crate::http;

/// The agent starts itself for a script, so the kernel must know what runs it. Linux 6.7 lets a user namespace have its own word on that.
const EMULATED: &str = r#"mkdir -p formats; mount -t binfmt_misc none formats
printf %s ":arm64:M:18:\xb7\x00::$(command -v qemu-aarch64):" >formats/register
exec "$@""#;

#[test]
#[ignore = "long"]
fn both_are_static_and_join_and_the_arm64_one_answers_under_qemu() {
    Ran::of(&mut Command::new(repository().join("scripts/agents")), "").ok();
    let site = http::start();
    fs::write(site.path("emulated"), EMULATED).unwrap();
    fs::create_dir(site.directory().join("agents")).unwrap();
    for (architecture, machine, emulator) in
        [("amd64", "x86_64", ""), ("arm64", "aarch64", "unshare -Urm sh -e emulated")]
    {
        let name = format!("agents/slipway-agent-{architecture}");
        fs::copy(built().with_file_name(&name), site.directory().join(&name)).unwrap();
        let line = site.slipway(&["token", "create"]).ok();
        let case = line.split_once(&format!("{machine}) ")).expect("the line knows that machine").1;
        let sum = case.split(|c: char| !c.is_ascii_hexdigit()).find(|word| word.len() == 64).unwrap();
        let url = format!("https://127.0.0.1:{}/agent/{sum}", site.port + 1);
        site.shell(&format!("curl -sf --noproxy '*' --cacert \"$SLIPWAY_DIR/ca.crt\" -o {machine} {url}")).wait().ok();
        site.shell(&format!("chmod +x {machine}")).wait().ok();
        let headers = site.shell(&format!("readelf --program-headers {machine}")).wait().ok();
        assert!(headers.contains("LOAD") && !headers.contains("INTERP"), "{headers}");

        fs::write(site.path("token"), site.token(&[])).unwrap();
        let agent = format!("{emulator} ./{machine}");
        site.shell(&format!("{agent} join - --no-service --dir {architecture} --name {architecture} <token"))
            .wait()
            .ok();
        let _running = site.shell(&format!("{agent} run --dir {architecture}"));
        site.await_online(architecture);
        let shown = site.slipway(&["node", "show", architecture, "-o", "json"]).json();
        assert_eq!(shown["facts"]["architecture"], machine);
        assert!(site.slipway(&["run", "-n", architecture, "echo $((6 * 7))"]).ok().contains("42"));
    }
}
