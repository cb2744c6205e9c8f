//! An HAProxy for one test, configured as `wisk up` configures its own.

use std::fs;
use std::io::{Read, Write};
use std::net::SocketAddr;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::Signal;
use tempfile::TempDir;

use crate::{Port, Process, root, scratch, tool, wait_for, wait_until};

pub struct Haproxy {
    master: Option<Process>,
    pub port: Port,
    folder: TempDir,
}

pub struct Server {
    pub name: String,
    pub address: SocketAddr,
    pub is_up: bool,
    pub in_maintenance: bool,
    pub is_draining: bool,
    /// Whether its health checks run.
    pub is_checked: bool,
}

impl Haproxy {
    pub fn start() -> Self {
        let mut haproxy = Self { master: None, port: Port::reserve(), folder: scratch() };
        let config = root().join("runtime/cli/src/commands/up/haproxy.cfg");
        fs::copy(config, haproxy.config()).unwrap();
        haproxy.restart();
        haproxy
    }

    /// For clients.
    pub fn url(&self) -> String {
        format!("http://{}", self.port)
    }

    /// For `--proxy`.
    pub fn admin_url(&self) -> String {
        format!("unix://{}", self.socket().display())
    }

    /// The file that a reload reads.
    pub fn config(&self) -> PathBuf {
        self.folder.path().join("haproxy.cfg")
    }

    /// Stops it, cutting its connections, and starts another on the same port.
    pub fn restart(&mut self) {
        if self.master.take().is_some() {
            wait_until("the old HAProxy to end", || self.serving_pid().is_none());
        }
        let mut command = Command::new(tool("haproxy"));
        command.args(["-W", "-db", "-f"]).arg(self.config());
        command.env("WISK_BIND", self.port.to_string()).env("WISK_ADMIN_SOCKET", self.socket());
        let mut master = Process::spawn_stopped_by(Signal::TERM, &mut command);
        master.wait_for_log("Loading success");
        self.master = Some(master);
    }

    /// Returns once the new process serves.
    pub fn reload(&self) {
        let master = self.master.as_ref().unwrap();
        let loads = || master.stderr().matches("Loading success").count();
        let (old_loads, old_pid) = (loads(), self.serving_pid());
        // Just after loading, the master still ignores the signal.
        wait_until("HAProxy to listen for SIGUSR2", || {
            let caught = u64::from_str_radix(&master.status("SigCgt"), 16).unwrap();
            caught & 1 << (Signal::USR2.as_raw() - 1) != 0
        });
        master.signal(Signal::USR2);
        wait_until("HAProxy to reload", || {
            loads() > old_loads && self.serving_pid().is_some_and(|pid| Some(pid) != old_pid)
        });
    }

    /// Sends one line to the Runtime API.
    pub fn command(&self, line: &str) -> String {
        ask(&self.socket(), line).unwrap()
    }

    /// The backend's servers.
    pub fn list(&self) -> Vec<Server> {
        // During a reload there may be no answer.
        let table = wait_for("HAProxy's list", || {
            ask(&self.socket(), "show servers state wisk").ok().filter(|table| !table.is_empty())
        });
        let rows = table.trim().lines().skip(2).map(|row| row.split(' ').collect::<Vec<_>>());
        rows.map(|row| Server {
            name: row[3].to_owned(),
            address: SocketAddr::new(row[4].parse().unwrap(), row[18].parse().unwrap()),
            is_up: row[5] == "2",
            in_maintenance: row[6].parse::<u32>().unwrap() & 1 == 1,
            is_draining: row[6].parse::<u32>().unwrap() & 8 == 8,
            is_checked: row[13].parse::<u32>().unwrap() & 4 == 4,
        })
        .collect()
    }

    /// The `ip:port` of every listed server, sorted.
    pub fn servers(&self) -> Vec<String> {
        sorted_addresses(self.list().into_iter())
    }

    /// The `ip:port` of the servers that get requests, sorted.
    pub fn serving(&self) -> Vec<String> {
        sorted_addresses(
            self.list().into_iter().filter(|server| server.is_up && !server.is_draining),
        )
    }

    /// How many requests the backend's servers are answering.
    pub fn open_requests(&self) -> u32 {
        let table = self.command("show stat wisk 4 -1");
        table.lines().filter_map(|row| row.split(',').nth(4)?.parse::<u32>().ok()).sum()
    }

    fn socket(&self) -> PathBuf {
        self.folder.path().join("admin.sock")
    }

    fn serving_pid(&self) -> Option<String> {
        let info = ask(&self.socket(), "show info").ok()?;
        info.lines().find(|line| line.starts_with("Pid:")).map(str::to_owned)
    }
}

fn sorted_addresses(servers: impl Iterator<Item = Server>) -> Vec<String> {
    let mut addresses: Vec<_> = servers.map(|server| server.address.to_string()).collect();
    addresses.sort();
    addresses
}

fn ask(socket: &Path, line: &str) -> std::io::Result<String> {
    let mut stream = UnixStream::connect(socket)?;
    stream.write_all(format!("{line}\n").as_bytes())?;
    let mut reply = String::new();
    stream.read_to_string(&mut reply)?;
    Ok(reply)
}
