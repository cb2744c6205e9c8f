//! The cryptography that rustls uses.

use rustls::crypto::CryptoProvider;

#[allow(deprecated, reason = "the other provider, aws-lc, takes minutes to build")]
pub(crate) fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}
