//! A save to a bucket that is slow, and then away.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use wisk_tests::*;

const COPY_DELAY: Duration = Duration::from_secs(40);
const OUTAGE: Duration = Duration::from_secs(20);

#[test]
fn a_save_survives_slow_copies_and_an_outage_in_its_first_attempt() {
    static OUTAGE_START: OnceLock<Instant> = OnceLock::new();
    static REFUSED: AtomicU32 = AtomicU32::new(0);
    static DELAYED: AtomicU32 = AtomicU32::new(0);
    let site = Site::on_s3();
    site.store("out/old", "old 0\n");
    // The outage begins with the first copy, so that it falls after the commit.
    let proxy = S3Proxy::start(site.minio.as_ref().unwrap(), |request| {
        let is_copy = request.headers.contains_key("x-amz-copy-source");
        let start =
            if is_copy { Some(OUTAGE_START.get_or_init(Instant::now)) } else { OUTAGE_START.get() };
        if start.is_some_and(|start| start.elapsed() < OUTAGE) {
            REFUSED.fetch_add(1, Relaxed);
            Intervention::Answer(503, "<Error><Code>SlowDown</Code></Error>".to_owned())
        } else if is_copy {
            DELAYED.fetch_add(1, Relaxed);
            Intervention::Delay(COPY_DELAY)
        } else {
            Intervention::None
        }
    });
    let _worker = site.cluster.worker_from(site.wisk(&["worker"]).env("AWS_ENDPOINT", &proxy.url));

    let (client, began) = (&site.cluster.client, Instant::now());
    let id = client.submit("files", &["save", "out", "overwrite", "new", "4", ""]);
    assert_eq!(client.result(id), [4]);
    let (refused, delayed) = (REFUSED.load(Relaxed), DELAYED.load(Relaxed));
    println!(
        "saved in {:.0?}, with {refused} requests refused and {delayed} copies delayed",
        began.elapsed()
    );
    assert!(refused > 0 && delayed >= 4);
    assert_eq!(client.job(id)["attempt"], 1);
    assert_eq!(client.run("files", &["tally", "out"]), [json!({"new": [4, 4]})]);
}
