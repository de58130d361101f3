//! Where the API server is reached, which a file may say in four places, and `--endpoint` in a fifth.

use std::{net::IpAddr, str::FromStr};

use slipway_messages::values::HostName;

use crate::{
    bootstrap::KubeVip,
    field::Field,
    native::{Native, map},
    objects::Object,
    pool::Pool,
    providers::Infrastructure,
};

pub const API_PORT: u32 = 6443;

const FLAG: &str = "--endpoint";
const ONLY_NODE: &str = "none is given, so it is the only control plane's own address; \
                         for a load balancer, give `slipway convert --endpoint`";

/// `HOST` or `HOST:PORT`, from the command line.
#[derive(Clone)]
pub struct Address {
    host: HostName,
    port: u32,
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_local = |address: IpAddr| address.is_unspecified() || address.is_loopback();
        match split(text) {
            (host, _) if host.parse().is_ok_and(is_local) || host == "localhost" => {
                return Err("expected an address that the controller and every node can reach".into());
            }
            (host, port @ 1..=65535) => host.parse().ok().map(|host| Self { host, port }),
            _ => None,
        }
        .ok_or("expected HOST or HOST:PORT, such as api.example.org, 192.0.2.1:443 or [2001:db8::1]:6443".into())
    }
}

fn split(text: &str) -> (&str, u32) {
    let parts = text.rsplit_once(':').and_then(|(host, port)| Some((host, port.parse().ok()?)));
    let (host, port) = parts.filter(|_| text.parse::<IpAddr>().is_err()).unwrap_or((text, API_PORT));
    (host.trim_matches(['[', ']']), port)
}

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
        let (host, port) = split(field.text()?);
        Some(Self { host: host.into(), port, host_field: field.clone(), port_field: field.clone(), vip: None })
    }

    fn flagged(address: &Address, near: &Field<'a>) -> Self {
        let (host, field) = (address.host.to_string(), near.option(FLAG));
        Self { host, port: address.port, host_field: field.clone(), port_field: field, vip: None }
    }

    /// The first, with which the others must agree. `alias` is another name for its host.
    fn agreed(mut all: impl Iterator<Item = Self>, alias: Option<&Field>) -> Option<Self> {
        let first = all.next()?;
        for other in all.filter(|other| !other.host.is_empty() && !first.host.is_empty()) {
            let is_alias = alias.is_some_and(|alias| alias.peek() == other.host);
            if (!other.host.eq_ignore_ascii_case(&first.host) && !is_alias) || other.port != first.port {
                let field = if other.port == first.port { other.host_field } else { other.port_field };
                field.fault(format!(
                    "{} gives another endpoint, {}:{}",
                    first.host_field.origin.field, first.host, first.port
                ));
            }
        }
        Some(first)
    }

    fn native(self) -> Native {
        let host = self.host_field.gives(Some(self.host).filter(|host| !host.is_empty()));
        let port = map! {"port": self.port_field.gives(self.port).unless(API_PORT)};
        self.host_field.gives(match self.vip {
            Some(rest) => map! {"vip": host}.and(port).and(rest),
            None => map! {"host": host}.and(port),
        })
    }
}

/// Of a ClusterConfiguration that stands alone.
pub fn of_kubeadm(settings: &Field, flag: Option<&Address>) -> Native {
    let own = settings.key("controlPlaneEndpoint");
    let all = Endpoint::joined(&own).into_iter().chain(flag.map(|address| Endpoint::flagged(address, &own)));
    let endpoint = Endpoint::agreed(all, None);
    if endpoint.is_none() {
        own.note(ONLY_NODE);
    }
    endpoint.map(Endpoint::native).unwrap_or_default()
}

pub fn read<'a>(
    cluster: &Object<'a>,
    control_plane: &Pool<'a, '_>,
    infrastructure: &Infrastructure<'a>,
    kube_vip: Option<&KubeVip>,
    flag: Option<&Address>,
) -> Native {
    let own = cluster.spec().key("controlPlaneEndpoint");
    let others = [
        Endpoint::given(&own),
        Endpoint::joined(&control_plane.config.get("clusterConfiguration.controlPlaneEndpoint")),
        flag.map(|address| Endpoint::flagged(address, &own)),
    ];
    let all = infrastructure.endpoints.iter().cloned().chain(others.into_iter().flatten());
    let Some(mut first) = Endpoint::agreed(all, infrastructure.alias.as_ref()) else {
        let help = "make a load balancer or DNS name that leads to port 6443 of each, and give it to \
                    `slipway convert --endpoint HOST[:PORT]`, or as host and port here";
        if infrastructure.is_missing {
            own.fault_in_silence();
        } else if control_plane.replicas.is_some_and(|count| count > 1) || kube_vip.is_some() {
            let cause = "the control planes need an address, and Slipway does not run the provider that would make one";
            own.fault(format!("{cause}\nhelp: {help}"));
        } else {
            own.note(ONLY_NODE);
        }
        return own.gives(Native::default());
    };
    if let Some(kube_vip) = kube_vip {
        if first.host.parse::<IpAddr>().is_err() {
            first.host_field.fault("Slipway's own vip takes the place of kube-vip, and needs the address here");
        }
        first.vip.get_or_insert(map! {"interface": kube_vip.interface.clone()});
    }
    first.native()
}
