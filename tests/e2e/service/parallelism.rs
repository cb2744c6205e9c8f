//! The job option that sets the default number of partitions.

use super::*;

/// A data root in which `input` has this many MiB of lines.
fn write_input(root: &std::path::Path, megabytes: usize) {
    std::fs::write(root.join("input"), ("x".repeat(1023) + "\n").repeat(megabytes << 10)).unwrap();
}

#[test]
fn a_run_cuts_its_input_as_the_option_or_the_limit_says() {
    let data = scratch();
    write_input(data.path(), 24);
    let run = |flags: &str| {
        Run::new("puppet").data(&data).flags(flags.split(' ')).args(["split", "input"]).finish()
    };
    for (flags, partitions) in [
        ("--slots 1", 8),
        ("--parallelism 20", 20),
        ("--parallelism auto --slots 12", 12),
        ("--limit default_parallelism=3", 3),
        ("--limit default_parallelism=auto --slots 5", 5),
        ("--parallelism 20 --limit partitions=10", 10),
    ] {
        assert_eq!(run(flags).rows(), [json!([partitions, partitions, 24 << 10])], "{flags}");
    }
    run("--parallelism 0").failure(2, &["`auto` or a number"]);

    let warning = "wisk: stage 0 has 2 partitions for 5 slots, so most slots were idle";
    assert_eq!(run("--parallelism 2 --slots 5").stderr.matches(warning).count(), 1);
    assert!(!run("--parallelism 2 --slots 4").stderr.contains("idle"));
}

#[test]
fn auto_counts_the_clusters_slots_once_for_all_attempts_and_retries() {
    let cluster = Cluster::start();
    let mut first = cluster.worker(&["--slots", "3", "--lease-secs", "3"]);
    let _helper = cluster.worker(&["--slots", "2", "--total-memory", "256"]);
    let client = &cluster.client;
    // Too large for the helper, so the first worker drives it.
    let job = json!({
        "module": client.upload("puppet"), "args": ["split", "input", "gate"],
        "parallelism": "auto", "memory_mb": 200,
    });
    write_input(&cluster.data, 12);
    let id = first.client.submit_json(&job);
    wait_for_starts(client, id, 1);
    assert_eq!(client.job(id)["parallelism"], 5);

    let larger = cluster.worker(&["--slots", "9"]);
    first.kill();
    open_gate(&cluster, "gate");
    let (client, split_in_five) = (&larger.client, [json!([5, 5, 12 << 10])]);
    assert_eq!(client.result(id), split_in_five);
    assert_eq!(client.job(id)["attempt"], 2);
    assert_eq!(client.wisk(&["retry", &id.to_string()]).finish().rows(), split_in_five);

    assert_eq!(client.result(client.submit_json(&job))[0][0], 11);
    cluster.sql().execute("update wisk.tenants set max_slots = 4");
    assert_eq!(client.result(client.submit_json(&job))[0][0], 6);
}

#[test]
fn every_way_of_submitting_takes_it_and_the_operator_sets_the_default() {
    let cluster = Cluster::start();
    let _worker = cluster.worker(&["--slots", "7", "--limit", "default_parallelism=3"]);
    let (client, sql) = (&cluster.client, cluster.sql());
    write_input(&cluster.data, 12);
    let module = client.upload("puppet");
    let submit =
        |option| format!("select wisk.submit('{module}', array['split', 'input']{option})");
    for (option, expected) in [("", 3), (", parallelism => 2", 2), (", parallelism => 'auto'", 7)] {
        let id: i64 = sql.value(&submit(option));
        assert_eq!(client.result(id)[0][1], expected);
        let stored: i32 = sql.value(&format!("select parallelism from wisk.jobs where id = {id}"));
        assert_eq!(stored, expected);
        assert_eq!(client.logs(id).contains("partitions for 7 slots"), expected < 7);
    }
    let command = ["submit", "--parallelism", "4", &module, "--", "split", "input"];
    assert_eq!(client.wisk(&command).finish().rows()[0][1], 4);
    let request = client.request(Method::POST, "/v1/jobs?arg=echo&parallelism=6");
    let wasm = std::fs::read(wisk_tests::module("puppet")).unwrap();
    let reply = Reply::to(request.header("content-type", "application/wasm").body(wasm));
    assert_eq!(reply.expect(201).json()["parallelism"], 6);

    for option in [", parallelism => 0", ", parallelism => 'many'", ", parallelism => 1.5"] {
        assert!(sql.try_execute(&submit(option)).unwrap_err().contains("`auto` or a number"));
    }
    let post = |value| client.post("/v1/jobs", &json!({"module": module, "parallelism": value}));
    for value in [json!(0), json!(-1), json!("many"), json!([2])] {
        assert!(refusal(post(value), 422, "invalid_request").contains("`auto` or a number"));
    }
    refusal(post(json!(1_000_001)), 422, "above_ceiling");
}
