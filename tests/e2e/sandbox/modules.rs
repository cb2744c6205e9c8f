//! Which modules run, and the compile cache.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::*;

#[test]
fn a_wasi_command_from_bare_rustc_runs_with_no_files_or_environment() {
    let folder = scratch();
    let source = r#"fn main() {
        let args: Vec<String> = std::env::args().skip(1).collect();
        let input = std::io::read_to_string(std::io::stdin()).unwrap();
        let sees_file = std::fs::read("plain.rs").is_ok();
        println!("{args:?}, {} variables, {input:?}, {sees_file}", std::env::vars().count());
        assert!(args.len() > 1, "too few");
    }"#;
    fs::write(folder.path().join("plain.rs"), source).unwrap();
    let mut rustc = Command::new("rustc");
    rustc.args(["--target", "wasm32-wasip1", "plain.rs"]).current_dir(&folder).finish().success();
    let run = || Run::file(folder.path().join("plain.wasm")).data(&folder).env("SECRET", "1");

    let (output, report) = run().args(["a", "é b"]).finish_with_report();
    assert_eq!((output.success(), &report["actions"]), ("", &json!([])));
    assert!(output.stderr.contains(r#"["a", "é b"], 0 variables, "", false"#), "{output:?}");
    assert_fault(&run().finish(), "panic", &["too few", "plain.rs:6"]);
}

#[test]
fn a_module_that_a_snapshot_cannot_hold_is_refused() {
    let table = "(table 1 funcref) (func (table.set (i32.const 0) (ref.null func)))";
    let segments = "(data (i32.const 0) \"x\")".repeat(10_000);
    for (fields, cause) in [
        ("(memory 1) (memory 1)", "multiple memories"),
        ("(memory 1 1 shared)", "shared memories"),
        ("(memory i64 1)", "64-bit memories"),
        ("(func $early) (start $early)", "a start section"),
        (table, "`table.set`"),
        ("(global (mut funcref) (ref.null func))", "mutable global containing a reference"),
        (r#"(export "__wizer_memory_9" (func $check))"#, "__wizer_"),
        (r#"(data (i32.const 65536) "x")"#, "no fixed place in memory"),
        (&segments, "more than 10000 data segments"),
    ] {
        assert_fault(&run_bytes(&by_hand(fields, "", ""), &[]), "invalid_module", &[cause]);
    }
}

#[test]
fn a_module_for_another_host_is_refused() {
    let importing =
        |import: &str| format!(r#"(module {import} (memory 1) (func (export "_start")))"#);
    for (text, cause) in [
        (importing(r#"(import "wisk_v2" "call" (func))"#), "upgrade wisk"),
        (importing(r#"(import "wisk_v1" "call" (func))"#), "`wisk_v1::call` with the wrong type"),
        ("(module (memory 1))".to_owned(), "not a library"),
        (r#"(module (func (export "_start")))"#.to_owned(), "no memory"),
    ] {
        assert_fault(&run_bytes(&wat::parse_str(text).unwrap(), &[]), "invalid_module", &[cause]);
    }
}

/// Runs a module that emits `row`, and gives the path of its machine code.
fn compiled(row: u32, cache: &Path) -> PathBuf {
    let main = format!("(drop (call $write (i32.const 1) (i32.const 0) `{row}`))");
    let output = run_bytes(&by_hand("", &main, ""), &["--cache-dir", cache.to_str().unwrap()]);
    assert_eq!(output.rows(), [row]);
    let mut paths = fs::read_dir(cache).unwrap().map(|entry| entry.unwrap().path());
    paths.find(|path| path.extension().is_some_and(|ending| ending == "cwasm")).unwrap()
}

#[test]
fn the_compile_cache_is_reused_and_a_damaged_entry_is_rebuilt() {
    let (cache, other_cache) = (scratch(), scratch());
    let entry = compiled(1, cache.path());
    let (sound, inode) = (fs::read(&entry).unwrap(), entry.metadata().unwrap().ino());
    assert_eq!(compiled(1, cache.path()).metadata().unwrap().ino(), inode);

    let mut flipped = sound.clone();
    flipped[sound.len() / 2] ^= 1;
    let anothers = fs::read(compiled(22, other_cache.path())).unwrap();
    for damaged in [Vec::new(), sound[..sound.len() / 2].to_vec(), flipped, anothers] {
        fs::write(&entry, damaged).unwrap();
        assert!(fs::read(compiled(1, cache.path())).unwrap() == sound);
    }
    let source = entry.with_extension("").with_extension("wasm");
    fs::write(&source, "\0asm").unwrap();
    compiled(1, cache.path());
    assert!(source.metadata().unwrap().len() > 4);
}

#[test]
fn precompiled_code_is_refused_and_a_crafted_upload_costs_the_worker_nothing() {
    let cache = scratch();
    let machine_code = fs::read(compiled(1, cache.path())).unwrap();
    run_bytes(&machine_code, &[]).failure(1, &["not WebAssembly"]);

    // Each two bytes of it put a thousand values on the validator's stack.
    let many = format!("(func $many (result {}) unreachable)", "i32 ".repeat(1000));
    let swelling = by_hand(&many, &("call $many ".repeat(200_000) + "unreachable"), "");
    let cluster = Cluster::start();
    let worker = cluster.worker(&[]);
    for (wasm, cause) in [(machine_code, "not WebAssembly"), (swelling, "far more memory")] {
        let error = cluster.client.upload_bytes(wasm).expect(422).json()["error"].take();
        assert_eq!(error["code"], "invalid_module");
        assert!(error["message"].as_str().unwrap().contains(cause), "{error}");
    }
    assert!(worker.memory_mb("VmHWM") < 300);
}
