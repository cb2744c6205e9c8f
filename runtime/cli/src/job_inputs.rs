//! What `--env`, `--file` and `--secret` give a job.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::PathBuf;

use anyhow::{Context, anyhow, bail};
use wisk_engine::{JobSecrets, MAX_ATTACHED_BYTES, check_env, check_files, check_secret_name};

use crate::error::UsageError;

#[derive(clap::Args)]
pub struct InputFlags {
    /// Sets a variable that the job can read; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_key_value)]
    env: Vec<(String, String)>,
    /// Attaches a file, which the job can read by its base name; may be repeated
    #[arg(long = "file", value_name = "PATH")]
    files: Vec<PathBuf>,
    /// Gives the job a stored secret as a variable (`wisk run` takes it from its own environment),
    /// and masks its value in logs and errors; may be repeated
    #[arg(long = "secret", value_name = "NAME")]
    secrets: Vec<String>,
}

pub fn parse_key_value(text: &str) -> Result<(String, String), String> {
    let (key, value) = text.split_once('=').ok_or("it must be like KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

impl InputFlags {
    pub fn env(&self) -> anyhow::Result<BTreeMap<String, String>> {
        let env = self.env.iter().cloned().collect();
        check_env(&env).map_err(anyhow::Error::msg)?;
        Ok(env)
    }

    pub fn secret_names(&self) -> Result<Vec<String>, UsageError> {
        for name in &self.secrets {
            check_secret_name(name).map_err(|rule| UsageError(format!("--secret: {rule}")))?;
            if self.env.iter().any(|(variable, _)| variable == name) {
                return Err(UsageError(format!("`{name}` names both a variable and a secret")));
            }
        }
        Ok(self.secrets.clone())
    }

    /// Reads the secrets from this process's environment, for a job that runs without a cluster.
    pub fn secrets_from_environment(&self) -> anyhow::Result<JobSecrets> {
        let mut values = BTreeMap::new();
        for name in self.secret_names()? {
            // The variable's own error would show a value that is not UTF-8.
            let value = std::env::var(&name).map_err(|_| {
                anyhow!(
                    "--secret {name}: set the variable {name} to UTF-8 text; \
                     a job that runs here cannot read a cluster's secrets"
                )
            })?;
            values.insert(name, value);
        }
        JobSecrets::new(values).map_err(anyhow::Error::msg)
    }

    /// Each file's bytes, by its base name.
    pub fn read_files(&self) -> anyhow::Result<BTreeMap<String, Vec<u8>>> {
        let mut files = BTreeMap::new();
        for path in &self.files {
            let (shown, mut content) = (path.display(), Vec::new());
            File::open(path)
                .and_then(|file| file.take(MAX_ATTACHED_BYTES + 1).read_to_end(&mut content))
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
