//! The manual's commands work as they are written, and its links lead somewhere.
//!
//! Its Rust examples are doc tests of the SDK. The guides that compile a crate are in `tests/deploy`.

mod commands;
mod links;
mod readme;

use std::process::Command;
use std::{env, fs};

use wisk_tests::*;

/// The page's only code block that holds `text`.
#[track_caller]
fn code_block(page: &str, text: &str) -> String {
    let markdown = fs::read_to_string(root().join(page)).unwrap();
    let blocks = markdown.split("```").skip(1).step_by(2).filter(|block| block.contains(text));
    let [block] = blocks.collect::<Vec<_>>()[..] else {
        panic!("{page} does not have exactly one block with `{text}`");
    };
    block.split_once('\n').unwrap().1.to_owned()
}

/// Runs `commands` in bash, with the built `wisk` on the `PATH` and the variables of `settings`.
fn shell(commands: &str, settings: &Command) -> Command {
    let mut shell = Command::new("bash");
    shell.args(["-eo", "pipefail", "-c", commands]);
    for (name, value) in settings.get_envs() {
        match value {
            Some(value) => shell.env(name, value),
            None => shell.env_remove(name),
        };
    }
    let (wisk, path) = (wisk_binary(), env::var_os("PATH").unwrap());
    let folders = [wisk.parent().unwrap().to_owned()].into_iter().chain(env::split_paths(&path));
    shell.env("PATH", env::join_paths(folders).unwrap()).env("no_proxy", "*");
    shell
}

/// As [`shell`], for commands that need no cluster.
fn local_shell(commands: &str) -> Command {
    shell(commands, &wisk(["--version"]))
}
