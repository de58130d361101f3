//! The encodings that user data comes in, undone within a limit on what they come to.

use std::io::Read;

use base64::{Engine, prelude::BASE64_STANDARD};
use data_url::DataUrl;
use flate2::read::MultiGzDecoder;

/// How many more bytes may be made.
pub struct Budget {
    left: usize,
    refusal: &'static str,
}

impl Budget {
    pub fn of_files() -> Self {
        Self { left: 8 << 20, refusal: "uncompressed, the files pass the limit of 8 MiB" }
    }

    pub fn of_configs() -> Self {
        Self { left: 2 << 20, refusal: "uncompressed, the configs and CAs pass the limit of 2 MiB" }
    }

    pub fn spend(&mut self, bytes: usize) -> Result<(), String> {
        let left = self.left.checked_sub(bytes);
        self.left = left.unwrap_or(0);
        left.map(drop).ok_or_else(|| self.refusal.into())
    }

    /// Pays for `bytes`, uncompressed if they are `gzip`.
    pub fn unpack(&mut self, bytes: Vec<u8>, gzip: bool) -> Result<Vec<u8>, String> {
        if !gzip {
            return self.spend(bytes.len()).map(|()| bytes);
        }
        let mut plain = Vec::new();
        let read = MultiGzDecoder::new(&bytes[..]).take(self.left as u64 + 1).read_to_end(&mut plain);
        // Also for a stream that is broken at its end, or many of those would cost nothing.
        self.spend(plain.len())?;
        read.map(|_| plain).map_err(|error| format!("not valid gzip: {error}"))
    }
}

pub fn data_url(source: &str) -> Result<Vec<u8>, &'static str> {
    // A URL parser drops these without a word, and the file would come out changed.
    if source.contains(['#', '\n', '\r', '\t']) || source.ends_with(' ') {
        return Err("in a data: URL, '#', tabs, line ends and a final space must be percent-encoded");
    }
    let url = DataUrl::process(source).map_err(|_| "a data: URL needs a comma before its contents")?;
    url.decode_to_vec().map(|(bytes, _)| bytes).map_err(|_| "the data: URL is not valid base64")
}

/// Refuses all but an http or https URL. Only its scheme is ever quoted.
pub fn require_http(url: &str) -> Result<(), String> {
    let is_scheme = |scheme: &str| (1..=8).contains(&scheme.len()) && scheme.bytes().all(|b| b.is_ascii_alphanumeric());
    match url
        .split_once(':')
        .filter(|(scheme, _)| is_scheme(scheme))
        .map(|(scheme, rest)| (scheme.to_lowercase(), rest))
    {
        Some((scheme, _)) if scheme != "http" && scheme != "https" => {
            Err(format!("the scheme {scheme} is not supported\nhelp: use http or https"))
        }
        Some((_, rest)) if rest.len() > 2 && rest.starts_with("//") && !rest.contains(char::is_control) => Ok(()),
        _ => Err("not a URL".into()),
    }
}

/// The bytes of each block of PEM, or of OpenPGP's armour. None unless there are blocks, all whole and with this label.
pub fn unarmor(text: &str, label: &str) -> Option<Vec<Vec<u8>>> {
    let (begin, end) = (format!("-----BEGIN {label}-----"), format!("-----END {label}-----"));
    let (mut blocks, mut open) = (Vec::new(), None::<String>);
    for line in text.lines().map(str::trim) {
        match &mut open {
            None if line == begin => open = Some(String::new()),
            None if line.starts_with("-----") => return None,
            None => {}
            Some(body) if line == end => {
                blocks.push(BASE64_STANDARD.decode(body.as_bytes()).ok().filter(|bytes| !bytes.is_empty())?);
                open = None;
            }
            // OpenPGP's headers, and its checksum.
            Some(_) if line.contains(':') || (line.starts_with('=') && line.len() == 5) => {}
            Some(body) => body.push_str(line),
        }
    }
    (open.is_none() && !blocks.is_empty()).then_some(blocks)
}
