//! The limits on a job's variables and attached files. The SQL function `wisk.submit` checks the same.

use std::collections::BTreeMap;

const MAX_VARIABLES: usize = 1000;
const MAX_VARIABLE_BYTES: usize = 128 << 10;
const MAX_FILES: usize = 100;
/// The limit on the total size of a job's attached files.
pub const MAX_ATTACHED_BYTES: u64 = 32 << 20;

pub fn check_env(env: &BTreeMap<String, String>) -> Result<(), String> {
    let bytes: usize = env.iter().map(|(name, value)| name.len() + value.len()).sum();
    if env.len() > MAX_VARIABLES || bytes > MAX_VARIABLE_BYTES {
        return Err("a job may have 1,000 variables, of 128 KiB in all".to_owned());
    }
    if env.keys().any(|name| name.is_empty() || name.contains(['=', '\0'])) {
        return Err("a variable's name may not be empty, or hold `=` or a NUL".to_owned());
    }
    match env.iter().find(|(_, value)| value.contains('\0')) {
        Some((name, _)) => {
            Err(format!("the variable `{name}` holds a NUL, which would end it early"))
        }
        None => Ok(()),
    }
}

/// Takes each file's name and size.
pub fn check_files<'a>(files: impl IntoIterator<Item = (&'a str, u64)>) -> Result<(), String> {
    let (names, sizes): (Vec<&str>, Vec<u64>) = files.into_iter().unzip();
    if names.len() > MAX_FILES
        || sizes.into_iter().fold(0, u64::saturating_add) > MAX_ATTACHED_BYTES
    {
        return Err("a job may have 100 attached files, of 32 MiB in all; \
            put larger data in the data root"
            .to_owned());
    }
    names.into_iter().try_for_each(check_file_name)
}

pub(crate) fn check_file_name(name: &str) -> Result<(), String> {
    if ["", ".", ".."].contains(&name) || name.len() > 255 || name.contains(['/', '\0']) {
        let shown: String = name.chars().take(100).collect();
        return Err(format!(
            "{shown:?} cannot name an attached file: give a base name of at most 255 bytes, with no `/`"
        ));
    }
    Ok(())
}
