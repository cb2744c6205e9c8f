//! The HAProxy of `wisk up`.

use std::fs;
use std::net::TcpListener;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use tempfile::TempDir;
use wisk_service::launcher::Daemon;

use super::{STARTUP_POLL, revive};
use crate::programs;

pub const NAME: &str = "haproxy";
/// What the shortest `sun_path` leaves once HAProxy has added its temporary suffix.
const LONGEST_SOCKET_PATH: usize = 90;

pub struct Haproxy {
    daemon: Daemon,
    setup: Setup,
}

struct Setup {
    folder: PathBuf,
    /// Ours, not HAProxy's: clients then wait out a restart, and a second HAProxy cannot share the
    /// port unnoticed, as by default it would.
    listener: TcpListener,
    socket: PathBuf,
    _socket_folder: Option<TempDir>,
}

impl Haproxy {
    pub fn start(folder: &Path, listener: TcpListener) -> Result<Self> {
        fs::write(folder.join("haproxy.cfg"), include_str!("haproxy.cfg"))?;
        let mut socket = folder.join("haproxy.sock");
        let mut socket_folder = None;
        // In HAProxy's configuration a comma separates addresses.
        let path = socket.as_os_str().as_bytes();
        if path.len() > LONGEST_SOCKET_PATH || path.contains(&b',') {
            let private = fs::Permissions::from_mode(0o700);
            let short =
                tempfile::Builder::new().prefix("wisk-").permissions(private).tempdir_in("/tmp")?;
            socket = socket_folder.insert(short).path().join("haproxy.sock");
        }
        let setup =
            Setup { folder: folder.to_owned(), listener, socket, _socket_folder: socket_folder };
        Ok(Self { daemon: setup.start()?, setup })
    }

    pub fn admin_url(&self) -> String {
        let path = percent_encode(self.setup.socket.as_os_str().as_bytes(), NON_ALPHANUMERIC);
        format!("unix://{}", path.to_string().replace("%2F", "/"))
    }

    pub async fn wait_until_ready(&mut self) -> Result<()> {
        while UnixStream::connect(&self.setup.socket).is_err() {
            ensure!(self.daemon.is_running(), "HAProxy {}", self.daemon.obituary());
            tokio::time::sleep(STARTUP_POLL).await;
        }
        Ok(())
    }

    pub fn revive(&mut self) -> Result<()> {
        revive(&mut self.daemon, "HAProxy", || self.setup.start())
    }
}

impl Setup {
    fn start(&self) -> Result<Daemon> {
        // Unlike the original, the copy survives `exec`.
        let listener = rustix::io::dup(&self.listener)?;
        let mut command = Command::new(programs::haproxy()?);
        command
            .args(["-W", "-db", "-f"])
            .arg(self.folder.join("haproxy.cfg"))
            .env("WISK_BIND", format!("fd@{}", listener.as_raw_fd()))
            .env("WISK_ADMIN_SOCKET", &self.socket);
        Daemon::start(&self.folder, NAME, &mut command)?
            .context("the last HAProxy has not ended yet")
    }
}
