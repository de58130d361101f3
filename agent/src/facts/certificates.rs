//! When Kubernetes's certificates on this machine expire.

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use slipway_messages::{
    facts::{Certificate, CertificateOwner},
    paths,
};
use x509_parser::pem::Pem;

use crate::host::Host;

/// Those that `kubeadm certs renew all` renews, under /etc/kubernetes.
const OF_THE_CONTROL_PLANE: [&str; 10] = [
    "pki/apiserver.crt",
    "pki/apiserver-kubelet-client.crt",
    "pki/apiserver-etcd-client.crt",
    "pki/front-proxy-client.crt",
    "pki/etcd/server.crt",
    "pki/etcd/peer.crt",
    "pki/etcd/healthcheck-client.crt",
    "admin.conf",
    "controller-manager.conf",
    "scheduler.conf",
];

pub fn all(host: &Host) -> Vec<Certificate> {
    let others = [
        (paths::CA_CERTIFICATE, CertificateOwner::Authority),
        (paths::KUBELET_CERTIFICATE, CertificateOwner::Kubelet),
        (paths::KUBELET_CLIENT_CERTIFICATE, CertificateOwner::Kubelet),
    ];
    let own = OF_THE_CONTROL_PLANE.map(|name| (format!("/etc/kubernetes/{name}"), CertificateOwner::ControlPlane));
    let all = others.map(|(path, owner)| (path.to_owned(), owner)).into_iter().chain(own);
    all.filter_map(|(path, owner)| certificate(host, &path, owner)).collect()
}

/// A kubelet keeps its key in the same file.
pub fn pem_certificates(bytes: &[u8]) -> impl Iterator<Item = Pem> {
    Pem::iter_from_buffer(bytes).flatten().filter(|block| block.label == "CERTIFICATE")
}

/// The first certificate of a PEM file, or the client's in a kubeconfig.
pub fn certificate(host: &Host, path: &str, owner: CertificateOwner) -> Option<Certificate> {
    let text = host.text(path)?;
    let embedded = text.lines().find_map(|line| line.trim().strip_prefix("client-certificate-data: "));
    let bytes = embedded.map_or(Some(text.clone().into()), |data| BASE64_STANDARD.decode(data).ok())?;
    let pem = pem_certificates(&bytes).next()?;
    let validity = pem.parse_x509().ok()?.validity().clone();
    let [not_before, not_after] =
        [validity.not_before, validity.not_after].map(|time| Timestamp::from_second(time.timestamp()).ok());
    Some(Certificate { path: path.into(), owner, not_before: not_before?, not_after: not_after? })
}
