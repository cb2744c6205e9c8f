//! TLS to Nomad, with the settings that Nomad's own command has.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::{Certificate, ClientBuilder, Identity};
use url::Url;

use crate::launcher::manager::read_file;

pub struct NomadTls {
    /// The authority that signed Nomad's certificate, if the system does not know it.
    pub ca_file: Option<PathBuf>,
    /// The files of the launcher's own certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
    /// The name in Nomad's certificate, such as `server.global.nomad`, if that is not its host's.
    pub server_name: Option<String>,
}

/// Gives one host's addresses, whichever name is asked for.
struct FixedHost(String);

impl Resolve for FixedHost {
    fn resolve(&self, _: Name) -> Resolving {
        let lookup = tokio::net::lookup_host(format!("{}:0", self.0));
        Box::pin(async { Ok(Box::new(lookup.await?) as Addrs) })
    }
}

impl NomadTls {
    /// The client checks a certificate against the URL's host. So the server's name goes into
    /// `address`, and the client is told to connect to the host that stood there.
    pub(super) fn configure(
        &self,
        mut client: ClientBuilder,
        address: &mut Url,
    ) -> Result<ClientBuilder> {
        if let Some(file) = &self.ca_file {
            client = client.tls_certs_only(Certificate::from_pem_bundle(&read_file(file)?)?);
        }
        if let Some((certificate, key)) = &self.identity {
            let pem = [read_file(certificate)?, read_file(key)?].join(&b'\n');
            client = client.identity(Identity::from_pem(&pem).with_context(|| {
                let (certificate, key) = (certificate.display(), key.display());
                format!("{certificate} and {key} must be a certificate and its key, as PEM")
            })?);
        }
        if let Some(name) = self.server_name.as_deref().filter(|_| address.scheme() == "https") {
            let host = address.host_str().context("Nomad's address has no host")?;
            client = client.dns_resolver(Arc::new(FixedHost(host.to_owned())));
            address
                .set_host(Some(name))
                .ok()
                .filter(|()| address.domain().is_some())
                .with_context(|| {
                    format!("Nomad's TLS server name must be a host name, which `{name}` is not")
                })?;
        }
        Ok(client)
    }
}
