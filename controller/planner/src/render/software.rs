//! The commands that give a member its programs, and containerd its way to images.

use std::collections::{BTreeMap, BTreeSet};

use slipway_messages::{
    command::{
        Artifact, BundleAccess, Checksum, Command, Component, Containerd, File, Install, Mirror, Proxy, Runtime,
        SandboxImage, Source, TrustedCas,
    },
    values::{AbsolutePath, Contents, Mode, Sha256, digest},
};
use slipway_model::{
    bundle::Bundle,
    manifest::{InstallFrom, Minor, Plugin, Pool, Spec},
    pki,
    records::{Bundles, Cluster, Member},
};

use super::commands::{Subject, unit};
use crate::membership::{leftovers, runtime};

/// Those of the known tools that a node with these settings needs.
pub fn tools(spec: &Spec, pool: &Pool) -> Vec<String> {
    let mut tools: BTreeSet<String> =
        Minor::of(&spec.kubernetes_version).tools.iter().map(ToString::to_string).collect();
    tools.extend(spec.iscsi.then(|| "iscsiadm".into()));
    for volume in &pool.volumes {
        tools.extend(["blkid".into(), "lsblk".into(), format!("mkfs.{}", volume.format.as_str())]);
        tools.extend(volume.luks.iter().flat_map(|_| ["cryptsetup", "systemd-cryptsetup"].map(String::from)));
    }
    if spec.network.plugin == Plugin::Bridge {
        tools.extend(["ip", "nft", "iptables"].map(String::from));
    }
    if pool.is_control_plane() && spec.vip().is_some() {
        tools.extend(["keepalived", "curl"].map(String::from));
    }
    tools.into_iter().collect()
}

fn bundle_of<'a>(cluster: &'a Cluster, member: &Member) -> Option<(&'a Bundles, &'a Bundle)> {
    let bundles = cluster.bundles.as_ref()?;
    Some((bundles, bundles.by_architecture.get(&member.architecture?)?))
}

/// None if nothing can be installed on this member, which must then have all that it needs.
pub fn install(cluster: &Cluster, member: &Member, pool: &Pool) -> Option<Install> {
    let (spec, architecture) = (&cluster.spec, member.architecture?);
    let (components, source) = match spec.install.from {
        InstallFrom::Preinstalled => return None,
        InstallFrom::Upstream => {
            let upstream =
                |component| (component, spec.install.upstream(component, &spec.kubernetes_version, architecture));
            (Component::ALL.map(upstream).into(), Source::Upstream { proxy: proxy(cluster, member) })
        }
        InstallFrom::Bundle => {
            let (Bundles { url, ca, .. }, bundle) = bundle_of(cluster, member)?;
            let served = |sum: &Sha256| Artifact {
                url: url.join(&format!("files/{sum}")),
                checksum: Checksum::Sha256(sum.clone()),
            };
            let access = BundleAccess { ca: ca.clone(), authorization: cluster.keys.bundle_authorization() };
            let components = bundle.components.iter().map(|(component, sum)| (*component, served(sum))).collect();
            (components, Source::Bundle { access, packages: bundle.packages.values().map(served).collect() })
        }
    };
    Some(Install { kubernetes_version: spec.kubernetes_version.clone(), components, tools: tools(spec, pool), source })
}

/// None unless one of its programs for containers is upgraded, or has been.
pub fn runtime(subject: Subject, install: &Install) -> Option<Runtime> {
    let Subject { cluster, member, stage, .. } = subject;
    let (mut versions, offered) = (member.runtime.clone(), runtime::wanted(cluster, member));
    let artifacts = versions.iter().filter(|(one, version)| offered.get(one) == Some(version));
    let artifacts: BTreeMap<_, _> =
        artifacts.filter_map(|(one, _)| Some((*one, install.components.get(one)?.clone()))).collect();
    // During an upgrade, a node joins from the bundle of before.
    versions.retain(|component, _| stage.joined || artifacts.contains_key(component));
    (!versions.is_empty()).then(|| Runtime { versions, artifacts, source: install.source.clone() })
}

/// Longhorn attaches a volume over iSCSI, and multipathd would claim its device before it could be mounted.
pub fn iscsi(spec: &Spec) -> Vec<Command> {
    if !spec.iscsi {
        return Vec::new();
    }
    let blacklist = "blacklist {\n  device {\n    vendor \"IET\"\n    product \"VIRTUAL-DISK\"\n  }\n}\n";
    vec![
        File::new(AbsolutePath::known("/etc/multipath/conf.d/slipway-longhorn.conf"), blacklist, Mode::PUBLIC).into(),
        unit("slipway-iscsi.service", include_str!("../../../../systemd/slipway-iscsi.service")).into(),
    ]
}

pub fn trusted_cas(spec: &Spec) -> Option<TrustedCas> {
    let certificates =
        spec.trusted_cas.as_ref()?.iter().flat_map(|source| pki::certificates_in(&source.text()).unwrap_or_default());
    Some(TrustedCas { certificates: certificates.collect() })
}

pub fn containerd(cluster: &Cluster, member: &Member, config: Option<Contents>) -> Command {
    let (spec, bundle) = (&cluster.spec, bundle_of(cluster, member));
    let repository = spec.kubeadm.cluster_configuration.image_repository.clone();
    // containerd's own default is another tag, in a registry that such a site may not reach.
    let of_kubeadm = (repository.is_some() || bundle.is_some())
        .then(|| SandboxImage::OfKubeadm { repository: repository.unwrap_or("registry.k8s.io".into()) });
    // A file that the manifest gives, or a driver that it names, is what its author wants.
    let adapts = member.adapts_containerd && config.is_none();
    let driver = leftovers::kubelet_setting(spec, cluster.pool_of(member), "cgroupDriver");
    let has_flag =
        cluster.pool_of(member).kubelet_extra_args.0.iter().any(|flag| flag.name.as_str() == "cgroup-driver");
    let mut settings = Containerd {
        systemd_cgroups: adapts && driver.is_none_or(|driver| driver == "systemd") && !has_flag,
        standard_cni_directory: adapts,
        sandbox_image: spec
            .containerd
            .sandbox_image
            .as_ref()
            .map(|image| SandboxImage::Named(image.to_string()))
            .or(of_kubeadm),
        registries: spec
            .containerd
            .registries
            .iter()
            .map(|registry| (registry.host.clone(), registry.lower()))
            .collect(),
        config,
        proxy: proxy(cluster, member),
        trust: trusted_cas(spec).map(|cas| digest(&cas)),
    };
    if let Some((Bundles { url, ca, .. }, bundle)) = bundle {
        for host in bundle.images.iter().map(|image| &image.registry).collect::<BTreeSet<_>>() {
            let authorization = Some(cluster.keys.bundle_authorization());
            let mirror = Mirror { url: url.clone(), ca: Some(ca.clone()), login: None, authorization };
            settings.registries.entry(host.clone()).or_default().mirrors.insert(0, mirror);
        }
    }
    settings.into()
}

/// Subnets stand for the nodes, so that a new node changes nothing on the others.
pub fn proxy(cluster: &Cluster, member: &Member) -> Option<Proxy> {
    let (spec, network) = (&cluster.spec, &cluster.spec.network);
    let mut exempt: Vec<String> = ["localhost", "127.0.0.1", "::1", ".svc"].map(Into::into).into();
    exempt.push(format!(".{}", network.dns_domain));
    exempt.extend(
        network
            .virtual_ranges()
            .map(|(_, range)| range)
            .chain(network.node_cidrs.clone())
            .map(|range| range.to_string()),
    );
    exempt.extend(member.addresses.iter().map(|address| address.trunc().to_string()));
    exempt.extend(spec.endpoint_name().map(|name| name.to_string()));
    let controller = cluster.bundles.iter().filter_map(|bundles| bundles.url.parts().1.rsplit_once(':'));
    exempt.extend(controller.map(|(host, _)| host.trim_matches(['[', ']']).to_owned()));
    let mut seen = BTreeSet::new();
    exempt.retain(|entry| seen.insert(entry.clone()));
    Some(spec.proxy.as_ref()?.lower(exempt))
}
