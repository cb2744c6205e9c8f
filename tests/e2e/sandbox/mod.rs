//! The sandbox: how closures reach tasks, and that a bad job fails alone and says what it hit.

mod abi;
mod allocator;
mod cluster;
mod copies;
mod failures;
mod interrupts;
mod limits;
mod machine;
mod modules;
mod profiled;
mod snapshots;

use std::fmt::Write;

use wisk_tests::*;

/// An action of two tasks, as a hand-written module asks for it.
const ACTION: &str =
    r#"(call $ask `{"run_action":{"name":"a","nodes":[{"id":0,"operator":"o","partitions":2}]}}`)"#;

/// `$ask` makes a request, and fails with the fault if there is one. `$check` traps on 0.
const PRELUDE: &str = r#"
    (import "wisk_v1" "call" (func $call (param i32 i32 i32 i32) (result i64)))
    (import "wisk_v1" "reply" (func $reply (param i32 i32)))
    (import "wisk_v1" "read" (func $read (param i32 i32 i32) (result i64)))
    (import "wisk_v1" "write" (func $write (param i32 i32 i32 i32) (result i64)))
    (import "wasi_snapshot_preview1" "fd_write" (func $fd_write (param i32 i32 i32 i32) (result i32)))
    (import "wasi_snapshot_preview1" "random_get" (func $random_get (param i32 i32) (result i32)))
    (data (i32.const 100) "{\"fail\":{\"fault\":")
    (func $check (param i32) (if (i32.eqz (local.get 0)) (then unreachable)))
    (func $ask (param i32 i32) (local $len i32)
        (local.set $len (i32.sub (i32.const 0)
            (i32.wrap_i64 (call $call (local.get 0) (local.get 1) (i32.const 0) (i32.const 0)))))
        (if (i32.gt_s (local.get $len) (i32.const 0)) (then
            (call $reply (i32.const 117) (local.get $len))
            (i32.store16 offset=117 (local.get $len) (i32.const 0x7d7d))
            (drop (call $call (i32.const 100) (i32.add (local.get $len) (i32.const 19))
                (i32.const 0) (i32.const 0))))))"#;

/// A module from WebAssembly text, in which text between backquotes stands for its address and length.
fn by_hand(fields: &str, main: &str, task: &str) -> Vec<u8> {
    let source = format!(
        r#"{fields} (func (export "_start") {main}) (func (export "wisk_task") (param i32 i32) {task})"#
    );
    let (mut text, mut data) = (String::new(), String::new());
    for (index, piece) in source.split('`').enumerate() {
        if index % 2 == 0 {
            text += piece;
        } else {
            write!(text, "(i32.const {}) (i32.const {})", 4096 + data.len(), piece.len()).unwrap();
            data += piece;
        }
    }
    let pages = (4096 + data.len()).div_ceil(1 << 16);
    let memory =
        if fields.contains("(memory ") { String::new() } else { format!("(memory {pages})") };
    wat::parse_str(format!("(module {PRELUDE} {memory} (data (i32.const 4096) {data:?}) {text})"))
        .unwrap()
}

/// Small, but one function of it keeps Cranelift busy for a long time.
fn slow_to_compile() -> Vec<u8> {
    by_hand("", &["loop ", "end "].map(|word| word.repeat(300_000)).concat(), "")
}

fn run_bytes(wasm: &[u8], flags: &[&str]) -> Output {
    let folder = scratch();
    let path = folder.path().join("job.wasm");
    std::fs::write(&path, wasm).unwrap();
    Run::file(path).flags(flags).finish()
}

/// Asserts that `wisk run` failed with this error code, and said each of the texts.
#[track_caller]
fn assert_fault(output: &Output, code: &str, texts: &[&str]) {
    output.failure(1, &[&format!("failed ({code},")]);
    output.failure(1, texts);
}
