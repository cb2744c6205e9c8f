//! Emulators of the clouds' object storage, each with one bucket that is called `bucket`.

mod azurite;
mod fake_gcs;
mod gcs_xml_adapter;

use std::process::Command;

pub use azurite::Azurite;
pub use fake_gcs::FakeGcs;

/// The methods that take a key work as another tool would, with no help from wisk.
pub trait Emulator {
    /// The bucket, as a root.
    fn url(&self) -> &'static str;
    /// Gives static credentials and nothing else, so that the client looks for none anywhere.
    fn point_at(&self, command: &mut Command);
    fn keys(&self, prefix: &str) -> Vec<String>;
    fn write(&self, key: &str, content: &str);
}

fn remove_variables(command: &mut Command, prefixes: &[&str]) {
    for (name, _) in std::env::vars() {
        if prefixes.iter().any(|prefix| name.starts_with(prefix)) {
            command.env_remove(name);
        }
    }
}
