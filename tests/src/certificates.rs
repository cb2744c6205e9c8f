//! Certificates for one test, made by openssl.

use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;

use crate::{Finish, scratch, unprivileged};

const NEW_KEY: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";

/// Each is the files `NAME.crt` and `NAME.key`, which a test's Postgres can read too.
pub struct Certificates(TempDir);

impl Certificates {
    /// With `ca`, an authority, and `stranger`, one that nobody should trust.
    pub fn with_authorities() -> Self {
        let certificates = Self(scratch());
        // It has the same subject, so that only its signatures tell it apart.
        for name in ["ca", "stranger"] {
            certificates.self_signed(name, "authority");
        }
        certificates
    }

    /// As `openssl req -x509` makes one: marked as a CA, and named only in its subject.
    pub fn self_signed(&self, name: &str, common_name: &str) {
        self.openssl(&format!(
            "req -x509 {NEW_KEY} -days 2 -subj /CN={common_name} -keyout {name}.key -out {name}.crt"
        ));
    }

    /// Version 3, with `host` as its alternative name.
    pub fn issue(&self, name: &str, issuer: &str, host: &str) {
        self.openssl(&format!(
            "req -x509 {NEW_KEY} -days 2 -subj /CN={name} -keyout {name}.key -out {name}.crt \
             -CA {issuer}.crt -CAkey {issuer}.key \
             -addext subjectAltName=DNS:{host} -addext basicConstraints=CA:FALSE"
        ));
    }

    /// By the usual recipe, which before OpenSSL 3.2 makes version 1, and since then version 3 with
    /// no alternative name. With `days` below 0 it has expired.
    pub fn issue_simple(&self, name: &str, issuer: &str, common_name: &str, days: i32) {
        self.openssl(&format!(
            "req -new -newkey rsa:2048 -nodes -subj /CN={common_name} -keyout {name}.key -out {name}.csr"
        ));
        self.openssl(&format!(
            "x509 -req -in {name}.csr -days {days} -CA {issuer}.crt -CAkey {issuer}.key -out {name}.crt"
        ));
        let text = self.openssl(&format!("x509 -text -in {name}.crt"));
        assert!(
            text.contains("Version: 1 ") || !self.openssl("version").starts_with("OpenSSL 3.0.")
        );
    }

    pub fn folder(&self) -> PathBuf {
        self.0.path().to_owned()
    }

    pub fn path(&self, file: &str) -> String {
        self.folder().join(file).to_str().unwrap().to_owned()
    }

    pub fn text(&self, file: &str) -> String {
        fs::read_to_string(self.path(file)).unwrap()
    }

    fn openssl(&self, args: &str) -> String {
        let output = unprivileged("openssl", self.0.path()).args(args.split_whitespace()).finish();
        output.success().to_owned()
    }
}
