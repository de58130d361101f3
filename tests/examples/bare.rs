//! The benchmarks' baselines: NATS with nothing of Slipway, on the same TLS.

use std::error::Error;

use async_nats::{ConnectOptions, jetstream};
use futures::{StreamExt, TryStreamExt, stream};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let [_, verb, url, ca, count] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: bare answer|ask|write URL CA COUNT".into());
    };
    let (count, connect) =
        (count.parse::<usize>()?, || ConnectOptions::new().add_root_certificates(ca.into()).connect(url));
    match verb.as_str() {
        "answer" => {
            let start = async |_| {
                let client = connect().await?;
                let mut questions = client.subscribe("ping").await?;
                client.flush().await?;
                tokio::spawn(async move {
                    while let Some(reply) = questions.next().await.and_then(|question| question.reply) {
                        client.publish(reply, "pong".into()).await.ok();
                    }
                });
                Result::Ok(())
            };
            stream::iter(0..count).map(start).buffer_unordered(32).try_collect::<()>().await?;
            println!("{count} are connected");
            std::future::pending().await
        }
        "ask" => {
            let client = connect().await?;
            let inbox = client.new_inbox();
            let replies = client.subscribe(inbox.clone()).await?;
            client.publish_with_reply("ping", inbox, "".into()).await?;
            (replies.take(count).count().await == count).then_some(()).ok_or("replies are missing".into())
        }
        "write" => {
            let config = jetstream::kv::Config { bucket: "bare".into(), ..Default::default() };
            let bucket = jetstream::new(connect().await?).create_key_value(config).await?;
            let run = std::process::id();
            let write = async |node| {
                let key = format!("{run}.{node}");
                bucket.put(&key, vec![0; 128].into()).await?;
                bucket.put(&key, vec![1; 128].into()).await.map(drop)
            };
            Ok(stream::iter(0..count).map(write).buffer_unordered(256).try_collect().await?)
        }
        _ => Err("no such verb".into()),
    }
}
