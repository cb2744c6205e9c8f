//! Running a test on a network of its own.

use std::process::Command;

use rustix::process::geteuid;

use crate::tool;

const INSIDE: &str = "TEST_IS_IN_NAMESPACES";

/// Runs the calling test again, in new namespaces, and there calls `test`. They have no network but
/// loopback and no host name but `localhost`, and every process in them ends with the test.
///
/// That suits servers such as Hadoop's, which have ports that cannot be bound to loopback and
/// children that leave their process group.
pub fn in_namespaces(test: impl FnOnce()) {
    if is_in_namespaces() {
        return test();
    }
    let as_this_user = ["--user", "--map-current-user", "--keep-caps"];
    // The shell stays, to reap the orphans.
    let script = r#"hostname localhost && "$0" link set lo up && "$@"; exit"#;
    let output = Command::new("setpriv")
        .args(["--pdeathsig", "KILL", "unshare"])
        .args(as_this_user.iter().filter(|_| !geteuid().is_root()))
        .args(["--net", "--uts", "--pid", "--kill-child", "--mount-proc", "sh", "-c", script])
        .args([tool("ip"), std::env::current_exe().unwrap()])
        .args(["--exact", "--nocapture", std::thread::current().name().unwrap()])
        .env(INSIDE, "true")
        .output()
        .unwrap();
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    // Indented, so that its summary is not taken for this program's.
    stdout.lines().chain(stderr.lines()).for_each(|line| println!("    {line}"));
    assert!(
        output.status.success() && stdout.contains("ok. 1 passed"),
        "it failed in its namespaces"
    );
}

pub(crate) fn is_in_namespaces() -> bool {
    std::env::var_os(INSIDE).is_some()
}
