//! Fills in an add-on's expressions in a process of its own.
//!
//! Jinja can ask for any amount of memory or time in a few words, and within one process nothing can stop it. The kernel can.

use std::{
    io::{Read, Write},
    os::unix::process::ExitStatusExt,
    process::{Command, ExitCode, Stdio},
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering},
    },
};

use anyhow::{Context, Result, bail};
use nix::sys::{
    prctl,
    resource::{Resource, getrlimit, setrlimit},
    signal::Signal,
};
use serde_json::{Value, json};
use slipway_messages::document::Fault;
use slipway_model::{addons::Recipe, records::addons::AddonSpec};
use tokio::runtime::{Handle, RuntimeFlavor};

use crate::{Facts, template};

/// With this as its first argument, either program is the child.
const ARGUMENT: &str = "--fill-in-addon";
const MAX_MEMORY: u64 = 256 << 20;
const MAX_SECONDS: u64 = 2;
const MAX_RESULT: usize = 4 << 20;

/// Both programs say so as they start. One that holds unit tests cannot.
static CAN_BE_CHILD: AtomicBool = AtomicBool::new(false);
/// One for each child that may run at once.
static PLACES: [Mutex<()>; 4] = [const { Mutex::new(()) }; 4];

/// A secret that has not been given gets a stand-in, so that a recipe can be tried. It is never installed so.
pub fn render(spec: &AddonSpec, cluster: &Facts) -> Result<Recipe, Fault> {
    if !CAN_BE_CHILD.load(Ordering::Relaxed) {
        return template::render(spec, &json!(cluster));
    }
    let ask = || ask_child(&json!((spec, cluster)).to_string());
    let has_other_work =
        Handle::try_current().is_ok_and(|handle| handle.runtime_flavor() == RuntimeFlavor::MultiThread);
    let answer = if has_other_work { tokio::task::block_in_place(ask) } else { ask() };
    answer.unwrap_or_else(|error| Err(Fault::new("", format!("{error:#}"))))
}

fn ask_child(question: &str) -> Result<Result<Recipe, Fault>> {
    let free = PLACES.iter().find_map(|place| place.try_lock().ok());
    let _place = free.or_else(|| PLACES[rand::random_range(..PLACES.len())].lock().ok());
    // This name still leads to the program after an upgrade has replaced its file.
    let mut command = Command::new("/proc/self/exe");
    command.arg(ARGUMENT).env_clear().stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut child = command.spawn().context("cannot start a process for its expressions")?;
    // A child that does not read it all has ended, and its status says why.
    child.stdin.take().context("it was piped")?.write_all(question.as_bytes()).ok();
    let output = child.wait_with_output()?;
    match output.status.signal().and_then(|number| Signal::try_from(number).ok()) {
        Some(Signal::SIGXCPU) => bail!("its expressions pass the limit of {MAX_SECONDS} s of processor time"),
        Some(_) => bail!("its expressions pass the limit of {} MiB of memory", MAX_MEMORY >> 20),
        None => serde_json::from_slice(&output.stdout).ok().context("its expressions cannot be filled in"),
    }
}

/// If this process was started as the child, does that work.
pub fn serve_if_child() -> Option<ExitCode> {
    CAN_BE_CHILD.store(true, Ordering::Relaxed);
    let is_child = std::env::args_os().nth(1).is_some_and(|argument| argument == ARGUMENT);
    is_child.then(|| if answer().is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn answer() -> Result<()> {
    // It holds secrets, which must not end in a core dump.
    prctl::set_dumpable(false)?;
    for (resource, limit) in [(Resource::RLIMIT_DATA, MAX_MEMORY), (Resource::RLIMIT_CPU, MAX_SECONDS)] {
        let (_, most) = getrlimit(resource)?;
        setrlimit(resource, limit.min(most), (limit + 1).min(most))?;
    }
    let mut question = Vec::new();
    std::io::stdin().read_to_end(&mut question)?;
    let (spec, cluster): (AddonSpec, Value) = serde_json::from_slice(&question)?;
    let mut answer = serde_json::to_vec(&template::render(&spec, &cluster))?;
    if answer.len() > MAX_RESULT {
        answer = serde_json::to_vec(&Err::<(), _>(too_large("")))?;
    }
    Ok(std::io::stdout().write_all(&answer)?)
}

fn too_large(field: &str) -> Fault {
    Fault::new(field, format!("its expressions pass the limit of {} MiB for what they come to", MAX_RESULT >> 20))
}

/// As soon as one field is filled in, so that the fault names it.
pub(crate) fn check_size(filled: &Value, field: &str) -> Result<(), Fault> {
    if filled.to_string().len() > MAX_RESULT { Err(too_large(field)) } else { Ok(()) }
}
