//! Turns the JOB of a command line into a module, building it if it is a crate.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, bail, ensure};
use serde::Deserialize;

use crate::error::UsageError;

pub const TARGET: &str = "wasm32-wasip1";

pub struct LocalModule {
    /// The file's name without `.wasm`.
    pub name: String,
    pub wasm: Vec<u8>,
}

/// How a crate is built.
#[derive(Clone, Copy)]
pub enum BuildProfile {
    /// The release profile, but incremental and in many codegen units, so that an edit compiles
    /// quickly.
    Quick,
    Release,
}

impl BuildProfile {
    /// The quick profile is defined here, so that a crate need not have it.
    fn cargo_args(self) -> Vec<String> {
        const QUICK: [&str; 4] =
            ["inherits='release'", "lto=false", "codegen-units=256", "incremental=true"];
        match self {
            Self::Quick => (QUICK.iter().map(|it| format!("--config=profile.wisk-quick.{it}")))
                .chain(["--profile=wisk-quick".to_owned()])
                .collect(),
            Self::Release => vec!["--release".to_owned()],
        }
    }
}

/// `bin` chooses among the programs of a crate, which is built with its release profile.
pub fn load(job: &Path, bin: Option<&str>) -> anyhow::Result<LocalModule> {
    load_with(job, bin, BuildProfile::Release)
}

pub fn load_with(
    job: &Path,
    bin: Option<&str>,
    profile: BuildProfile,
) -> anyhow::Result<LocalModule> {
    let file = if job.is_dir() { build(job, bin, profile)? } else { job.to_owned() };
    let wasm = fs::read(&file).with_context(|| {
        format!("cannot read {} (a job is a .wasm file or a crate's folder)", file.display())
    })?;
    Ok(LocalModule { name: name_of(&file), wasm })
}

fn name_of(file: &Path) -> String {
    file.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}

/// The one field that is needed from a line of cargo's `--message-format json`.
#[derive(Deserialize)]
struct CargoMessage {
    executable: Option<PathBuf>,
}

fn build(folder: &Path, bin: Option<&str>, profile: BuildProfile) -> anyhow::Result<PathBuf> {
    let shown = folder.display();
    ensure!(
        folder.join("Cargo.toml").is_file(),
        "the folder {shown} has no Cargo.toml; `wisk new DIR` makes a job crate"
    );
    // Cargo runs inside the folder, because that is where it looks for `.cargo/config.toml`.
    let output = Command::new("cargo")
        .current_dir(folder)
        .args(["build", "--target", TARGET])
        .args(profile.cargo_args())
        .args(["--message-format", "json-render-diagnostics"])
        .args(bin.map(|name| format!("--bin={name}")))
        .stderr(Stdio::inherit())
        .output()
        .context("cannot start cargo to build the job; `wisk doctor` says how to get it")?;
    ensure!(
        output.status.success(),
        "cargo could not build {shown}; if the fault is not in the code, try `wisk doctor`"
    );
    let mut programs: Vec<PathBuf> = output
        .stdout
        .split(|&byte| byte == b'\n')
        .filter_map(|line| serde_json::from_slice::<CargoMessage>(line).ok()?.executable)
        .collect();
    programs.sort();
    match programs.as_slice() {
        [] => bail!("{shown} builds no program; a job needs a src/main.rs"),
        [program] => Ok(program.clone()),
        _ => {
            let names: Vec<String> = programs.iter().map(|program| name_of(program)).collect();
            let names = names.join(", ");
            bail!(UsageError(format!(
                "{shown} builds several programs; choose with --bin: {names}"
            )))
        }
    }
}
