//! Clients that keep submitting and polling while a test changes the cluster under them.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;

use serde_json::json;

use crate::{Client, Sql, wait_until};

const CLIENTS: usize = 4;
const MOST_JOBS_EACH: usize = 2000;

#[derive(Default)]
pub struct Load {
    done: AtomicUsize,
    over: AtomicBool,
}

impl Load {
    /// Runs `disturb` under load. Asserts that no request and no job failed, and that each
    /// submission made exactly one job. The clients send no idempotency keys and never retry.
    pub fn during(client: &Client, sql: &Sql, disturb: impl FnOnce(&Self)) {
        let load = Self::default();
        let job = json!({ "module": client.upload("paced"), "args": ["3", "20"], "name": "load" });
        thread::scope(|scope| {
            for _ in 0..CLIENTS {
                scope.spawn(|| {
                    let _stop = Stop(&load);
                    for _ in (0..MOST_JOBS_EACH).take_while(|_| !load.over.load(SeqCst)) {
                        assert_eq!(client.result(client.submit_json(&job)), [6]);
                        load.done.fetch_add(1, SeqCst);
                    }
                });
            }
            let _stop = Stop(&load);
            load.wait_for_progress();
            disturb(&load);
            load.wait_for_progress();
        });
        assert_eq!(
            sql.rows("select state, count(*) from wisk.jobs where name = 'load' group by state"),
            [json!({ "state": "succeeded", "count": load.done.into_inner() })]
        );
    }

    /// Waits until several more jobs have succeeded.
    pub fn wait_for_progress(&self) {
        let target = self.done.load(SeqCst) + 2 * CLIENTS;
        wait_until("more jobs to succeed", || {
            assert!(!self.over.load(SeqCst), "a client has stopped");
            self.done.load(SeqCst) >= target
        });
    }
}

/// Whichever thread ends first, even by a panic, ends the others.
struct Stop<'a>(&'a Load);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.over.store(true, SeqCst);
    }
}
