//! The README's job and commands are real, and the manual's links lead somewhere.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use wisk_tests::*;

fn block_with(text: &str) -> String {
    let readme = fs::read_to_string(root().join("README.md")).unwrap();
    let block = readme.split("```").skip(1).step_by(2).find(|block| block.contains(text)).unwrap();
    block.split_once('\n').unwrap().1.to_owned()
}

#[test]
fn the_job_is_the_word_count_plugin() {
    let plugin = fs::read_to_string(root().join("plugins/src/bin/wordcount.rs")).unwrap();
    assert_eq!(plugin.split_once("\n\n").unwrap().1, block_with("fn main"));
}

#[test]
fn the_commands_count_the_words_of_the_licence() {
    let checkout = scratch();
    fs::copy(root().join("LICENSE"), checkout.path().join("LICENSE")).unwrap();
    symlink(root().join("target"), checkout.path().join("target")).unwrap();
    let up = Up::start(&checkout, &[]);

    let commands = block_with("curl").replace("http://127.0.0.1:8080", &up.client.url);
    let mut shell = Command::new("bash");
    shell.args(["-ec", &commands]).env("no_proxy", "*").current_dir(&checkout);
    let output = shell.finish();

    let licence = fs::read_to_string(root().join("LICENSE")).unwrap();
    let count = licence.split_whitespace().filter(|word| *word == "the").count();
    for expected in [&format!("[\"the\",{count}]"), "1 | succeeded"] {
        assert!(output.success().contains(expected), "{}", output.success());
    }
}

#[test]
fn every_link_in_the_manual_has_a_target() {
    let pages = fs::read_dir(root().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = pages.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    for page in pages.chain([root().join("README.md")]) {
        let text = fs::read_to_string(&page).unwrap();
        let prose: String = text.split('`').step_by(2).collect();
        for link in prose.split("](").skip(1).filter(|link| !link.starts_with("http")) {
            let file = link.split([')', '#']).next().unwrap();
            assert!(page.parent().unwrap().join(file).exists(), "{}: {file}", page.display());
        }
    }
}
