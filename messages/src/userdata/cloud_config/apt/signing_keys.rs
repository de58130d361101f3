//! The key that signs a source: given in place, or to be fetched by its id.

use super::Setup;
use crate::{
    command::File,
    document::{Fault, Node},
    userdata::{
        cloud_config::{
            fields::{Fields, is_word},
            scripts::quote,
        },
        encoding::unarmor,
    },
    values::{AbsolutePath, Mode},
};

pub enum SigningKey {
    /// Without its armour.
    Given(Vec<u8>),
    OnServer {
        server: String,
        id: String,
    },
}

impl SigningKey {
    pub fn read(fields: &Fields) -> Result<Option<Self>, Fault> {
        if let Some(bytes) = fields.read("key", given)? {
            return Ok(Some(Self::Given(bytes)));
        }
        let server = fields.take::<String>("keyserver")?.unwrap_or("keyserver.ubuntu.com".into());
        if !is_word(&server, ".-_:/[]?=&%+~") {
            return Err(Fault::new("keyserver", "expected a server's name or URL"));
        }
        Ok(fields.read("keyid", id)?.map(|id| Self::OnServer { server, id }))
    }

    /// cloud-init's own, which sources name in `signed-by`. apt trusts a key in the first for every source.
    pub fn path(name: &str, is_for_one_source: bool) -> AbsolutePath {
        let directory = if is_for_one_source { "cloud-init.gpg.d" } else { "trusted.gpg.d" };
        AbsolutePath::known(format!("/etc/apt/{directory}/{name}.gpg"))
    }

    pub(super) fn lower(self, path: AbsolutePath, setup: &mut Setup) {
        match self {
            Self::Given(bytes) => setup.files.push(File::new(path, bytes, Mode::PUBLIC)),
            Self::OnServer { server, id } => {
                setup.lines += &format!("receive_key {} {id} {}\n", quote(&server), quote(path.as_str()));
            }
        }
    }
}

fn given(node: &Node) -> Result<Vec<u8>, Fault> {
    let blocks = unarmor(&node.read::<String>()?, "PGP PUBLIC KEY BLOCK");
    let help = "expected a PGP PUBLIC KEY BLOCK, written after | to keep its lines";
    blocks.map(|blocks| blocks.concat()).ok_or_else(|| node.fault(help))
}

fn id(node: &Node) -> Result<String, Fault> {
    let text = node.read::<String>()?.replace(' ', "");
    let digits = text.strip_prefix("0x").unwrap_or(&text);
    match [8, 16, 40, 64].contains(&digits.len()) && digits.bytes().all(|b| b.is_ascii_hexdigit()) {
        true => Ok(digits.into()),
        false => Err(node.fault("expected a key's fingerprint or id, in hex digits")),
    }
}
