//! `$RELEASE` and its kin, in a list of sources.

use crate::userdata::cloud_config::scripts::quote;

/// A user's text, with the places where the machine fills something in.
#[derive(Default)]
pub struct Text(Vec<Piece>);

enum Piece {
    Literal(String),
    /// One that `sources.sh` sets.
    Variable(&'static str),
}

impl Text {
    /// As cloud-init's basic templates are read: `$NAME` or `${NAME}`. Any other `$` stands for itself.
    pub fn parse(text: &str, key_file: Option<&str>) -> Result<Self, String> {
        if text.contains(|c: char| c.is_control() && !"\n\t".contains(c)) {
            return Err("must not contain control characters".into());
        }
        let is_in_name = |c: char| c.is_ascii_alphanumeric() || "_.".contains(c);
        let mut parts = text.split('$');
        let mut pieces = vec![Piece::Literal(parts.next().unwrap_or_default().into())];
        for part in parts {
            let braced = part.strip_prefix('{').and_then(|rest| rest.split_once('}'));
            let (name, rest) = braced.unwrap_or(part.split_at(part.find(|c| !is_in_name(c)).unwrap_or(part.len())));
            pieces.push(match name {
                "RELEASE" | "codename" => Piece::Variable("RELEASE"),
                "MIRROR" | "PRIMARY" | "mirror" | "primary" => Piece::Variable("PRIMARY"),
                "SECURITY" | "security" => Piece::Variable("SECURITY"),
                "KEY_FILE" => Piece::Literal(key_file.ok_or("$KEY_FILE needs a key or a keyid")?.into()),
                // apt fills in $(ARCH) itself.
                "" if !rest.starts_with('(') || rest.starts_with("(ARCH)") => Piece::Literal("$".into()),
                "" => return Err("no command is run here\nhelp: for $(lsb_release -cs), write $RELEASE".into()),
                // It is not quoted, since it may be part of a password.
                _ => {
                    return Err("unknown variable; expected $RELEASE, $MIRROR, $PRIMARY, $SECURITY or $KEY_FILE".into());
                }
            });
            pieces.push(Piece::Literal(rest.into()));
        }
        Ok(Self(pieces))
    }

    pub fn append(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    /// None if it needs the machine.
    pub fn literal(&self) -> Option<String> {
        self.0.iter().map(|piece| if let Piece::Literal(text) = piece { Some(text.as_str()) } else { None }).collect()
    }

    /// As one word.
    pub fn in_shell(&self) -> String {
        let word = |piece: &Piece| match piece {
            Piece::Literal(text) => quote(text),
            Piece::Variable(name) => format!("\"${name}\""),
        };
        self.0.iter().map(word).collect()
    }
}
