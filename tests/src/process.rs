//! A child process that cannot outlive its test.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tempfile::NamedTempFile;

use crate::{Output, PATIENCE, wait_for};

const LOG_LINES_SHOWN: usize = 60;

pub struct Process {
    name: String,
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
    last_signal: Signal,
    /// A shell that sends `last_signal` when its stdin closes, in case this process is killed.
    watchdog: Child,
}

impl Process {
    /// Starts `command` with its output captured. Dropping the result kills its process group.
    pub fn spawn(command: &mut Command) -> Self {
        Self::spawn_stopped_by(Signal::KILL, command)
    }

    /// For a program that must be given the chance to stop children of its own.
    pub fn spawn_stopped_by(last_signal: Signal, command: &mut Command) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let words = [command.get_program()].into_iter().chain(command.get_args());
        let name = words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
        let child = command
            .stdout(stdout.reopen().unwrap())
            .stderr(stderr.reopen().unwrap())
            .process_group(0)
            .spawn()
            .unwrap_or_else(|error| panic!("cannot start {name}: {error}"));
        let (group, signal) = (child.id(), last_signal.as_raw());
        let watchdog = Command::new("sh")
            .args(["-c", &format!("read _; kill -{signal} -{group}; kill -CONT -{group}")])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .unwrap();
        Self { name, child, stdout, stderr, last_signal, watchdog }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn stdout(&self) -> String {
        read(&self.stdout)
    }

    pub fn stderr(&self) -> String {
        read(&self.stderr)
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub fn signal(&self, signal: Signal) {
        self::signal(self.pid(), signal);
    }

    /// SIGSTOP.
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
    }

    /// SIGCONT.
    pub fn thaw(&self) {
        self.signal(Signal::CONT);
    }

    /// SIGKILL, and waits for the end.
    pub fn kill(&mut self) {
        self.signal(Signal::KILL);
        self.wait();
    }

    /// SIGTERM, and waits for the end.
    pub fn terminate(&mut self) -> Output {
        self.signal(Signal::TERM);
        self.wait()
    }

    pub fn wait(&mut self) -> Output {
        let what = format!("the end of {}", self.name);
        let status: ExitStatus = wait_for(&what, || self.child.try_wait().unwrap());
        Output { code: status.code(), stdout: self.stdout(), stderr: self.stderr() }
    }

    /// Like [`wait_for`], but fails at once if the process ends.
    #[track_caller]
    pub fn wait_for<T>(&mut self, what: &str, mut attempt: impl FnMut(&Self) -> Option<T>) -> T {
        wait_for(what, || {
            let was_running = self.is_running();
            let value = attempt(self);
            assert!(value.is_some() || was_running, "{} ended before: {what}", self.name);
            value
        })
    }

    /// Waits for `text` on stderr.
    #[track_caller]
    pub fn wait_for_log(&mut self, text: &str) {
        self.wait_for(text, |process| process.stderr().contains(text).then_some(()));
    }

    /// Waits for the line `ready URL` on stdout, and gives the URL.
    pub fn wait_until_ready(&mut self) -> String {
        self.wait_for("the ready line", |process| {
            Some(process.stdout().split_once("ready ")?.1.split_once('\n')?.0.to_owned())
        })
    }

    /// A memory figure of `/proc/PID/status`, such as `VmRSS` or `VmHWM`, in MiB.
    pub fn memory_mb(&self, field: &str) -> u64 {
        self.status(field).parse::<u64>().unwrap() / 1024
    }

    /// In MiB. Snapshots are files in memory, which `VmRSS` counts only where a sandbox has read them.
    pub fn memory_with_snapshots_mb(&self) -> u64 {
        let open = fs::read_dir(format!("/proc/{}/fd", self.pid())).unwrap().flatten();
        let snapshots = open.map(|entry| entry.path()).filter(|path| {
            path.read_link().is_ok_and(|target| target.to_string_lossy().contains("wisk-snapshot"))
        });
        let blocks: u64 = snapshots.filter_map(|path| Some(path.metadata().ok()?.blocks())).sum();
        self.memory_mb("RssAnon") + self.memory_mb("RssFile") + (blocks >> 11)
    }

    pub(crate) fn status(&self, field: &str) -> String {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let line = status.lines().find(|line| line.starts_with(field)).unwrap();
        line.split_whitespace().nth(1).unwrap().to_owned()
    }
}

/// For a process that the test started by way of another, such as a launcher's worker.
pub fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid.cast_signed()).unwrap(), signal).unwrap();
}

/// An environment variable that a process was started with.
pub fn variable_of(pid: u32, name: &str) -> Option<String> {
    let all = fs::read_to_string(format!("/proc/{pid}/environ")).unwrap();
    all.split('\0').find_map(|it| Some(it.strip_prefix(name)?.strip_prefix('=')?.to_owned()))
}

/// A zombie is not.
pub fn is_alive(pid: u32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

fn read(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned()
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.stdout() + &self.stderr();
            let lines: Vec<&str> = log.lines().collect();
            let tail = lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n");
            eprintln!("---- {} (pid {})\n{tail}", self.name, self.pid());
        }
        // Errors here only say that it has ended already.
        if self.is_running() {
            let group = Pid::from_child(&self.child);
            let _ = kill_process_group(group, self.last_signal);
            let _ = kill_process_group(group, Signal::CONT);
            let start = Instant::now();
            while self.is_running() && start.elapsed() < PATIENCE {
                std::thread::sleep(Duration::from_millis(5));
            }
        }
        for child in [&mut self.child, &mut self.watchdog] {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}
