//! A machine that is busy, or set up in a way that wisk cannot work with.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use super::*;

#[test]
fn a_limit_on_addresses_is_named() {
    let limited = |args: &[&str]| {
        let (plain, mut shell) = (wisk(args), Command::new("sh"));
        shell.args(["-c", r#"ulimit -v 8388608 && exec "$@""#, "sh"]).arg(plain.get_program());
        shell.args(args).envs(plain.get_envs().filter_map(|(name, value)| Some((name, value?))));
        shell.current_dir(root().join("target/e2e")).finish()
    };
    let job = module("three-stage-join");
    limited(&["run", job.to_str().unwrap()]).failure(1, &["8192 MiB of addresses", "`ulimit -v`"]);
    let doctor = limited(&["doctor"]);
    doctor.failure(1, &["address space"]);
    assert!(doctor.stdout.contains("`ulimit -v`"), "{}", doctor.stdout);
}

#[test]
fn a_cache_folder_that_others_can_write_to_is_refused_at_start_and_later() {
    let cache = scratch();
    let flags = ["--cache-dir", cache.path().to_str().unwrap()];
    let chmod = |mode| fs::set_permissions(&cache, fs::Permissions::from_mode(mode)).unwrap();
    let cluster = Cluster::start();
    let _worker = cluster.worker(&flags);
    for mode in [0o770, 0o707] {
        chmod(mode);
        run_bytes(&by_hand("", "", ""), &flags).failure(1, &["other users can write"]);
        let job = json!({"module": cluster.client.upload("hello"), "max_attempts": 1});
        let error = cluster.client.wait(cluster.client.submit_json(&job))["error"].take();
        assert!(error["message"].as_str().unwrap().contains("other users can write"), "{error}");
    }
}

#[test]
fn a_compiler_that_gets_no_processor_time_is_not_blamed_on_its_module() {
    let (cluster, cache) = (Cluster::start(), scratch());
    let flags = ["--cache-dir", cache.path().to_str().unwrap(), "--limit", "compile_secs=3"];
    let worker = cluster.worker(&flags);
    // Long enough to catch, and far within the limit.
    let wasm = by_hand("", &["loop ", "end "].map(|word| word.repeat(5000)).concat(), "");
    let digest = cluster.client.upload_bytes(wasm).expect(201).json()["digest"].take();
    let compiler = std::thread::scope(|scope| {
        scope.spawn(|| cluster.client.submit_json(&json!({"module": digest})));
        let start = std::time::Instant::now();
        loop {
            let threads = fs::read_dir(format!("/proc/{}/task", worker.pid())).unwrap().flatten();
            let mut children =
                threads.filter_map(|it| fs::read_to_string(it.path().join("children")).ok());
            if let Some(compiler) = children.find_map(|pids| pids.trim().parse().ok()) {
                signal(compiler, Signal::STOP);
                break compiler;
            }
            assert!(start.elapsed() < PATIENCE, "no compiler was seen");
        }
    });
    std::thread::sleep(std::time::Duration::from_secs(4));
    assert_eq!(cluster.client.job(1)["state"], "running");
    signal(compiler, Signal::CONT);
    cluster.client.result(1);
}

#[test]
fn a_module_is_marked_only_after_its_third_timeout() {
    let cluster = Cluster::start();
    let (_worker, client) = (cluster.worker(&["--limit", "compile_secs=1"]), &cluster.client);
    let job =
        json!({"module": client.upload_bytes(slow_to_compile()).expect(201).json()["digest"]});
    for is_marked in [false, false, true] {
        assert_eq!(client.wait(client.submit_json(&job))["error"]["code"], "compile_timeout");
        let mark = client.get("/v1/modules").json()["modules"][0]["compile_error"].take();
        assert_eq!(mark["code"] == "compile_timeout", is_marked);
    }
}
