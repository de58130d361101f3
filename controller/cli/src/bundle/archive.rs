//! A bundle's file.

use std::{fs::File, io::Read, path::Path};

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;
use slipway_installation::blobs::BlobStore;
use slipway_model::bundle::{Bundle, FORMAT};

const INDEX: &str = "bundle.json";
const MAX_INDEX: u64 = 256 << 10;

pub fn pack(bundle: &Bundle, blobs: &BlobStore, to: &mut File) -> Result<()> {
    let mut archive = tar::Builder::new(to);
    let mut add = |name: &str, size: u64, bytes: &mut dyn Read| {
        let mut header = tar::Header::new_gnu();
        header.set_size(size);
        header.set_mode(0o644);
        archive.append_data(&mut header, name, bytes)
    };
    let index = serde_json::to_vec_pretty(bundle)?;
    ensure!(index.len() as u64 <= MAX_INDEX, "the list of the bundle's contents passes the limit of 256 KiB");
    add(INDEX, index.len() as u64, &mut &index[..])?;
    for sum in bundle.files() {
        let mut file = File::open(blobs.path(sum))?;
        add(&format!("sha256/{sum}"), file.metadata()?.len(), &mut file)?;
    }
    Ok(archive.finish()?)
}

/// Puts each file that the index names on the blob store, once its sum is right. No name in the archive becomes a path.
pub async fn unpack(file: impl Read, blobs: &BlobStore) -> Result<Bundle> {
    let mut archive = tar::Archive::new(file);
    let mut entries = archive.entries()?;
    let first =
        entries.next().and_then(Result::ok).filter(|entry| entry.path().is_ok_and(|path| path == Path::new(INDEX)));
    let mut index = Vec::new();
    first.context("it is not a bundle")?.take(MAX_INDEX).read_to_end(&mut index)?;
    let bundle = read_index(&index)?;

    let mut wanted = bundle.files();
    for entry in entries {
        let mut entry = entry.context("it is damaged or cut short")?;
        let sum = entry.path()?.file_name().and_then(|name| name.to_str()?.parse().ok());
        if let Some(sum) = sum.filter(|sum| wanted.remove(sum)) {
            blobs.ensure_room(entry.size())?;
            let added = blobs.add(Some(&sum), async |file| Ok(std::io::copy(&mut entry, file).map(drop)?)).await;
            added.context("a file in it is damaged, or cannot be stored")?;
        }
    }
    ensure!(wanted.is_empty(), "it is cut short: {} of its files are missing", wanted.len());
    Ok(bundle)
}

fn read_index(json: &[u8]) -> Result<Bundle> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u32,
    }
    let damaged = |error: serde_json::Error| anyhow!("{INDEX} in it is damaged: {error}");
    let Versioned { format } = serde_json::from_slice(json).map_err(damaged)?;
    ensure!(format == FORMAT, "it has format {format}, which needs a newer Slipway");
    serde_json::from_slice(json).map_err(damaged)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use slipway_messages::command::{Architecture, Component};

    use super::*;

    #[tokio::test]
    async fn comes_back_whole_and_is_refused_when_damaged_or_cut_short() {
        let scratch = tempfile::tempdir().unwrap();
        let [from, to] = ["from", "to"].map(|name| BlobStore(scratch.path().join(name)));
        let sum = from.add(None, async |file| Ok(file.write_all(b"a program")?)).await.unwrap();
        let bundle = Bundle {
            versions: Default::default(),
            format: FORMAT,
            kubernetes_version: "1.34.3".parse().unwrap(),
            architecture: Architecture::Arm64,
            components: [(Component::Runc, sum.clone())].into(),
            packages: Default::default(),
            downloads: Default::default(),
            images: Vec::new(),
            blobs: Default::default(),
        };
        pack(&bundle, &from, &mut File::create(scratch.path().join("b")).unwrap()).unwrap();
        let bytes = std::fs::read(scratch.path().join("b")).unwrap();
        let at = bytes.windows(9).position(|window| window == b"a program").unwrap();

        let damaged = [&bytes[..at], b"A", &bytes[at + 1..]].concat();
        for (bytes, cause) in
            [(&damaged[..], "its SHA-256 is"), (&bytes[..at - 512], "cut short"), (b"text", "not a bundle")]
        {
            assert!(format!("{:#}", unpack(bytes, &to).await.unwrap_err()).contains(cause), "{cause}");
            assert!(!to.path(&sum).exists());
        }
        assert_eq!(unpack(&bytes[..], &to).await.unwrap(), bundle);
        assert_eq!(std::fs::read(to.path(&sum)).unwrap(), b"a program");
    }
}
