//! Where the API server is reached, which a file may say in four places.

use std::net::IpAddr;

use crate::{
    bootstrap::KubeVip,
    field::Field,
    native::{Native, map},
    objects::Object,
    pool::Pool,
    providers::Infrastructure,
};

pub const API_PORT: u32 = 6443;

#[derive(Clone)]
pub struct Endpoint<'a> {
    pub host: String,
    pub port: u32,
    pub host_field: Field<'a>,
    pub port_field: Field<'a>,
    /// The rest of the native settings, if Slipway is to keep the address on a control plane.
    pub vip: Option<Native>,
}

impl<'a> Endpoint<'a> {
    pub fn new(host: Field<'a>, port: Field<'a>) -> Self {
        let (name, number) = (host.text().unwrap_or_default().into(), port.number().unwrap_or(API_PORT));
        Self { host: name, port: number, host_field: host, port_field: port, vip: None }
    }

    /// A `controlPlaneEndpoint`. Most providers fill in one that is left blank.
    pub fn given(field: &Field<'a>) -> Option<Self> {
        let (host, port) = (field.key("host"), field.key("port"));
        if !host.is_given() {
            port.leave("has no effect without a host");
            return None;
        }
        Some(Self::new(host, port.required()))
    }

    /// kubeadm's `HOST:PORT`.
    fn joined(field: &Field<'a>) -> Option<Self> {
        let text = field.text()?;
        let split = text.rsplit_once(':').and_then(|(host, port)| Some((host, port.parse().ok()?)));
        let (host, port) = match split {
            Some(split) if text.parse::<IpAddr>().is_err() => split,
            _ => (text, API_PORT),
        };
        let host = host.trim_matches(['[', ']']).into();
        Some(Self { host, port, host_field: field.clone(), port_field: field.clone(), vip: None })
    }
}

pub fn read<'a>(
    cluster: &Object<'a>,
    control_plane: &Pool<'a, '_>,
    infrastructure: &Infrastructure<'a>,
    kube_vip: Option<&KubeVip>,
) -> Native {
    let own = cluster.spec().key("controlPlaneEndpoint");
    let others = [
        Endpoint::given(&own),
        Endpoint::joined(&control_plane.config.get("clusterConfiguration.controlPlaneEndpoint")),
    ];
    let mut all = infrastructure.endpoints.iter().cloned().chain(others.into_iter().flatten());
    let Some(mut first) = all.next() else {
        let help = "give host and port here: a load balancer or DNS name that leads to port 6443 of each";
        if infrastructure.is_missing {
            own.fault_in_silence();
        } else if control_plane.replicas.is_some_and(|count| count > 1) || kube_vip.is_some() {
            own.fault(format!("the control planes need an address, and no provider makes one\nhelp: {help}"));
        } else {
            own.note("none is given, so it is the only control plane's own address, for good");
        }
        return own.gives(Native::default());
    };
    for other in all.filter(|other| !other.host.is_empty() && !first.host.is_empty()) {
        let is_alias = infrastructure.alias.as_ref().is_some_and(|alias| alias.peek() == other.host);
        if (other.host != first.host && !is_alias) || other.port != first.port {
            let field = if other.port == first.port { other.host_field } else { other.port_field };
            field.fault(format!(
                "{} gives another endpoint, {}:{}",
                first.host_field.origin.field, first.host, first.port
            ));
        }
    }
    if let Some(kube_vip) = kube_vip {
        if first.host.parse::<IpAddr>().is_err() {
            first.host_field.fault("Slipway's own vip takes the place of kube-vip, and needs the address here");
        }
        first.vip.get_or_insert(map! {"interface": kube_vip.interface.clone()});
    }
    let host = first.host_field.gives(Some(first.host).filter(|host| !host.is_empty()));
    let port = map! {"port": first.port_field.gives(first.port).unless(API_PORT)};
    first.host_field.gives(match first.vip {
        Some(rest) => map! {"vip": host}.and(port).and(rest),
        None => map! {"host": host}.and(port),
    })
}
