//! A member's list of commands.

use std::borrow::Cow;

use slipway_messages::{
    command::{
        Command, EtcdUnpack, Health, Hostname, KernelModules, KubeadmReset, Network, Preflight, Reboot, Shell, SwapOff,
        Sysctl, Unit, Volume,
    },
    paths,
    userdata::ntp_commands,
    values::{CommandId, NodeName, Secret, digest},
};
use slipway_model::{
    manifest::{Plugin, Pool, Spec, userdata::Part},
    records::{Cluster, Maintenance, Member, Origin, Stage},
};

use super::{hardening, keys, kubeadm, pod_network, software, stamps::stamps, userdata, vip};
use crate::{recovery::restore, takeover};

pub const KUBEADM_STEP: &str = "kubeadm";
/// The name of the script of a maintenance.
pub const MAINTENANCE: &str = "maintenance";

/// The six that a kubelet with `protectKernelDefaults` refuses to start without, and what Services need.
const SYSCTLS: [(&str, &str); 9] = [
    ("vm.overcommit_memory", "1"),
    ("vm.panic_on_oom", "0"),
    ("kernel.panic", "10"),
    ("kernel.panic_on_oops", "1"),
    ("kernel.keys.root_maxkeys", "1000000"),
    ("kernel.keys.root_maxbytes", "25000000"),
    ("net.ipv4.ip_forward", "1"),
    ("net.bridge.bridge-nf-call-iptables", "1"),
    ("net.bridge.bridge-nf-call-ip6tables", "1"),
];

/// A member, at some stage.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub cluster: &'a Cluster,
    pub name: &'a NodeName,
    pub member: &'a Member,
    pub stage: &'a Stage,
}

#[derive(Default)]
pub struct Rendered {
    pub commands: Vec<Command>,
    /// Each once-only command's id, and its step in [`Stage::tries`].
    pub steps: Vec<(CommandId, String)>,
}

impl Subject<'_> {
    /// With the member's own settings laid over it.
    pub fn pool(&self) -> Cow<'_, Pool> {
        self.cluster.settings_of(self.name, self.member)
    }

    pub fn render(self) -> Rendered {
        match self.stage.joined {
            true => self.render_as_given(),
            false => Subject { cluster: &self.cluster.as_uploaded(), ..self }.render_as_given(),
        }
    }

    /// The list for its turn in a rollout.
    pub fn render_turn(self) -> Rendered {
        let mut list = self.render();
        if let Some(Maintenance { id, script, timeout, reboots, unchecked, if_required, .. }) =
            self.cluster.maintenance_of(self.name).cloned()
        {
            if let Some(script) = script {
                let id = self.mint(&mut list, "shell", format!("maintenance {id}"));
                list.commands.push(Shell { id, name: MAINTENANCE.into(), script, timeout }.into());
            }
            if reboots {
                let id = self.mint(&mut list, "reboot", format!("reboot {id}"));
                list.commands.push(Reboot { id, unchecked, if_required }.into());
            }
        }
        list.commands.push(Health {}.into());
        list
    }

    fn render_as_given(self) -> Rendered {
        let mut list = Rendered::default();
        let (cluster, pool, stage) = (self.cluster, &self.pool(), self.stage);
        if cluster.deleting || self.member.leaving.is_some() {
            self.reset(&mut list, "leave".into());
            return list;
        }
        if let Some(commands) = takeover::list_as_found(self) {
            return Rendered { commands, ..list };
        }
        list.commands.extend(takeover::command(self));
        if let Some(tries) = stage.tries.get(KUBEADM_STEP)
            && !stage.joined
        {
            self.reset(&mut list, format!("reset {tries}"));
        }
        // Before preflight, which looks at the clock.
        list.commands.extend(self.network());
        list.commands.extend(cluster.spec.ntp.iter().flat_map(|ntp| ntp_commands(&ntp.servers, &[])));
        let install = software::install(cluster, self.member, pool);
        if !stage.joined {
            list.commands.push(preflight(&cluster.spec, pool, self.member, install.is_some()).into());
        }
        list.commands.extend(software::trusted_cas(&cluster.spec).map(Command::from));
        let runtime = install.as_ref().and_then(|install| software::runtime(self, install));
        list.commands.extend(install.map(Command::from));
        list.commands.extend(runtime.map(Command::from));
        list.commands.extend(volumes(cluster, self.name, pool).into_iter().map(|volume| {
            let (planned, bound) =
                (self.member.disks.get(&volume.mount_path).cloned(), stage.mounted.contains(&volume.mount_path));
            Command::from(Volume { planned, bound, ..volume })
        }));
        let own = userdata::lower(self).0;
        let stamps = stamps(self, &own);
        let (late, own): (Vec<_>, Vec<_>) = own.into_iter().partition(|command| Part::of(command) == Part::LateScripts);
        let rest = [
            self.files_and_kernel(own),
            software::iscsi(&cluster.spec),
            pod_network::commands(cluster, self.member),
            vip::commands(cluster, self.member),
            Vec::from_iter(self.member.is_control_plane().then(|| hardening::audit_policy(cluster)).flatten()),
            keys::commands(self),
            late,
        ];
        for mut command in rest.into_iter().flatten() {
            if let Command::Shell(shell) = &mut command {
                let step = format!("{} {}", shell.name, &digest(&shell.script)[..16]);
                let step = match userdata::edition(stage, shell) {
                    0 => step,
                    edition => format!("{step} {edition}"),
                };
                shell.id = self.mint(&mut list, "shell", step);
            }
            list.commands.push(command);
        }
        if !stage.joined {
            self.scripts(&mut list, "preKubeadmCommands", &pool.pre_kubeadm_commands);
        }
        let founded = cluster.founded_by(self.name).filter(|_| !stage.joined);
        if !stage.joined && stage.may_start {
            list.commands.extend(founded.map(|founded| {
                EtcdUnpack { etcdutl: kubeadm::etcdutl(self), ..restore::unpack(self, founded) }.into()
            }));
            let id = self.mint(&mut list, "kubeadm", KUBEADM_STEP.into());
            list.commands.push(kubeadm::command(self, id, stamps.clone()).into());
        } else if !stage.joined && pool.is_control_plane() {
            list.commands.push(kubeadm::pull_images(self).into());
        }
        if stage.may_start {
            list.commands.push(kubeadm::settings(self, stamps).into());
            list.commands.extend(founded.map(|_| kubeadm::upload(self).into()));
            self.scripts(&mut list, "postKubeadmCommands", &pool.post_kubeadm_commands);
        }
        list
    }

    /// The same step of the same membership keeps its id until it is to be tried again.
    pub fn mint(self, list: &mut Rendered, prefix: &str, step: String) -> CommandId {
        let tries = self.stage.tries.get(&step).unwrap_or(&0);
        let hash = digest(&(self.cluster.uid, self.name, self.member.since, &step, tries));
        let id: CommandId = format!("{prefix}-{}", &hash[..16]).parse().expect("a word and hex digits");
        list.steps.push((id.clone(), step));
        id
    }

    fn reset(self, list: &mut Rendered, step: String) {
        let id = self.mint(list, "reset", step);
        list.commands.push(KubeadmReset { id, cluster: self.cluster.uid }.into());
    }

    /// A script is known by its text, so that adding one before it does not run it again.
    fn scripts(self, list: &mut Rendered, field: &str, scripts: &[Secret]) {
        for (index, script) in scripts.iter().enumerate() {
            let repeats = scripts[..index].iter().filter(|earlier| *earlier == script).count();
            let id = self.mint(list, "shell", format!("{field} {} {repeats}", &digest(script)[..16]));
            let (name, timeout) = (format!("{field}[{index}]"), self.pool().command_timeout);
            list.commands.push(Shell { id, name, script: script.clone(), timeout }.into());
        }
    }

    fn network(self) -> Vec<Command> {
        let (network, own) =
            (&self.cluster.spec.network, self.cluster.spec.node(self.name).map(|(_, settings)| settings));
        let name = own.and_then(|settings| settings.hostname.as_ref()).or(network.set_hostnames.then_some(self.name));
        let settings = Network {
            dns: network.dns.clone(),
            interfaces: own.map(|interface| interface.interfaces.clone()).unwrap_or_default(),
        };
        // Once there have been settings, the command stays, to take them away again.
        let settings =
            Some(settings).filter(|settings| *settings != Network::default() || self.stage.has_network_settings);
        name.map(|name| Hostname { name: name.clone() }.into()).into_iter().chain(settings.map(Command::from)).collect()
    }

    /// The user's units come after the kernel settings and the kubelet's unit, on which they may rely.
    fn files_and_kernel(self, own: Vec<Command>) -> Vec<Command> {
        let pool = self.pool();
        let (mut units, mut commands): (Vec<_>, Vec<_>) =
            own.into_iter().partition(|command| Part::of(command) == Part::Units);
        // One path has one command, so the user's file is what Slipway's settings are laid over.
        let mut containerd_config = None;
        commands.retain_mut(|command| match command {
            Command::File(file) if file.path.as_str() == paths::CONTAINERD_CONFIG => {
                containerd_config = file.contents.take();
                false
            }
            _ => true,
        });
        let modules = ["overlay", "br_netfilter"].map(|name| name.parse().expect("a module's name"));
        commands
            .push(KernelModules { modules: modules.into_iter().chain(pool.kernel_modules.clone()).collect() }.into());
        let ipv6 = self
            .member
            .plain_addresses()
            .any(|address| address.is_ipv6())
            .then_some(("net.ipv6.conf.all.forwarding", "1"));
        let required = SYSCTLS
            .into_iter()
            .chain(ipv6)
            .map(|(name, value)| (name.parse().expect("a setting's name"), value.into()));
        commands.push(Sysctl { settings: required.chain(pool.sysctls.clone()).collect() }.into());
        commands.push(SwapOff {}.into());
        commands.push(software::containerd(self.cluster, self.member, containerd_config));

        // One unit has one command, so the user's drop-ins for the kubelet go into ours.
        let mut kubelet = unit("kubelet.service", include_str!("../../../../systemd/kubelet.service"));
        let hiding = "# Hides the drop-in of kubeadm's package, which would start that package's kubelet.\n";
        kubelet.dropins.insert("10-kubeadm.conf".parse().expect("a drop-in's name"), hiding.into());
        units.retain_mut(|command| match command {
            Command::Unit(own) if own.name == kubelet.name => {
                kubelet.dropins.append(&mut own.dropins);
                false
            }
            _ => true,
        });
        commands.push(kubelet.into());
        commands.extend(units);
        commands
    }
}

pub fn unit(name: &str, contents: &str) -> Unit {
    let (name, contents) = (name.parse().expect("a unit's name"), Some(contents.into()));
    Unit { name, contents, dropins: Default::default(), enabled: Some(true), mask: None, now: true }
}

pub fn preflight(spec: &Spec, pool: &Pool, member: &Member, installs: bool) -> Preflight {
    Preflight {
        kubernetes_version: Some(spec.kubernetes_version.clone()),
        control_plane: pool.is_control_plane(),
        replaces: member.origin == Origin::Replacement,
        pod_network: spec.network.plugin == Plugin::Bridge,
        tools: software::tools(spec, pool),
        installs,
        ignore: spec.kubeadm.ignore_preflight_errors.clone(),
    }
}

/// Parents before children, and with no disk pinned yet.
pub fn volumes(cluster: &Cluster, node: &NodeName, pool: &Pool) -> Vec<Volume> {
    let volumes = pool.volumes.iter().map(|volume| Volume {
        uuid: Some(Volume::derive_uuid(cluster.uid, node, &volume.mount_path)),
        ..volume.lower()
    });
    let mut volumes: Vec<Volume> = volumes.collect();
    volumes.sort_by(|a, b| a.mount_path.cmp(&b.mount_path));
    volumes
}
