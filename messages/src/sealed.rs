//! Messages boxed between the controller's curve key and a node's, which hides and authenticates them.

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

/// One side's secret key and the other side's public key.
pub struct Channel {
    own: XKey,
    peer: XKey,
}

impl Channel {
    pub fn new(own: XKey, peer_public_key: &str) -> Result<Self, String> {
        let peer = XKey::from_public_key(peer_public_key).map_err(|error| format!("bad curve key: {error}"))?;
        Ok(Self { own, peer })
    }

    pub fn seal(&self, subject: &str, body: &impl Serialize) -> Vec<u8> {
        let json =
            serde_json::to_vec(&Envelope { subject: subject.into(), body }).expect("messages have only text keys");
        self.own.seal(&json, &self.peer).expect("a channel holds its own secret key")
    }

    pub fn open<T: DeserializeOwned>(&self, subject: &str, sealed: &[u8]) -> Result<T, String> {
        let json = self.own.open(sealed, &self.peer).map_err(|_| "not sealed with the expected key")?;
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
        let sender = Channel::new(node.clone(), &controller.public_key()).unwrap();
        let stranger = Channel::new(XKey::new(), &controller.public_key()).unwrap();
        let receiver = Channel::new(controller, &node.public_key()).unwrap();

        assert_eq!(receiver.open("a", &sender.seal("a", &7)), Ok(7));
        assert!(receiver.open::<u8>("b", &sender.seal("a", &7)).is_err());
        assert!(receiver.open::<u8>("a", &stranger.seal("a", &7)).is_err());
    }
}
