//! Decides whether to trust a server's certificate.

use anyhow::ensure;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{
    WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature,
    verify_tls13_signature_with_raw_key,
};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use super::pem::Pem;
use super::provider::provider;
use super::simple_certificate::{SimpleCertificate, public_key};

#[derive(Debug)]
pub(crate) struct Authorities {
    roots: RootCertStore,
    /// The certificates that the user named. Only they can vouch for a [`SimpleCertificate`].
    listed: Vec<CertificateDer<'static>>,
}

impl Authorities {
    pub fn listed_in(pem: &Pem) -> anyhow::Result<Self> {
        let (mut roots, listed) = (RootCertStore::empty(), pem.certificates()?);
        roots.add_parsable_certificates(listed.iter().cloned());
        Ok(Self { roots, listed })
    }

    pub fn system() -> anyhow::Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        ensure!(!roots.is_empty(), "this system has no CA certificates; give sslrootcert=FILE");
        Ok(Self { roots, listed: Vec::new() })
    }
}

#[derive(Debug)]
pub(crate) enum RequiredName {
    Any,
    /// The name of the host that the client connects to.
    Host,
    Exactly(ServerName<'static>),
}

#[derive(Debug)]
pub(crate) struct Verifier {
    /// With `None`, any certificate is accepted.
    authorities: Option<Authorities>,
    name: RequiredName,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    pub fn new(authorities: Authorities, name: RequiredName) -> Self {
        Self { authorities: Some(authorities), name, ..Self::accept_any() }
    }

    /// For a connection that is encrypted, but may lead to anyone.
    pub fn accept_any() -> Self {
        let algorithms = provider().signature_verification_algorithms;
        Self { authorities: None, name: RequiredName::Any, algorithms }
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(Authorities { roots, listed }) = &self.authorities else {
            return Ok(ServerCertVerified::assertion());
        };
        let algorithms = self.algorithms.all;
        let is_listed = listed.contains(leaf);
        let simple = SimpleCertificate::parse(leaf).ok();
        let is_trusted_directly = |simple: &SimpleCertificate| {
            let mut authorities = listed.iter().flat_map(SimpleCertificate::parse);
            is_listed || authorities.any(|authority| simple.is_signed_by(&authority, algorithms))
        };

        match simple.as_ref().filter(|simple| is_listed || simple.is_version_1()) {
            Some(simple) if is_trusted_directly(simple) => simple.check_dates(now)?,
            Some(_) => return Err(CertificateError::UnknownIssuer.into()),
            None => {
                let leaf = ParsedCertificate::try_from(leaf)?;
                verify_server_cert_signed_by_trust_anchor(&leaf, roots, chain, now, algorithms)?;
            }
        }

        let name = match &self.name {
            RequiredName::Any => return Ok(ServerCertVerified::assertion()),
            RequiredName::Host => host,
            RequiredName::Exactly(name) => name,
        };
        match simple.filter(|it| !it.has_alternative_names() && is_trusted_directly(it)) {
            Some(simple) => simple.check_common_name(name)?,
            None => verify_server_name(&ParsedCertificate::try_from(leaf)?, name)?,
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if ParsedCertificate::try_from(certificate).is_ok() {
            return verify_tls12_signature(message, certificate, signed, &self.algorithms);
        }
        let certificate = SimpleCertificate::parse(certificate)?;
        let is_valid = self.algorithms.mapping.iter().any(|(scheme, algorithms)| {
            *scheme == signed.scheme
                && certificate.has_signed(message, signed.signature(), algorithms)
        });
        is_valid
            .then(HandshakeSignatureValid::assertion)
            .ok_or(CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if ParsedCertificate::try_from(certificate).is_ok() {
            return verify_tls13_signature(message, certificate, signed, &self.algorithms);
        }
        let key = public_key(certificate)?;
        verify_tls13_signature_with_raw_key(message, &key, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
