//! `ca_certs`.

use base64::{Engine, prelude::BASE64_STANDARD};

use super::fields::{Fields, one_or_many};
use crate::{
    command::{Command, TrustedCas},
    document::{Fault, Node},
    userdata::{encoding::unarmor, lowering::Lowering},
};

pub fn ca_certs(node: &Node, _: &mut Lowering) -> Result<Vec<Command>, Fault> {
    let trusted = Fields::of(node)?.read("trusted", |trusted| one_or_many(trusted, certificates))?;
    Ok(trusted.map(|lists| TrustedCas { certificates: lists.concat() }.into()).into_iter().collect())
}

/// One by one, since update-ca-certificates gives OpenSSL only the first of a file.
fn certificates(node: &Node) -> Result<Vec<String>, Fault> {
    /// The tag that DER begins a certificate with.
    const SEQUENCE: u8 = 0x30;
    let blocks = unarmor(&node.read::<String>()?, "CERTIFICATE");
    let blocks = blocks.filter(|blocks| blocks.iter().all(|block| block[0] == SEQUENCE));
    let pem = |block: &Vec<u8>| {
        let lines: String = block.chunks(48).map(|line| BASE64_STANDARD.encode(line) + "\n").collect();
        format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
    };
    let blocks =
        blocks.ok_or_else(|| node.fault("expected certificates in PEM, written after | to keep their lines"))?;
    Ok(blocks.iter().map(pem).collect())
}
