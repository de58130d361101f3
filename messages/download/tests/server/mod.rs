//! Web servers on loopback, for these tests and the agent's.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    process::{Child, Command, Stdio},
    sync::{Arc, Mutex},
};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

pub struct Http {
    pub url: String,
    requests: Arc<Mutex<Vec<String>>>,
}

pub fn reply(status: &str, body: impl AsRef<[u8]>) -> Vec<u8> {
    let head = format!("HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n", body.as_ref().len());
    [head.as_bytes(), body.as_ref()].concat()
}

impl Http {
    /// `answer` is given the request's target, and how many requests came before it.
    pub fn start(answer: impl Fn(&str, usize) -> Vec<u8> + Send + 'static) -> Self {
        Self::streaming(move |target, before, stream| drop(stream.write_all(&answer(target, before))))
    }

    pub fn streaming(answer: impl Fn(&str, usize, &mut TcpStream) + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { url: format!("http://{}", listener.local_addr().unwrap()), requests: Arc::default() };
        let requests = server.requests.clone();
        std::thread::spawn(move || {
            for (before, mut stream) in listener.incoming().flatten().enumerate() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head = lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n");
                requests.lock().unwrap().push(head.clone());
                answer(head.split(' ').nth(1).unwrap_or_default(), before, &mut stream);
            }
        });
        server
    }

    /// The head of each request so far.
    pub fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }
}

/// OpenSSL's server, with a CA of its own.
pub struct Https {
    pub url: String,
    pub authority: String,
    server: Child,
    _directory: tempfile::TempDir,
}

impl Https {
    pub fn start(files: &[(&str, &[u8])]) -> Self {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "test CA");
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let certificate = CertificateParams::new(["127.0.0.1".into()]).unwrap().signed_by(&key, &authority).unwrap();

        let directory = tempfile::tempdir().unwrap();
        fs::write(directory.path().join("server.pem"), certificate.pem() + &key.serialize_pem()).unwrap();
        for (name, contents) in files {
            let head = format!("HTTP/1.0 200 OK\r\ncontent-length: {}\r\n\r\n", contents.len());
            fs::write(directory.path().join(name), [head.as_bytes(), contents].concat()).unwrap();
        }
        let mut command = Command::new("openssl");
        command.args(["s_server", "-HTTP", "-accept", "127.0.0.1:0"]).current_dir(&directory);
        let mut server = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().expect("openssl is installed");
        let mut lines = BufReader::new(server.stdout.as_mut().unwrap()).lines().map_while(Result::ok);
        let url = lines.find_map(|line| Some(format!("https://{}", line.strip_prefix("ACCEPT ")?))).unwrap();
        Self { url, authority: authority.pem(), server, _directory: directory }
    }
}

impl Drop for Https {
    fn drop(&mut self) {
        self.server.kill().and_then(|()| self.server.wait()).ok();
    }
}
