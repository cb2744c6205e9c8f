//! The command line: jobs on this machine, and the clients of the API.

mod new;

use std::fs;
use std::process::Command;

use wisk_tests::{
    Cluster, Finish, Output, Port, Postgres, Process, Run, Signal, Value, json, module, scratch,
    tool, wisk,
};

const GATED_ROWS: &str = "[\"=west\",6001000]\n[\"north\",5997000]\n[\"south\",5999000]\n";

fn submit(cluster: &Cluster, flags: &[&str], args: &[&str]) -> Command {
    let mut command = cluster.client.wisk(&["submit"]);
    command.args(flags).arg(module("showcase")).arg("--").args(args);
    command
}

fn parse(json: &str) -> Value {
    serde_json::from_str(json).unwrap()
}

#[track_caller]
fn assert_spelled_out(Output { stdout, stderr, .. }: &Output) {
    let all = format!("{stdout}{stderr}");
    assert!(all.contains("\\u001b[2J\\u009b1m"), "{all:?}");
    assert!(!all.contains(['\x1b', '\u{9b}']), "{all:?}");
}

#[test]
fn the_exit_status_tells_usage_refusal_and_outage_apart() {
    wisk(["run"]).finish().failure(2, &["<JOB>"]);
    wisk(["run", "--limit", "rows=1", "x.wasm"]).finish().failure(2, &["result_rows"]);
    wisk(["jobs", "--url", "localhost:1"]).finish().failure(2, &["http://HOST:PORT"]);
    Run::file("missing.wasm").finish().failure(1, &["missing.wasm", "No such file"]);
    Run::file(".").finish().failure(1, &["no Cargo.toml", "wisk new"]);
    let unserved = Port::reserve();
    let url = format!("http://{unserved}");
    wisk(["jobs", "--url", &url]).finish().failure(3, &[&url, "wisk up"]);
}

#[test]
fn a_failed_run_prints_no_rows_but_leaves_its_report() {
    let (output, report) = Run::new("showcase").args(["panic"]).finish_with_report();
    output.failure(1, &["order 4321", "showcase.rs"]);
    assert_spelled_out(&output);
    assert_eq!(output.stdout, "");
    assert_eq!(report["actions"][0]["state"], "failed");
}

#[test]
fn the_seed_that_a_run_prints_reproduces_it() {
    let first = Run::new("showcase").args(["random"]).finish();
    let seed = first.stderr.split_once("(seed ").unwrap().1.trim_end().trim_end_matches(')');
    let with_seed = |seed| Run::new("showcase").flags(["--seed", seed]).args(["random"]).finish();
    assert_eq!(with_seed(seed).rows(), first.rows());
    assert_ne!(with_seed("1").rows(), first.rows());
}

#[test]
fn psql_loads_raw_csv_with_every_value_unchanged() {
    let (postgres, folder) = (Postgres::start(), scratch());
    let sql = postgres.sql();
    let raw_csv = |rows: &[Value]| {
        Run::new("puppet").flags(["--format", "csv-raw"]).args(["json"]).args(rows).finish()
    };
    let load = |columns: &str, options: &str, rows: &[Value]| {
        fs::write(folder.path().join("rows.csv"), raw_csv(rows).success()).unwrap();
        sql.execute(&format!("drop table if exists loaded; create table loaded ({columns})"));
        let copy = format!("\\copy loaded from rows.csv with ({options})");
        let mut psql = Command::new(tool("psql"));
        psql.args(["-X", "-c", &copy, &postgres.url()]).env("PGCLIENTENCODING", "UTF8");
        psql.current_dir(&folder).finish().success();
        sql.rows("table loaded")
    };
    let texts = ["+49 30 1234", "=1+1", "", " é ", "a,\"b\"", "\r\n", "\\N", "NULL", "\x1b[2J"];
    let end_markers = ["\\.", "\\.\n", "a\n\\.\n\\.\r\nb\n\\."];
    let mut texts: Vec<Value> = texts.iter().chain(&end_markers).map(|text| json!(text)).collect();
    texts.extend([Value::Null, json!("last")]);

    let alone: Vec<_> = texts.iter().map(|text| json!({"a": text})).collect();
    assert_eq!(load("a text", "format csv", &texts), alone);
    let row = |text| json!({"a": text, "b": u64::MAX, "c": -0.1, "d": true, "e": {"k": [text]}});
    let rows: Vec<_> = texts.iter().map(row).collect();
    let columns = "a text, b numeric, c float8, d boolean, e jsonb";
    assert_eq!(load(columns, "format csv, header", &rows), rows);

    let refused = raw_csv(&[json!([1, "a"]), json!([2, "b\0"])]);
    refused.failure(1, &["row 2, column 2", "NUL"]);
    assert_eq!(refused.stdout, "");
}

#[test]
fn an_interrupt_stops_a_run_and_its_tasks() {
    let folder = scratch();
    let mut command = wisk(["run"]);
    command.arg(module("showcase")).args(["--", "stuck"]).current_dir(&folder);
    let mut run = Process::spawn(&mut command);
    run.wait_for_log("stage 0: 12 tasks in");
    run.signal(Signal::INT);
    run.wait().failure(1, &["showcase was cancelled"]);
}

#[test]
fn a_cache_that_others_can_write_to_is_refused() {
    let folder = scratch();
    Command::new("chmod").arg("777").arg(folder.path()).finish().success();
    let run = Run::new("showcase").env("WISK_CACHE_DIR", folder.path()).args(["hostile"]);
    run.finish().failure(1, &["other users can write", "--cache-dir"]);
}

#[test]
fn explain_prints_stages_as_text_and_as_dot() {
    let folder = scratch();
    let explain = |flags: &[&str]| {
        let mut command = wisk(["explain"]);
        command.args(flags).arg(module("three-stage-join")).current_dir(&folder).finish()
    };
    let text = explain(&[]);
    for line in ["stage 0: 3 tasks\n", "stage 1: 4 tasks\n", "stage 2: 2 tasks, after 0 and 1\n"] {
        assert!(text.success().contains(line), "{}", text.stdout);
    }
    let dot = explain(&["--dot"]);
    assert!(dot.success().starts_with("digraph") && dot.stdout.contains("stage_1 -> stage_2"));

    fs::write(folder.path().join("report.json"), explain(&["--json"]).success()).unwrap();
    assert_eq!(
        wisk(["explain", "report.json"]).current_dir(&folder).finish().success(),
        text.stdout
    );
}

#[test]
fn a_new_crate_builds_and_runs_on_the_sdk_that_it_was_given() {
    let folder = scratch();
    let dir = folder.path().join("My Words");
    wisk(["new"]).arg(&dir).finish().success();
    wisk(["new"]).arg(&dir).finish().failure(1, &["not empty"]);
    wisk(["new"]).arg(folder.path().join("2026")).finish().failure(2, &["--name"]);
    fs::write(dir.join("sdk/guest-sdk/src/lib.rs"), "stale").unwrap();
    wisk(["new", "--update-sdk"]).arg(&dir).finish().success();

    let mut run = wisk(["run", ".", "--", "data/sample.txt"]);
    run.current_dir(&dir).env("CARGO_TARGET_DIR", folder.path().join("target"));
    // Only to be quick; `make test-install` builds it as it is.
    run.env("CARGO_PROFILE_RELEASE_LTO", "off").env("CARGO_PROFILE_RELEASE_OPT_LEVEL", "0");
    let output = run.finish();
    assert_eq!(output.rows()[..2], [json!(["the", 13]), json!(["in", 5])]);
    assert!(
        output.stderr.contains("my-words succeeded") && !output.stderr.contains("warning"),
        "{output:?}"
    );

    let overflow = "fn main() { println!(\"{}\", std::env::args().count() + usize::MAX); }";
    fs::write(dir.join("src/main.rs"), overflow).unwrap();
    let output = run.finish();
    output.failure(1, &["failed (panic,"]);
    assert_eq!(output.stderr.matches("add with overflow").count(), 1, "{}", output.stderr);
}

#[test]
fn run_builds_with_the_quick_profile_unless_it_is_asked_for_release() {
    let folder = scratch();
    let manifest =
        "[package]\nname = 'tiny'\nedition = '2024'\n[workspace]\n[profile.release]\nlto = 'fat'";
    fs::write(folder.path().join("Cargo.toml"), manifest).unwrap();
    fs::create_dir(folder.path().join("src")).unwrap();
    fs::write(folder.path().join("src/main.rs"), "fn main() {}").unwrap();
    let rustc_command = |flags: &[&str]| {
        let run = Run::file(&folder).flags(flags).env("CARGO_TERM_VERBOSE", "true");
        // CI sets this variable, which overrides every profile.
        let output = run.env_remove("CARGO_INCREMENTAL").finish();
        output.success();
        output.stderr
    };
    let (quick, release) = (rustc_command(&[]), rustc_command(&["--release"]));
    assert!(quick.contains("-C incremental") && !quick.contains("lto=fat"), "{quick}");
    assert!(release.contains("lto=fat"), "{release}");
}

#[test]
fn doctor_names_what_is_missing_and_the_command_that_mends_it() {
    assert!(!wisk(["doctor"]).finish().success().contains("MISSING"));
    let bare = wisk(["doctor"]).env("PATH", scratch().path()).finish();
    bare.failure(1, &["missing: Rust, wasm32-wasip1"]);
    assert!(bare.stdout.contains("rustup target add wasm32-wasip1"), "{}", bare.stdout);
}

#[test]
fn doctor_says_when_a_c_compiler_cannot_build_for_wasm() {
    // `true` takes any arguments and makes nothing.
    for (compiler, cause) in [
        ("cc", "cc cannot build for wasm32-wasip1"),
        ("true", "it made no WebAssembly"),
        ("no-such-cc", "there is no no-such-cc"),
    ] {
        let output = wisk(["doctor", "--json"]).env("CC_wasm32_wasip1", compiler).finish();
        let report: Value = serde_json::from_str(output.success()).unwrap();
        let checks = report["checks"].as_array().unwrap();
        let check = checks.iter().find(|check| check["name"] == "C compiler for wasm").unwrap();
        assert_eq!([&check["ok"], &check["required"]], [false, false]);
        let detail = check["detail"].as_str().unwrap();
        assert!(detail.contains(cause) && detail.contains("WASI_SDK_PATH"), "{detail}");
    }
}

#[test]
fn completions_complete_a_command() {
    let script = wisk(["completions", "bash"]).finish().stdout;
    let file = scratch();
    fs::write(file.path().join("wisk"), script).unwrap();
    let ask = "source ./wisk; COMP_WORDS=(wisk subm); COMP_CWORD=1; _wisk wisk subm wisk; echo $COMPREPLY";
    assert_eq!(
        Command::new("bash").args(["-c", ask]).current_dir(&file).finish().success(),
        "submit\n"
    );
}

#[test]
fn a_job_is_submitted_listed_read_and_repeated() {
    let cluster = Cluster::start();
    let worker = cluster.worker(&[]);
    let ask = |args: &[&str]| cluster.client.wisk(args).finish();
    let options = "--detach --name report --label team=a=b --priority -2 --timeout 900 --memory 64 \
        --max-attempts 2 --seed 18446744073709551615 --idempotency-key once";
    let options: Vec<&str> = options.split(' ').collect();
    let id = submit(&cluster, &options, &["gated", "gate"]).finish().success().trim().to_owned();
    assert_eq!(submit(&cluster, &options, &["gated", "gate"]).finish().success().trim(), id);
    let job = parse(ask(&["status", &id, "--json"]).success());
    let sent = ["name", "labels", "priority", "timeout_secs", "memory_mb", "max_attempts", "seed"];
    assert_eq!(
        json!(sent.map(|key| &job[key])),
        json!(["report", {"team": "a=b"}, -2, 900, 64, 2, u64::MAX])
    );
    ask(&["result", &id]).failure(1, &["is still", "wisk wait"]);

    let mut logs = Process::spawn(&mut cluster.client.wisk(&["logs", "-f", &id]));
    logs.wait_for("the first line", |logs| logs.stdout().contains("3 regions").then_some(()));
    fs::write(cluster.data.join("gate"), "").unwrap();
    assert_eq!(ask(&["wait", &id]).success(), GATED_ROWS);
    assert_eq!(logs.wait().success(), "3 regions have orders\ndone\n");
    assert_eq!(
        ask(&["result", &id, "--format", "csv"]).success(),
        "'=west,6001000\nnorth,5997000\nsouth,5999000\n"
    );
    assert!(
        ask(&["result", &id, "--format", "table"])
            .success()
            .starts_with("=west  6001000\nnorth  5997000\n")
    );
    assert!(ask(&["explain", &id]).success().contains("12 tasks, skipped"));
    assert_eq!(ask(&["cancel", &id]).success(), format!("job {id} had already succeeded\n"));
    assert!(ask(&["workers"]).success().contains(&worker.address));

    ask(&["modules", "put", module("showcase").to_str().unwrap(), "--name", "shown"]).success();
    assert!(ask(&["modules"]).success().contains("shown"));
    let sample = ask(&["submit", "shown", "--", "random"]).rows();
    let newest =
        parse(ask(&["jobs", "--json", "--limit", "1"]).success())["jobs"][0]["id"].to_string();
    assert_eq!(ask(&["retry", &newest]).rows(), sample);
    let listed = ask(&["jobs", "--state", "succeeded", "--label", "team"]);
    assert_eq!(listed.success().lines().count(), 2, "{}", listed.stdout);
    assert!(listed.stdout.contains("report  succeeded"), "{}", listed.stdout);
    ask(&["submit", "unknown"]).failure(1, &["unknown"]);
    ask(&["status", "999999"]).failure(1, &["999999"]);
}

#[test]
fn users_text_never_reaches_the_terminal_as_escapes() {
    let cluster = Cluster::start();
    let _worker = cluster.worker(&[]);
    let ask = |args: &[&str]| cluster.client.wisk(args).finish();
    assert_spelled_out(&submit(&cluster, &["--name", "\x1b[2J\u{9b}1m"], &["hostile"]).finish());
    assert_spelled_out(&submit(&cluster, &[], &["panic"]).finish());
    let commands = [
        "jobs",
        "jobs --json",
        "status 1",
        "logs 1",
        "result 1",
        "result 1 --format table",
        "status 2",
    ];
    for command in commands {
        assert_spelled_out(&ask(&command.split(' ').collect::<Vec<_>>()));
    }
}

#[test]
fn an_interrupt_cancels_a_submitted_job() {
    let cluster = Cluster::start();
    let _worker = cluster.worker(&[]);
    let mut client = Process::spawn(&mut submit(&cluster, &[], &["stuck"]));
    client.wait_for_log("stage 0: 12 tasks in");
    client.signal(Signal::INT);
    client.wait().failure(1, &["job 1 was cancelled"]);
    assert_eq!(cluster.client.job(1)["state"], "cancelled");
}

#[test]
fn submit_outlasts_the_loss_of_every_worker() {
    let cluster = Cluster::start();
    let mut first = cluster.worker(&[]);
    let mut client = Process::spawn(&mut submit(&cluster, &[], &["gated", "gate"]));
    client.wait_for_log("3 regions have orders");
    first.kill();
    client.wait_for_log("trying again");
    fs::write(cluster.data.join("gate"), "").unwrap();
    let _second = cluster.worker(&[]);
    let output = client.wait();
    assert_eq!(output.success(), GATED_ROWS);
    assert_eq!(output.stderr.matches("3 regions have orders").count(), 2, "once for each attempt");
    assert!(output.stderr.contains("attempt 2"), "{}", output.stderr);
}

#[test]
fn files_and_folders_go_up_and_come_down_whole() {
    let cluster = Cluster::start();
    let _worker = cluster.worker(&[]);
    let folder = scratch();
    let here = folder.path();
    let files =
        |args: &[&str]| cluster.client.wisk(&["files"]).args(args).current_dir(here).finish();
    let odd = "in/Q3 50%, #1? [é].json";
    let bytes: Vec<u8> = (0..3_000_000u32).map(|n| (n % 251) as u8).collect();
    fs::create_dir_all(here.join("in/deep")).unwrap();
    fs::write(here.join(odd), r#"{"files": []}"#).unwrap();
    fs::write(here.join("in/deep/big"), &bytes).unwrap();

    files(&["put", "in"]).success();
    assert_eq!(fs::read(cluster.data.join("in/deep/big")).unwrap(), bytes);
    assert_eq!(files(&["get", odd]).success(), r#"{"files": []}"#);
    assert!(files(&["ls"]).success().contains("in/"));
    assert_eq!(
        parse(files(&["ls", "in/deep", "--json"]).success())["files"][0]["size"],
        bytes.len()
    );
    files(&["get", "in", "copy"]).success();
    Command::new("diff").args(["-r", "in", "copy"]).current_dir(here).finish().success();

    let mut piped = cluster.client.wisk(&["files", "put", "-", "piped"]);
    piped.stdin(fs::File::open(here.join("in/deep/big")).unwrap()).finish().success();
    files(&["get", "piped", "."]).success();
    assert_eq!(fs::read(here.join("piped")).unwrap(), bytes);

    files(&["get", "missing", "piped"]).failure(1, &["missing"]);
    assert_eq!(fs::read(here.join("piped")).unwrap(), bytes);
    files(&["rm", "in/deep/.."]).failure(1, &["leaves the data root"]);
    files(&["rm", "in"]).failure(1, &["folder"]);
    files(&["rm", "-r", "in"]).success();
    assert!(!cluster.data.join("in").exists());
}
