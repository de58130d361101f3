//! `slipway offsite`, with a directory, and with stand-ins for servers that misbehave. The lab has a real S3 server.

use std::{
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    path::PathBuf,
};

use slipway_tests::{Ran, Site, eventually};

fn with_passphrase(site: &Site, arguments: &[&str]) -> Ran {
    std::fs::write(site.path("key"), "correct horse battery\n").unwrap();
    site.slipway(&[arguments, &["--passphrase-file", "key"]].concat())
}

fn await_status(site: &Site, text: &str) {
    eventually(text, || site.slipway(&["status"]).ok().contains(text));
}

fn files_in(folder: PathBuf) -> Vec<PathBuf> {
    let mut files: Vec<_> = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    files.sort();
    files
}

#[test]
fn each_change_reaches_a_directory_from_which_the_installation_is_rebuilt() {
    let mut site = Site::start();
    site.slipway(&["offsite", "copy"]).fails(1, "no place is set");
    with_passphrase(&site, &["offsite", "set", "copies"]).fails(1, "it must exist");
    std::fs::create_dir(site.path("copies")).unwrap();
    assert!(with_passphrase(&site, &["offsite", "set", "copies"]).ok().contains("is on the same filesystem"));
    let copies = site.path("copies").display().to_string();
    with_passphrase(&Site::start(), &["offsite", "set", &copies]).fails(1, "another installation");
    std::fs::write(site.path("other"), "another horse battery").unwrap();
    site.slipway(&["offsite", "set", "copies", "--passphrase-file", "other"]).fails(2, "have another passphrase");
    site.slipway(&["offsite", "set", "copies", "--passphrase-file", "other", "--new-passphrase"]).ok();
    with_passphrase(&site, &["offsite", "set", "copies", "--new-passphrase"]).ok();

    // As when it is not mounted.
    std::fs::rename(&copies, site.path("away")).unwrap();
    std::fs::create_dir(&copies).unwrap();
    let _agent = site.node("later", "role=worker");
    await_status(&site, "as if it were emptied or not mounted");
    std::fs::rename(site.path("away"), &copies).unwrap();
    eventually("it is up to date", || site.slipway(&["status", "-o", "json"]).json()["offsite"]["upToDate"] == true);
    assert!(!site.slipway(&["status"]).ok().contains("warning"));

    let key = std::fs::read(site.path("copies/key.age")).unwrap();
    std::fs::write(site.path("copies/key.age"), &key[1..]).unwrap();
    site.slipway(&["offsite", "copy"]).fails(1, "key.age is damaged");
    std::fs::remove_file(site.path("copies/key.age")).unwrap();
    let misnamed = site.directory().join("files").join("0".repeat(64));
    std::fs::create_dir_all(misnamed.parent().unwrap()).unwrap();
    std::fs::write(&misnamed, "other bytes").unwrap();
    site.slipway(&["offsite", "copy"]).fails(1, "the controller's own file is damaged");
    std::fs::remove_file(misnamed).unwrap();

    (0..21).for_each(|_| drop(site.slipway(&["offsite", "copy"]).ok()));
    let backups = files_in(site.path("copies/backups"));
    // One more, if midnight came between.
    assert!(matches!(backups.len(), 20 | 21), "{backups:?}");
    (site.controller, site.broker) = (None, None);
    std::fs::remove_dir_all(site.directory()).unwrap();
    let newest = std::fs::read(backups.last().unwrap()).unwrap();
    assert!(!String::from_utf8_lossy(&newest).contains("PRIVATE KEY"));
    std::fs::write(backups.last().unwrap(), &newest[..newest.len() - 20]).unwrap();
    std::fs::write(site.path("wrong"), "incorrect horse").unwrap();
    site.slipway(&["restore", "copies", "--passphrase-file", "wrong"]).fails(1, "the passphrase is wrong");
    with_passphrase(&site, &["restore", "copies/backups"]).fails(1, "it has no key.age");
    let refusal = with_passphrase(&site, &["restore", "copies"]).fails(1, "damaged or cut short").stderr;
    assert_eq!(files_in(site.directory()), [] as [PathBuf; 0]);

    let before = refusal.split("--as-of ").nth(1).unwrap().split('`').next().unwrap();
    assert!(with_passphrase(&site, &["restore", "copies", "--as-of", before]).ok().contains("1 node(s)"));
    site.start_broker();
    site.start_controller(&[]);
    site.await_online("later");
    eventually("the copies go on", || files_in(site.path("copies/backups")).last() != backups.last());
    site.slipway(&["offsite", "unset"]).ok();
    assert!(site.slipway(&["status", "-o", "json"]).json()["offsite"].is_null());
}

/// Gives each request's first line to `answer`, which gives a status and a body, or hangs.
fn serve(answer: fn(&str) -> Option<(&'static str, String)>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        let mut held = Vec::new();
        for mut stream in listener.incoming().flatten() {
            let head: Vec<_> =
                BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
            match answer(&head.concat()) {
                Some((status, body)) => {
                    write!(
                        stream,
                        "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
                        body.len()
                    )
                    .ok();
                }
                None => held.push(stream),
            }
        }
    });
    endpoint
}

#[test]
fn a_bucket_that_refuses_hangs_or_pages_for_ever_is_named_and_changes_nothing() {
    let refusing = serve(|head| {
        Some(("403 Forbidden", format!("<Error><Code>AccessDenied</Code><Message>{head}</Message></Error>")))
    });
    let paging = serve(|head| {
        let object = "<Contents><Key>p/backups/a</Key><Size>1</Size><LastModified>2026-01-01T00:00:00Z</LastModified></Contents>";
        let page = format!(
            "<ListBucketResult>{}<NextContinuationToken>more</NextContinuationToken></ListBucketResult>",
            object.repeat(1000)
        );
        Some(if head.contains("list-type") { ("200 OK", page) } else { ("404 Not Found", String::new()) })
    });
    let site = Site::start();
    let set = |endpoint: &str| {
        let keys = "AWS_ACCESS_KEY_ID=the-id AWS_SECRET_ACCESS_KEY=the-secret SLIPWAY_PASSPHRASE=correct-horse-battery";
        site.shell(&format!(
            "env {keys} {}/slipway offsite set s3://b/p --s3-endpoint {endpoint}",
            site.programs.display()
        ))
        .wait()
    };
    let said = set(&refusing).fails(1, "the server answered 403 Forbidden (AccessDenied)").stderr;
    assert!(!said.contains("the-id"), "{said}");
    set(&paging).fails(1, "backups/ has more than 100000 objects");
    set(&serve(|_| None)).fails(1, "it did not finish within 20 s");
    assert!(!set("http://me:hidden@127.0.0.1").fails(2, "takes no user or password").stderr.contains("hidden"));
    assert!(site.slipway(&["status", "-o", "json"]).json()["offsite"].is_null());
    let told = site.slipway(&["audit"]).ok() + &site.controller.as_ref().unwrap().output();
    assert!(told.contains("copy to s3://b/p") && !told.contains("the-secret"), "{told}");
}
