//! How to reach the database, with libpq's rules for TLS, which the client library leaves to us.

mod settings;

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio_postgres::Config;
use tokio_postgres::config::{self, Host};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::tls::{self, Authorities, Pem, RequiredName, Verifier};
pub use settings::ConnectionSettings;

pub(super) struct ConnectTarget {
    pub config: Config,
    pub tls: MakeRustlsConnect,
}

/// From the weakest to the strongest.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum SslMode {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

impl ConnectionSettings {
    /// What the client library needs to open a session at this URL.
    pub(crate) fn resolve(url: &str) -> Result<(Config, MakeRustlsConnect)> {
        ConnectTarget::parse(url).map(|ConnectTarget { config, tls }| (config, tls))
    }
}

impl ConnectTarget {
    /// No error quotes the URL, which may hold a password.
    pub fn parse(url: &str) -> Result<Self> {
        let mut settings = ConnectionSettings::parse(url)?;
        settings.add_environment();
        settings.drop_empty();
        let [mode, root, certificate, key] =
            ["sslmode", "sslrootcert", "sslcert", "sslkey"].map(|key| settings.take(key));
        let mut config: Config = settings.to_pairs().parse().context(settings::MALFORMED_URL)?;

        let mut mode = ssl_mode(mode.as_deref(), root.as_deref())?;
        // Postgres has no TLS on a Unix socket, so libpq ignores the mode there.
        let is_socket = |host: &Host| matches!(host, Host::Unix(_));
        if config.get_hostaddrs().is_empty() && config.get_hosts().iter().all(is_socket) {
            mode = SslMode::Disable;
        }
        config.ssl_mode(match mode {
            SslMode::Disable => config::SslMode::Disable,
            SslMode::Prefer => config::SslMode::Prefer,
            _ => config::SslMode::Require,
        });
        let client = tls::client_config(verifier(mode, root.as_deref())?)?;
        let client = match (certificate, key) {
            _ if mode == SslMode::Disable => client.with_no_client_auth(),
            (None, None) => client.with_no_client_auth(),
            (Some(chain), Some(key)) => client.with_client_cert_resolver(
                tls::certificate_resolver(&Pem::read(&chain)?, &Pem::read(&key)?)?,
            ),
            _ => bail!("sslcert and sslkey must be given together"),
        };

        if config.get_application_name().is_none() {
            config.application_name("wisk");
        }
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(Duration::from_secs(3));
        }
        // A connection that only listens sends nothing, so only keepalives show that its server has
        // vanished.
        config.keepalives_idle(Duration::from_secs(15));
        config.keepalives_interval(Duration::from_secs(5)).keepalives_retries(3);
        Ok(Self { config, tls: MakeRustlsConnect::new(client) })
    }
}

fn ssl_mode(name: Option<&str>, root: Option<&str>) -> Result<SslMode> {
    let trusts_system = root == Some("system");
    let mode = match name {
        None if trusts_system => SslMode::VerifyFull,
        Some("disable") => SslMode::Disable,
        None | Some("allow" | "prefer") => SslMode::Prefer,
        Some("require") => SslMode::Require,
        Some("verify-ca") => SslMode::VerifyCa,
        Some("verify-full") => SslMode::VerifyFull,
        Some(other) => bail!(
            "there is no sslmode `{other}`; there are disable, prefer, require, verify-ca and verify-full"
        ),
    };
    // Anyone can get a certificate from the system's authorities, so only the name means anything.
    ensure!(
        !trusts_system || mode == SslMode::VerifyFull,
        "sslrootcert=system needs sslmode=verify-full, not {}; see also PGSSLMODE and PGSSLROOTCERT",
        name.unwrap_or_default()
    );
    Ok(mode)
}

fn verifier(mode: SslMode, root: Option<&str>) -> Result<Verifier> {
    // The default file is not used under `prefer`, where libpq goes on without TLS if that file is
    // for another server.
    let default_root = std::env::home_dir()
        .map(|home| home.join(".postgresql/root.crt"))
        .filter(|file| mode >= SslMode::Require && file.exists());
    let authorities = match (mode, root.or(default_root.as_deref().and_then(|it| it.to_str()))) {
        (SslMode::Disable, _) | (SslMode::Prefer | SslMode::Require, None) => {
            return Ok(Verifier::accept_any());
        }
        (SslMode::VerifyCa, None) => bail!("sslmode=verify-ca needs sslrootcert=FILE"),
        (SslMode::VerifyFull, None | Some("system")) => Authorities::system()?,
        (_, Some(file)) => Authorities::listed_in(&Pem::read(file)?)?,
    };
    let name = if mode == SslMode::VerifyFull { RequiredName::Host } else { RequiredName::Any };
    Ok(Verifier::new(authorities, name))
}
