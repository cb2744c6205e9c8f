//! The README's job and commands are real.

use std::fs;
use std::os::unix::fs::symlink;

use wisk_tests::*;

use super::{code_block, local_shell};

#[test]
fn the_job_is_the_word_count_plugin() {
    let plugin = fs::read_to_string(root().join("plugins/src/bin/wordcount.rs")).unwrap();
    assert_eq!(plugin.split_once("\n\n").unwrap().1, code_block("README.md", "fn main"));
}

#[test]
fn the_commands_count_the_words_of_the_licence() {
    let checkout = scratch();
    fs::copy(root().join("LICENSE"), checkout.path().join("LICENSE")).unwrap();
    symlink(root().join("target"), checkout.path().join("target")).unwrap();
    let up = Up::start(&checkout, &[]);

    let commands = code_block("README.md", "curl").replace("http://127.0.0.1:8080", &up.client.url);
    let output = local_shell(&commands).current_dir(&checkout).finish();

    let licence = fs::read_to_string(root().join("LICENSE")).unwrap();
    let count = licence.split_whitespace().filter(|word| *word == "the").count();
    for expected in [&format!("[\"the\",{count}]"), "1 | succeeded"] {
        assert!(output.success().contains(expected), "{}", output.success());
    }
}
