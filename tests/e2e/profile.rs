//! `--profile`. tests/web/profile.test.js has the flame graph, and speedscope.

use std::collections::BTreeMap;
use std::fs;

use wisk_tests::*;

/// The microseconds beneath each frame of this origin, over all stages.
fn times(profile: &Value, origin: &str) -> BTreeMap<String, u64> {
    let list = |value: &Value| value.as_array().unwrap().clone();
    let mut times = BTreeMap::new();
    for stage in list(&profile["profiles"]) {
        for (stack, micros) in list(&stage["samples"]).iter().zip(list(&stage["weights"])) {
            for index in list(stack) {
                let frame = &profile["shared"]["frames"][index.as_u64().unwrap() as usize];
                if frame["origin"] == origin {
                    let name = frame["name"].as_str().unwrap().to_owned();
                    *times.entry(name).or_default() += micros.as_u64().unwrap();
                }
            }
        }
    }
    times
}

fn widest_of_the_jobs_frames(profile: &Value) -> String {
    times(profile, "job").into_iter().max_by_key(|(_, micros)| *micros).unwrap().0
}

fn profile_of(client: &Client, id: i64) -> Value {
    client.get(&format!("/v1/jobs/{id}/profile")).expect(200).json()
}

#[test]
fn the_hot_function_is_the_widest_frame_with_the_samples_of_two_workers() {
    let cluster = Cluster::start();
    let _workers = [(); 2].map(|()| cluster.worker(&["--slots", "1"]));
    let (client, sql) = (&cluster.client, cluster.sql());
    let job = json!({"module": client.upload("hot"), "args": ["8", "300"], "profile": true});
    // The second worker joins a job only once it has compiled the module.
    let id = wait_for("a job that ran on both workers", || {
        let id = client.submit_json(&job);
        assert_eq!(client.result(id), [2]);
        let workers = format!(
            "select count(distinct worker) from wisk.tasks
            where job_id = {id} and stage_id = 0 and state = 'succeeded'"
        );
        (sql.value::<i64>(&workers) == 2).then_some(id)
    });
    let profile = profile_of(client, id);
    assert_eq!(widest_of_the_jobs_frames(&profile), "hot::grind");
    assert!(times(&profile, "job").contains_key("hot::polish"));
    assert!(times(&profile, "host").contains_key("[sleep]"));

    // No one worker's tasks could account for this much.
    let most_on_one_worker: i64 = sql.value(&format!(
        "select max(sum)::bigint from (
            select sum(run_micros) from wisk.tasks where job_id = {id} and stage_id = 0 group by worker
        ) workers"
    ));
    let sampled = profile["profiles"][0]["endValue"].as_i64().unwrap();
    assert!(sampled > most_on_one_worker + 100_000, "{sampled} against {most_on_one_worker}");

    let second = client.get(&format!("/v1/jobs/{id}/profile?stage=1")).expect(200).json();
    assert!(
        !times(&second, "job").contains_key("hot::grind") && second["profiles"][0]["stage"] == 1
    );
    let printed = client.wisk(&["profile", &id.to_string()]).finish();
    assert!(printed.success().lines().nth(2).unwrap().ends_with("hot::grind"), "{printed:?}");

    cluster.wisk(&["gc", "--keep-tasks", "0"]).finish().success();
    assert_eq!(profile_of(client, id)["profiles"], json!([]));
}

#[test]
fn every_way_to_submit_can_ask_for_a_profile_and_none_gets_one_unasked() {
    let cluster = Cluster::start();
    let _worker = cluster.worker(&[]);
    let (client, sql) = (&cluster.client, cluster.sql());
    let digest = client.upload("hot");
    let plain = client.submit("hot", &["1", "100"]);
    assert_eq!(client.wait(plain)["profile"], false);
    let refusal = client.get(&format!("/v1/jobs/{plain}/profile")).expect(409).json();
    assert_eq!(refusal["error"]["code"], "not_profiled");
    assert_eq!(sql.value::<i64>("select count(*) from wisk.profiles"), 0);

    let by_sql: i64 =
        sql.value(&format!("select wisk.submit('{digest}', '{{1,100}}', profile => true)"));
    client.wait(by_sql);
    let retried = client.post(&format!("/v1/jobs/{by_sql}/retry"), &json!({})).expect(201).json();
    let by_query = client.request(Method::POST, "/v1/jobs?arg=1&arg=100&profile=true");
    let by_query = by_query.header("content-type", "application/wasm");
    let by_query = Reply::to(by_query.body(fs::read(module("hot")).unwrap())).expect(201).json();
    for id in [by_sql, retried["id"].as_i64().unwrap(), by_query["id"].as_i64().unwrap()] {
        assert_eq!(client.result(id), [1]);
        assert!(times(&profile_of(client, id), "job").contains_key("hot::grind"));
    }
    let submitted = client.wisk(&["submit", "--profile", &digest, "--", "1", "100"]).finish();
    assert!(submitted.rows() == [1] && submitted.stderr.contains("%  hot::grind"), "{submitted:?}");
}

#[test]
fn a_cancelled_jobs_profile_shows_where_it_hung_and_that_it_lent_its_slot() {
    let cluster = Cluster::start();
    let _worker = cluster.worker(&["--slots", "1"]);
    let client = &cluster.client;
    let job = json!({"module": client.upload("hot"), "args": ["1", "forever"], "profile": true});
    let id = client.submit_json(&job);
    let running = "select count(*) from wisk.tasks where state = 'running'";
    wait_until("the task to start", || cluster.sql().value::<i64>(running) == 1);
    client.run("hot", &["1", "200"]);
    client.cancel(id);
    let profile = profile_of(client, id);
    assert_eq!(widest_of_the_jobs_frames(&profile), "hot::grind");
    assert!(times(&profile, "host").contains_key("[wait for a slot]"));
}

/// Runs a job with `wisk run --profile`, and gives its output and the profile that it saved.
fn run_profiled(run: Run) -> (Output, Value) {
    let folder = scratch();
    let path = folder.path().join("profile.json");
    let output = run.flags(["--profile", "--save-profile", path.to_str().unwrap()]).finish();
    (output, serde_json::from_slice(&fs::read(path).unwrap()).unwrap())
}

#[test]
fn a_local_run_prints_the_top_functions_even_of_a_loop_that_only_its_timeout_ends() {
    let (output, profile) = run_profiled(Run::new("hot").args(["2", "200"]));
    assert_eq!(output.rows(), [2]);
    assert!(output.stderr.contains("%  hot::grind\n"), "{output:?}");
    assert_eq!(widest_of_the_jobs_frames(&profile), "hot::grind");

    let endless = Run::new("hot").flags(["--timeout", "2"]).args(["1", "forever"]);
    run_profiled(endless).0.failure(1, &["timeout", "%  hot::grind\n"]);
}

#[test]
fn reading_and_shuffling_are_frames_of_their_own_and_change_no_result() {
    let data = scratch();
    let lines: String = (0..200_000).map(|n| format!("{:0100}\n", n * 7919 % 200_000)).collect();
    fs::write(data.path().join("in"), &lines).unwrap();
    let wanted = ["[read input]", "[write shuffle]", "[read shuffle]", "[write output]"];
    let mut seen = BTreeMap::new();
    // Samples fall where they may, so one run need not have them all.
    wait_until("a sample of each", || {
        let (output, profile) =
            run_profiled(Run::new("sort").data(data.path()).args(["in", "out"]));
        output.success();
        let first = fs::read_to_string(data.path().join("out/part-00000")).unwrap();
        assert!(first.len() > 100 && lines.starts_with(&first[..101]));
        fs::remove_dir_all(data.path().join("out")).unwrap();
        seen.extend(times(&profile, "host"));
        wanted.iter().all(|frame| seen.contains_key(*frame))
    });
}

#[test]
fn a_module_that_makes_every_request_runs_the_same_when_it_is_profiled() {
    let (plain, profiled) = (scratch(), scratch());
    let run = |data| Run::new("every-request").data(data).args(["save", "out"]);
    assert_eq!(run_profiled(run(profiled.path())).0.rows(), run(plain.path()).finish().rows());
}
