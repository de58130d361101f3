//! The agent's part in the add-on `network-policy`, whose engine is kube-router.

use anyhow::Result;
use slipway_messages::paths;

use crate::host::{Host, Program};

const OWN_CHAINS: [&str; 3] = ["KUBE-ROUTER-", "KUBE-POD-FW-", "KUBE-NWPLCY-"];
const TAIL: &str = "KUBE-NWPLCY-TAIL";
const OWN_COMMENT: &str = "explicitly ACCEPT traffic that comply to network policies";

/// kube-router puts itself first in INPUT, FORWARD and OUTPUT. There it marks each packet of a pod that no policy refuses,
/// and then accepts what is marked, so none would meet the machine's own rules. Without the mark they go on to those.
pub fn let_other_rules_apply(host: &Host) -> Result<()> {
    if !host.exists(paths::NETWORK_POLICY_MARK) {
        return Ok(());
    }
    for program in host.iptables_in_use()? {
        // There is no such chain before it has started, nor in a family that the cluster lacks.
        let Ok(listing) = Program::new(program, ["--wait", "--list-rules", TAIL]).run() else { continue };
        let mut rules = listing.lines().filter_map(|line| line.strip_prefix("-A "));
        if let Some(accepting) = rules.find(|rule| rule.ends_with("-j ACCEPT")) {
            // In its place, since kube-router counts that chain's rules.
            let change = format!("*filter\n-D {accepting}\n-A {TAIL} -j MARK --set-xmark 0x0/0x20000\nCOMMIT\n");
            Program::new(format!("{program}-restore"), ["--wait", "--noflush"]).input(change).run()?;
        }
    }
    Ok(())
}

/// The rules that it leaves in the kernel name pods by address, and would go on refusing whatever gets those next. Says
/// whether they are gone: while kube-router runs, it would only write them again.
pub fn remove_rules(host: &Host) -> Result<bool> {
    if !host.exists(paths::NETWORK_POLICY_MARK) {
        return Ok(true);
    } else if host.has_process_named("kube-router") {
        return Ok(false);
    }
    for program in host.iptables_in_use()? {
        let removal = removal(&Program::new(format!("{program}-save"), ["--table", "filter"]).run()?);
        Program::new(format!("{program}-restore"), ["--wait", "--noflush"]).input(removal).run()?;
    }
    host.remove_tree(paths::NETWORK_POLICY_MARK).map(|()| true)
}

/// The input for `iptables-restore` that deletes kube-router's part of this listing, and nothing else.
fn removal(saved: &str) -> String {
    let is_own = |chain: &str| OWN_CHAINS.iter().any(|start| chain.starts_with(start));
    let rules = saved.lines().filter_map(|line| line.strip_prefix("-A ")).filter(|rule| !is_own(rule));
    let rules = rules.filter(|rule| rule.contains(OWN_COMMENT) || rule.rsplit(" -j ").next().is_some_and(is_own));
    let chains =
        || saved.lines().filter_map(|line| line.strip_prefix(':')?.split(' ').next()).filter(|name| is_own(name));
    let lines = rules
        .map(|rule| format!("-D {rule}\n"))
        .chain(chains().map(|chain| format!("-F {chain}\n")))
        .chain(chains().map(|chain| format!("-X {chain}\n")));
    format!("*filter\n{}COMMIT\n", lines.collect::<String>())
}

#[test]
fn only_kube_routers_chains_and_the_jumps_to_them_are_removed() {
    let saved = "*filter\n:FORWARD DROP [0:0]\n:KUBE-FORWARD - [0:0]\n:KUBE-ROUTER-FORWARD - [0:0]\n\
        -A FORWARD -j KUBE-ROUTER-FORWARD\n-A FORWARD -j KUBE-FORWARD\n-A KUBE-ROUTER-FORWARD -j KUBE-POD-FW-A\nCOMMIT\n";
    let wanted = "*filter\n-D FORWARD -j KUBE-ROUTER-FORWARD\n-F KUBE-ROUTER-FORWARD\n-X KUBE-ROUTER-FORWARD\nCOMMIT\n";
    assert_eq!(removal(saved), wanted);
}
