//! The harness's own promises, on which the tests of faults depend.

use std::path::Path;
use std::process::Command;

use wisk_tests::*;

#[test]
fn a_stopped_postgres_refuses_connections_and_comes_back_with_its_data() {
    let mut postgres = Postgres::start();
    postgres.sql().execute("create table kept as select 7 as n");
    postgres.stop();
    assert!(Sql::connect(&postgres.url()).is_err());
    postgres.resume();
    assert_eq!(postgres.sql().rows("select n from kept"), [json!({ "n": 7 })]);
}

#[test]
fn haproxy_forgets_its_servers_at_a_reload_and_at_a_restart() {
    let mut haproxy = Haproxy::start();
    let port = Port::reserve();
    for forget in [|haproxy: &mut Haproxy| haproxy.reload(), Haproxy::restart] {
        haproxy.command(&format!("add server wisk/one {port}"));
        assert_eq!(haproxy.servers(), [port.to_string()]);
        forget(&mut haproxy);
        assert!(haproxy.servers().is_empty());
        Client::new(&haproxy.url()).get("/healthz").expect(503);
    }
}

#[test]
fn a_dropped_process_is_gone_even_if_it_was_frozen() {
    let process = Process::spawn_stopped_by(Signal::TERM, Command::new("sleep").arg("600"));
    let entry = format!("/proc/{}", process.pid());
    process.freeze();
    drop(process);
    assert!(!Path::new(&entry).exists());
}
