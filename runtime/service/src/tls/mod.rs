//! TLS for the connections to Postgres and to workers.

mod pem;
mod simple_certificate;
mod verifier;
mod workers;

use std::sync::Arc;

use anyhow::Context;
use rustls::client::WantsClientCert;
use rustls::crypto::CryptoProvider;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, ConfigBuilder};

pub(crate) use pem::Pem;
pub(crate) use verifier::{Authorities, RequiredName, Verifier};
pub use workers::WorkerTls;

#[allow(deprecated, reason = "the other provider, aws-lc, takes minutes to build")]
pub(crate) fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

pub(crate) fn client(
    verifier: Verifier,
) -> anyhow::Result<ConfigBuilder<ClientConfig, WantsClientCert>> {
    let builder = ClientConfig::builder_with_provider(Arc::new(provider()));
    let builder = builder.with_safe_default_protocol_versions()?;
    Ok(builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier)))
}

/// A certificate to show to the other side. rustls's own way to make one refuses version 1.
pub(crate) fn identity(chain: &Pem, key: &Pem) -> anyhow::Result<Arc<SingleCertAndKey>> {
    let certificates = chain.certificates()?;
    let signer = provider().key_provider.load_private_key(key.private_key()?);
    let signer = signer.with_context(|| format!("cannot use the key in {key}"))?;
    if let (Some(ours), Ok(certified)) =
        (signer.public_key(), simple_certificate::public_key(&certificates[0]))
    {
        anyhow::ensure!(
            ours == certified,
            "the key in {key} is not that of the certificate in {chain}"
        );
    }
    Ok(Arc::new(CertifiedKey::new(certificates, signer).into()))
}
