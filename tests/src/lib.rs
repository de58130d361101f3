//! What the end-to-end tests stand on: the built programs, a real broker, and the lab.

mod browser;
mod checks;
mod cloud;
mod lab;
mod process;
mod site;

use std::{
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

pub use browser::Browser;
pub use checks::Checks;
pub use cloud::Cloud;
pub use lab::{Lab, OnFailure, Vm};
pub use process::{Background, Ran};
pub use site::Site;

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// Where Cargo put the programs: beside the directory of the running test.
pub fn built() -> PathBuf {
    std::env::current_exe().unwrap().ancestors().nth(2).unwrap().into()
}

/// Where `scripts/released` put the programs of the last release.
pub fn released() -> PathBuf {
    let programs = built().with_file_name("released/bin");
    assert!(programs.exists(), "run scripts/released first");
    programs
}

/// One that `scripts/install-tools` has put on the PATH.
pub fn tool(name: &str) -> PathBuf {
    let path = std::env::var_os("PATH").unwrap();
    std::env::split_paths(&path).map(|directory| directory.join(name)).find(|program| program.is_file()).expect(name)
}

/// Waits for `condition`. The deadline is there to end a test that has failed, not to measure anything.
#[track_caller]
pub fn eventually(what: &str, condition: impl FnMut() -> bool) {
    within(Duration::from_secs(180), what, condition);
}

/// The same, for what is known to be slow.
#[track_caller]
pub fn within(deadline: Duration, what: &str, mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < deadline, "it never came true that {what}");
        std::thread::sleep(Duration::from_millis(100));
    }
}
