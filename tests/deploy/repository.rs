//! The workspace of docs/repository.md. It is here because compiling the SDK is too slow for CI.

use std::fs;
use std::process::Command;

use wisk_tests::*;

#[test]
fn the_manuals_workspace_runs_and_its_clone_builds_with_plain_cargo() {
    let folder = scratch();
    let shell = |commands: &str| {
        let mut shell = Command::new("bash");
        shell.args(["-ec", &commands.replace("wisk ", "\"$0\" ")]).arg(wisk_binary());
        shell.env("WISK_CACHE_DIR", folder.path().join("cache"));
        // Only to be quick.
        shell.env("CARGO_TARGET_DIR", folder.path().join("target"));
        shell.env("CARGO_PROFILE_RELEASE_LTO", "off").env("CARGO_PROFILE_RELEASE_OPT_LEVEL", "0");
        shell.current_dir(&folder).finish()
    };
    let manual = fs::read_to_string(root().join("docs/repository.md")).unwrap();
    let commands = manual.split("```").nth(1).unwrap().strip_prefix("sh\n").unwrap();
    assert_eq!(shell(commands).rows()[0], json!(["the", 13]));

    let main_file = folder.path().join("team/daily/src/main.rs");
    let main = fs::read_to_string(&main_file).unwrap();
    let main = main.replacen("(&lines, 10)", "(&common::without_blank_lines(&lines), 10)", 1);
    assert!(main.contains("common::"));
    fs::write(main_file, main).unwrap();
    let built = shell(
        "cd team && git init --quiet && git add .
        git -c user.name=test -c user.email=test@localhost commit --quiet --message first
        git clone --quiet . ../clone && cd ../clone
        cargo build --locked --verbose --release --target wasm32-wasip1",
    );
    built.success();
    for job in ["daily", "weekly"] {
        let compiled = |line: &&str| line.contains(&format!("--crate-name {job} "));
        let flags = built.stderr.lines().find(compiled).unwrap();
        assert!(flags.contains("+simd128") && flags.contains("overflow-checks=on"), "{flags}");
        let wasm = folder.path().join(format!("target/wasm32-wasip1/release/{job}.wasm"));
        assert_eq!(Run::file(wasm).finish().rows()[0], json!(["the", 13]));
    }
}
