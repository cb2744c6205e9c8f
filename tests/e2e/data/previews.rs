//! `/v1/previews`

use super::*;

#[test]
fn a_preview_has_the_first_records_or_says_why_not() {
    let site = Site::on_disk();
    let (client, _worker) = (&site.cluster.client, site.worker(&[]));
    let preview = |path: &str| client.get(&format!("/v1/previews/{path}")).expect(200).json();

    client.run("every-request", &["save", "out"]);
    assert_eq!(preview("out/table")["file"]["kind"], "folder");
    let part = site.names("out/table").into_iter().find(|name| name.starts_with("part")).unwrap();
    let rows = preview(&format!("out/table/{part}"));
    assert_eq!(rows["records"][0], json!({"shop": 0, "cents": 600}));

    let lines: String = (0..500).map(|line| format!("é {line}\r\n")).collect();
    site.put("lines.gz", gzip(format!("\u{feff}{lines}").as_bytes()));
    let lines = preview("lines.gz");
    assert_eq!(lines["records"], json!(Vec::from_iter((0..100).map(|line| format!("é {line}")))));
    assert_eq!(lines["truncated"], true);

    // The header of a zstd frame whose window is 1 GiB.
    site.put("greedy.zst", *b"\x28\xb5\x2f\xfd\x00\xa0");
    assert_eq!(preview("greedy.zst")["error"]["code"], "out_of_memory");
    site.put("cut.parquet", "PAR1");
    assert_eq!(preview("cut.parquet")["error"]["code"], "bad_file");
    client.get("/v1/previews/absent").expect(404);

    let token = site.cluster.wisk(&["tenant", "create", "acme"]).finish();
    let acme = client.with_token(token.success().trim());
    acme.get("/v1/previews/lines.gz").expect(404);
    acme.get("/v1/previews/..%2f..%2flines.gz").expect(400);
}
