//! A plan, as people read it.

use std::{
    collections::HashMap,
    fmt::{self, Write},
};

use slipway_messages::values::{Name, Size};

use super::{NodePlan, Outline, PassedOver, Plan, PolicyChange, StepKind, Undone};
use crate::{
    manifest::{CONTROL_PLANE, Cidrs},
    status::unknown_drift,
};

/// How many nodes of a group, or fields of a revision, are named.
const MAX_NAMED: usize = 10;

/// With `{:#}`, a new node's files are listed too.
impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.conditions.iter().try_for_each(|condition| writeln!(f, "warning: {condition}\n"))?;
        if let Some(why) = &self.unchecked {
            writeln!(
                f,
                "warning: the platform gave no inventory, so its settings may be wrong, and no name is checked: {why}\n"
            )?;
        }
        unknown_drift(&self.uncompared).iter().try_for_each(|why| writeln!(f, "warning: {why}\n"))?;
        if self.empty {
            return writeln!(f, "Cluster {}: nothing to change.", self.cluster);
        }
        let verb = match (self.takes_over, self.creates) {
            (true, _) => "Take over",
            (false, true) => "Create",
            (false, false) => "Change",
        };
        writeln!(f, "{verb} cluster {}", self.cluster)?;
        self.outline.iter().try_for_each(|outline| write!(f, "{outline}"))?;
        self.changes.iter().try_for_each(|change| writeln!(f, "  {change}"))?;
        if self.more_changes > 0 {
            writeln!(f, "  and {} more field(s)", self.more_changes)?;
        } else if self.changes.is_empty() {
            // Only the order of a list has changed.
            self.changed_fields.iter().try_for_each(|field| writeln!(f, "  ~ {field}"))?;
        }
        self.zones.iter().try_for_each(|zone| write!(f, "\n{zone}"))?;
        if !self.machines.is_empty() {
            writeln!(f, "\nMachines:")?;
        }
        self.machines.iter().try_for_each(|machine| write!(f, "{machine}"))?;
        write_groups(f, &self.nodes)?;
        if !self.addons.is_empty() {
            writeln!(
                f,
                "\nInstall the add-ons {}",
                self.addons.iter().map(Name::as_str).collect::<Vec<_>>().join(", ")
            )?;
        }
        if !self.passed_over.is_empty() {
            writeln!(f, "\nPassed over:")?;
        }
        self.passed_over.iter().try_for_each(|passed| writeln!(f, "{passed}"))?;
        // A long plan scrolls away, and these are what must be seen before saying yes.
        if let count @ 1.. = self.nodes.iter().filter(|node| node.leaves).count() {
            writeln!(f, "\n{count} node(s) will be drained and reset, one of each pool at a time.")?;
        }
        if !self.volumes.is_empty() {
            writeln!(f, "\nPersistentVolumes:")?;
        }
        self.volumes.iter().try_for_each(|loss| writeln!(f, "  {loss}"))?;
        if !self.workloads.is_empty() {
            writeln!(f, "\nWorkloads:")?;
        }
        self.workloads.iter().try_for_each(|forecast| writeln!(f, "  {forecast}"))?;
        self.undoes.iter().try_for_each(|undone| write!(f, "\n{undone}"))?;
        if !self.losses.is_empty() {
            writeln!(f, "\nThe manifest says otherwise, so this is NOT KEPT:")?;
        }
        self.losses.iter().try_for_each(|loss| writeln!(f, "  {loss}"))?;
        let turns = self.nodes.iter().filter(|node| node.takes_turn).count();
        let notes = [
            (!self.takeover.is_empty()).then(|| self.takeover.join("\n")),
            self.upgrades_from.as_ref().map(|old| format!("To upgrade from {old}, programs and images are fetched first, and a snapshot of etcd is taken.")),
            (turns > 0).then(|| format!("{turns} node(s) will be changed in turn: one control plane at a time, and then each pool by its maxUnavailable.")),
            (!self.moves.is_empty()).then(|| self.moves.join("\n")),
            self.routing.clone(),
            self.policy.as_ref().map(ToString::to_string),
            self.ends_pod_network.then(|| "Slipway's pod network will be REMOVED, for good. Every pod on it stops, and starts again once you have installed another.".into()),
            self.uploads.then(|| "The cluster's copy of its settings will be brought up to date.".into()),
            (!self.builtin_addons.is_empty()).then(|| self.builtin_addons.join("\n")),
            (!self.kept_programs.is_empty()).then(|| self.kept_programs.join("\n")),
            self.resumes.then(|| "The rollout has stopped, and will go on.".into()),
            (!self.maintains.is_empty()).then(|| format!("So will the MAINTENANCE of {} node(s); `slipway node maintain --cancel` gives that up.", self.maintains.len())),
            self.shortens_retention.then(|| format!("Scheduled snapshots will be ERASED sooner, {} of them at once.", self.erases_snapshots)),
            self.window_opens.map(window_note),
            self.paused.then(|| "The rollout is paused: no turn begins and no node leaves before `slipway rollout resume`.".into()),
        ];
        let notes: String = notes.into_iter().flatten().map(|note| format!("{note}\n")).collect();
        write!(f, "{}{notes}", if notes.is_empty() { "" } else { "\n" })?;
        let volumes = self.nodes.iter().flat_map(|node| &node.disks).filter(|disk| disk.will_format);
        match (volumes.count(), self.nodes.iter().any(|node| node.step_kinds.contains(&StepKind::Formats))) {
            (0, false) => Ok(()),
            (_, true) => writeln!(f, "\nBlank disks will be formatted; see FORMAT above."),
            (count, false) => writeln!(f, "\n{count} blank disk(s) will be formatted; see FORMAT above."),
        }
    }
}

pub fn window_note(opens: jiff::Timestamp) -> String {
    let opens = opens.strftime("%a %F at %H:%M UTC");
    format!(
        "Turns wait for the maintenance window, which opens on {opens}; `slipway rollout resume --now` begins them sooner."
    )
}

impl fmt::Display for Outline {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let spell = |ranges: &Cidrs| Vec::from_iter(ranges.iter().map(|range| range.to_string())).join(", ");
        writeln!(f, "  Kubernetes  {}", self.kubernetes_version)?;
        writeln!(f, "  endpoint    {}", self.endpoint.as_deref().unwrap_or("the address of its control plane"))?;
        writeln!(f, "  pods        {}\n  Services    {}", spell(&self.pod_cidr), spell(&self.service_cidr))
    }
}

impl fmt::Display for Undone {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let when = self.at.map(|time| time.strftime(" on %F at %H:%M UTC").to_string()).unwrap_or_default();
        writeln!(f, "This UNDOES what {} changed in revision {}{when}:", self.author, self.revision)?;
        self.fields.iter().take(MAX_NAMED).try_for_each(|field| writeln!(f, "  {field}"))?;
        match self.fields.len() > MAX_NAMED {
            true => writeln!(f, "  and more; see `slipway history`"),
            false => Ok(()),
        }
    }
}

impl fmt::Display for PolicyChange {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (change, effect) = if self.enforces { ("will", "begin") } else { ("will no longer", "cease") };
        write!(f, "NetworkPolicy {change} be enforced. ")?;
        match self.policies.as_deref() {
            None => write!(f, "It is not known which policies the cluster has."),
            Some([]) => write!(f, "The cluster has no policy now."),
            Some(all) => {
                write!(f, "These {effect} to apply:")?;
                all.iter().try_for_each(|policy| write!(f, "\n  {policy}"))
            }
        }
    }
}

/// Nodes that get the same share one entry.
fn write_groups(f: &mut fmt::Formatter, nodes: &[NodePlan]) -> fmt::Result {
    let (mut groups, mut places) = (Vec::<(String, Vec<&NodePlan>)>::new(), HashMap::new());
    for node in nodes {
        let mut work = String::new();
        node.write_work(&mut work, f.alternate() || !node.new)?;
        let place = *places.entry((node.sign(), &node.pool, node.offline, work.clone())).or_insert(groups.len());
        if place == groups.len() {
            groups.push((work, Vec::new()));
        }
        groups[place].1.push(node);
    }
    for (work, nodes) in groups {
        writeln!(f)?;
        // Whoever consents to a reset sees each name.
        let shown = if nodes[0].leaves { nodes.len() } else { MAX_NAMED };
        nodes.iter().take(shown).try_for_each(|node| node.write_heading(f))?;
        if nodes.len() > shown {
            writeln!(f, "  and {} more of {}; `--output json` names them", nodes.len() - shown, nodes[0].pool)?;
        }
        f.write_str(&work)?;
    }
    Ok(())
}

impl NodePlan {
    fn sign(&self) -> char {
        match (self.leaves, self.new) {
            (true, _) => '-',
            (false, true) => '+',
            (false, false) => '~',
        }
    }

    fn write_heading(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let offline = match (self.offline, self.leaves) {
            (true, true) => "  (offline: it cannot be reset; if it is gone for good, `slipway node remove --dead` it)",
            (true, false) => "  (offline: it starts when it returns)",
            (false, _) => "",
        };
        writeln!(f, "{} {}  {}  {}{offline}", self.sign(), self.name, self.pool, self.address)
    }

    fn write_work(&self, f: &mut String, lists_files: bool) -> fmt::Result {
        if self.stays {
            writeln!(f, "    keep    it in the cluster, and cancel its removal")?;
        }
        if self.leaves {
            let etcd = if self.pool == CONTROL_PLANE { "    remove  its member of etcd\n" } else { "" };
            writeln!(f, "    DRAIN   its pods\n{etcd}    RESET   it and delete its Node, keeping its volumes")?;
        }
        if self.drains {
            writeln!(f, "    DRAIN   its pods")?;
        }
        for disk in &self.disks {
            let serial = disk.serial.as_ref().map(|serial| format!(", serial {serial}")).unwrap_or_default();
            let (verb, state) = if disk.will_format { ("FORMAT ", "blank, as") } else { ("mount  ", "keeping its") };
            let inside = if disk.encrypted { " inside LUKS2" } else { "" };
            let (size, format) = (Size(disk.size_bytes).rounded(), disk.format.as_str());
            writeln!(
                f,
                "    {verb} {} ({size}{serial}), {state} {format}{inside}, at {}",
                disk.device, disk.mount_path
            )?;
        }
        if !self.installs.is_empty() {
            writeln!(f, "    install {}", self.installs.join(", "))?;
        }
        self.kept.iter().try_for_each(|path| writeln!(f, "    keep    {path} on the disk that it has"))?;
        if self.step_kinds.contains(&StepKind::GivesKeys) {
            writeln!(f, "    give    the cluster's CA keys")?;
        }
        let files = self.step_kinds.iter().filter(|kind| **kind == StepKind::File).count();
        if files > 0 && !lists_files {
            writeln!(f, "    write   {files} file(s), which --verbose lists")?;
        }
        for (step, kind) in self.steps.iter().zip(&self.step_kinds) {
            match kind {
                StepKind::Formats => writeln!(f, "    FORMAT  {step}, if it is blank")?,
                StepKind::File if !lists_files => {}
                StepKind::File | StepKind::Other => writeln!(f, "    do      {step}")?,
                StepKind::GivesKeys | StepKind::Implied => {}
            }
        }
        if self.marks {
            writeln!(f, "    set     the Node's labels, annotations and taints")?;
        }
        self.retries.iter().try_for_each(|step| writeln!(f, "    retry   {step}"))?;
        self.drift.iter().try_for_each(|drift| writeln!(f, "    fix     {drift}"))?;
        if self.renews_certificates {
            writeln!(f, "    renew   the control plane's certificates")?;
        }
        self.restarts.iter().try_for_each(|unit| writeln!(f, "    restart {unit}"))?;
        self.released.iter().try_for_each(|step| writeln!(f, "    leave   {step} as it is, no longer managed"))
    }
}

impl fmt::Display for PassedOver {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let lines: Vec<String> =
            self.reasons.iter().map(|reason| format!("  {}: {}", self.node, reason.replace('\n', "\n    "))).collect();
        f.write_str(&lines.join("\n"))
    }
}
