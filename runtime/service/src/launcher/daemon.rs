//! A background process that can be found again after its parent has died.
//!
//! Its stdin is the file `NAME.pid`, locked. The kernel holds that lock exactly as long as the
//! process, or a child of it, lives, so a stale file is never mistaken for whoever has the pid now.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};

const POLL_INTERVAL: Duration = Duration::from_millis(20);
const LAST_OUTPUT_BYTES: u64 = 2000;

pub struct Daemon {
    pid_file: PathBuf,
    pid: Pid,
    /// `None` if it was adopted.
    child: Option<Child>,
}

impl Daemon {
    /// Output goes to `NAME.log` in `folder`, and the last run's is kept as `NAME.old.log`. Gives
    /// `None` if something of that name is still running.
    pub fn start(folder: &Path, name: &str, command: &mut Command) -> Result<Option<Self>> {
        let pid_file = pid_file(folder, name);
        let mut lock = File::options()
            .create(true)
            .append(true)
            .read(true)
            .open(&pid_file)
            .with_context(|| format!("cannot write {}", pid_file.display()))?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            other => other?,
        }
        lock.set_len(0)?;
        let log = pid_file.with_extension("log");
        if log.exists() {
            fs::rename(&log, log.with_extension("old.log"))?;
        }
        let log = File::options().create(true).append(true).open(log)?;
        let child = command
            .stdin(lock.try_clone()?)
            .stdout(log.try_clone()?)
            .stderr(log)
            // Out of the way of the terminal's Ctrl-C, so that things can stop in order.
            .process_group(0)
            .spawn()
            .with_context(|| format!("cannot start {}", command.get_program().display()))?;
        write!(lock, "{}", child.id())?;
        Ok(Some(Self { pid_file, pid: Pid::from_child(&child), child: Some(child) }))
    }

    /// Finds the running process of that name, which another parent may have started.
    pub fn adopt(folder: &Path, name: &str) -> Option<Self> {
        let mut daemon = Self {
            pid_file: pid_file(folder, name),
            pid: Self::last_pid(folder, name)?,
            child: None,
        };
        daemon.is_running().then_some(daemon)
    }

    /// The pid of the latest process of that name, even if it has ended.
    pub fn last_pid(folder: &Path, name: &str) -> Option<Pid> {
        let pid: u32 = fs::read_to_string(pid_file(folder, name)).ok()?.parse().ok()?;
        Pid::from_raw(pid.try_into().ok()?)
    }

    pub fn is_running(&mut self) -> bool {
        match &mut self.child {
            Some(child) => matches!(child.try_wait(), Ok(None)),
            None => File::open(&self.pid_file)
                .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock))),
        }
    }

    /// `None` for a process that is still running, or that was adopted.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.as_mut()?.try_wait().ok()?
    }

    pub fn signal(&mut self, signal: Signal) {
        if self.is_running() {
            // It fails if the process has just ended, which is as good.
            let _ = kill_process(self.pid, signal);
        }
    }

    /// Sends `signal` and waits for the process to end. After `timeout` it sends SIGKILL.
    pub async fn stop(&mut self, signal: Signal, timeout: Duration) {
        self.signal(signal);
        self.signal(Signal::CONT);
        if !self.ends_within(timeout).await {
            self.signal(Signal::KILL);
            self.ends_within(Duration::from_secs(5)).await;
        }
    }

    async fn ends_within(&mut self, time: Duration) -> bool {
        let start = Instant::now();
        while self.is_running() && start.elapsed() < time {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        !self.is_running()
    }

    pub fn log_file(&self) -> PathBuf {
        self.pid_file.with_extension("log")
    }

    /// Describes how the process ended, with the end of its log.
    pub fn describe_exit(&mut self) -> String {
        let status = self.exit_status().map(|status| format!(" ({status})")).unwrap_or_default();
        let output = self.last_output().unwrap_or_else(|error| error.to_string());
        format!("ended{status}; the end of {}:\n{}", self.log_file().display(), output.trim_end())
    }

    fn last_output(&self) -> io::Result<String> {
        let mut log = File::open(self.log_file())?;
        log.seek(SeekFrom::Start(log.metadata()?.len().saturating_sub(LAST_OUTPUT_BYTES)))?;
        let mut bytes = Vec::new();
        log.read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }
}

fn pid_file(folder: &Path, name: &str) -> PathBuf {
    folder.join(format!("{name}.pid"))
}
