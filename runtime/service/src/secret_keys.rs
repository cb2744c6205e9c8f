//! Encrypts tenants' secrets with keys that workers have and Postgres does not.

use std::collections::BTreeMap;

use anyhow::Context;
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use serde::Deserialize;
use sha2::{Digest, Sha256};
use wisk_engine::{Fault, JobSecrets};

use crate::error_code::ErrorCode;
use crate::wire::Job;

/// The first key encrypts. The others only decrypt, so that a key can be replaced without a gap.
#[derive(Default)]
pub struct SecretKeys(Vec<SecretKey>);

struct SecretKey {
    id: String,
    cipher: LessSafeKey,
}

#[derive(Deserialize)]
pub(crate) struct EncryptedSecret {
    pub key_id: String,
    /// The nonce, then the encrypted value with its tag.
    #[serde(deserialize_with = "from_hex")]
    pub ciphertext: Vec<u8>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum SecretError {
    #[error("this worker has no key for secrets; its operator must set WISK_SECRET_KEY")]
    NoKey,
    #[error("there is no secret `{0}` any more; store it with `wisk secrets put`")]
    Deleted(String),
    #[error(
        "the secret `{0}` was encrypted with a key that this worker does not have; \
         give every worker the same WISK_SECRET_KEY, or store the secret again"
    )]
    UnknownKey(String),
    #[error("the secret `{0}` was altered in the database; store it again")]
    Altered(String),
    #[error("{0}")]
    Invalid(String),
}

impl From<SecretError> for Fault {
    fn from(error: SecretError) -> Self {
        let code = match error {
            SecretError::NoKey => ErrorCode::NoSecretKey,
            SecretError::Deleted(_) => ErrorCode::SecretNotFound,
            SecretError::UnknownKey(_) | SecretError::Altered(_) => ErrorCode::SecretUnreadable,
            SecretError::Invalid(_) => ErrorCode::InvalidRequest,
        };
        Fault::new(code.into(), error.to_string())
    }
}

fn from_hex<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    hex::decode(String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
}

/// Ties a ciphertext to its row, so that a copy of it in another row does not decrypt.
fn associated_data(tenant: &str, name: &str) -> String {
    format!("{tenant}/{name}")
}

impl SecretKey {
    fn seal(&self, row: &str, value: &[u8]) -> Option<Vec<u8>> {
        let (nonce, mut sealed) = (rand::random::<[u8; NONCE_LEN]>(), value.to_vec());
        let unique = Nonce::assume_unique_for_key(nonce);
        self.cipher.seal_in_place_append_tag(unique, Aad::from(row), &mut sealed).ok()?;
        Some([&nonce[..], &sealed].concat())
    }

    fn open(&self, row: &str, ciphertext: &[u8]) -> Option<Vec<u8>> {
        let (nonce, sealed) = ciphertext.split_first_chunk()?;
        let (nonce, mut sealed) = (Nonce::assume_unique_for_key(*nonce), sealed.to_vec());
        Some(self.cipher.open_in_place(nonce, Aad::from(row), &mut sealed).ok()?.to_vec())
    }
}

impl SecretKeys {
    /// A new key, as [`Self::parse`] takes it.
    pub fn generate() -> String {
        hex::encode(rand::random::<[u8; 32]>())
    }

    /// Takes keys of 64 hex digits, separated by commas.
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        let key = |digits: &str| {
            let bytes = hex::decode(digits.trim()).ok()?;
            let cipher = LessSafeKey::new(UnboundKey::new(&AES_256_GCM, &bytes).ok()?);
            Some(SecretKey { id: hex::encode(&Sha256::digest(&bytes)[..8]), cipher })
        };
        let keys = text.split(',').map(key).collect::<Option<_>>();
        keys.map(Self).context("a secret key has 64 hex digits, as `openssl rand -hex 32` prints")
    }

    pub(crate) fn encrypt(
        &self,
        tenant: &str,
        name: &str,
        value: &str,
    ) -> Result<EncryptedSecret, SecretError> {
        let key = self.0.first().ok_or(SecretError::NoKey)?;
        let ciphertext = key.seal(&associated_data(tenant, name), value.as_bytes());
        let ciphertext =
            ciphertext.ok_or_else(|| SecretError::Invalid("the secret is too long".to_owned()))?;
        Ok(EncryptedSecret { key_id: key.id.clone(), ciphertext })
    }

    /// Encrypts a segment of a job's journal, which may hold the values of the job's secrets.
    pub(crate) fn encrypt_segment(&self, job: i64, segment: &[u8]) -> Option<Vec<u8>> {
        self.0.first()?.seal(&format!("journal {job}"), segment)
    }

    pub(crate) fn decrypt_segment(&self, job: i64, ciphertext: &[u8]) -> Option<Vec<u8>> {
        self.0.iter().find_map(|key| key.open(&format!("journal {job}"), ciphertext))
    }

    /// Decrypts each secret that the job names. `stored` has those that still exist.
    pub(crate) fn decrypt_job_secrets(
        &self,
        job: &Job,
        stored: &BTreeMap<String, EncryptedSecret>,
    ) -> Result<JobSecrets, SecretError> {
        let mut values = BTreeMap::new();
        for name in &job.secrets {
            let secret = stored.get(name).ok_or_else(|| SecretError::Deleted(name.clone()))?;
            values.insert(name.clone(), self.decrypt(&job.tenant, name, secret)?);
        }
        JobSecrets::new(values).map_err(SecretError::Invalid)
    }

    fn decrypt(
        &self,
        tenant: &str,
        name: &str,
        secret: &EncryptedSecret,
    ) -> Result<String, SecretError> {
        let key = self.0.iter().find(|key| key.id == secret.key_id);
        let key = key.ok_or_else(|| SecretError::UnknownKey(name.to_owned()))?;
        let value = key.open(&associated_data(tenant, name), &secret.ciphertext);
        value
            .and_then(|value| String::from_utf8(value).ok())
            .ok_or_else(|| SecretError::Altered(name.to_owned()))
    }
}
