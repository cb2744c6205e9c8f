//! `wisk doctor`.

mod wasi_c_compiler;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::job_source::TARGET;
use crate::{flags, programs, table, terminal};

const RUST_VERSION: &str = env!("CARGO_PKG_RUST_VERSION");
/// Most jobs use no crate with C code, so a check that only those need is optional.
const CRATES_WITH_C: &str = "crates that hold C";

/// Check that this machine has what wisk needs, and say how to get what is missing
#[derive(clap::Args)]
pub struct Args {
    /// The folder for compiled modules [default: ~/.cache/wisk]
    #[arg(long, env = "WISK_CACHE_DIR", value_name = "DIR")]
    cache_dir: Option<PathBuf>,
    /// Prints the findings as JSON
    #[arg(long)]
    json: bool,
}

#[derive(serde::Serialize)]
struct CheckResult {
    name: &'static str,
    needed_for: &'static str,
    ok: bool,
    required: bool,
    /// What was found, or what is wrong and how to mend it.
    detail: String,
}

pub fn run(args: Args) -> Result<()> {
    let cache = args.cache_dir.unwrap_or_else(flags::default_cache_dir);
    let shown = |path: PathBuf| path.display().to_string();
    let checks = [
        ("Rust", "building jobs", check_rust()),
        (TARGET, "building jobs", check_wasi_target()),
        ("C compiler", "building jobs", check_c_compiler()),
        ("C compiler for wasm", CRATES_WITH_C, wasi_c_compiler::check()),
        ("cache folder", "running jobs", flags::make_cache_dir(&cache).map(|()| shown(cache))),
        ("address space", "running jobs", check_address_space()),
        ("Postgres", "wisk up", programs::postgres("initdb", None).map(shown)),
        ("HAProxy", "wisk up", programs::haproxy().map(shown)),
        ("psql", "wisk psql", programs::postgres("psql", None).map(shown)),
    ]
    .map(|(name, needed_for, finding)| CheckResult {
        name,
        needed_for,
        ok: finding.is_ok(),
        required: needed_for != CRATES_WITH_C,
        detail: finding.unwrap_or_else(|error| error.to_string()),
    });
    if args.json {
        terminal::print_json(&serde_json::json!({ "checks": checks }))?;
    } else {
        let rows = checks.iter().map(|check| {
            let verdict = match (check.ok, check.required) {
                (true, _) => "ok",
                (false, true) => "MISSING",
                (false, false) => "absent",
            };
            [verdict, check.name, check.needed_for, &check.detail].map(str::to_owned).to_vec()
        });
        table::print(&["", "WHAT", "NEEDED FOR", ""], rows)?;
    }
    let missing: Vec<&str> =
        checks.iter().filter(|it| it.required && !it.ok).map(|c| c.name).collect();
    ensure!(missing.is_empty(), "missing: {}", missing.join(", "));
    Ok(())
}

fn check_rust() -> Result<String> {
    let version = first_output_line("cargo", &["--version"])
        .context("run `curl --proto '=https' -sSf https://sh.rustup.rs | sh`")?;
    let numbers = |version: &str| version.split('.').map_while(|n| n.parse().ok()).collect();
    let found: Vec<u32> = numbers(version.trim_start_matches("cargo "));
    ensure!(
        found >= numbers(RUST_VERSION),
        "{version} is before {RUST_VERSION}; run `rustup update`"
    );
    Ok(version)
}

fn check_address_space() -> Result<String> {
    // Sixteen drivers, and the tasks and spare memories beside them.
    const SANDBOXES: u32 = 64;
    wisk_engine::check_address_space(SANDBOXES).map_err(anyhow::Error::msg)?;
    Ok(format!("enough for {SANDBOXES} sandboxes"))
}

fn check_wasi_target() -> Result<String> {
    first_output_line("rustc", &["--print", "target-libdir", "--target", TARGET])
        .filter(|folder| Path::new(folder).is_dir())
        .with_context(|| format!("run `rustup target add {TARGET}`"))
}

/// Cargo needs a native C compiler to link procedural macros and the job's tests.
fn check_c_compiler() -> Result<String> {
    first_output_line("cc", &["--version"]).context(if cfg!(target_os = "macos") {
        "run `xcode-select --install`"
    } else {
        "run `sudo apt-get install gcc libc6-dev`"
    })
}

/// The first line that a program prints, if it succeeds.
fn first_output_line(program: &str, args: &[&str]) -> Option<String> {
    let output = Command::new(program).args(args).stdin(Stdio::null()).output().ok()?;
    let line = String::from_utf8_lossy(&output.stdout).lines().next()?.to_owned();
    output.status.success().then_some(line)
}
