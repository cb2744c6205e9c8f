//! Who may use a mount or a connection.

pub(crate) const DEFAULT_TENANT: &str = "default";

#[derive(Clone)]
pub(crate) struct AccessGrant {
    pub writable: bool,
    pub tenants: Vec<String>,
}

impl AccessGrant {
    /// Takes `:ro`, `:rw` and `:tenant=NAME` off the end of a setting, and returns the rest too.
    pub fn split_off(mut setting: &str) -> (&str, Self) {
        let (mut writable, mut tenants) = (true, Vec::new());
        while let Some((rest, option)) = setting.rsplit_once(':') {
            match (option, option.strip_prefix("tenant=")) {
                ("ro" | "rw", _) => writable &= option == "rw",
                // With an `@`, this is part of a URL whose password starts with `tenant=`.
                (_, Some(tenant)) if !tenant.contains('@') => tenants.push(tenant.to_owned()),
                _ => break,
            }
            setting = rest;
        }
        if tenants.is_empty() {
            tenants.push(DEFAULT_TENANT.to_owned());
        }
        (setting, Self { writable, tenants })
    }
}

pub(crate) fn includes_tenant(tenants: &[String], tenant: &str) -> bool {
    tenants.iter().any(|name| name == tenant || name == "*")
}
