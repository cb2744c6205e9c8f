//! What `--env` and `--file` give a job.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::PathBuf;

use anyhow::{Context, bail};
use wisk_engine::{MOST_ATTACHED_BYTES, check_env, check_files};

#[derive(clap::Args)]
pub struct InputFlags {
    /// Sets a variable that the job can read; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_value)]
    env: Vec<(String, String)>,
    /// Attaches a file, which the job can read by its base name; may be repeated
    #[arg(long = "file", value_name = "PATH")]
    files: Vec<PathBuf>,
}

pub fn key_value(text: &str) -> Result<(String, String), String> {
    let (key, value) = text.split_once('=').ok_or("it must be like KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

impl InputFlags {
    pub fn env(&self) -> anyhow::Result<BTreeMap<String, String>> {
        let env = self.env.iter().cloned().collect();
        check_env(&env).map_err(anyhow::Error::msg)?;
        Ok(env)
    }

    /// Each file's bytes, by its base name.
    pub fn read_files(&self) -> anyhow::Result<BTreeMap<String, Vec<u8>>> {
        let mut files = BTreeMap::new();
        for path in &self.files {
            let (shown, mut content) = (path.display(), Vec::new());
            File::open(path)
                .and_then(|file| file.take(MOST_ATTACHED_BYTES + 1).read_to_end(&mut content))
                .with_context(|| format!("cannot attach {shown}"))?;
            let name = path.file_name().and_then(|name| name.to_str());
            let name =
                name.with_context(|| format!("cannot attach {shown}: its name is not UTF-8"))?;
            if files.insert(name.to_owned(), content).is_some() {
                bail!("two attached files are named `{name}`, and a job sees only that base name");
            }
            check_files(files.iter().map(|(name, content)| (name.as_str(), content.len() as u64)))
                .map_err(anyhow::Error::msg)?;
        }
        Ok(files)
    }
}
