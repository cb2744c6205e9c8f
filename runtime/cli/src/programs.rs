//! Finds the programs that `wisk up` runs, which packages often keep off the `PATH`.

use std::env;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};

pub fn haproxy() -> Result<PathBuf> {
    let folders = on_path().chain(["/usr/sbin", "/usr/local/sbin"].map(PathBuf::from));
    find("haproxy", folders, "haproxy")
}

/// One of Postgres's programs: of the major `version` if that is installed, else the one on the
/// `PATH`, else the newest.
pub fn postgres(program: &str, version: Option<u32>) -> Result<PathBuf> {
    let packaged = version.into_iter().flat_map(postgres_folders);
    let newest_first = (14..40).rev().flat_map(postgres_folders);
    find(program, packaged.chain(on_path()).chain(newest_first), "postgresql")
}

/// Where Debian, Postgres's own RPMs and Homebrew put a version.
fn postgres_folders(version: u32) -> [PathBuf; 4] {
    [
        format!("/usr/lib/postgresql/{version}/bin"),
        format!("/usr/pgsql-{version}/bin"),
        format!("/opt/homebrew/opt/postgresql@{version}/bin"),
        format!("/usr/local/opt/postgresql@{version}/bin"),
    ]
    .map(PathBuf::from)
}

fn on_path() -> impl Iterator<Item = PathBuf> {
    let folders: Vec<_> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
    // A relative folder could run a program that a job left in the data root.
    folders.into_iter().filter(|folder| folder.is_absolute())
}

fn find(program: &str, folders: impl Iterator<Item = PathBuf>, package: &str) -> Result<PathBuf> {
    let installer = if cfg!(target_os = "macos") { "brew" } else { "sudo apt-get" };
    folders
        .map(|folder| folder.join(program))
        .find(|path| fs::metadata(path).is_ok_and(|file| file.is_file()))
        .with_context(|| format!("{program} is not installed; run `{installer} install {package}`"))
}
