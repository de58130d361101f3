//! Which files have their variables filled, and what is said of those that reach a node.

use crate::{EXAMPLE, KEYS, edited, slipway};

const ENVIRONMENT: [(&str, &str); 4] =
    [KEYS[0], KEYS[1], ("HOME", "/home/hunter2"), ("HTTPS_PROXY", "http://me:hunter2@proxy")];
const SCRIPT: &str = "echo $$ ${HOME} ${HTTPS_PROXY:-none} ${args[0]}";

/// The example as `clusterctl generate` would print it.
fn finished() -> String {
    let values = [
        ("${CLUSTER_NAME:=shop}", "shop"),
        ("${KUBERNETES_VERSION:=v1.34.3}", "v1.34.3"),
        ("${HCS_ACCESS_KEY}", "access"),
        ("${HCS_SECRET_KEY}", "se${cret"),
    ];
    values.iter().fold(EXAMPLE.into(), |text: String, (variable, value)| text.replace(variable, value))
}

fn with_workers(text: &str, more: &str) -> String {
    edited(text, &[("      files:\n", &format!("{more}\n      files:\n"))])
}

fn named(stderr: &str) -> Vec<&str> {
    let notes = stderr.lines().filter(|line| line.contains("goes into a script or a file"));
    notes.filter_map(|line| line.strip_prefix("note: c.yaml:")?.split(" goes into").next()).collect()
}

#[test]
fn a_file_that_is_no_template_is_taken_literally() {
    let text = with_workers(&finished(), &format!("      preKubeadmCommands: ['{SCRIPT}']"));
    let others = "# ${HOME}\n---\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: c}\ndata: {run: '${HOME}'}\n";
    let ran = slipway(&["convert"], text.replace("A worker of shop", "${HOME}") + others, &ENVIRONMENT).ok();
    assert!(ran.stdout.contains(SCRIPT) && ran.stdout.contains("${HOME}."), "{}", ran.stdout);
    assert!(ran.stderr.contains("it is no template, and each ${...} stays as it is written"), "{}", ran.stderr);

    let text = with_workers(&finished(), "      preKubeadmCommands: ['echo $$']");
    assert!(slipway(&["convert"], text, &[]).ok().stdout.contains("echo $$"));
}

#[test]
fn a_script_in_a_secret_makes_no_template() {
    let file = "      files:\n        - {path: /run.sh, contentFrom: {secret: {name: hcs, key: run}}}\n";
    let text = edited(&finished(), &[("      files:\n", file), ("stringData:\n", "stringData:\n  run: ${UNSET}\n")]);
    slipway(&["validate"], text, &[]).ok();
}

#[test]
fn one_variable_in_a_setting_makes_a_template() {
    let text = edited(&finished(), &[("se${cret", "${HCS_SECRET_KEY}")]);
    assert!(slipway(&["validate"], text, &[]).errors()[0].contains("${HCS_SECRET_KEY}: this variable is not set"));
}

#[test]
fn a_template_names_each_variable_that_goes_into_a_script_or_a_file() {
    let scripts = "      preKubeadmCommands:\n        - ${HOME}/run ${HOME} $${KEPT}\n        - |\n          \
                   true\n          curl -x ${UNSET:=${HTTPS_PROXY}}\n      ${MORE}";
    let file = "      files:\n        - {path: /key, contentFrom: {secret: {name: hcs, key: secretKey}}}\n";
    let text = edited(&with_workers(EXAMPLE, scripts), &[("      files:\n", file)]);
    let more = [("MORE", "postKubeadmCommands: [echo hunter2]")];
    let expected = [
        "18:14: ${HCS_SECRET_KEY}: its value in your environment",
        "99:11: ${HOME}: its value in your environment",
        "102:19: ${UNSET}: its default",
        "102:19: ${HTTPS_PROXY}: its value in your environment",
        "103:7: ${MORE}: its value in your environment",
        "108:25: ${CLUSTER_NAME}: its default",
    ];
    assert_eq!(named(&slipway(&["validate"], text, &[&ENVIRONMENT[..], &more].concat()).ok().stderr), expected);
}

#[test]
fn a_variable_that_an_addon_takes_is_named() {
    let manifest = include_str!("../../../examples/minimal.yaml").to_owned() + "  addons: [{name: hetzner-ccm}]\n";
    let said = slipway(&["validate"], manifest, &[("HCLOUD_TOKEN", "hunter2")]).ok().stderr;
    assert!(
        said.contains("note: the add-on hetzner-ccm takes its secret token from the variable HCLOUD_TOKEN"),
        "{said}"
    );
}
