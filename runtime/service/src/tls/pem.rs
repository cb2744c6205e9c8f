//! Certificates and keys, as settings give them.

use std::fmt;

use anyhow::{Context, anyhow, ensure};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

/// PEM text. It displays as where it came from, since it may hold a key.
pub(crate) struct Pem {
    origin: String,
    text: Vec<u8>,
}

impl Pem {
    pub fn read(path: &str) -> anyhow::Result<Self> {
        let text = std::fs::read(path).with_context(|| format!("cannot read {path}"))?;
        Ok(Self { origin: path.to_owned(), text })
    }

    /// For a flag whose value is a path or, where no file can be installed, the text itself.
    pub fn from_flag(flag: &str, value: &str) -> anyhow::Result<Self> {
        if value.contains("-----BEGIN") {
            Ok(Self { origin: flag.to_owned(), text: value.into() })
        } else {
            Self::read(value)
        }
    }

    /// Fails unless there is at least one certificate.
    pub fn certificates(&self) -> anyhow::Result<Vec<CertificateDer<'static>>> {
        let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&self.text).collect();
        // The library's error is dropped, since it quotes lines of the text.
        let found = found.unwrap_or_default();
        ensure!(!found.is_empty(), "{self} holds no PEM certificate, or a damaged one");
        Ok(found)
    }

    pub fn private_key(&self) -> anyhow::Result<PrivateKeyDer<'static>> {
        PrivateKeyDer::from_pem_slice(&self.text)
            .map_err(|_| anyhow!("{self} holds no PEM private key, or one with a passphrase"))
    }
}

impl fmt::Display for Pem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.origin)
    }
}
