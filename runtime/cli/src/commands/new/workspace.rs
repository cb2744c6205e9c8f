//! Adds crates, the SDK and the build settings of jobs to a Cargo workspace. Whatever the workspace
//! has set already stays as it is.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use toml_edit::{Array, DocumentMut, InlineTable, Item, Table, TableLike};

use super::{sdk_copy, templates};
use crate::error::UsageError;
use crate::terminal;

pub const SDK_CRATE: &str = "wisk-sdk";

pub struct Workspace {
    pub root: PathBuf,
    manifest: DocumentMut,
    /// Where a copy of the SDK is still to be written.
    new_sdk_copy: Option<PathBuf>,
}

/// A missing file is read as an empty one.
fn read_toml(path: &Path) -> anyhow::Result<DocumentMut> {
    let text = match fs::read_to_string(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(String::new()),
        text => text,
    };
    let document = text.map_err(anyhow::Error::new).and_then(|text| Ok(text.parse()?));
    document.with_context(|| format!("cannot read {}", path.display()))
}

pub fn inline_table<V: Into<toml_edit::Value>>(
    pairs: impl IntoIterator<Item = (&'static str, V)>,
) -> Item {
    toml_edit::value(InlineTable::from_iter(pairs))
}

impl Workspace {
    pub fn at(root: &Path) -> anyhow::Result<Self> {
        let manifest = read_toml(&root.join("Cargo.toml"))?;
        Ok(Self { root: root.to_owned(), manifest, new_sdk_copy: None })
    }

    /// The workspace that cargo would find for a crate in `dir`, unless that is wisk's own checkout.
    pub fn enclosing(dir: &Path) -> anyhow::Result<Option<Self>> {
        for root in dir.ancestors().skip(1) {
            let workspace = Self::at(root)?;
            let is_excluded =
                workspace.list("exclude").any(|path| dir.starts_with(root.join(path)));
            if workspace.manifest.contains_key("workspace") && !is_excluded {
                let is_wisk = workspace.list("members").any(|member| member == "runtime/engine");
                return Ok((!is_wisk).then_some(workspace));
            }
        }
        Ok(None)
    }

    fn get(&self, keys: &[&str]) -> Option<&Item> {
        keys.iter().try_fold(self.manifest.as_item(), |item, key| item.get(key))
    }

    fn list(&self, key: &str) -> impl Iterator<Item = &str> {
        let list = self.get(&["workspace", key]).and_then(Item::as_array);
        list.into_iter().flatten().filter_map(|value| value.as_str())
    }

    fn entry(&mut self, key: &str, default: Item) -> anyhow::Result<&mut Item> {
        let workspace = self.manifest.get_mut("workspace").and_then(Item::as_table_like_mut);
        Ok(workspace
            .context("`workspace` in Cargo.toml is not a table")?
            .entry(key)
            .or_insert(default))
    }

    fn append(&mut self, key: &str, value: &str) -> anyhow::Result<()> {
        let list = self.entry(key, toml_edit::value(Array::new()))?.as_array_mut();
        list.with_context(|| format!("`workspace.{key}` in Cargo.toml is not a list"))?.push(value);
        Ok(())
    }

    fn dependencies(&mut self) -> anyhow::Result<&mut dyn TableLike> {
        let dependencies = self.entry("dependencies", toml_edit::table())?.as_table_like_mut();
        dependencies.context("`workspace.dependencies` in Cargo.toml is not a table")
    }

    /// The workspace's dependency on the SDK, or else its root package's, as in a job crate that
    /// gains members.
    fn sdk(&self) -> Option<&Item> {
        self.get(&["workspace", "dependencies", SDK_CRATE])
            .or_else(|| self.get(&["dependencies", SDK_CRATE]))
    }

    pub fn sdk_copy(&self) -> Option<PathBuf> {
        Some(self.root.join(Path::new(self.sdk()?.get("path")?.as_str()?).parent()?))
    }

    /// Gives the workspace an SDK if it has none: the git dependency, or else a copy.
    pub fn with_sdk(mut self, git: Option<Item>) -> anyhow::Result<Self> {
        let source =
            |sdk: &Item| ["git", "rev"].map(|key| Some(sdk.get(key)?.as_str()?.to_owned()));
        let sdk = match (self.sdk(), git) {
            (Some(sdk), Some(git)) if source(sdk) != source(&git) => bail!(UsageError(format!(
                "the workspace {} has another SDK; change `{SDK_CRATE}` in its Cargo.toml",
                self.root.display()
            ))),
            (Some(sdk), _) => sdk.clone(),
            (None, Some(git)) => git,
            (None, None) => {
                let mut folders = ["sdk", "wisk-sdk"].into_iter();
                let folder = folders.find(|folder| !self.root.join(folder).exists());
                let folder = folder.context("sdk/ and wisk-sdk/ are both taken; use --sdk-git")?;
                self.append("exclude", folder)?;
                self.new_sdk_copy = Some(self.root.join(folder));
                inline_table([("path", format!("{folder}/guest-sdk"))])
            }
        };
        self.dependencies()?.entry(SDK_CRATE).or_insert(sdk);
        Ok(self)
    }

    /// Lists `dir` as a member, and returns its path from the workspace's root.
    pub fn add_member(&mut self, dir: &Path) -> anyhow::Result<String> {
        if self.new_sdk_copy.as_ref().is_some_and(|copy| dir.starts_with(copy)) {
            bail!(UsageError("the copy of the SDK goes in that folder; choose another".to_owned()));
        }
        let member = dir.strip_prefix(&self.root)?;
        let by_glob = member.with_file_name("*");
        let is_listed = self.list("members").map(Path::new).any(|it| it == member || it == by_glob);
        let member = member.to_str().context("the folder's name is not UTF-8")?;
        if !is_listed {
            self.append("members", member)?;
        }
        Ok(member.to_owned())
    }

    /// Lets members depend on it with `NAME.workspace = true`.
    pub fn add_workspace_dependency(&mut self, name: &str, member: &str) -> anyhow::Result<()> {
        self.dependencies()?.entry(name).or_insert(inline_table([("path", member)]));
        Ok(())
    }

    /// Writes the workspace's files. It adds a standalone job's build settings, since cargo reads
    /// those only from the root.
    pub fn save(&mut self) -> anyhow::Result<()> {
        let has_other_crates = self.manifest.contains_key("package")
            || self.list("members").count() > 1
            || self.list("members").any(|member| member.contains('*'));
        let mut wanted = templates::job_manifest("job")?;
        wanted.retain(|key, _| key == "profile");
        let added = add_missing(self.manifest.as_table_mut(), wanted.as_table());

        // Cargo prefers the older name where both exist.
        let old_name = Some(self.root.join(".cargo/config")).filter(|path| path.exists());
        let config_path = old_name.unwrap_or(self.root.join(".cargo/config.toml"));
        let mut config = read_toml(&config_path)?;
        let wanted: DocumentMut = templates::job_file(".cargo/config.toml.in").parse()?;
        if !add_missing(config.as_table_mut(), wanted.as_table()).is_empty() {
            templates::write(&config_path, config.to_string().trim_start())?;
        }
        if !self.root.join("Cargo.lock").exists() {
            templates::write(&self.root.join("Cargo.lock"), templates::job_file("Cargo.lock.in"))?;
        }
        self.new_sdk_copy.as_deref().map(sdk_copy::write).transpose()?;
        templates::write(&self.root.join("Cargo.toml"), &self.manifest.to_string())?;
        if has_other_crates && !added.is_empty() {
            let added = added.join(", ");
            terminal::note(&format!(
                "Added to Cargo.toml, for all of the workspace's crates: {added}"
            ));
        }
        Ok(())
    }
}

/// Returns the dotted names of the values that it added.
fn add_missing(to: &mut dyn TableLike, wanted: &Table) -> Vec<String> {
    let mut added = Vec::new();
    for (name, item) in wanted {
        if let Some(wanted) = item.as_table() {
            let mut empty = Table::new();
            empty.set_implicit(true);
            if let Some(inner) = to.entry(name).or_insert(empty.into()).as_table_like_mut() {
                added.extend(add_missing(inner, wanted).iter().map(|key| format!("{name}.{key}")));
            }
        } else if let Some(key) = wanted.key(name).filter(|_| !to.contains_key(name)) {
            // The key carries the comment above it.
            to.entry_format(key).or_insert(item.clone());
            added.push(name.to_owned());
        }
    }
    added
}
