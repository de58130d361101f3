//! Downloads from real servers on loopback.

mod server;

use std::{
    io::{Read, Seek, Write},
    time::Duration,
};

use server::{Http, Https, reply};
use slipway_download::{Download, Proxy, Trust};

fn direct(url: impl Into<String>) -> Download {
    Download { proxy: Proxy::None, retries: 2, ..Download::new(url) }
}

fn failure(download: Download) -> String {
    format!("{:#}", download.to_vec().unwrap_err())
}

#[test]
fn tries_again_after_a_5xx_or_a_broken_body_and_keeps_only_the_last() {
    let server = Http::start(|_, before| match before {
        0 => reply("503 Busy", ""),
        1 => b"HTTP/1.1 200 OK\r\ncontent-length: 99\r\n\r\nthe start of something longer".into(),
        _ => reply("200 OK", "whole"),
    });
    let (mut file, mut text) = (tempfile::tempfile().unwrap(), String::new());
    direct(&server.url).to_file(&mut file).unwrap();
    file.rewind().and_then(|()| file.read_to_string(&mut text)).unwrap();
    assert_eq!((text.as_str(), server.requests().len()), ("whole", 3));
}

#[test]
fn gives_up_after_its_retries_and_at_once_on_a_4xx() {
    for (status, tries) in [("500 Internal Server Error", 3), ("404 Not Found", 1)] {
        let server = Http::start(move |_, _| reply(status, ""));
        assert!(failure(direct(&server.url)).ends_with(status));
        assert_eq!(server.requests().len(), tries);
    }
}

#[test]
fn takes_neither_headers_nor_a_password_across_a_redirect() {
    let server = Http::start(|target, _| match target {
        "/old" => reply("302 Found\r\nlocation: /new", ""),
        "/loop" => reply("302 Found\r\nlocation: /loop", ""),
        _ => reply("200 OK", "moved"),
    });
    let url = server.url.replace("//", "//user:password@") + "/old";
    let download = Download { headers: vec![("X-Token".into(), "hunter2".into())], ..direct(url) };
    assert_eq!(download.to_vec().unwrap(), b"moved");
    let sent = |head: &String| [head.contains("x-token: hunter2"), head.contains("authorization")];
    assert_eq!(server.requests().iter().map(sent).collect::<Vec<_>>(), [[true; 2], [false; 2]]);
    assert!(failure(direct(server.url + "/loop")).contains("redirects more than 10 times"));
}

#[test]
fn no_error_shows_a_secret() {
    for answer in [&b""[..], b"nonsense", b"HTTP/1.1 403 No\r\n\r\n", b"HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\n"] {
        let server = Http::start(|_, _| answer.into());
        let url = server.url.replace("//", "//hunter2:hunter2@") + "/f?token=hunter2";
        for value in ["hunter2", "hunter2\n"] {
            let error = failure(Download { headers: vec![("A".into(), value.into())], retries: 0, ..direct(&url) });
            assert!(error.starts_with(&format!("cannot download {}/f: ", server.url)), "{error}");
            assert!(!error.contains("hunter2"), "{error}");
        }
    }
}

#[test]
fn stops_a_body_that_is_too_large_or_never_ends() {
    let server = Http::streaming(|_, _, stream| {
        stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").ok();
        while stream.write_all(&[0; 100]).is_ok() {
            std::thread::sleep(Duration::from_millis(5));
        }
    });
    assert!(failure(Download { max_bytes: 1024, ..direct(&server.url) }).ends_with("the limit of 1Ki"));
    let error = failure(Download { total_timeout: Duration::from_secs(1), ..direct(&server.url) });
    assert!(error.ends_with("did not end within 1s"), "{error}");
}

#[test]
fn does_not_wait_for_ever_on_a_silent_server() {
    let server = Http::streaming(|_, _, stream| drop(stream.read(&mut [0])));
    let error = failure(Download { header_timeout: Duration::from_millis(50), ..direct(&server.url) });
    assert!(error.ends_with("tried 3 times: the server did not answer in time"), "{error}");
}

#[test]
fn trusts_a_server_only_by_its_ca() {
    let (server, other) = (Https::start(&[("f", b"secure")]), Https::start(&[]));
    let trusting = |trust| Download { trust, ..direct(format!("{}/f", server.url)) };
    for trust in [Trust::SystemAnd, Trust::Only] {
        assert_eq!(trusting(trust(vec![server.authority.clone().into()])).to_vec().unwrap(), b"secure");
        let error = failure(trusting(trust(vec![other.authority.clone().into()])));
        assert!(error.contains("invalid peer certificate") && !error.contains("tried"), "{error}");
        assert!(failure(trusting(trust(vec!["nonsense".into()]))).contains("not a certificate in PEM"));
    }
}

#[test]
fn goes_through_the_proxy_but_for_the_exceptions() {
    let (proxy, origin) = (Http::start(|_, _| reply("200 OK", "proxy")), Http::start(|_, _| reply("200 OK", "origin")));
    for (exception, answer) in [(".example.org", "proxy"), ("127.0.0.0/8", "origin")] {
        let proxy = Proxy::Explicit { http: Some(proxy.url.clone()), https: None, no_proxy: vec![exception.into()] };
        assert_eq!(Download { proxy, ..direct(&origin.url) }.to_vec().unwrap(), answer.as_bytes());
    }
}

#[tokio::test]
async fn works_inside_a_runtime() {
    assert_eq!(direct(Http::start(|_, _| reply("200 OK", "x")).url).to_vec().unwrap(), b"x");
}
