//! TLS on a worker's two ports, and on its calls to other workers.

use std::sync::Arc;

use anyhow::Context;
use rustls::client::danger::ServerCertVerifier;
use rustls::pki_types::{ServerName, UnixTime};
use rustls::{ClientConfig, ServerConfig};
use tokio_rustls::TlsAcceptor;

use super::config;
use super::pem::Pem;
use super::provider::provider;
use super::verifier::{Authorities, RequiredName, Verifier};

/// Workers come and go on any host and are reached by address, so their certificates are checked
/// against one name that all of them have.
#[derive(Clone)]
pub struct WorkerTls {
    pub(crate) acceptor: TlsAcceptor,
    pub(crate) client: ClientConfig,
    pub(crate) name: String,
}

impl WorkerTls {
    /// `certificate`, `key` and `ca` are each a path or PEM text. Fails if other workers with the
    /// same settings would refuse this one.
    pub fn load(certificate: &str, key: &str, ca: &str, name: &str) -> anyhow::Result<Self> {
        let certificate = Pem::from_flag("--tls-cert", certificate)?;
        let (key, ca) = (Pem::from_flag("--tls-key", key)?, Pem::from_flag("--tls-ca", ca)?);
        // The name also goes into HAProxy's commands, for which a DNS name is safe.
        let required = ServerName::try_from(name.to_owned()).ok();
        let required = required.filter(|name| matches!(name, ServerName::DnsName(_)));
        let required =
            required.with_context(|| format!("--tls-name `{name}` is not a DNS name"))?;
        let verifier =
            Verifier::new(Authorities::listed_in(&ca)?, RequiredName::Exactly(required.clone()));

        let chain = certificate.certificates()?;
        verifier
            .verify_server_cert(&chain[0], &chain[1..], &required, &[], UnixTime::now())
            .with_context(|| {
                format!(
                    "the certificate in {certificate} must be in date, be signed by a CA in {ca} \
                     and have the name `{name}` (see --tls-name)"
                )
            })?;

        let server = ServerConfig::builder_with_provider(Arc::new(provider()))
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(config::certificate_resolver(&certificate, &key)?);
        Ok(Self {
            acceptor: Arc::new(server).into(),
            client: config::client_config(verifier)?.with_no_client_auth(),
            name: name.to_owned(),
        })
    }
}
