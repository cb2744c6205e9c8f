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
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use tempfile::TempDir;
use wisk_service::launcher::Daemon;

use super::supervision::{STARTUP_POLL_INTERVAL, restart_if_exited};
use crate::programs;

pub const NAME: &str = "haproxy";
/// The shortest `sun_path` of any platform, less the temporary suffix that HAProxy adds.
const MAX_SOCKET_PATH_BYTES: usize = 90;

pub struct HaproxyServer {
    daemon: Daemon,
    config: HaproxyConfig,
}

struct HaproxyConfig {
    folder: PathBuf,
    /// This process binds the port, and HAProxy inherits it. So clients wait while HAProxy
    /// restarts, and a second HAProxy cannot silently share the port, as it would by default.
    listener: TcpListener,
    socket: PathBuf,
    _socket_folder: Option<TempDir>,
}

impl HaproxyServer {
    pub fn start(folder: &Path, listener: TcpListener) -> Result<Self> {
        fs::write(folder.join("haproxy.cfg"), include_str!("haproxy.cfg"))?;
        let mut socket = folder.join("haproxy.sock");
        let mut socket_folder = None;
        // In HAProxy's configuration a comma separates addresses.
        let path = socket.as_os_str().as_bytes();
        if path.len() > MAX_SOCKET_PATH_BYTES || path.contains(&b',') {
            let private = fs::Permissions::from_mode(0o700);
            let short =
                tempfile::Builder::new().prefix("wisk-").permissions(private).tempdir_in("/tmp")?;
            socket = socket_folder.insert(short).path().join("haproxy.sock");
        }
        let config = HaproxyConfig {
            folder: folder.to_owned(),
            listener,
            socket,
            _socket_folder: socket_folder,
        };
        Ok(Self { daemon: config.start()?, config })
    }

    pub fn admin_url(&self) -> String {
        const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/');
        format!("unix://{}", percent_encode(self.config.socket.as_os_str().as_bytes(), ESCAPED))
    }

    pub async fn wait_until_ready(&mut self) -> Result<()> {
        while UnixStream::connect(&self.config.socket).is_err() {
            ensure!(self.daemon.is_running(), "HAProxy {}", self.daemon.describe_exit());
            tokio::time::sleep(STARTUP_POLL_INTERVAL).await;
        }
        Ok(())
    }

    pub fn restart_if_exited(&mut self) -> Result<()> {
        restart_if_exited(&mut self.daemon, "HAProxy", || self.config.start())
    }
}

impl HaproxyConfig {
    fn start(&self) -> Result<Daemon> {
        // The duplicate has no close-on-exec flag, so HAProxy inherits it.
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
