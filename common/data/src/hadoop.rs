//! A Hadoop cluster's own configuration, and clients of its HDFS.

use std::sync::Arc;

use hadoop_native::config::Configuration;
use hadoop_native::security::gssapi::SpnegoSession;
use hadoop_native::security::{ClientAuth, KerberosCredentials};
use hdfs_native::{Client, ClientBuilder, HdfsError};
use tokio::runtime::Handle;

const NAME_NODE_PORT: u16 = 8020;
/// Sends every request to the active NameNode. An observer's answer may be out of date, and the
/// commit protocol counts on seeing what others have written.
const ACTIVE_NAME_NODE_ONLY: &str =
    "org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider";

/// A Kerberos principal, and the file with its keys.
#[derive(Clone)]
pub struct Keytab {
    pub principal: String,
    pub file: String,
}

/// The identity that a client of Hadoop uses.
#[derive(Clone)]
pub enum Login {
    /// The ticket cache's principal or, without Kerberos, `HADOOP_USER_NAME` or the process's user.
    Default,
    /// A user's name, for a cluster without Kerberos.
    User(String),
    Keytab(Keytab),
}

/// The settings in `HADOOP_CONF_DIR`, or else in `HADOOP_HOME/etc/hadoop`.
pub struct Hadoop {
    pub config: Configuration,
}

impl Keytab {
    pub const PRINCIPAL_VARIABLE: &str = "WISK_KERBEROS_PRINCIPAL";
    pub const FILE_VARIABLE: &str = "WISK_KERBEROS_KEYTAB";

    /// Logs in, for a client that keeps its tickets in memory. It blocks while it asks the KDC.
    pub fn log_in(&self) -> Result<Option<Arc<ClientAuth>>, String> {
        let Self { principal, file } = self;
        let log_in = || {
            let credentials =
                KerberosCredentials::new(Some(principal.clone()), Some(file.clone()), None)?;
            let credentials = credentials.map(ClientAuth::new);
            // Creating a session fetches the first ticket. The server's name is unused, since no
            // handshake follows.
            SpnegoSession::with_auth("HTTP", "localhost", credentials.clone()).map(|_| credentials)
        };
        log_in().map_err(|error| format!("cannot log in as {principal} with {file}: {error}"))
    }
}

impl Login {
    pub fn from_env() -> Result<Self, String> {
        let names = [Keytab::PRINCIPAL_VARIABLE, Keytab::FILE_VARIABLE];
        match names.map(|name| std::env::var(name).ok()) {
            [None, None] => Ok(Self::Default),
            [Some(principal), Some(file)] => Ok(Self::Keytab(Keytab { principal, file })),
            _ => Err(format!("set both of {}, or neither", names.join(" and "))),
        }
    }
}

impl Hadoop {
    pub fn from_env() -> Result<Self, String> {
        let config = Configuration::new(None, None)
            .map_err(|error| format!("Hadoop's configuration cannot be read: {error}"))?;
        Ok(Self { config })
    }

    /// Completes the authority of an `hdfs://` URL, as Hadoop does. An empty one means
    /// `fs.defaultFS`, and a host that is not a name service gets the default port.
    pub fn full_authority(&self, authority: &str) -> Result<String, String> {
        let default = || self.config.get("fs.defaultFS")?.trim().strip_prefix("hdfs://");
        let authority = match authority {
            "" => default().map(|it| it.trim_end_matches('/')).ok_or(
                "no NameNode is known: set HADOOP_CONF_DIR to a folder whose core-site.xml has an \
                 hdfs:// URL as fs.defaultFS",
            )?,
            named => named,
        };
        let has_port = !authority.ends_with(']') && authority.contains(':');
        let is_name_service = self.config.get(&format!("dfs.ha.namenodes.{authority}")).is_some();
        Ok(if has_port || is_name_service {
            authority.to_owned()
        } else {
            format!("{authority}:{NAME_NODE_PORT}")
        })
    }

    /// Connects at its first request. `authority` is from [`Self::full_authority`].
    pub fn hdfs(&self, authority: &str, login: &Login, runtime: Handle) -> Result<Client, String> {
        let provider = format!("dfs.client.failover.proxy.provider.{authority}");
        let builder = ClientBuilder::new()
            .with_url(format!("hdfs://{authority}"))
            .with_config([(provider, ACTIVE_NAME_NODE_ONLY)])
            .with_io_runtime(runtime);
        let builder = match login {
            Login::Default => builder,
            Login::User(name) => builder.with_user(name),
            Login::Keytab(keytab) => {
                // Log in first, since the HDFS client does not report what is wrong with a keytab.
                keytab.log_in()?;
                builder
                    .with_kerberos_principal(&keytab.principal)
                    .with_kerberos_keytab(&keytab.file)
            }
        };
        builder.build().map_err(|error| error_message(&error))
    }
}

/// The error's message, without the Java stack trace that a NameNode adds to it.
pub fn error_message(error: &HdfsError) -> String {
    let cause = match error {
        HdfsError::NoSASLMechanism => "the NameNode wants a Kerberos ticket",
        HdfsError::GSSAPIError(_, _, cause) => cause,
        _ => return error.to_string().lines().next().unwrap_or_default().to_owned(),
    };
    let (principal, file) = (Keytab::PRINCIPAL_VARIABLE, Keytab::FILE_VARIABLE);
    format!("{cause}; run kinit, or set {principal} and {file}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hadoop(settings: &[(&str, &str)]) -> Hadoop {
        let settings = settings.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        let empty = tempfile::tempdir().unwrap();
        let folder = empty.path().display().to_string();
        Hadoop { config: Configuration::new(Some(folder), Some(settings)).unwrap() }
    }

    #[test]
    fn an_authority_is_completed_as_hadoop_completes_it() {
        let cluster = hadoop(&[("fs.defaultFS", "hdfs://lake/"), ("dfs.ha.namenodes.lake", "a,b")]);
        for (given, full) in
            [("", "lake"), ("lake", "lake"), ("nn", "nn:8020"), ("nn:9000", "nn:9000")]
        {
            assert_eq!(cluster.full_authority(given).unwrap(), full);
        }
        let local = hadoop(&[("fs.defaultFS", "file:///")]);
        assert!(local.full_authority("").unwrap_err().contains("HADOOP_CONF_DIR"));
    }
}
