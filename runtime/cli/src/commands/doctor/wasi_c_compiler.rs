//! Whether crates that hold C can be built for a sandbox.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::job_source::TARGET;

/// Includes a header, since the C library's headers are installed separately from the compiler.
const PROBE: &str = "#include <stdlib.h>\nvoid *probe(void) { return malloc(1); }\n";
const ADVICE: &str = "install wasi-sdk, and set WASI_SDK_PATH to its folder";

/// Compiles a file with the compiler and flags that the `cc` crate would choose, and names the compiler.
pub fn check() -> Result<String> {
    let mut words = target_variable("CC").unwrap_or_default();
    if words.is_empty() {
        words.push(default_compiler().into());
    }
    let name = words.join(" ".as_ref()).display().to_string();
    let folder = tempfile::tempdir()?;
    let (source, object) = (folder.path().join("probe.c"), folder.path().join("probe.o"));
    std::fs::write(&source, PROBE)?;

    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).arg(format!("--target={TARGET}"));
    command.args(env::var("WASI_SYSROOT").map(|sysroot| format!("--sysroot={sysroot}")));
    command.args(target_variable("CFLAGS").unwrap_or_default());
    command.arg("-c").arg(&source).arg("-o").arg(&object).stdin(Stdio::null());
    let output = command.output().ok().with_context(|| format!("there is no {name}; {ADVICE}"))?;
    let errors = String::from_utf8_lossy(&output.stderr);
    let cause = errors.lines().find_map(|line| line.split_once("error: ")).map(|(_, cause)| cause);
    ensure!(
        output.status.success() && std::fs::read(&object).is_ok_and(|it| it.starts_with(b"\0asm")),
        "{name} cannot build for {TARGET} ({}); {ADVICE}",
        cause.unwrap_or("it made no WebAssembly")
    );
    Ok(name)
}

/// Finds the most specific environment variable for `name`, as the `cc` crate does, and splits it
/// into words.
fn target_variable(name: &str) -> Option<Vec<OsString>> {
    let for_target = format!("{name}_{TARGET}");
    let names = [&for_target, &for_target.replace('-', "_"), &format!("TARGET_{name}"), name];
    let value = names.into_iter().find_map(|name| env::var(name).ok())?;
    Some(value.split_whitespace().map(OsString::from).collect())
}

fn default_compiler() -> PathBuf {
    let in_sdk = |sdk| PathBuf::from(sdk).join(format!("bin/{TARGET}-clang"));
    env::var_os("WASI_SDK_PATH").map(in_sdk).filter(|it| it.exists()).unwrap_or("clang".into())
}
