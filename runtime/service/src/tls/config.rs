//! The parts of rustls' configuration that the connections to Postgres and to workers share.

use std::sync::Arc;

use anyhow::Context;
use rustls::client::WantsClientCert;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, ConfigBuilder};

use super::pem::Pem;
use super::provider::provider;
use super::simple_certificate;
use super::verifier::Verifier;

pub(crate) fn client_config(
    verifier: Verifier,
) -> anyhow::Result<ConfigBuilder<ClientConfig, WantsClientCert>> {
    let builder = ClientConfig::builder_with_provider(Arc::new(provider()));
    let builder = builder.with_safe_default_protocol_versions()?;
    Ok(builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier)))
}

/// A certificate to show to the other side. rustls's own way to make one refuses version 1.
pub(crate) fn certificate_resolver(
    chain: &Pem,
    key: &Pem,
) -> anyhow::Result<Arc<SingleCertAndKey>> {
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
