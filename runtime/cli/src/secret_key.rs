//! Where a worker finds the keys that encrypt tenants' secrets.

use std::path::PathBuf;
use std::{fs, io};

use anyhow::Context;
use wisk_service::SecretKeys;

use crate::error::UsageError;
use crate::flags::StateFlags;

pub const VARIABLE: &str = "WISK_SECRET_KEY";

#[derive(clap::Args)]
pub struct SecretKeyFlags {
    /// The key that encrypts tenants' secrets, as 64 hex digits; earlier keys may follow, after
    /// commas [default: that of the `wisk up` in --state]
    #[arg(long, env = VARIABLE, value_name = "KEY", hide_env_values = true)]
    secret_key: Option<String>,
}

/// Where `wisk up` keeps the key that it made.
pub fn file(state: &StateFlags) -> PathBuf {
    state.state.join("secret-key")
}

impl SecretKeyFlags {
    /// Loads the keys. A worker may have none, and then cannot store or read secrets.
    pub fn load(&self, state: &StateFlags) -> anyhow::Result<SecretKeys> {
        if let Some(keys) = self.secret_key.as_ref().filter(|keys| !keys.is_empty()) {
            return Ok(SecretKeys::parse(keys)
                .map_err(|error| UsageError(format!("{VARIABLE}: {error}")))?);
        }
        let file = file(state);
        match fs::read_to_string(&file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(SecretKeys::default()),
            keys => keys
                .map_err(anyhow::Error::new)
                .and_then(|keys| SecretKeys::parse(&keys))
                .with_context(|| format!("cannot read {}", file.display())),
        }
    }
}
