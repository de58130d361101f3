//! The checks that an operator can ask for. None changes anything.

use slipway_messages::{
    command::{Command, Preflight},
    preflight,
    query::{Check, CheckName, Finding},
};

use crate::{commands::Context, doctor, facts};

/// Keeps an answer far below the size of a message.
const MAX_DAMAGED: usize = 50;

/// `commands` are those of the node's assignment, if it has one.
pub fn run(name: CheckName, context: &Context, commands: &[Command]) -> Check {
    let faults = match name {
        CheckName::Virtualization => facts::virtualization(&context.host).fault().into_iter().collect(),
        CheckName::Preflight => {
            let skew = context.controller.as_ref().and_then(|controller| controller.clock_skew());
            let mut facts = facts::gather(&context.host);
            if commands.iter().any(|command| matches!(command, Command::KubeletCertificate(_) | Command::Takeover(_))) {
                // It is meant to be a node.
                facts.kubernetes = Default::default();
            }
            let tools = vec!["ip".into(), "nft".into()];
            let damaged = context.journal.damaged().into_iter().take(MAX_DAMAGED);
            let damaged = damaged.map(|found| Finding {
                name: "Journal".into(),
                message: found.fault,
                remedy: found.remedy.into(),
            });
            let needs = Preflight { pod_network: true, tools, ..Preflight::default() };
            damaged.chain(preflight::faults(&needs, &facts, skew)).collect()
        }
        CheckName::Reboot => return doctor::examine(&context.host, commands),
        CheckName::Drift => differences(context, commands, "`slipway apply` does that"),
    };
    Check::new(name, faults)
}

pub fn differences(context: &Context, commands: &[Command], remedy: &str) -> Vec<Finding> {
    let mut pass = context.checking();
    let findings = commands.iter().filter(|command| command.is_lasting()).filter_map(|command| {
        let (message, remedy) = match pass.over(command) {
            Ok(differences) if differences.is_empty() => return None,
            Ok(differences) => (differences.join("; "), remedy.into()),
            Err(error) => (format!("{error:#}"), "fix that by hand".into()),
        };
        Some(Finding { name: command.to_string(), message, remedy })
    });
    findings.collect()
}
