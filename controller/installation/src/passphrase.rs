//! Files that age encrypts with a passphrase.

use std::{
    fs::File,
    io::{BufRead, BufWriter, Read, Write},
    path::Path,
};

use age::secrecy::SecretString;
use anyhow::{Context, Result, anyhow};
use slipway_messages::values::Secret;

/// scrypt then needs 256 MiB. Left to itself, age would choose by the speed of this machine.
const WORK_FACTOR: u8 = 18;

pub const DAMAGED: &str = "it is damaged or cut short";

pub fn encrypt(output: impl Write, passphrase: &Secret, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let mut recipient = age::scrypt::Recipient::new(SecretString::from(passphrase.expose()));
    recipient.set_work_factor(WORK_FACTOR);
    let encryptor = age::Encryptor::with_recipients([&recipient as &dyn age::Recipient].into_iter())?;
    let mut plain = encryptor.wrap_output(BufWriter::new(output))?;
    fill(&mut plain)?;
    Ok(plain.finish()?.flush()?)
}

/// Atomic, durable, and private to the owner.
pub fn write(to: &Path, passphrase: &Secret, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let parent = to.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let attempt = || {
        let file = tempfile::NamedTempFile::new_in(parent)?;
        encrypt(file.as_file(), passphrase, fill)?;
        file.as_file().sync_all()?;
        file.persist(to)?;
        anyhow::Ok(File::open(parent)?.sync_all()?)
    };
    attempt().with_context(|| format!("cannot write {}", to.display()))
}

/// `what` is the kind of file that it should be, as in "a backup".
pub fn decrypt(input: impl BufRead, passphrase: &Secret, what: &str) -> Result<impl Read> {
    let decryptor = age::Decryptor::new_buffered(input).ok().filter(age::Decryptor::is_scrypt);
    let mut identity = age::scrypt::Identity::new(SecretString::from(passphrase.expose()));
    identity.set_max_work_factor(WORK_FACTOR + 2);
    let plain =
        decryptor.with_context(|| format!("it is not {what}"))?.decrypt([&identity as &dyn age::Identity].into_iter());
    plain.map_err(|_| anyhow!("the passphrase is wrong, or the file is damaged"))
}

/// Adds a private file to a tar.
pub fn append(tar: &mut tar::Builder<impl Write>, name: &str, size: u64, contents: impl Read) -> Result<()> {
    let mut header = tar::Header::new_gnu();
    header.set_size(size);
    header.set_mode(0o600);
    Ok(tar.append_data(&mut header, name, contents)?)
}
