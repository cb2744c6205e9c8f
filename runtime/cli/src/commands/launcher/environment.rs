//! The flags that give workers their environment variables.

use wisk_service::launcher::WorkerCommand;

use crate::error::UsageError;

#[derive(clap::Args)]
#[command(next_help_heading = "Workers' environment")]
pub struct EnvironmentFlags {
    /// Sets a variable for the workers; a bare NAME takes the launcher's value; may be repeated
    #[arg(long, env = "WISK_WORKER_ENV", value_name = "NAME[=VALUE]")]
    worker_env: Vec<String>,
    /// Passes on one of the launcher's variables as a secret; may be repeated
    #[arg(long, env = "WISK_WORKER_SECRET", value_name = "NAME", value_delimiter = ',')]
    worker_secret: Vec<String>,
}

impl EnvironmentFlags {
    pub fn is_empty(&self) -> bool {
        self.worker_env.is_empty() && !self.has_secrets()
    }

    pub fn has_secrets(&self) -> bool {
        !self.worker_secret.is_empty()
    }

    pub fn add_to(&self, command: &mut WorkerCommand) -> Result<(), UsageError> {
        for setting in &self.worker_env {
            let (name, value) = match setting.split_once('=') {
                Some((name, value)) => (name, Some(value)),
                None => (&**setting, None),
            };
            command.env.push(variable("--worker-env", name, value)?);
        }
        for name in &self.worker_secret {
            if name.contains('=') {
                let reason = "--worker-secret takes only a name, since other users can read a \
                              command line; put the value in the launcher's environment";
                return Err(UsageError(reason.to_owned()));
            }
            command.secrets.push(variable("--worker-secret", name, None)?);
        }
        // The workers may need another URL for the database or the proxy than the launcher does.
        let given: Vec<_> = command.env.iter().map(|(name, _)| name).collect();
        command
            .secrets
            .retain(|(name, _)| !given.contains(&name) || self.worker_secret.contains(name));
        Ok(())
    }
}

/// Checks a variable's name. Without a `value`, the variable takes the launcher's own.
fn variable(flag: &str, name: &str, value: Option<&str>) -> Result<(String, String), UsageError> {
    let is_name = name.starts_with(|it: char| it.is_ascii_alphabetic() || it == '_')
        && name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_');
    if !is_name {
        return Err(UsageError(format!("{flag}: `{name}` cannot name an environment variable")));
    }
    let value = value.map_or_else(|| std::env::var(name), |value| Ok(value.to_owned()));
    let unset = |_| {
        UsageError(format!("{flag} {name}: the launcher has no such variable, or it is not UTF-8"))
    };
    Ok((name.to_owned(), value.map_err(unset)?))
}
