//! Lets pods' traffic through the machine's own firewalls.
//!
//! A packet must pass every chain on the forward hook, so a table of our own cannot undo another's drop. The rules go
//! into that chain itself, and as late as they can: what an administrator or a network policy refuses stays refused.

use anyhow::Result;
use ipnet::IpNet;
use serde_json::Value;

use super::{Host, Program};

const COMMENT: &str = "slipway-pods";

/// A chain on the forward hook.
enum Chain {
    /// FORWARD in the table `filter`, through this program.
    Iptables(&'static str),
    Nftables {
        family: String,
        table: String,
        name: String,
    },
}

/// What matters of a rule.
struct Rule {
    /// Its number in iptables, or its handle in nftables.
    place: u64,
    /// As iptables lists it, after the chain's name.
    text: String,
    is_ours: bool,
    accepts: bool,
    refuses_all: bool,
}

fn nft_objects(what: &[&str], kind: &str) -> Result<Vec<Value>> {
    let listed: Value = serde_json::from_str(&Program::new("nft", [&["--json", "list"], what].concat()).run()?)?;
    Ok(listed["nftables"].as_array().into_iter().flatten().filter_map(|object| object.get(kind).cloned()).collect())
}

fn iptables_rules(listing: &str) -> Vec<Rule> {
    let rules = listing.lines().filter_map(|line| line.strip_prefix("-A FORWARD "));
    let rules = rules.zip(1..).map(|(rule, place)| Rule {
        place,
        text: rule.into(),
        is_ours: rule.ends_with(&format!("--comment {COMMENT} -j ACCEPT")),
        accepts: rule.ends_with("-j ACCEPT"),
        refuses_all: ["-j DROP", "-j REJECT"].iter().any(|verdict| rule.starts_with(verdict)),
    });
    rules.collect()
}

fn nftables_rule(rule: &Value) -> Rule {
    let statements = || rule["expr"].as_array().into_iter().flatten();
    let is_one_of = |statement: &Value, kinds: &[&str]| kinds.iter().any(|kind| statement.get(kind).is_some());
    Rule {
        place: rule["handle"].as_u64().unwrap_or_default(),
        text: String::new(),
        is_ours: rule["comment"] == COMMENT,
        accepts: statements().any(|statement| is_one_of(statement, &["accept"])),
        refuses_all: statements().any(|statement| is_one_of(statement, &["drop", "reject"]))
            && statements().all(|statement| is_one_of(statement, &["drop", "reject", "counter", "log"])),
    }
}

fn words(line: &str) -> Vec<String> {
    line.split(' ').map(Into::into).collect()
}

impl Chain {
    fn sees(&self, pods: &IpNet) -> bool {
        match self {
            Self::Iptables(program) => program.starts_with("ip6") == pods.addr().is_ipv6(),
            Self::Nftables { family, .. } => family == "inet" || (family == "ip6") == pods.addr().is_ipv6(),
        }
    }

    /// Whether its policy is to drop, and its rules.
    fn read(&self) -> Result<(bool, Vec<Rule>)> {
        match self {
            Self::Iptables(program) => {
                let listing = Program::new(program, ["--wait", "--list-rules", "FORWARD"]).run()?;
                Ok((listing.lines().any(|line| line == "-P FORWARD DROP"), iptables_rules(&listing)))
            }
            Self::Nftables { family, table, name } => {
                let [chains, rules] = ["chain", "rule"].map(|kind| nft_objects(&["chain", family, table, name], kind));
                Ok((chains?.iter().any(|chain| chain["policy"] == "drop"), rules?.iter().map(nftables_rule).collect()))
            }
        }
    }

    /// The commands that accept all from and to the pods, before the rule at this place or else at the end.
    fn accepting(&self, pod_cidrs: &[IpNet], before: Option<u64>) -> Vec<Vec<String>> {
        let seen = pod_cidrs.iter().filter(|pods| self.sees(pods));
        let commands = seen.flat_map(|pods| ["s", "d"].map(|side| (pods, side))).map(|(pods, side)| match self {
            Self::Iptables(program) => {
                let place = before.map_or("-A FORWARD".into(), |number| format!("-I FORWARD {number}"));
                words(&format!("{program} --wait {place} -{side} {pods} -m comment --comment {COMMENT} -j ACCEPT"))
            }
            Self::Nftables { family, table, name } => {
                let ip = if pods.addr().is_ipv4() { "ip" } else { "ip6" };
                let (verb, place) =
                    before.map_or(("add", String::new()), |handle| ("insert", format!("position {handle} ")));
                words(&format!(
                    "nft {verb} rule {family} {table} {name} {place}{ip} {side}addr {pods} accept comment {COMMENT}"
                ))
            }
        });
        commands.collect()
    }

    fn remove(&self, rules: &[Rule]) -> Result<()> {
        for rule in rules.iter().filter(|rule| rule.is_ours) {
            match self {
                // Never by its number, which is another's as soon as some program inserts a rule.
                Self::Iptables(program) => Program::new(program, words(&format!("--wait -D FORWARD {}", rule.text))),
                Self::Nftables { family, table, name } => {
                    Program::new("nft", ["delete", "rule", family, table, name, "handle", &rule.place.to_string()])
                }
            }
            .run()?;
        }
        Ok(())
    }

    /// Gives the commands that do the same when the chain is made anew at boot, as far as that can be said ahead.
    fn admit(&self, pod_cidrs: &[IpNet]) -> Result<Vec<Vec<String>>> {
        let (drops, rules) = self.read()?;
        let end = rules.iter().position(|rule| rule.refuses_all);
        if !drops && end.is_none() {
            return Ok(Vec::new());
        }
        let wanted = self.accepting(pod_cidrs, None);
        // They move behind a rule that was added after them, unless that only accepts too.
        let last = rules[..end.unwrap_or(rules.len())].iter().rev().take_while(|rule| rule.accepts);
        let in_place = last.filter(|rule| rule.is_ours).count();
        if in_place != wanted.len() || rules.iter().filter(|rule| rule.is_ours).count() != in_place {
            self.remove(&rules)?;
            let before = self.read()?.1.iter().find(|rule| rule.refuses_all).map(|rule| rule.place);
            for command in self.accepting(pod_cidrs, before) {
                Program::new(&command[0], &command[1..]).run()?;
            }
        }
        Ok(if end.is_none() { wanted } else { Vec::new() })
    }
}

impl Host {
    /// Each is asked only if it is in use, since asking would make it so.
    fn legacy_iptables_in_use(&self) -> impl Iterator<Item = &'static str> {
        let all = [("ip_tables_names", "iptables-legacy"), ("ip6_tables_names", "ip6tables-legacy")].into_iter();
        all.filter_map(|(tables, program)| {
            let is_in_use = self.text(format!("/proc/net/{tables}")).is_some_and(|names| names.contains("filter"));
            (is_in_use && self.has_program(program)).then_some(program)
        })
    }

    /// The programs that have a table `filter`, and can read it.
    pub fn iptables_in_use(&self) -> Result<Vec<&'static str>> {
        let chains = self.forward_chains()?.into_iter();
        Ok(chains.filter_map(|chain| if let Chain::Iptables(program) = chain { Some(program) } else { None }).collect())
    }

    fn forward_chains(&self) -> Result<Vec<Chain>> {
        let mut chains = Vec::from_iter(self.legacy_iptables_in_use().map(Chain::Iptables));
        for chain in nft_objects(&["chains"], "chain")? {
            let [family, table, name] = ["family", "table", "name"].map(|key| chain[key].as_str().unwrap_or_default());
            // The names go into a command of nft's own language, and into a unit.
            let is_plain = |name: &str| name.bytes().all(|b| b.is_ascii_alphanumeric() || b"_-.".contains(&b));
            let iptables = Chain::Iptables(if family == "ip" { "iptables-nft" } else { "ip6tables-nft" });
            chains.extend(match (family, table, name) {
                _ if chain["hook"] != "forward" || chain["type"] != "filter" => None,
                // iptables may no longer read its own table once nft has written to it, so it is asked first.
                ("ip" | "ip6", "filter", "FORWARD") if iptables.read().is_ok() => Some(iptables),
                // Nothing else may write to it. The plan says what to tell firewalld itself.
                (_, "firewalld", _) => None,
                // Its chains refuse single Services.
                (_, "kube-proxy", _) => None,
                ("ip" | "ip6" | "inet", ..) if is_plain(table) && is_plain(name) => {
                    Some(Chain::Nftables { family: family.into(), table: table.into(), name: name.into() })
                }
                _ => None,
            });
        }
        Ok(chains)
    }

    /// Gives the commands for the next boot. Each chain is tried, whatever comes of the others.
    pub fn admit_pod_traffic(&self, pod_cidrs: &[IpNet]) -> Result<Vec<Vec<String>>> {
        let chains = self.forward_chains()?.into_iter().filter(|chain| pod_cidrs.iter().any(|pods| chain.sees(pods)));
        let results: Vec<_> = chains.map(|chain| chain.admit(pod_cidrs)).collect();
        Ok(results.into_iter().collect::<Result<Vec<_>>>()?.concat())
    }

    /// Takes away all that [`Host::admit_pod_traffic`] has added.
    pub fn stop_admitting_pod_traffic(&self) -> Result<()> {
        let results: Vec<_> = self.forward_chains()?.iter().map(|chain| chain.remove(&chain.read()?.1)).collect();
        results.into_iter().collect()
    }

    /// Whether a chain of nftables drops by default what comes for this machine.
    pub fn drops_input(&self) -> Result<bool> {
        Ok(nft_objects(&["chains"], "chain")?.iter().any(|chain| chain["hook"] == "input" && chain["policy"] == "drop"))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_rule_with_no_condition_refuses_all() {
        let listing = "-P FORWARD ACCEPT\n-A FORWARD -s 192.0.2.0/24 -j DROP\n-A FORWARD -j REJECT --reject-with icmp-host-prohibited";
        let found: Vec<_> = iptables_rules(listing).iter().map(|rule| (rule.place, rule.refuses_all)).collect();
        assert_eq!(found, [(1, false), (2, true)]);

        let all = json!({"handle": 2, "expr": [{"counter": {}}, {"log": null}, {"reject": {}}]});
        let some = json!({"handle": 3, "expr": [{"match": {}}, {"drop": null}]});
        assert_eq!([all, some].map(|rule| nftables_rule(&rule).refuses_all), [true, false]);
    }
}
