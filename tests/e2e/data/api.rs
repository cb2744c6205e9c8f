//! `/v1/files`

use std::io::{Read, Write};
use std::net::TcpStream;

use super::*;

#[test]
fn files_go_in_and_out_on_disk() {
    put_get_list_delete(&Site::on_disk());
}

#[test]
fn files_go_in_and_out_on_s3() {
    put_get_list_delete(&Site::on_s3());
}

fn put_get_list_delete(site: &Site) {
    let (client, _worker) = (&site.cluster.client, site.worker(&[]));
    assert_eq!(client.get("/v1/files").expect(200).json(), json!({"files": []}));
    let path = "/v1/files/a/%C3%A9%20%25%2B%23%3F.html";
    client.put(path, "old").expect(201);
    let file = client.put(path, "<b>new</b>").expect(201).json();
    assert_eq!(
        (&file["path"], &file["kind"], &file["size"]),
        (&json!("a/é %+#?.html"), &json!("file"), &json!(10))
    );
    let download = client.get(path).expect(200);
    assert_eq!(
        (&*download.text(), &download.headers["content-type"]),
        ("<b>new</b>", &"application/octet-stream".parse().unwrap())
    );
    site.put("a/b/empty", "");
    assert_eq!(client.get("/v1/files/a/b/empty").expect(200).body, b"");
    assert_eq!(site.names("a/"), ["b", "é %+#?.html"]);

    client.get("/v1/files/missing").expect(404);
    client.put("/v1/files/a", "x").expect(409);
    client.put("/v1/files/a/b/empty/x", "x").expect(409);
    client.delete("/v1/files/a").expect(409);
    client.delete(path).expect(204);
    client.delete(path).expect(404);
    client.delete("/v1/files/a?recursive=true").expect(204);
    assert_eq!(client.get("/v1/files").json(), json!({"files": []}));
}

#[test]
fn no_request_and_no_job_leaves_its_tenants_root() {
    let site = Site::on_disk();
    let worker = site.worker(&[]);
    let token =
        site.cluster.wisk(&["tenant", "create", "acme"]).finish().success().trim().to_owned();
    let acme = site.cluster.client.with_token(&token);
    wait_until("the token to work", || {
        acme.get("/v1/files").status == 200 && site.cluster.client.get("/v1/files").status == 401
    });
    std::fs::write(site.stored("secret"), "secret").unwrap();
    acme.put("/v1/files/mine", "mine").expect(201);
    std::os::unix::fs::symlink("../../secret", site.stored("_tenants/acme/link")).unwrap();
    assert_eq!(acme.run("inspect", &["text", "mine"]), ["mine"]);

    let absolute = site.stored("secret").display().to_string();
    for path in [
        "secret",
        "../../secret",
        "%2e%2e/%2e%2e/secret",
        "..%2f..%2fsecret",
        "%252e%252e/secret",
        "link",
        "%00",
        &absolute,
    ] {
        // By hand, because clients resolve dots themselves.
        let mut stream = TcpStream::connect(&worker.address).unwrap();
        let headers = format!(
            "Host: {}\r\nAuthorization: Bearer {token}\r\nConnection: close",
            worker.address
        );
        write!(stream, "GET /v1/files/{path} HTTP/1.1\r\n{headers}\r\n\r\n").unwrap();
        let answer = std::io::read_to_string(stream).unwrap();
        assert!(["400", "403", "404"].contains(&&answer[9..12]), "{path}: {answer}");
    }
    for path in ["secret", "../../secret", "{..,x}/{..,x}/s*", "link", "*", &absolute] {
        acme.wait_for_state(acme.submit("inspect", &["text", path]), "failed");
    }
}

/// Bytes that show any block that is lost, repeated or out of place.
struct Pattern {
    block: Vec<u8>,
    position: u64,
}

impl Pattern {
    fn new() -> Self {
        Self {
            block: (0..1_000_003_u32)
                .map(|index| (index.wrapping_mul(2_654_435_761) >> 24) as u8)
                .collect(),
            position: 0,
        }
    }
}

impl Read for Pattern {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let count =
            (&self.block[(self.position % self.block.len() as u64) as usize..]).read(buffer)?;
        self.position += count as u64;
        Ok(count)
    }
}

/// Prints the worker's peak memory before and after.
fn round_trip(site: &Site, size: u64) {
    let (client, worker) = (&site.cluster.client, site.worker(&[]));
    site.put("small", "x");
    let before = worker.memory_mb("VmHWM");
    let patient = |method| client.request(method, "/v1/files/large").timeout(10 * PATIENCE);
    Reply::to(
        patient(Method::PUT).body(reqwest::blocking::Body::sized(Pattern::new().take(size), size)),
    )
    .expect(201);

    let mut download = patient(Method::GET).send().unwrap();
    assert_eq!(download.content_length(), Some(size));
    let (mut pattern, mut got, mut expected) = (Pattern::new(), vec![0; 1 << 20], vec![0; 1 << 20]);
    for _ in 0..size >> 20 {
        download.read_exact(&mut got).unwrap();
        pattern.read_exact(&mut expected).unwrap();
        assert!(got == expected, "the bytes before {} differ", pattern.position);
    }
    let after = worker.memory_mb("VmHWM");
    println!(
        "{} MiB up and down: the worker's peak went from {before} MiB to {after} MiB",
        size >> 20
    );
    assert!(after < before + 160);
}

#[test]
fn two_gigabytes_go_up_and_down_in_flat_memory() {
    round_trip(&Site::on_disk(), 2 << 30);
}

#[test]
fn a_large_file_goes_up_and_down_to_s3_in_flat_memory() {
    round_trip(&Site::on_s3(), 320 << 20);
}

#[test]
fn an_upload_that_breaks_off_leaves_the_old_file() {
    let site = Site::on_disk();
    let worker = site.worker(&[]);
    site.put("file", "old");
    let mut stream = TcpStream::connect(&worker.address).unwrap();
    write!(
        stream,
        "PUT /v1/files/file HTTP/1.1\r\nHost: {}\r\nContent-Length: 99\r\n\r\nnew",
        worker.address
    )
    .unwrap();
    wait_until("the upload to begin", || {
        site.stored(".wisk-staging").read_dir().is_ok_and(|mut staged| staged.next().is_some())
    });
    drop(stream);
    site.wait_for_staging_to_empty();
    assert_eq!(site.cluster.client.get("/v1/files/file").text(), "old");
}
