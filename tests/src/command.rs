//! Running `wisk` and other programs to their end.

use std::ffi::OsStr;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

use crate::paths::shared;
use crate::{Process, module, scratch, wisk_binary};

/// `wisk ARGS`, with none of the caller's `WISK_*` settings and with the compile cache that all
/// tests share. End it with [`Finish::finish`] or [`Process::spawn`].
pub fn wisk(args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
    let mut command = Command::new(wisk_binary());
    for (name, _) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"WISK_") {
            command.env_remove(name);
        }
    }
    command.env("WISK_CACHE_DIR", shared("compiled")).stdin(Stdio::null()).args(args);
    command
}

pub trait Finish {
    /// Runs to the end, with the output captured.
    fn finish(&mut self) -> Output;
}

impl Finish for Command {
    fn finish(&mut self) -> Output {
        Process::spawn(self).wait()
    }
}

#[derive(Debug)]
pub struct Output {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Asserts the exit code 0, and gives stdout.
    #[track_caller]
    pub fn success(&self) -> &str {
        self.assert_code(0);
        &self.stdout
    }

    /// Asserts success, and gives stdout's JSON Lines.
    #[track_caller]
    pub fn rows(&self) -> Vec<Value> {
        json_lines(self.success())
    }

    /// Asserts the exit code, and that stderr has each of the texts.
    #[track_caller]
    pub fn failure(&self, code: i32, texts: &[&str]) {
        self.assert_code(code);
        for text in texts {
            assert!(self.stderr.contains(text), "`{text}` is not in stderr:\n{}", self.stderr);
        }
    }

    #[track_caller]
    fn assert_code(&self, code: i32) {
        let Self { stdout, stderr, .. } = self;
        assert_eq!(self.code, Some(code), "stdout:\n{stdout:.4000}\nstderr:\n{stderr}");
    }
}

#[track_caller]
pub(crate) fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).expect(line)).collect()
}

/// One `wisk run`. Unless [`Run::data`] says otherwise, its data root is an empty folder.
#[must_use]
pub struct Run {
    command: Command,
    job_args: Vec<String>,
    _folder: TempDir,
}

impl Run {
    /// Of a plugin or a test guest.
    pub fn new(name: &str) -> Self {
        Self::file(module(name))
    }

    pub fn file(job: impl AsRef<Path>) -> Self {
        let folder = scratch();
        let mut command = wisk(["run"]);
        command.arg(job.as_ref()).current_dir(&folder);
        Self { command, job_args: Vec::new(), _folder: folder }
    }

    pub fn data(mut self, root: impl AsRef<Path>) -> Self {
        self.command.arg("--data").arg(root.as_ref());
        self
    }

    /// For `wisk run` itself.
    pub fn flags(mut self, flags: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(flags);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn env_remove(mut self, name: &str) -> Self {
        self.command.env_remove(name);
        self
    }

    /// For the job.
    pub fn args(mut self, args: impl IntoIterator<Item = impl ToString>) -> Self {
        self.job_args.extend(args.into_iter().map(|arg| arg.to_string()));
        self
    }

    pub fn finish(mut self) -> Output {
        self.command.arg("--").args(&self.job_args).finish()
    }

    /// Also gives what `--report` wrote.
    pub fn finish_with_report(self) -> (Output, Value) {
        let folder = scratch();
        let path = folder.path().join("report.json");
        let output = self.flags([OsStr::new("--report"), path.as_os_str()]).finish();
        let report = std::fs::read(path).unwrap_or_else(|_| panic!("no report: {output:#?}"));
        (output, serde_json::from_slice(&report).unwrap())
    }
}
