//! An output is whole and single, whenever a worker dies or a job ends early.

use crate::*;

const FLAGS: [&str; 4] = ["--slots", "2", "--lease-secs", "3"];
const PARTS: usize = 150;

fn lines(tag: &str, count: usize) -> Vec<String> {
    (0..count).map(|index| format!("{tag} {index}")).collect()
}

fn submit(site: &Site, path: &str, mode: &str, count: usize, twist: &str) -> i64 {
    let args = ["save", path, mode, "new", &count.to_string(), twist];
    site.cluster.client.submit_json(
        &json!({"module": site.cluster.client.upload("files"), "args": args, "max_attempts": 9}),
    )
}

fn wait_until_waiting(site: &Site, id: i64) {
    wait_until("the job to wait", || site.cluster.client.logs(id).contains("waiting for go"));
}

pub fn kill_at_every_phase(site: &Site) {
    let (client, sql) = (&site.cluster.client, site.cluster.sql());
    let mut worker = site.worker(&FLAGS);
    // Holds a commit at its very end, where it lands even if its client has died.
    sql.execute(
        "create function hold() returns trigger language plpgsql as
             $$ begin perform pg_advisory_xact_lock(6); return null; end $$;
         create constraint trigger hold after insert on wisk.outputs initially deferred
             for each row execute function hold()",
    );
    for (phase, mode, count) in [
        ("before", "append", 4),
        ("committing", "append", 4),
        ("publishing", "overwrite", PARTS),
        ("after", "error", 4),
    ] {
        if mode != "error" {
            site.put(&format!("{phase}/old"), "old 0\n");
        }
        let id;
        match phase {
            "committing" => {
                sql.execute("select pg_advisory_lock(6)");
                id = submit(site, phase, mode, count, "");
                let waiting = "select count(*) from pg_locks where locktype = 'advisory' and objid = 6 and not granted";
                wait_until("the commit to begin", || sql.value::<i64>(waiting) > 0);
                worker.kill();
                assert_eq!(site.stored_names("committing"), ["old"]);
                sql.execute("select pg_advisory_unlock(6)");
            }
            "publishing" => {
                id = submit(site, phase, mode, count, "wait-after");
                let deadline = std::time::Instant::now() + PATIENCE;
                while !site.stored_names("publishing").iter().any(|it| it.starts_with("part-")) {
                    assert!(std::time::Instant::now() < deadline, "nothing was published");
                    std::thread::sleep(std::time::Duration::from_micros(100));
                }
                worker.kill();
            }
            _ => {
                id = submit(site, phase, mode, count, &format!("wait-{phase}"));
                wait_until_waiting(site, id);
                worker.kill();
            }
        }
        worker = site.worker(&FLAGS);
        site.put("go", "");
        assert_eq!(client.result(id), [count], "{phase}");
        assert!(client.job(id)["attempt"].as_u64() > Some(1), "{phase}");
        client.delete("/v1/files/go").expect(204);

        let old = usize::from(mode == "append");
        assert_eq!(
            site.inspect("text", phase),
            [lines("old", old), lines("new", count)].concat(),
            "{phase}"
        );
        let names = site.names(phase);
        assert_eq!((&*names[0], names.len()), ("_SUCCESS", 1 + old + count), "{phase}");
        assert_eq!(
            sql.value::<i64>(&format!("select count(*) from wisk.outputs where job_id = {id}")),
            1
        );
    }
    site.wait_for_staging_to_empty();
}

pub fn fail_and_cancel(site: &Site) {
    let (client, _worker) = (&site.cluster.client, site.worker(&["--slots", "2"]));
    client.run("files", &["save", "out", "error", "old", "3", ""]);
    let names = site.names("out");
    assert_eq!(names.len(), 4);
    let error = |id| client.wait_for_state(id, "failed")["error"]["message"].to_string();
    assert!(error(submit(site, "out", "error", 5, "")).contains("`out` exists already"));
    assert!(error(submit(site, "out", "overwrite", 5, "fail")).contains("the last task fails"));
    let id = submit(site, "out", "overwrite", 5, "wait-before");
    wait_until_waiting(site, id);
    assert_eq!(client.cancel(id)["state"], "cancelled");

    assert_eq!(site.inspect("text", "out"), lines("old", 3));
    assert_eq!(site.names("out"), names);
    site.wait_for_staging_to_empty();
}
