//! `slipway-controller broker`: runs nats-server as its child, and sees to what that does not.
//!
//! Before each start it keeps the files that the server would cut short. And once a write has failed for lack of space,
//! the server stores nothing more until it is restarted, so it is restarted as soon as there is room.

mod blocks;

use std::{
    io::Write,
    process::Stdio,
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context, Result, bail, ensure};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use slipway_installation::{broker, directory::Directory, space::Space, store};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, ChildStderr, Command},
    signal::unix::{SignalKind, signal},
    sync::watch,
    time::{sleep, timeout},
};

/// How nats-server's log spells ENOSPC and EDQUOT, and its giving up for either.
const OUT_OF_SPACE: [&str; 3] = ["no space left on device", "disk quota exceeded", "resources, will be DISABLED"];
const LOOK_EVERY: Duration = Duration::from_millis(250);
/// So that a shortage which the free space does not show, such as of inodes, leaves the broker up most of the time.
const RESTART_AT_MOST_EVERY: Duration = Duration::from_secs(10);
const STOP_WITHIN: Duration = Duration::from_secs(30);

/// The log may be on the disk that is full.
fn say(line: impl std::fmt::Display) {
    writeln!(std::io::stderr(), "{line}").ok();
}

pub async fn run(directory: &Directory) -> Result<()> {
    broker::find_server()?;
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let (mut hangup, mut server) = (signal(SignalKind::hangup())?, None);
    let ((reload, reloads), mut written) = (watch::channel(()), certificate_written(directory));
    {
        let mut running = std::pin::pin!(keep_running(directory, &mut server, reloads));
        loop {
            tokio::select! {
                ended = &mut running => return ended,
                _ = hangup.recv() => reload.send_replace(()),
                () = certificate_change(directory, &mut written) => reload.send_replace(()),
                _ = terminate.recv() => break,
                _ = interrupt.recv() => break,
            }
        }
    }
    if let Some(server) = &mut server {
        stop(server).await?;
    }
    Ok(())
}

fn certificate_written(directory: &Directory) -> Option<SystemTime> {
    directory.broker_certificate().metadata().ok()?.modified().ok()
}

/// The controller has the broker read a new one, but cannot connect for that if the old one has expired.
async fn certificate_change(directory: &Directory, written: &mut Option<SystemTime>) {
    while certificate_written(directory) == *written {
        sleep(Duration::from_secs(2)).await;
    }
    *written = certificate_written(directory);
}

async fn keep_running(
    directory: &Directory,
    server: &mut Option<Child>,
    mut reloads: watch::Receiver<()>,
) -> Result<()> {
    loop {
        await_room(directory).await;
        check_blocks(directory)?;
        let (server, began) = (server.insert(start(directory)?), Instant::now());
        let (out_of_space, mut is_out_of_space) = watch::channel(false);
        let log = tokio::spawn(pass_on(server.stderr.take().context("it was piped")?, out_of_space));
        let mut restart = std::pin::pin!(async {
            if is_out_of_space.wait_for(|is_out| *is_out).await.is_err() {
                return std::future::pending().await;
            }
            sleep(RESTART_AT_MOST_EVERY.saturating_sub(began.elapsed())).await;
            await_room(directory).await;
        });
        loop {
            tokio::select! {
                status = server.wait() => {
                    log.await?;
                    let status = status?;
                    ensure!(status.success(), "nats-server ended ({status}); its own words are above");
                    return Ok(());
                }
                _ = reloads.changed() => {
                    if let Err(error) = directory.effective_broker_config().and_then(|_| send(server, Signal::SIGHUP)) {
                        say(format_args!("warning: cannot reload nats-server: {error:#}"));
                    }
                }
                () = &mut restart => break,
            }
        }
        say("warning: restarting nats-server, which had run out of space");
        stop(server).await?;
    }
}

async fn await_room(directory: &Directory) {
    let store = directory.broker_data().join("jetstream");
    let is_full = || Space::at(&store).is_exhausted();
    if is_full() {
        say(format_args!("error: the disk of {} is full; waiting for room", store.display()));
    }
    while is_full() {
        sleep(LOOK_EVERY).await;
    }
}

fn check_blocks(directory: &Directory) -> Result<()> {
    let damaged = blocks::keep_damaged(&directory.broker_data(), &directory.damaged_blocks())?;
    for blocks::Damaged { file, offset, copy, .. } in &damaged {
        say(format_args!("warning: {} is damaged at byte {offset}, and is kept as {}", file.display(), copy.display()));
    }
    // Brokers do not compare their copies. This one would go unnoticed until it led the others.
    if damaged.iter().any(|block| !block.is_at_the_end) && directory.broker_is_clustered()? {
        bail!(
            "this server's copy of the store is damaged, so its broker does not start\n\
             help: while the other servers run, move {} aside; this one then copies theirs",
            directory.broker_data().join("jetstream").display()
        );
    }
    let lost = damaged.iter().find(|block| !block.is_at_the_end && block.stream == store::STREAM);
    if let Some(blocks::Damaged { file, offset, .. }) = lost
        && !blocks::is_counted(&directory.broker_data())
    {
        bail!(
            "the store is damaged, and has no ledger by which the controller could tell, so the broker does not start\n\
             help: move {} aside, and `slipway restore` the newest backup. If there is none, cut {} to {offset} bytes, start only \
             the broker, and save what is left with `slipway backup --salvage`",
            directory.path().display(),
            file.display()
        );
    }
    Ok(())
}

fn start(directory: &Directory) -> Result<Child> {
    // This name still leads to the program after an upgrade has replaced its file.
    let mut command = Command::new("/proc/self/exe");
    command.args(["broker", "--dir"]).arg(directory.path()).arg("--exec").arg(directory.effective_broker_config()?);
    command.stderr(Stdio::piped()).process_group(0).spawn().context("cannot start nats-server")
}

async fn pass_on(log: ChildStderr, out_of_space: watch::Sender<bool>) {
    let mut lines = BufReader::new(log).split(b'\n');
    while let Ok(Some(line)) = lines.next_segment().await {
        let line = String::from_utf8_lossy(&line);
        if says_out_of_space(&line) {
            out_of_space.send_replace(true);
        }
        say(line);
    }
}

/// A line about a connection can quote what any stranger has sent. Its id comes first, so that cannot hide it.
fn says_out_of_space(line: &str) -> bool {
    let is_of_connection = ["cid:", "rid:"].iter().any(|id| line.contains(id));
    !is_of_connection && OUT_OF_SPACE.iter().any(|words| line.contains(words))
}

fn send(server: &Child, signal: Signal) -> Result<()> {
    Ok(server.id().map_or(Ok(()), |id| kill(Pid::from_raw(id as i32), signal))?)
}

async fn stop(server: &mut Child) -> Result<()> {
    send(server, Signal::SIGTERM)?;
    if timeout(STOP_WITHIN, server.wait()).await.is_err() {
        server.kill().await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stranger_cannot_say_that_the_disk_is_full() {
        assert!(says_out_of_space("[7] [ERR] JetStream failed to store a msg: write 1.blk: no space left on device"));
        assert!(!says_out_of_space(
            r#"[7] [ERR] 192.0.2.1:4 - cid:9 - authentication error - User "no space left on device""#
        ));
    }
}
