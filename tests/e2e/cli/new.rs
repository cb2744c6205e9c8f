//! `wisk new` in a team's repository. `make test-deploy ONLY=repository` also builds one.

use std::fs;
use std::path::Path;
use std::process::Command;

use wisk_tests::*;

fn new(folder: &Path, args: &str) -> Output {
    wisk(["new"]).args(args.split(' ')).current_dir(folder).finish()
}

fn run(folder: &Path, program: &str, args: &str) -> String {
    Command::new(program).args(args.split(' ')).current_dir(folder).finish().success().to_owned()
}

/// Asserts that cargo resolves the workspace with one SDK and no warning, and gives its members.
#[track_caller]
fn members(folder: &Path) -> Vec<String> {
    let mut tree = Command::new("cargo");
    tree.args(["tree", "--workspace", "--target", "wasm32-wasip1", "--prefix", "none"]);
    let output = tree.args(["--depth", "1", "--no-dedupe"]).current_dir(folder).finish();
    assert!(!output.stderr.contains("warning"), "{}", output.stderr);
    let sdks = output.success().lines().filter(|line| line.starts_with("wisk-sdk "));
    assert_eq!(sdks.collect::<std::collections::HashSet<_>>().len(), 1, "{}", output.stdout);
    output.stdout.split("\n\n").map(|tree| tree.split(' ').next().unwrap().to_owned()).collect()
}

fn commit(folder: &Path) {
    run(folder, "git", "init --quiet");
    run(folder, "git", "add .");
    run(
        folder,
        "git",
        "-c user.name=test -c user.email=test@localhost commit --quiet --message first",
    );
}

#[test]
fn an_existing_workspace_keeps_its_own_settings() {
    let folder = scratch();
    let root = folder.path();
    let manifest = "# Ours.\n[workspace]\nresolver = \"2\"\nmembers = [\"jobs/*\"]\nexclude = [\"apart\"]\n\n\
        [profile.release]\nlto = \"thin\" # Quicker.\n";
    fs::write(root.join("Cargo.toml"), manifest).unwrap();
    fs::create_dir(root.join("sdk")).unwrap();
    let first = new(root, "jobs/daily");
    first.success();
    assert!(first.stderr.contains("profile.release.overflow-checks"), "{}", first.stderr);
    new(&root.join("jobs/daily"), "../../common --lib").success();
    new(root, "apart").success();
    new(root, "jobs/other --sdk-git file:///elsewhere").failure(2, &["has another SDK"]);
    assert_eq!(members(root), ["common", "daily"]);
    assert_eq!(members(&root.join("apart")), ["apart"]);
    let edited = fs::read_to_string(root.join("Cargo.toml")).unwrap();
    for kept in ["# Ours.\n", "lto = \"thin\" # Quicker.\n", "members = [\"jobs/*\", \"common\"]"] {
        assert!(edited.contains(kept), "{edited}");
    }
    assert!(root.join("wisk-sdk/guest-sdk").is_dir() && !root.join("jobs/daily/sdk").exists());
    new(root, "--update-sdk jobs/daily").success();
    new(scratch().path(), "common --lib").failure(2, &["wisk new --workspace"]);
}

#[test]
fn the_sdk_may_be_a_git_dependency() {
    let folder = scratch();
    let root = folder.path();
    // A copy of the SDK has the layout of wisk's repository.
    new(root, "donor").success();
    commit(&root.join("donor/sdk"));
    let rev = run(&root.join("donor/sdk"), "git", "rev-parse HEAD");
    let git = format!("--sdk-git file://{}/donor/sdk --sdk-rev {}", root.display(), rev.trim());
    new(root, &format!("--workspace team {git}")).success();
    new(root, "team/daily").success();
    new(root, &format!("alone {git}")).success();
    new(root, "alone/second").success();
    assert_eq!(members(&root.join("team")), ["daily"]);
    assert_eq!(members(&root.join("alone")), ["alone", "second"]);
    assert!(!root.join("team/sdk").exists() && !root.join("alone/sdk").exists());
    new(root, "--update-sdk team").failure(1, &["cargo update wisk-sdk"]);
}

#[test]
fn an_update_of_the_sdk_keeps_a_copy_that_was_or_may_have_been_edited() {
    let folder = scratch();
    new(folder.path(), "words").success();
    let root = &folder.path().join("words");
    let update = || {
        let output = new(root, "--update-sdk .");
        output.success();
        output.stderr
    };
    assert!(!update().contains("kept") && !root.join("sdk.old").exists());

    let original = fs::read(root.join("sdk/guest-sdk/src/lib.rs")).unwrap();
    fs::write(root.join("sdk/guest-sdk/src/lib.rs"), "edited").unwrap();
    fs::write(root.join("sdk/notes"), "added").unwrap();
    assert!(update().contains("edited: guest-sdk/src/lib.rs, notes."));
    assert_eq!(fs::read(root.join("sdk/guest-sdk/src/lib.rs")).unwrap(), original);

    // The first release wrote no checksums.
    fs::remove_file(root.join("sdk/SHA256SUMS")).unwrap();
    assert!(update().contains("sdk.old-2, because wisk cannot tell"));
    assert_eq!(fs::read_to_string(root.join("sdk.old/guest-sdk/src/lib.rs")).unwrap(), "edited");
    new(root, "second").success();
    assert_eq!(members(root), ["second", "words"]);
}
