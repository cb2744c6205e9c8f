//! Modules that call the ABI by hand gain nothing.

use super::*;

#[test]
fn a_bad_pointer_length_or_id_is_named() {
    let call = |request: &str, body: &str| format!("(drop (call $call {request} {body}))");
    let span = |pointer: i64, len: i64| format!("(i32.const {pointer}) (i32.const {len})");
    let read = |stream: u32, to: &str| format!("(drop (call $read (i32.const {stream}) {to}))");
    let write = |stream: u32, frame: &str| {
        format!("(drop (call $write (i32.const {stream}) (i32.const 0) {frame}))")
    };
    let outside = "a pointer lies outside its memory";
    for (main, cause) in [
        (call(&span(65_535, 2), &span(0, 0)), outside),
        (call(&span(-1, 2), &span(0, 0)), outside),
        (call(r#"`"job_info"`"#, &span(1, -1)), outside),
        (read(2, &span(65_536, 1)), outside),
        (write(1, &span(0, 65_537)), outside),
        (format!("(call $reply {})", span(-4, 8)), outside),
        (format!("(call $reply {})", span(0, 8)), "with the wrong length"),
        (read(7, &span(0, 8)), "stream 7 is not open for reading"),
        (write(0, "`1`"), "stream 0 is not open for writing"),
        (write(1, &span(0, 0)), "a frame is empty"),
        (write(1, "`{`"), "a result row is not JSON"),
        (call("`{`", &span(0, 0)), "a request cannot be read"),
        (call(r#"`"launch"`"#, &span(0, 0)), "unknown variant `launch`"),
        (call(r#"`"create_spill"`"#, &span(0, 0)), "that only a task may"),
    ] {
        assert_fault(&run_bytes(&by_hand("", &main, ""), &[]), "abi_misuse", &[cause]);
    }
}

#[test]
fn a_task_reaches_only_its_own_streams_and_inputs() {
    for (task, cause) in [
        (
            r#"(call $ask `{"read_shuffle":{"shuffle":3,"reducer":0}}`)"#,
            "not among the task's inputs",
        ),
        (r#"(call $ask `{"read_spill":2}`)"#, "stream 2 is not a finished spill"),
        (r#"(call $ask `{"finish":2}`)"#, "stream 2 is not open for writing"),
        ("(drop (call $write (i32.const 1) (i32.const 0) `1`))", "stream 1 has no channel 0"),
    ] {
        assert_fault(
            &run_bytes(&by_hand("", ACTION, task), &[]),
            "abi_misuse",
            &[cause, "stage 0"],
        );
    }
    assert_fault(
        &run_bytes(&by_hand("", ACTION, ACTION), &[]),
        "nested_action",
        &["only `main` may"],
    );
}

fn run_lineage(nodes: Value, task: &str, flags: &[&str]) -> Output {
    let request = json!({"run_action": {"name": "a", "nodes": nodes}});
    run_bytes(&by_hand("", &format!("(call $ask `{request}`)"), task), flags)
}

fn node(id: u32, partitions: u32, dependencies: Value) -> Value {
    let label = "x".repeat(200);
    json!({"id": id, "operator": label, "site": label, "partitions": partitions, "dependencies": dependencies})
}

fn shuffle(parent: u32, id: u32) -> Value {
    json!({"shuffle": {"parent": parent, "shuffle": id}})
}

#[test]
fn an_unsound_plan_is_named() {
    let source = || node(0, 2, json!([]));
    for (nodes, cause) in [
        (json!([]), "it has no RDD"),
        (json!([source(), source()]), "RDD 0 is listed twice"),
        (json!([node(0, 2, json!([shuffle(0, 0)]))]), "RDD 0 is not before its child"),
    ] {
        assert_fault(&run_lineage(nodes, "", &[]), "abi_misuse", &[cause]);
    }
    let two_reducers = json!([source(), node(1, 2, json!([shuffle(0, 0)]))]);
    let to_third = "(drop (call $write (i32.const 0) (i32.const 2) `1`))";
    assert_fault(&run_lineage(two_reducers, to_third, &[]), "abi_misuse", &["no channel 2"]);
}

#[test]
fn a_small_plan_that_would_swell_in_the_host_is_refused() {
    let narrow = |id: u32| json!([{"narrow": {"parent": id - 1, "mapping": "one_to_one"}}]);
    let mut nodes = vec![node(0, 0, json!([]))];
    nodes.extend((1..32).map(|id| node(id, 0, narrow(id))));
    nodes.push(node(32, 1, (0..10_000).map(|id| shuffle(31, id)).collect()));
    let output = run_lineage(nodes.into(), "", &["--memory", "64"]);
    assert_fault(&output, "plan_too_large", &["more stages and tasks than the job's memory"]);
}

#[test]
fn what_the_host_holds_for_a_guest_counts_against_its_memory() {
    let release = json!({"release": {"rdds": vec![0; 500_000], "shuffles": []}});
    let large_request = by_hand("", &format!("(call $ask `{release}`)"), "");
    let large_table = by_hand("(table 1000000 funcref)", "", "");
    let write = "(drop (call $write (i32.const 0) (i32.const 0) (i32.const 0) (i32.const 65536)))";
    let large_result = by_hand("", ACTION, &write.repeat(100));
    for wasm in [large_request, large_table, large_result] {
        assert_fault(&run_bytes(&wasm, &["--memory", "4"]), "out_of_memory", &["4 MiB"]);
        run_bytes(&wasm, &["--memory", "32"]).success();
    }
}

#[test]
fn a_guest_cannot_blame_the_cluster() {
    for code in ["io", "worker_lost", "cancelled", "internal", "invalid_module", "<b>"] {
        let fail = json!({"fail": {"fault": {"code": code, "message": "not my fault"}}});
        let output = run_bytes(&by_hand("", &format!("(call $ask `{fail}`)"), ""), &[]);
        assert_fault(&output, "job_error", &["not my fault"]);
    }
}

#[test]
fn wasi_answers_a_bad_pointer_or_descriptor_with_its_error_number() {
    let main = "
        (call $check (i32.eq (i32.const 21) (call $random_get (i32.const -1) (i32.const 2))))
        (call $check (i32.eq (i32.const 21)
            (call $fd_write (i32.const 1) (i32.const 65532) (i32.const 1) (i32.const 0))))
        (call $check (i32.eq (i32.const 8)
            (call $fd_write (i32.const 3) (i32.const 0) (i32.const 1) (i32.const 0))))";
    run_bytes(&by_hand("", main, ""), &[]).success();
}
