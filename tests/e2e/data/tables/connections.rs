//! Who may use a connection, and what a job learns of it.

use super::*;

#[test]
fn a_connection_serves_only_the_tenants_that_it_is_granted_to() {
    let database = Database::with(
        "create table a (id int); insert into a values (1); create table b (id int);
        create role loader login; grant select on a to loader; grant insert, delete on b to loader",
    );
    let url = database.postgres.url().replace("wisk@", "loader:hunter2@");
    let cluster = Cluster::start();
    let settings = [("own", ""), ("shared", ":ro:tenant=*"), ("acmes", ":tenant=acme")];
    let flags = settings.map(|(name, grant)| format!("--connection={name}={url}{grant}"));
    let _worker = cluster.worker(&flags.each_ref().map(String::as_str));
    let token = cluster.wisk(&["tenant", "create", "acme"]).finish();
    let acme = cluster.client.with_token(token.success().trim());

    for (args, code) in [
        (["own", "a", "b"], "invalid_connection"),
        (["shared", "a", "b"], "forbidden"),
        (["acmes", "b", "b"], "forbidden"),
    ] {
        let job = acme.wait(acme.submit("copy-table", &args));
        assert_eq!(job["error"]["code"], code, "{job}");
        assert!(!job.to_string().contains("hunter2") && !job.to_string().contains("postgres://"));
    }
    let id = acme.submit("copy-table", &["acmes", "a", "b"]);
    assert_eq!(acme.result(id)[0]["records"], 1);
    assert_eq!(database.texts("b"), ["(1)"]);
    let output = &acme.get(&format!("/v1/jobs/{id}/outputs")).expect(200).json()["outputs"][0];
    assert_eq!([&output["path"], &output["format"]], ["acmes/b", "table"]);
    assert_eq!(output["published"], true);
}

#[test]
fn a_wrong_connection_is_named_without_its_url() {
    let database = Database::with("");
    let absent = database.postgres.url().replace("wisk@", "wisk:hunter2@") + "_absent";
    for (settings, cause) in [
        (vec!["postgres://u:hunter2@h/d?a=b".to_owned()], "is not NAME=URL"),
        (vec!["db=mysql://u:hunter2@h".to_owned()], "the connection `db` is wrong"),
        (vec![format!("db={absent}"); 2], "two connections are named `db`"),
        (vec![format!("other={absent}")], "no connection `db` among [\"other\"]"),
        (vec![format!("db={absent}")], "\"postgres_absent\" does not exist"),
    ] {
        let job = Run::new("copy-table").env("WISK_CONNECTION", settings.join("\n"));
        let output = job.args(["db", "a", "b"]).finish();
        output.failure(1, &[cause]);
        assert!(!output.stderr.contains("hunter2"), "{}", output.stderr);
    }
}

#[test]
fn up_passes_its_connections_to_the_workers() {
    let database = Database::with("create table a as select 1 as id; create table b (id int)");
    let folder = scratch();
    let up = Up::start(&folder, &["--connection", &format!("db={}", database.postgres.url())]);
    assert_eq!(up.client.run("copy-table", &["db", "a", "b"])[0]["records"], 1);
}
