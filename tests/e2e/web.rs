//! The web page, in headless Chromium. The steps are in tests/web/page.test.js.

use std::process::Command;

use wisk_tests::{Cluster, Finish, module, root, tool, wisk_binary};

#[test]
fn the_page_works_in_a_browser() {
    let cluster = Cluster::start();
    let _workers = [cluster.worker(&["--slots", "2"]), cluster.worker(&["--slots", "2"])];
    Command::new(tool("node"))
        .arg(root().join("tests/web/page.test.js"))
        .env("CHROMIUM", tool("chromium"))
        .env("MODULES", module("showcase").parent().unwrap())
        .env("SCREENSHOTS", root().join("target/e2e/screenshots"))
        .env("WISK", wisk_binary())
        .env("WISK_URL", &cluster.client.url)
        .env("WISK_DATABASE_URL", cluster.postgres.url())
        .finish()
        .success();
}
