//! `wisk new`.

use std::fs;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, ensure};
use include_dir::{Dir, DirEntry, include_dir};

use crate::exit::Usage;
use crate::terminal;

// Cargo leaves a folder with a `Cargo.toml` out of a package, so such files end in `.in` here.
// The SDK's folder is made of links to its sources, which `cargo package` follows.
static TEMPLATE: Dir = include_dir!("$CARGO_MANIFEST_DIR/template");
static SDK: Dir = include_dir!("$CARGO_MANIFEST_DIR/sdk");

/// Names that cargo refuses for a program, or that the crate's dependencies have taken.
const TAKEN: &[&str] =
    &["build", "deps", "examples", "incremental", "serde", "wisk-abi", "wisk-data", "wisk-sdk"];

const EXAMPLES: &str = "\
Examples:
  wisk new words && cd words && wisk run .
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
    /// Only replaces the copy of the SDK in a crate that `wisk new` made
    #[arg(long, conflicts_with = "name")]
    update_sdk: bool,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let (dir, shown) = (&args.dir, args.dir.display());
    let sdk = dir.join("sdk");
    if args.update_sdk {
        ensure!(sdk.join("guest-sdk/abi").is_dir(), "{shown} has no copy of wisk's SDK in sdk/");
        fs::remove_dir_all(&sdk).with_context(|| format!("cannot remove {}", sdk.display()))?;
        return write_sdk(&sdk);
    }
    let name = match args.name {
        Some(name) => name,
        None => name_for(&path::absolute(dir)?),
    };
    ensure!(
        is_crate_name(&name),
        Usage(format!("`{name}` cannot be a job crate's name; choose another with --name"))
    );
    fs::create_dir_all(dir).with_context(|| format!("cannot make the folder {shown}"))?;
    for entry in fs::read_dir(dir)? {
        // A fresh repository is as good as empty.
        ensure!(entry?.file_name() == ".git", "{shown} is not empty; choose a new folder");
    }
    extract(&TEMPLATE, dir, &|_, text| text.replace("{{name}}", &name))?;
    write_sdk(&sdk)?;
    terminal::note(&format!("Made the job crate `{name}` in {shown}. Run it there: wisk run ."));
    Ok(())
}

fn name_for(dir: &Path) -> String {
    let folder = dir.file_name().unwrap_or_default().to_string_lossy();
    let words = folder.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-").to_lowercase()
}

fn is_crate_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '_'))
        && !TAKEN.contains(&name)
}

fn write_sdk(to: &Path) -> anyhow::Result<()> {
    extract(&SDK, to, &|path, text| {
        if path != Path::new("Cargo.toml.in") {
            return text.to_owned();
        }
        // The SDK's crates inherit from wisk's workspace, whose other members are not copied.
        let shared = text.find("[workspace.package]").expect("wisk's manifest has this table");
        format!("[workspace]\nresolver = \"3\"\nmembers = [\"guest-sdk\"]\n\n{}", &text[shared..])
    })
}

fn extract(dir: &Dir, to: &Path, edit: &dyn Fn(&Path, &str) -> String) -> anyhow::Result<()> {
    fs::create_dir_all(to.join(dir.path()))?;
    for entry in dir.entries() {
        match entry {
            DirEntry::Dir(dir) => extract(dir, to, edit)?,
            DirEntry::File(file) => {
                let mut path = to.join(file.path());
                if path.extension().is_some_and(|extension| extension == "in") {
                    path.set_extension("");
                }
                let text = file.contents_utf8().expect("the embedded files are text");
                fs::write(&path, edit(file.path(), text))
                    .with_context(|| format!("cannot write {}", path.display()))?;
            }
        }
    }
    Ok(())
}
