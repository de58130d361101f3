//! `clusterConfiguration`.

use slipway_messages::paths;

use crate::{
    bootstrap::Encryption,
    field::Field,
    flags::{self, Flag},
    native::{Native, map},
    registration::Skipped,
};

pub const OWN_ADDRESS: &str = "left out: each API server advertises its node's address";
pub const OWN_CERTIFICATES: &str = "has no effect: Slipway issues and renews the certificates in its own way";

/// `names` are more for the API server's certificate.
pub fn read(given: &Field, encryption: &Encryption, names: Vec<Native>, skipped: &Skipped) -> Native {
    for key in ["apiVersion", "kind"] {
        given.key(key).text();
    }
    given.key("certificatesDir").only(paths::PKI_DIR, "Slipway puts the certificates there");
    for key in ["certificateValidityPeriodDays", "caCertificateValidityPeriodDays"] {
        given.key(key).leave(OWN_CERTIFICATES);
    }
    let algorithm = given.key("encryptionAlgorithm");
    match algorithm.peek() {
        // kubeadm's default, which it writes out though nobody has asked for it.
        "RSA-2048" => algorithm.leave("has no effect: Slipway makes the keys, with ECDSA-P256"),
        _ => algorithm.only("ECDSA-P256", "Slipway makes the keys"),
    }

    let (api_server, etcd, dns) = (given.key("apiServer"), given.get("etcd.local"), given.key("dns"));
    api_server.key("timeoutForControlPlane").leave("has no effect: kubeadm's own timeouts apply");
    for flag in flags::read(&api_server.key("extraArgs")) {
        if flag.name == "advertise-address" && flags::is_templated(flag.value.peek()) {
            flag.value.leave(OWN_ADDRESS);
        }
    }
    given.get("etcd.external").refuse("an external etcd is not supported: Slipway runs it on the control planes");
    etcd.key("dataDir").only(paths::ETCD_DIR, "mount etcd's disk there");
    for key in ["serverCertSANs", "peerCertSANs"] {
        etcd.key(key).refuse("more names for etcd's certificates are not supported");
    }
    let own_names = api_server.key("certSANs");
    let names = own_names.gives(own_names.items().iter().map(Field::copy).chain(names).collect::<Vec<_>>());
    let gates = given.key("featureGates").entries().into_iter().map(|(name, gate)| (name, gate.gives(gate.boolean())));
    // These are among the settings of the network.
    let is_for_ranges =
        |name: &str| name.starts_with("node-cidr-mask-size") || ["cluster-cidr", "allocate-node-cidrs"].contains(&name);
    given.gives(map! {
        "imageRepository": given.key("imageRepository").copy(),
        "featureGates": Native::map(gates),
        "apiServer": component(&api_server, encryption, |name| name == Encryption::FLAG).and(map! {"certSANs": names}),
        "controllerManager": component(&given.key("controllerManager"), encryption, is_for_ranges),
        "scheduler": component(&given.key("scheduler"), encryption, |_| false),
        "etcd": map! {"local": image(&etcd).and(process(&etcd, |_| false))},
        "dns": image(&dns).and(map! {"disabled": skipped.coredns.then_some(true)}),
        "proxy": map! {"disabled": skipped.kube_proxy.then_some(true)},
    })
}

fn image(given: &Field) -> Native {
    map! {"imageRepository": given.key("imageRepository").copy(), "imageTag": given.key("imageTag").copy()}
}

fn process(given: &Field, is_read_elsewhere: impl Fn(&str) -> bool) -> Native {
    let arguments = given.key("extraArgs");
    let flags: Vec<Flag> = flags::read(&arguments)
        .into_iter()
        .filter(|flag| !is_read_elsewhere(flag.name) && !flag.value.is_left() && flag.passes())
        .collect();
    let variables = given.key("extraEnvs").each(|variable| {
        variable.key("valueFrom").refuse("this is not supported; give a value");
        variable.gives(
            map! {"name": variable.key("name").required().copy(), "value": variable.key("value").copy_or_empty()},
        )
    });
    given.gives(map! {"extraArgs": arguments.gives(flags::write(&flags, None)), "extraEnvs": variables})
}

fn component(given: &Field, encryption: &Encryption, is_read_elsewhere: impl Fn(&str) -> bool) -> Native {
    let volumes = given.key("extraVolumes").each(|volume| {
        if encryption.needs_no_mount_of(volume.key("hostPath").peek()) {
            volume.leave("left out with the encryption file that it was to mount");
            return Native::default();
        }
        let read_only = volume.key("readOnly");
        volume.gives(map! {
            "name": volume.key("name").required().copy(),
            "hostPath": volume.key("hostPath").required().copy(),
            "mountPath": volume.key("mountPath").required().copy(),
            "readOnly": read_only.gives(read_only.boolean()).unless(false),
            "pathType": volume.key("pathType").copy(),
        })
    });
    process(given, is_read_elsewhere).and(map! {"extraVolumes": volumes})
}
