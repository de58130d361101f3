//! Takes connections so that idle and slow ones cannot keep others out.
//!
//! A connection is closed when it has been idle too long. At the limit, a new one takes the place of the idlest one
//! of the address that has the most, so nobody is refused for what another holds.

use std::{
    collections::HashMap,
    convert::Infallible,
    net::IpAddr,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use axum::{
    Router,
    body::{Body, HttpBody},
    extract::Request,
    http::header,
    middleware::{self, Next},
};
use axum_server::{accept::Accept, tls_rustls::RustlsAcceptor};
use futures::TryStreamExt;
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
    service::TowerToHyperService,
};
use nix::sys::resource::{Resource, getrlimit};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpListener,
    task::{AbortHandle, Id, JoinSet},
    time::{Instant, sleep, sleep_until},
};

/// For the handshake and the head of the first request.
const FIRST_REQUEST_WITHIN: Duration = Duration::from_secs(10);
/// Between requests, and between the parts of a reply that the client is slow to take.
const IDLE_AFTER: Duration = Duration::from_secs(60);
const MAX_BUFFER: usize = 64 << 10;
const MAX_STREAMS: u32 = 16;

struct Activity {
    requests_in_hand: usize,
    idle_at: Instant,
}

#[derive(Clone)]
struct Watch(Arc<Mutex<Activity>>);

/// A request that is being answered.
struct InHand(Watch);

impl Drop for InHand {
    fn drop(&mut self) {
        self.0.activity().requests_in_hand -= 1;
        self.0.note_progress();
    }
}

impl Watch {
    fn new() -> Self {
        Self(Arc::new(Mutex::new(Activity { requests_in_hand: 0, idle_at: Instant::now() + FIRST_REQUEST_WITHIN })))
    }

    fn activity(&self) -> MutexGuard<'_, Activity> {
        self.0.lock().expect("nothing panics with this lock")
    }

    fn note_progress(&self) {
        self.activity().idle_at = Instant::now() + IDLE_AFTER;
    }

    fn idle_at(&self) -> Instant {
        let activity = self.activity();
        if activity.requests_in_hand > 0 { Instant::now() + IDLE_AFTER } else { activity.idle_at }
    }

    async fn until_idle(&self) {
        while self.idle_at() > Instant::now() {
            sleep_until(self.idle_at()).await;
        }
    }

    fn over(&self, routes: Router) -> Router {
        let watch = self.clone();
        routes.layer(middleware::from_fn(move |request: Request, next: Next| {
            watch.activity().requests_in_hand += 1;
            let (in_hand, watch) = (InHand(watch.clone()), watch.clone());
            async move {
                let mut response = next.run(request).await;
                drop(in_hand);
                if let Some(length) = response.body().size_hint().exact().filter(|length| *length > 0) {
                    response.headers_mut().insert(header::CONTENT_LENGTH, length.into());
                } else if response.body().is_end_stream() {
                    return response;
                }
                response
                    .map(|body| Body::from_stream(body.into_data_stream().inspect_ok(move |_| watch.note_progress())))
            }
        }))
    }
}

struct Open {
    address: IpAddr,
    watch: Watch,
    task: AbortHandle,
}

/// With `tls`, it is HTTPS. Fewer than `limit` are held if the process may not open four times as many files.
pub async fn serve(listener: TcpListener, tls: Option<RustlsAcceptor>, routes: Router, limit: usize) -> Infallible {
    let limit = getrlimit(Resource::RLIMIT_NOFILE).map_or(limit, |(files, _)| limit.min(files as usize / 4));
    let (mut tasks, mut open) = (JoinSet::new(), HashMap::<Id, Open>::new());
    loop {
        let Ok((stream, peer)) = listener.accept().await else {
            sleep(Duration::from_millis(50)).await;
            continue;
        };
        while let Some(ended) = tasks.try_join_next_with_id() {
            open.remove(&ended.map_or_else(|error| error.id(), |(id, ())| id));
        }
        if open.len() >= limit {
            close_one(&mut open);
        }
        let (watch, tls, routes) = (Watch::new(), tls.clone(), routes.clone());
        let task = tasks.spawn({
            let watch = watch.clone();
            async move {
                let serving = async {
                    let Some(tls) = tls else { return answer(stream, watch.over(routes)).await };
                    if let Ok((stream, ())) = tls.accept(stream, ()).await {
                        answer(stream, watch.over(routes)).await;
                    }
                };
                tokio::select! {
                    () = serving => {}
                    () = watch.until_idle() => {}
                }
            }
        });
        open.insert(task.id(), Open { address: peer.ip(), watch, task });
    }
}

fn close_one(open: &mut HashMap<Id, Open>) {
    let mut counts = HashMap::<IpAddr, usize>::new();
    open.values().for_each(|connection| *counts.entry(connection.address).or_default() += 1);
    let rank = |connection: &Open| (std::cmp::Reverse(counts[&connection.address]), connection.watch.idle_at());
    let idlest = open.iter().min_by_key(|(_, connection)| rank(connection)).map(|(id, _)| *id);
    if let Some(connection) = idlest.and_then(|id| open.remove(&id)) {
        connection.task.abort();
    }
}

async fn answer(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static, routes: Router) {
    let mut server = auto::Builder::new(TokioExecutor::new());
    server.http1().max_buf_size(MAX_BUFFER);
    server.http2().max_concurrent_streams(MAX_STREAMS).max_send_buf_size(MAX_BUFFER);
    server.serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes)).await.ok();
}
