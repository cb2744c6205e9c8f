//! Certificates as the short openssl recipes make them. OpenSSL accepts these, and rustls does not:
//! version 1, a name only in the subject, or a CA's own certificate used by a server.

use rustls::CertificateError;
use rustls::pki_types::{
    CertificateDer, ServerName, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, UnixTime,
};
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::der::{Decode, Encode, EncodeValue};
use x509_cert::ext::pkix::{NameConstraints, SubjectAltName};
use x509_cert::{Certificate, Version};

type Algorithms = &'static [&'static dyn SignatureVerificationAlgorithm];

pub(super) struct SimpleCertificate(Certificate);

pub(super) fn public_key(
    certificate: &CertificateDer<'_>,
) -> Result<SubjectPublicKeyInfoDer<'static>, CertificateError> {
    let key = SimpleCertificate::parse(certificate)?.0.tbs_certificate.subject_public_key_info;
    key.to_der().map(Into::into).map_err(|_| CertificateError::BadEncoding)
}

impl SimpleCertificate {
    pub fn parse(der: &CertificateDer<'_>) -> Result<Self, CertificateError> {
        Certificate::from_der(der).map(Self).map_err(|_| CertificateError::BadEncoding)
    }

    pub fn is_version_1(&self) -> bool {
        self.0.tbs_certificate.version == Version::V1
    }

    pub fn has_alternative_names(&self) -> bool {
        self.0.tbs_certificate.filter::<SubjectAltName>().next().is_some()
    }

    pub fn check_dates(&self, now: UnixTime) -> Result<(), CertificateError> {
        let validity = self.0.tbs_certificate.validity;
        if now.as_secs() < validity.not_before.to_unix_duration().as_secs() {
            Err(CertificateError::NotValidYet)
        } else if now.as_secs() > validity.not_after.to_unix_duration().as_secs() {
            Err(CertificateError::Expired)
        } else {
            Ok(())
        }
    }

    /// An authority that may sign only for some names never counts, since those are not checked here.
    pub fn is_signed_by(&self, authority: &Self, algorithms: Algorithms) -> bool {
        let (own, theirs) = (&self.0.tbs_certificate, &authority.0.tbs_certificate);
        own.issuer == theirs.subject
            && theirs.filter::<NameConstraints>().next().is_none()
            && own.to_der().is_ok_and(|signed| {
                authority.has_signed(&signed, self.0.signature.raw_bytes(), algorithms)
            })
    }

    /// Whether this certificate's key made the signature, by one of the algorithms.
    pub fn has_signed(&self, message: &[u8], signature: &[u8], algorithms: Algorithms) -> bool {
        let key = &self.0.tbs_certificate.subject_public_key_info;
        let mut key_type = Vec::new();
        key.algorithm.encode_value(&mut key_type).is_ok()
            && algorithms.iter().any(|algorithm| {
                *algorithm.public_key_alg_id() == key_type[..]
                    && algorithm
                        .verify_signature(key.subject_public_key.raw_bytes(), message, signature)
                        .is_ok()
            })
    }

    /// Compares the subject's first common name, in which a leading `*` stands for one label.
    pub fn check_common_name(&self, name: &ServerName<'_>) -> Result<(), CertificateError> {
        let mut subject = self.0.tbs_certificate.subject.0.iter().flat_map(|part| part.0.iter());
        let common_name = subject.find(|attribute| attribute.oid == COMMON_NAME);
        let presented =
            common_name.map(|it| String::from_utf8_lossy(it.value.value()).into_owned());
        let wanted = name.to_str();
        let matches = |presented: &String| match (presented.strip_prefix("*."), name) {
            (Some(domain), ServerName::DnsName(_)) => {
                wanted.split_once('.').is_some_and(|(_, rest)| rest.eq_ignore_ascii_case(domain))
            }
            _ => presented.eq_ignore_ascii_case(&wanted),
        };
        if presented.as_ref().is_some_and(matches) {
            return Ok(());
        }
        let presented = presented.into_iter().collect();
        Err(CertificateError::NotValidForNameContext { expected: name.to_owned(), presented })
    }
}
