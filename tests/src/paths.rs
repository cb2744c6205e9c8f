//! Where the things under test are.

use std::fs;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use tempfile::TempDir;

/// The checkout.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

pub fn wisk_binary() -> PathBuf {
    built("release/wisk", "make build")
}

/// A plugin or a test guest, by name.
pub fn module(name: &str) -> PathBuf {
    built(&format!("wasm32-wasip1/release/{name}.wasm"), "make modules")
}

fn built(path: &str, command: &str) -> PathBuf {
    let path = root().join("target").join(path);
    assert!(path.is_file(), "{} is missing: run `{command}`", path.display());
    path
}

/// A program that `scripts/setup.sh` installs.
pub fn tool(name: &str) -> PathBuf {
    let tools = root().join("target/tools");
    let on_path = std::env::var_os("PATH").unwrap_or_default();
    let postgres_versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    [tools.join("bin"), tools.join("venv/bin")]
        .into_iter()
        .chain(postgres_versions.map(|version| version.path().join("bin")).max())
        .chain(std::env::split_paths(&on_path))
        .chain(["/usr/sbin".into()])
        .map(|folder| folder.join(name))
        .find(|path| path.is_file())
        .unwrap_or_else(|| {
            panic!("{name} is not installed: see scripts/setup.sh, or run `make setup`")
        })
}

/// A folder that is removed when dropped. Other users can pass through it, as a server that
/// refuses to run as root must.
pub fn scratch() -> TempDir {
    let passable = fs::Permissions::from_mode(0o711);
    tempfile::Builder::new().prefix("wisk-test-").permissions(passable).tempdir().unwrap()
}

/// A folder that all tests and all runs share.
pub(crate) fn shared(name: &str) -> PathBuf {
    let folder = root().join("target/e2e").join(name);
    // Whatever the umask: wisk refuses a compile cache that others can write to.
    fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder).unwrap();
    folder
}
