//! File modes.

use std::{fmt, str::FromStr};

/// Permission bits. Written in octal with a leading zero, or in decimal as Ignition writes them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mode(u32);

crate::written_as_text!(Mode, ["string", "integer"], "A file mode in octal, with a leading zero: \"0644\".");

/// Only for these is the decimal spelling taken: `644` is far more likely a slip for `0644` than `01204`.
const USUAL: [u32; 16] =
    [0o400, 0o440, 0o444, 0o500, 0o550, 0o555, 0o600, 0o640, 0o644, 0o660, 0o664, 0o700, 0o750, 0o755, 0o770, 0o775];

impl Mode {
    pub const PRIVATE: Mode = Mode(0o600);
    pub const PUBLIC: Mode = Mode(0o644);
    pub const PUBLIC_DIRECTORY: Mode = Mode(0o755);

    /// Keeps the permission bits of `bits` and drops the file type.
    pub fn from_bits(bits: u32) -> Self {
        Self(bits & 0o7777)
    }

    /// Whether these digits, read as octal, are one of the usual modes.
    pub(crate) fn is_usual_in_octal(digits: &str) -> bool {
        u32::from_str_radix(digits, 8).is_ok_and(|bits| USUAL.contains(&bits) || [0o666, 0o777].contains(&bits))
    }

    pub fn bits(self) -> u32 {
        self.0
    }
}

impl FromStr for Mode {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bits = if text.starts_with('0') {
            u32::from_str_radix(text.strip_prefix("0o").unwrap_or(text), 8).ok()
        } else if let Ok(decimal) = text.parse::<u32>() {
            if !USUAL.contains(&decimal) || Self::is_usual_in_octal(text) {
                return Err(format!("mode {text} could be octal or decimal: write octal with a leading zero, as 0644"));
            }
            Some(decimal)
        } else {
            None
        };
        bits.filter(|bits| *bits <= 0o7777)
            .map(Mode)
            .ok_or_else(|| format!("{text:?} is not a file mode, such as 0644"))
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "0{:03o}", self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_octal_and_the_usual_decimal_modes() {
        for text in ["0644", "0o644", "420"] {
            assert_eq!(text.parse(), Ok(Mode::PUBLIC), "{text}");
        }
    }

    #[test]
    fn refuses_a_mode_that_could_be_either() {
        for text in ["644", "755", "400"] {
            assert!(text.parse::<Mode>().unwrap_err().contains("octal or decimal"), "{text}");
        }
        assert!("0999".parse::<Mode>().is_err());
    }
}
