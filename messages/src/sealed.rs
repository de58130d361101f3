//! Messages boxed between the controller's curve key and a node's, which hides and authenticates them.

use crypto_box::{
    Nonce, PublicKey, SalsaBox, SecretKey,
    aead::{Aead, AeadCore, OsRng},
};
use nkeys::XKey;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

/// The broker's limit on one message, less room for headers.
pub const MAX_MESSAGE: usize = 1000 * 1024;

/// The subject is inside the box, so a box cannot be passed off as another kind of message, as the answer to
/// another request, or as having come from the other side.
#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    subject: String,
    body: T,
}

/// What a box of NATS's curve keys begins with. A nonce and the sealed text follow.
const VERSION: &[u8] = b"xkv1";

/// The key that two sides share. `XKey` would work it out anew for each message, which costs more than all else.
pub struct Channel(SalsaBox);

/// The 32 bytes before the checksum.
fn raw(encoded: &str) -> Result<[u8; 32], String> {
    let bytes = data_encoding::BASE32_NOPAD.decode(encoded.as_bytes()).unwrap_or_default();
    bytes.split_last_chunk::<2>().and_then(|(rest, _)| rest.last_chunk().copied()).ok_or("bad curve key".into())
}

impl Channel {
    pub fn new(own: &XKey, peer_public_key: &str) -> Result<Self, String> {
        let bad = |error| format!("bad curve key: {error}");
        XKey::from_public_key(peer_public_key).map_err(bad)?;
        let secret = SecretKey::from_bytes(raw(&own.seed().map_err(bad)?)?);
        Ok(Self(SalsaBox::new(&PublicKey::from_bytes(raw(peer_public_key)?), &secret)))
    }

    pub fn seal(&self, subject: &str, body: &impl Serialize) -> Vec<u8> {
        let json =
            serde_json::to_vec(&Envelope { subject: subject.into(), body }).expect("messages have only text keys");
        let nonce = SalsaBox::generate_nonce(OsRng);
        [VERSION, &nonce, &self.0.encrypt(&nonce, &json[..]).expect("any text can be sealed")].concat()
    }

    pub fn open<T: DeserializeOwned>(&self, subject: &str, sealed: &[u8]) -> Result<T, String> {
        let parts = sealed.strip_prefix(VERSION).and_then(<[u8]>::split_first_chunk::<24>);
        let json = parts.and_then(|(nonce, text)| self.0.decrypt(&Nonce::from(*nonce), text).ok());
        let json = json.ok_or("not sealed with the expected key")?;
        // serde's message can quote the contents, which may be secret.
        let envelope: Envelope<T> =
            serde_json::from_slice(&json).map_err(|error| format!("malformed at byte {}", error.column()))?;
        match envelope.subject == subject {
            true => Ok(envelope.body),
            false => Err("sealed for another subject".into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn opens_only_from_the_peer_and_on_the_same_subject() {
        let (node, controller) = (XKey::new(), XKey::new());
        let sender = Channel::new(&node, &controller.public_key()).unwrap();
        let stranger = Channel::new(&XKey::new(), &controller.public_key()).unwrap();
        let receiver = Channel::new(&controller, &node.public_key()).unwrap();

        assert_eq!(receiver.open("a", &sender.seal("a", &7)), Ok(7));
        assert_eq!(controller.open(&sender.seal("a", &7), &node).unwrap(), br#"{"subject":"a","body":7}"#);
        assert!(receiver.open::<u8>("b", &sender.seal("a", &7)).is_err());
        assert!(receiver.open::<u8>("a", &stranger.seal("a", &7)).is_err());
    }
}
