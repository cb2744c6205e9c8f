//! A job's variables and attached files.

use std::fs;

use super::*;

/// What `inputs show` emits when the driver and all of its tasks see the same.
fn shown(env: Value, files: Value) -> [Value; 1] {
    [json!([[env, files], [[env, files]]])]
}

fn run_with_files(args: &[&str]) -> Vec<Value> {
    let folder = scratch();
    let mut run = Run::new("inputs").data(&folder);
    fs::write(folder.path().join("beside"), "").unwrap();
    for name in ["first", "second"] {
        fs::write(folder.path().join(name), name).unwrap();
        run = run.flags(["--file".as_ref(), folder.path().join(name).as_os_str()]);
    }
    run.args(args).finish().rows()
}

#[test]
fn they_reach_main_and_tasks_on_every_worker_from_every_way_of_submitting() {
    let folder = scratch();
    let path = folder.path().join("é b.bin");
    fs::write(&path, [0, 255, 10]).unwrap();
    let flags = ["--env", "A=x=y", "--env", "EMPTY=", "--file", path.to_str().unwrap()];
    let expected = shown(json!([["A", "x=y"], ["EMPTY", ""]]), json!([["é b.bin", [0, 255, 10]]]));
    assert_eq!(Run::new("inputs").flags(flags).args(["show"]).finish().rows(), expected);

    let cluster = Cluster::start();
    let (client, sql) = (&cluster.client, cluster.sql());
    let scratches = [scratch(), scratch()];
    let worker = |index: usize, drivers| {
        let scratch = scratches[index].path().to_str().unwrap();
        cluster.worker(&["--slots", "1", "--drivers", drivers, "--scratch-dir", scratch])
    };
    let _workers = [worker(0, "1"), worker(1, "0")];
    let wasm = module("inputs");
    let submit = [&["submit", wasm.to_str().unwrap()], &flags[..], &["--", "show"]].concat();
    wait_until("a job to use both workers", || {
        assert_eq!(client.wisk(&submit).finish().rows(), expected);
        sql.value::<i64>("select count(distinct worker) from wisk.tasks") == 2
    });

    let (digest, env) = (client.upload("inputs"), json!({"A": "x=y", "EMPTY": ""}));
    let job = json!({"module": digest, "args": ["show"], "env": env, "files": {"é b.bin": "AP8K"}});
    let by_http = client.submit_json(&job);
    let by_sql = sql.value(&format!(
        r"select wisk.submit('{digest}', '{{show}}', env => '{env}',
            files => jsonb_build_object('é b.bin', encode('\x00ff0a', 'base64')))"
    ));
    assert_eq!(client.result(by_http), expected);
    let retried = client.post(&format!("/v1/jobs/{by_http}/retry"), &json!({})).expect(201).json();
    assert_eq!((&retried["env"], &retried["files"]), (&env, &json!({"é b.bin": 3})));
    client.delete(&format!("/v1/jobs/{by_http}")).expect(204);
    for id in [by_sql, retried["id"].as_i64().unwrap()] {
        assert_eq!(client.result(id), expected);
    }
    assert_eq!(client.run("inputs", &["show"]), shown(json!([]), json!([])));
    wait_until("the workers' copies to go", || {
        scratches.iter().all(|it| it.path().join("attached").read_dir().unwrap().count() == 0)
    });
}

#[test]
fn nothing_else_is_reachable_and_nothing_can_be_changed() {
    let paths = [
        "first",
        "./first",
        "/first",
        "beside",
        "..",
        "../first",
        "/etc/passwd",
        "/proc/self/environ",
    ];
    let read = run_with_files(&[&["read"], &paths[..]].concat());
    assert_eq!(read, [true, true, true, false, false, false, false, false]);
    assert_eq!(run_with_files(&["change", "first"]), [json!(vec![false; 8]), json!([5, "irst"])]);
    assert_eq!(run_with_files(&["hoard", "first"]), [json!(128), json!(true)]);
}

#[test]
fn a_file_that_a_closure_captured_fails_rather_than_read_another() {
    assert_eq!(run_with_files(&["capture", "first", "second"]), [json!([false, "second"])]);
}

#[test]
fn each_limit_is_named() {
    let folder = scratch();
    let file = |name: &str, bytes: usize| {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, vec![b'x'; bytes]).unwrap();
        format!("--file={}", path.display())
    };
    let largest = file("largest", 32 << 20);
    for (flags, cause) in [
        (vec![largest.clone(), file("more", 1)], "32 MiB in all"),
        ((0..101).map(|name| file(&name.to_string(), 0)).collect(), "100 attached files"),
        (vec![file("a/same", 0), file("b/same", 0)], "two attached files are named `same`"),
        (vec!["--file=absent".to_owned()], "cannot attach absent"),
        (vec!["--env==value".to_owned()], "may not be empty"),
        ((0..1001).map(|name| format!("--env={name}=")).collect(), "1,000 variables"),
    ] {
        Run::new("inputs").flags(flags).finish().failure(1, &[cause]);
    }

    let cluster = Cluster::start();
    let _worker = cluster.worker(&[]);
    let (client, sql) = (&cluster.client, cluster.sql());
    let digest = client.upload("inputs");
    let read = client.wisk(&["submit", &digest, &largest, "--", "read", "largest"]).finish();
    assert_eq!(read.rows(), [true]);
    let many = |count| (0..count).map(|name: u32| (name.to_string(), "")).collect::<Value>();
    for (option, value, cause) in [
        ("files", json!({"../up": ""}), "cannot name an attached file"),
        ("files", json!({"..": ""}), "cannot name an attached file"),
        ("files", json!({"a": "not Base64!"}), "`a` is not in Base64"),
        ("files", many(101), "100 attached files"),
        ("files", json!({"a": "AAAA".repeat((32 << 20) / 3 + 1)}), "32 MiB in all"),
        ("env", json!({"A=B": ""}), "or hold `=`"),
        ("env", many(1001), "1,000 variables"),
        ("env", json!({"A": "x".repeat(128 << 10)}), "128 KiB in all"),
    ] {
        let job = json!({"module": digest, option: value});
        assert!(refusal(client.post("/v1/jobs", &job), 422, "invalid_request").contains(cause));
        let by_sql =
            sql.try_execute(&format!("select wisk.submit('{digest}', {option} => '{value}')"));
        assert!(by_sql.unwrap_err().contains(cause), "{cause}");
    }
    let long = json!({"module": digest, "args": ["x".repeat(3 << 20)], "files": {"a": ""}});
    refusal(client.post("/v1/jobs", &long), 413, "request_too_large");
    assert_eq!(count(&sql, "wisk.jobs"), 1);
}
