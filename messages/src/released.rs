//! What a released agent sends is still read, and what it is sent is still written as it reads it.

#[path = "../../tests/released/fixtures.rs"]
mod fixtures;

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    assignment::{Assignment, Report, ReportStored},
    enrolment::{Enrol, EnrolReply},
    etcd,
    link::{Grant, GrantRequest, Job, JobResult, SignReply, SignRequest},
    routes::Routes,
};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Message {
    GrantRequest(GrantRequest),
    Grant(Grant),
    SignRequest(SignRequest),
    SignReply(SignReply),
    Job(Box<Job>),
    JobResult(JobResult),
    Routes(Routes),
    ReportStored(ReportStored),
    EtcdRequest(etcd::Request),
    EtcdReply(etcd::Reply),
    SnapshotRequest(etcd::SnapshotRequest),
    SnapshotReply(etcd::SnapshotReply),
    Enrol(Enrol),
    EnrolReply(EnrolReply),
}

#[test]
fn each_message_of_the_link_is_read_and_written_whole() {
    fixtures::of("wire").iter().for_each(|message| fixtures::assert_opens_whole::<Message>("wire", message));
}

#[test]
fn a_released_agents_report_is_read_whole() {
    for stored in fixtures::of("controller/report") {
        let report = json!({
            "session": uuid::Uuid::nil(),
            "number": 1,
            "progress": stored["progress"],
            "routes": stored["routes"],
            "agent": stored["agent"],
            "facts": stored["facts"],
        });
        fixtures::assert_opens_whole::<Report>("report", &report);
    }
}

/// An agent refuses a command with a field that it does not know, so not even a default may be added.
#[test]
fn commands_are_written_exactly_as_the_release_wrote_them() {
    for stored in fixtures::of("controller/assignment") {
        let assignment: Assignment = serde_json::from_value(stored["assignment"].clone()).unwrap();
        assert_eq!(json!(assignment), stored["assignment"]);
    }
}

/// An agent reports the digest of its routes, and is sent them again for as long as that differs.
#[test]
fn routes_have_the_digest_that_the_release_gave_them() {
    let routes = fixtures::of("wire").into_iter().find_map(|mut message| Some(message.get_mut("routes")?.take()));
    // The SHA-256 of its JSON, from Python's `hashlib`.
    assert_eq!(
        serde_json::from_value::<Routes>(routes.unwrap()).unwrap().digest(),
        "5900bdf56546afb8b470ea2b9df2772acd79c72ac2d38dffd338ac125da7e9d2"
    );
}
