//! `wisk new`.

mod sdk_copy;
mod templates;
mod workspace;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use toml_edit::Item;

use crate::error::UsageError;
use crate::terminal;
use workspace::{SDK_CRATE, Workspace, inline_table};

/// Names that cargo refuses for a program, or that the crate's dependencies have taken.
const RESERVED_CRATE_NAMES: &[&str] =
    &["build", "deps", "examples", "incremental", "serde", "wisk-abi", "wisk-data", "wisk-sdk"];

const EXAMPLES: &str = "\
Inside a Cargo workspace, the crate becomes a member and uses the workspace's one SDK. Examples:
  wisk new words && cd words && wisk run .
  wisk new --workspace team && cd team && wisk new --lib common && wisk new daily
  wisk new --update-sdk .        after installing a newer wisk";

/// Make a job crate, with sample data and a test
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A folder that is empty or does not exist yet
    dir: PathBuf,
    /// The crate's name [default: made from the folder's]
    #[arg(long)]
    name: Option<String>,
    /// Makes a workspace with no crate yet, for several jobs
    #[arg(long, group = "kind")]
    workspace: bool,
    /// Makes a library for the jobs of the workspace around it
    #[arg(long, group = "kind")]
    lib: bool,
    /// Makes a job crate with an SDK of its own, even inside a workspace
    #[arg(long, group = "kind")]
    standalone: bool,
    /// Depends on the SDK in this git repository of wisk, instead of on a copy
    #[arg(long, value_name = "URL")]
    sdk_git: Option<String>,
    /// The commit or tag of that repository [default: its latest commit, which Cargo.lock then keeps]
    #[arg(long, value_name = "REV", requires = "sdk_git")]
    sdk_rev: Option<String>,
    /// Only replaces the copy of the SDK. A copy that may have been edited is kept beside the new one
    #[arg(long, group = "kind", conflicts_with_all = ["name", "sdk_git"])]
    update_sdk: bool,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let shown = args.dir.display();
    let dir = resolve(&args.dir).with_context(|| format!("cannot use the folder {shown}"))?;
    if args.update_sdk {
        return sdk_copy::update(&find_sdk_copy(&dir)?);
    }
    let name = args.name.clone().unwrap_or_else(|| default_crate_name(&dir));
    ensure!(
        args.workspace || is_crate_name(&name),
        UsageError(format!("`{name}` cannot be a job crate's name; choose another with --name"))
    );
    // A folder with only `.git` counts as empty.
    let mut entries = fs::read_dir(&dir).into_iter().flatten().flatten();
    ensure!(
        entries.all(|it| it.file_name() == ".git"),
        "{shown} is not empty; choose a new folder"
    );
    let git = args.sdk_git.as_deref().map(|url| git_dependency(url, args.sdk_rev.as_deref()));

    let enclosing =
        if args.workspace || args.standalone { None } else { Workspace::enclosing(&dir)? };
    let advice = match enclosing {
        Some(workspace) => add_member(workspace, &dir, &name, args.lib, git)?,
        None if args.lib => bail!(UsageError(format!(
            "--lib needs a Cargo workspace around {shown}; `wisk new --workspace DIR` makes one"
        ))),
        None if args.workspace => {
            templates::extract(&templates::WORKSPACE, &dir, &name, |_| true)?;
            Workspace::at(&dir)?.with_sdk(git)?.save()?;
            format!("Made a workspace in {shown}. Add a job there: wisk new NAME")
        }
        None => {
            make_standalone(&dir, &name, git)?;
            format!("Made the job crate `{name}` in {shown}. Run it there: wisk run .")
        }
    };
    terminal::note(&advice);
    Ok(())
}

fn make_standalone(dir: &Path, name: &str, git: Option<Item>) -> anyhow::Result<()> {
    templates::extract(&templates::JOB, dir, name, |_| true)?;
    let Some(git) = git else { return sdk_copy::write(&dir.join("sdk")) };
    let mut manifest = templates::job_manifest(name)?;
    manifest["dependencies"][SDK_CRATE] = git;
    manifest["workspace"] = toml_edit::table();
    fs::write(dir.join("Cargo.toml"), manifest.to_string())?;
    Ok(fs::write(dir.join("README.md"), templates::job_readme_without_copy(name))?)
}

/// Returns what to tell the user.
fn add_member(
    workspace: Workspace,
    dir: &Path,
    name: &str,
    is_library: bool,
    git: Option<Item>,
) -> anyhow::Result<String> {
    let mut workspace = workspace.with_sdk(git)?;
    let member = workspace.add_member(dir)?;
    let advice = if is_library {
        templates::extract(&templates::LIBRARY, dir, name, |_| true)?;
        workspace.add_workspace_dependency(name, &member)?;
        format!("A job uses it with this under [dependencies]: {name}.workspace = true")
    } else {
        let is_crates_own = |path: &Path| path.starts_with("src") || path.starts_with("data");
        templates::extract(&templates::JOB, dir, name, is_crates_own)?;
        let mut manifest = templates::job_manifest(name)?;
        manifest.retain(|table, _| !["workspace", "profile"].contains(&table));
        manifest["dependencies"][SDK_CRATE] = inline_table([("workspace", true)]);
        fs::write(dir.join("Cargo.toml"), manifest.to_string())?;
        format!("Run it from there: wisk run {member}")
    };
    workspace.save()?;
    Ok(format!("Made `{name}` in the workspace {}. {advice}", workspace.root.display()))
}

fn git_dependency(url: &str, rev: Option<&str>) -> Item {
    inline_table([("git", url)].into_iter().chain(rev.map(|rev| ("rev", rev))))
}

/// Finds the copy of the SDK that the crate or workspace in `dir` uses.
fn find_sdk_copy(dir: &Path) -> anyhow::Result<PathBuf> {
    let mut copy = dir.join("sdk");
    if !sdk_copy::is_sdk_copy(&copy) {
        let workspace = Workspace::enclosing(&copy)?;
        copy = workspace.and_then(|workspace| workspace.sdk_copy()).unwrap_or(copy);
    }
    ensure!(
        sdk_copy::is_sdk_copy(&copy),
        "{} has no copy of wisk's SDK; for a git dependency, change its `rev` or run `cargo update wisk-sdk`",
        dir.display()
    );
    Ok(copy)
}

/// Resolves links and `..` as cargo will, even if the path's last folders do not exist yet.
fn resolve(dir: &Path) -> std::io::Result<PathBuf> {
    let dir = std::path::absolute(dir)?;
    match (dir.canonicalize(), dir.parent(), dir.file_name()) {
        (Err(_), Some(parent), Some(name)) => Ok(resolve(parent)?.join(name)),
        (resolved, ..) => resolved,
    }
}

fn default_crate_name(dir: &Path) -> String {
    let folder = dir.file_name().unwrap_or_default().to_string_lossy();
    let words = folder.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-").to_lowercase()
}

fn is_crate_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '_'))
        && !RESERVED_CRATE_NAMES.contains(&name)
}
