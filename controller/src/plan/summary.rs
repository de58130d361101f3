//! A plan as operators and programs see it.

use std::{fmt, net::IpAddr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::{
    command::Format,
    values::{MountPath, Name, NodeName, Size, Version},
};

use super::{ObservedNode, Presence, VolumeLoss, machines::PlannedMachine, zones::PlannedZone};
use crate::{manifest::CONTROL_PLANE, store::records::Member};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    pub cluster: Name,
    pub creates: bool,
    /// Whether applying would change nothing.
    pub empty: bool,
    pub changed_fields: Vec<String>,
    /// The version that the cluster has, if the manifest's is another.
    pub upgrades_from: Option<Version>,
    /// Whether the cluster's own copy of the settings is brought up to date.
    pub uploads: bool,
    /// What is done to CoreDNS and kube-proxy, and which changes by hand there are not kept.
    #[serde(default)]
    pub builtin_addons: Vec<String>,
    /// Whether it lets a rollout that had stopped go on.
    pub resumes: bool,
    /// Whether what restarts anything waits for `rollout resume`.
    pub paused: bool,
    /// Only those with something to do.
    pub nodes: Vec<NodePlan>,
    /// The VMs that are made, replaced or deleted.
    pub machines: Vec<PlannedMachine>,
    pub zones: Vec<PlannedZone>,
    /// Nodes that matched a selector and were not fit.
    pub passed_over: Vec<PassedOver>,
    /// The add-ons that are installed or updated, once the control plane is up.
    pub addons: Vec<Name>,
    /// The PersistentVolumes that are lost or stranded. `apply` is refused until each is given up.
    pub volumes: Vec<VolumeLoss>,
    /// Whether scheduled snapshots are erased sooner than before, which only an administrator may order.
    pub shortens_retention: bool,
    /// How many of them are erased at once.
    pub erases_snapshots: usize,
    /// The nodes whose maintenance had stopped, and goes on.
    pub maintains: Vec<NodeName>,
    /// Whether it resets a node, deletes a VM or erases anything. `apply` then needs the digest.
    pub destroys: bool,
    /// Given back with `apply`, it makes sure that this very plan is carried out.
    pub digest: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodePlan {
    pub name: NodeName,
    pub pool: String,
    pub address: IpAddr,
    pub new: bool,
    /// Whether it is drained, taken out of the cluster and reset.
    pub leaves: bool,
    pub offline: bool,
    pub disks: Vec<PlannedDisk>,
    /// The software that it lacks, and is given.
    pub installs: Vec<String>,
    /// Volumes that were edited, and stay on the disks that they have.
    pub kept: Vec<MountPath>,
    /// Whether its Node's labels, annotations or taints change.
    pub marks: bool,
    /// Commands that are new or changed.
    pub steps: Vec<String>,
    /// Units and parts of Kubernetes that restart, if they are running.
    pub restarts: Vec<String>,
    /// Whether it waits for its turn in a rollout, and is put back if it turns unhealthy.
    pub takes_turn: bool,
    /// Whether its pods are evicted first.
    pub drains: bool,
    pub renews_certificates: bool,
    /// The step that halted, and is tried again.
    pub retries: Option<String>,
    /// What was changed on the node by hand, and is put back.
    pub drift: Vec<String>,
    /// What is no longer managed. It is left as it is.
    pub released: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PlannedDisk {
    pub mount_path: MountPath,
    pub format: Format,
    pub device: String,
    pub serial: Option<String>,
    pub size_bytes: u64,
    pub encrypted: bool,
    pub will_format: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PassedOver {
    pub node: NodeName,
    pub pool: String,
    pub reasons: Vec<String>,
}

impl Plan {
    pub fn nothing(cluster: &Name) -> Self {
        let (changed_fields, nodes, machines, zones, passed_over, addons, digest) = Default::default();
        Self {
            cluster: cluster.clone(),
            creates: false,
            empty: true,
            changed_fields,
            upgrades_from: None,
            uploads: false,
            builtin_addons: Vec::new(),
            resumes: false,
            paused: false,
            nodes,
            machines,
            zones,
            passed_over,
            addons,
            volumes: Vec::new(),
            shortens_retention: false,
            erases_snapshots: 0,
            maintains: Vec::new(),
            destroys: false,
            digest,
        }
    }
}

impl NodePlan {
    /// With nothing to do.
    pub(super) fn idle(name: &NodeName, member: &Member, node: Option<&ObservedNode>) -> Self {
        Self {
            name: name.clone(),
            pool: member.pool.clone(),
            address: member.address(),
            new: false,
            leaves: false,
            offline: node.is_some_and(|node| node.presence == Presence::Offline),
            disks: Vec::new(),
            installs: Vec::new(),
            kept: Vec::new(),
            marks: false,
            steps: Vec::new(),
            restarts: Vec::new(),
            takes_turn: false,
            drains: false,
            renews_certificates: false,
            retries: None,
            drift: Vec::new(),
            released: Vec::new(),
        }
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.empty {
            return writeln!(f, "Cluster {}: nothing to change.", self.cluster);
        }
        writeln!(f, "{} cluster {}", if self.creates { "Create" } else { "Change" }, self.cluster)?;
        self.changed_fields.iter().try_for_each(|field| writeln!(f, "  ~ {field}"))?;
        self.zones.iter().try_for_each(|zone| write!(f, "\n{zone}"))?;
        if !self.machines.is_empty() {
            writeln!(f, "\nMachines:")?;
        }
        self.machines.iter().try_for_each(|machine| write!(f, "{machine}"))?;
        self.nodes.iter().try_for_each(|node| write!(f, "\n{node}"))?;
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
        let turns = self.nodes.iter().filter(|node| node.takes_turn).count();
        let notes = [
            self.upgrades_from.as_ref().map(|old| format!("To upgrade from {old}, programs and images are fetched first, and a snapshot of etcd is taken.")),
            (turns > 0).then(|| format!("{turns} node(s) will be changed in turn: one control plane at a time, and then each pool by its maxUnavailable.")),
            self.uploads.then(|| "The cluster's copy of its settings will be brought up to date.".into()),
            (!self.builtin_addons.is_empty()).then(|| self.builtin_addons.join("\n")),
            self.resumes.then(|| "The rollout has stopped, and will go on.".into()),
            (!self.maintains.is_empty()).then(|| format!("So will the MAINTENANCE of {} node(s); `slipway node maintain --cancel` gives that up.", self.maintains.len())),
            self.shortens_retention.then(|| format!("Scheduled snapshots will be ERASED sooner, {} of them at once.", self.erases_snapshots)),
            self.paused.then(|| "The rollout is paused: no turn begins and no node leaves before `slipway rollout resume`.".into()),
        ];
        let notes: String = notes.into_iter().flatten().map(|note| format!("{note}\n")).collect();
        write!(f, "{}{notes}", if notes.is_empty() { "" } else { "\n" })?;
        let volumes = self.nodes.iter().flat_map(|node| &node.disks).filter(|disk| disk.will_format);
        match (volumes.count(), self.nodes.iter().flat_map(|node| &node.steps).any(|step| may_format(step))) {
            (0, false) => Ok(()),
            (_, true) => writeln!(f, "\nBlank disks will be formatted; see FORMAT above."),
            (count, false) => writeln!(f, "\n{count} blank disk(s) will be formatted; see FORMAT above."),
        }
    }
}

fn may_format(step: &str) -> bool {
    step.starts_with("partitions ") || step.starts_with("filesystem ")
}

impl fmt::Display for NodePlan {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let offline = match (self.offline, self.leaves) {
            (true, true) => "  (offline: it cannot be reset; if it is gone for good, `slipway node remove --dead` it)",
            (true, false) => "  (offline: it starts when it returns)",
            (false, _) => "",
        };
        let sign = if self.leaves {
            '-'
        } else if self.new {
            '+'
        } else {
            '~'
        };
        writeln!(f, "{sign} {}  {}  {}{offline}", self.name, self.pool, self.address)?;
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
        let is_shown_above = |step: &&String| {
            self.disks
                .iter()
                .map(|disk| &disk.mount_path)
                .chain(&self.kept)
                .any(|path| **step == format!("volume {path}"))
        };
        let (keys, steps): (Vec<&String>, Vec<&String>) = self
            .steps
            .iter()
            .filter(|step| {
                !is_shown_above(step)
                    && !["install", "kubernetes settings"].contains(&step.as_str())
                    && !step.ends_with("/pki/ca.crt")
            })
            .partition(|step| step.starts_with("file /etc/kubernetes/pki/"));
        if !keys.is_empty() {
            writeln!(f, "    give    the cluster's CA keys")?;
        }
        for step in steps {
            if may_format(step) {
                writeln!(f, "    FORMAT  {step}, if it is blank")
            } else {
                writeln!(f, "    do      {step}")
            }?;
        }
        if self.marks {
            writeln!(f, "    set     the Node's labels, annotations and taints")?;
        }
        self.retries.iter().try_for_each(|step| writeln!(f, "    retry   {step}"))?;
        self.drift.iter().try_for_each(|drift| writeln!(f, "    mend    {drift}"))?;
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
