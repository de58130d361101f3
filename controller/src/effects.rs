//! Runs what takes time beside whoever asks for it, one at a time for each key.
//!
//! The planner asks again for as long as there is more to do. So nothing is queued: a request for a key that is busy is
//! dropped, and the asker is woken when the key is free.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::sync::Notify;

pub struct Effects<K> {
    busy: Arc<Mutex<BTreeSet<K>>>,
    waker: Arc<Notify>,
}

/// Frees its key also if the effect panics.
pub struct Running<K: Ord> {
    key: K,
    busy: Arc<Mutex<BTreeSet<K>>>,
    waker: Arc<Notify>,
}

impl<K: Ord> Drop for Running<K> {
    fn drop(&mut self) {
        self.busy.lock().expect("nothing panics with this lock").remove(&self.key);
        self.waker.notify_one();
    }
}

impl<K: Clone + Ord + Send + 'static> Effects<K> {
    pub fn new(waker: Arc<Notify>) -> Self {
        Self { busy: Arc::default(), waker }
    }

    pub fn busy(&self) -> BTreeSet<K> {
        self.busy.lock().expect("nothing panics with this lock").clone()
    }

    /// Keeps the key busy until that is dropped. None if it is busy already.
    pub fn claim(&self, key: K) -> Option<Running<K>> {
        let is_free = self.busy.lock().expect("nothing panics with this lock").insert(key.clone());
        is_free.then(|| Running { key, busy: self.busy.clone(), waker: self.waker.clone() })
    }

    /// Returns at once. The effect gives the time for which its key is to rest.
    pub fn begin(&self, key: K, effect: impl Future<Output = Duration> + Send + 'static) {
        let Some(running) = self.claim(key) else { return };
        tokio::spawn(async move {
            let rest = effect.await;
            running.waker.notify_one();
            tokio::time::sleep(rest).await;
            drop(running);
        });
    }
}

#[tokio::test]
async fn a_key_runs_one_effect_at_a_time_and_is_free_again_after_a_panic() {
    let (waker, (go, wait)) = (Arc::<Notify>::default(), tokio::sync::oneshot::channel::<()>());
    let (effects, (ran, mut runs)) = (Effects::new(waker.clone()), tokio::sync::mpsc::unbounded_channel());
    let note = |what| {
        let ran = ran.clone();
        async move { ran.send(what).map(|()| Duration::ZERO).unwrap() }
    };
    effects.begin("a", async { panic!("{:?}", wait.await) });
    effects.begin("a", note("while it is busy"));
    effects.begin("b", note("another key"));
    assert_eq!(runs.recv().await, Some("another key"));
    drop(go);
    while effects.busy().contains("a") {
        waker.notified().await;
    }
    effects.begin("a", note("afterwards"));
    assert_eq!(runs.recv().await, Some("afterwards"));
}
