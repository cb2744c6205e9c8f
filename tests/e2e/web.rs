//! The web page, in a headless browser. The steps are in tests/web.

use std::process::Command;

use wisk_tests::{Cluster, Finish, module, root, scratch, tool, wisk_binary};

use crate::edge;

/// As docs/web-page.md gives them.
const PATH_PREFIX_RULES: &str = "\
    http-request redirect location /wisk/ if { path /wisk }
    http-request deny deny_status 404 unless { path_beg /wisk/ }
    http-request replace-path /wisk(/.*) \\1
";

/// Runs a file of tests/web on two workers of two slots each.
fn browse(cluster: &Cluster, suite: &str, page_url: &str) {
    let workers = [(); 2].map(|()| cluster.worker(&["--slots", "2"]));
    // `make test-firefox` sets it.
    let browser = std::env::var("WEB_TEST_BROWSER").unwrap_or_else(|_| "chromium".to_owned());
    let is_plain = page_url.starts_with("http:");
    Command::new(tool("node"))
        .arg(root().join(format!("tests/web/{suite}.test.js")))
        .env("BROWSER_PROGRAM", tool(&browser))
        .env("MODULES", module("showcase").parent().unwrap())
        .env("PAGE_URL", page_url)
        .env("SCREENSHOTS", root().join("target/e2e/screenshots").join(&browser))
        .env("WISK", wisk_binary())
        .env("WISK_URL", if is_plain { &cluster.client.url } else { &workers[0].client.url })
        .env("WISK_DATABASE_URL", cluster.postgres.url())
        .env("WISK_DATA", &cluster.data)
        .finish()
        .success();
}

fn browse_new_cluster(suite: &str) {
    let cluster = Cluster::start();
    browse(&cluster, suite, &format!("{}/", cluster.client.url));
}

#[test]
fn the_main_paths_work_behind_tls_and_a_path_prefix() {
    let (mut cluster, folder) = (Cluster::start(), scratch());
    let documented = std::fs::read_to_string(root().join("docs/web-page.md")).unwrap();
    assert!(PATH_PREFIX_RULES.lines().all(|rule| documented.contains(rule.trim())));
    edge::use_shipped_configuration(&mut cluster, folder.path(), PATH_PREFIX_RULES);
    browse(&cluster, "main-paths", &format!("https://{}/wisk", cluster.haproxy.port));
}

#[test]
fn a_jobs_log_result_and_error_are_shown_whole() {
    browse_new_cluster("job");
}

#[test]
fn stages_and_tasks_are_shown_as_they_ran() {
    browse_new_cluster("stages");
}

#[test]
fn a_profile_is_a_flame_graph_and_opens_in_speedscope() {
    browse_new_cluster("profile");
}

#[test]
fn forms_uploads_and_outages_are_explained() {
    browse_new_cluster("requests");
}

#[test]
fn schedules_are_made_and_managed() {
    browse_new_cluster("schedules");
}

#[test]
fn each_tab_acts_as_the_tenant_that_it_shows() {
    browse_new_cluster("tenants");
}
