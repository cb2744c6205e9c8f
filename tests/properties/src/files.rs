//! The path resolver and the record splitters, as a sandbox reaches them.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use arbitrary::{Result, Unstructured};
use serde_json::Value;
use wisk_abi::data::{DataRequest, Decoding, Framing, InputFile, POSITION_BYTES, Split};
use wisk_abi::{Fault, FaultCode};
use wisk_data::{DataAccess, DataResponse, ResourceMeter, Roots, RootsConfig, SandboxIdentity};

use crate::requests::{bytes, list, one_in};

/// The size of every file that is out of reach, and of no other.
const SECRET_BYTES: usize = 777;

/// An empty folder. It lies in `target/`, since a fuzzer never gets to clear up.
pub(crate) fn folder(name: &str) -> PathBuf {
    let program = std::env::current_exe().unwrap();
    let folder = program.with_extension("files").join(name);
    let _ = fs::remove_dir_all(&folder);
    fs::create_dir_all(&folder).unwrap();
    folder
}

pub(crate) fn describe(roots: &Roots, name: &str) -> InputFile {
    let found = ask(roots, DataRequest::Find { pattern: name.to_owned() });
    serde_json::from_value(found.unwrap()[0].take()).unwrap()
}

pub(crate) fn open(root: &Path, private: Vec<PathBuf>) -> Roots {
    let config = RootsConfig { root: root.display().to_string(), mounts: Vec::new(), private };
    Roots::open(&config).unwrap()
}

/// No path, link or glob shows a file outside a tenant's root. Says how the request ended.
pub fn paths(case: &[u8]) -> Result<String> {
    static VIEWS: LazyLock<[Roots; 2]> = LazyLock::new(maze);
    const PIECES: &str = "/ / / / .. . * ** ? , { } [ ] \\ %2e%2e a file secret outside up out own \
        loop across state STATE _tenants mine other .wisk-staging";
    let (u, pieces) = (&mut Unstructured::new(case), Vec::from_iter(PIECES.split(' ')));
    let (roots, kind) = (u.choose(&*VIEWS)?, u.int_in_range(0..=2)?);
    let piece = |u: &mut Unstructured| {
        if one_in(u, 20)? { bytes(u) } else { Ok(u.choose(&pieces)?.as_bytes().to_vec()) }
    };
    let path = String::from_utf8_lossy(&list(u, 12, piece)?.concat()).into_owned();
    let request = match kind {
        0 => DataRequest::Find { pattern: path.clone() },
        1 => DataRequest::List { path: path.clone() },
        _ => DataRequest::Stat { path: path.clone() },
    };
    Ok(ask(roots, request).map_or_else(
        |fault| fault.code.to_string(),
        |reply| {
            let mut entries = reply.as_array().into_iter().flatten().chain([&reply]);
            assert!(entries.all(|entry| entry["size"] != SECRET_BYTES), "{path:?} shows {reply}");
            "succeeded".to_owned()
        },
    ))
}

/// The roots of the default tenant and another, with links to all that they may not see.
fn maze() -> [Roots; 2] {
    let top = folder("paths");
    let root = top.join("root");
    for secret in ["outside", "root/state", "root/.wisk-staging", "root/_tenants/other"] {
        fs::create_dir_all(top.join(secret)).unwrap();
        fs::write(top.join(secret).join("secret"), [0; SECRET_BYTES]).unwrap();
    }
    for home in [root.clone(), root.join("_tenants/mine")] {
        fs::create_dir_all(home.join("a")).unwrap();
        fs::write(home.join("a/file"), "plain").unwrap();
        let links = [
            ("up", "..".into()),
            ("a/up", "..".into()),
            ("loop", "loop".into()),
            ("out", top.join("outside")),
            ("secret", top.join("outside/secret")),
            ("own", "state".into()),
            ("across", "../other".into()),
            ("other", "_tenants/other".into()),
        ];
        links.iter().for_each(|(name, target)| symlink(target, home.join(name)).unwrap());
    }
    let roots = open(&root, vec![root.join("state")]);
    ["default", "mine"].map(|tenant| roots.for_tenant(tenant).unwrap())
}

/// However a file is cut, its splits together give what reading it whole does. Says how that ended.
pub fn splits(case: &[u8]) -> Result<String> {
    static PLACE: LazyLock<(Roots, PathBuf)> = LazyLock::new(|| {
        let root = folder("splits");
        (open(&root, Vec::new()), root)
    });
    let (u, (roots, root)) = (&mut Unstructured::new(case), &*PLACE);
    let name = if one_in(u, 10)? { u.choose(&["in.gz", "in.zst"])? } else { "in.txt" };
    let encoding = one_in(u, 10)?.then(|| u.choose(&["utf-16le", "shift_jis"])).transpose()?;
    let decoding = Decoding { encoding: encoding.map(|label| label.to_string()), max_expansion: 9 };
    let framing = Framing {
        delimiter: one_in(u, 2)?.then_some(b','),
        origin: 0,
        max_record_bytes: *u.choose(&[1 << 20, 64, 9, 1])?,
    };
    let (room, mut cuts) = (u.int_in_range(0..=99)?, list(u, 6, |u| u.arbitrary::<u16>())?);
    let telling = |byte: &u8| *b"\n\r\"\",".get(usize::from(*byte % 16)).unwrap_or(byte);
    let rest = u.bytes(u.len())?;
    let content = if room % 2 == 0 { rest.iter().map(telling).collect() } else { rest.to_vec() };
    fs::write(root.join(name), content).unwrap();
    let file = describe(roots, name);

    let read = |start, end| {
        let split = Split { file: file.clone(), start, end };
        records(roots, DataRequest::ReadText { split, decoding: decoding.clone(), framing }, room)
    };
    cuts.push(0);
    let mut edges: Vec<u64> = cuts.iter().map(|cut| u64::from(*cut) % (file.size + 1)).collect();
    edges.push(file.size);
    edges.sort_unstable();
    let parts: Result<Vec<_>, _> = edges.windows(2).map(|edge| read(edge[0], edge[1])).collect();
    let whole = read(0, file.size);
    assert_eq!(parts.map(|parts| parts.concat()), whole, "cut at {edges:?}");
    Ok(whole.map_or_else(|fault| fault.code.to_string(), |_| "succeeded".to_owned()))
}

fn records(roots: &Roots, request: DataRequest, room: usize) -> Result<Vec<u8>, Fault> {
    let DataResponse::Source(mut source) = access(roots).handle(request, &[])? else {
        panic!("reading gave no stream");
    };
    let (mut buffer, mut text) = (vec![0; room], Vec::new());
    while let len @ 1.. = source.read(&mut buffer)? {
        match buffer.get(..len) {
            Some(frame) => text.extend(&frame[POSITION_BYTES..]),
            None => buffer.resize(len, 0),
        }
    }
    Ok(text)
}

fn ask(roots: &Roots, request: DataRequest) -> Result<Value, Fault> {
    match access(roots).handle(request, &[])? {
        DataResponse::Reply(reply) => Ok(reply),
        _ => panic!("a question gave a stream"),
    }
}

fn access(roots: &Roots) -> DataAccess {
    let meter = Arc::new(Budget::default());
    DataAccess::new(
        roots.clone(),
        SandboxIdentity { staging: "case".into(), sandbox: 1, ledger: None, meter },
    )
}

/// A sandbox's memory, which must all come back.
#[derive(Default)]
struct Budget(AtomicU64);

impl ResourceMeter for Budget {
    fn check(&self) -> Result<(), Fault> {
        Ok(())
    }

    fn reserve(&self, bytes: u64) -> Result<(), Fault> {
        if self.0.load(Relaxed).saturating_add(bytes) > 256 << 20 {
            return Err(Fault::new(FaultCode::OutOfMemory, "out of memory"));
        }
        self.0.fetch_add(bytes, Relaxed);
        Ok(())
    }

    fn release(&self, bytes: u64) {
        assert!(self.0.fetch_sub(bytes, Relaxed) >= bytes, "more came back than was taken");
    }

    fn count_written(&self, _: u64) -> Result<(), Fault> {
        panic!("reading wrote to a file")
    }
}

impl Drop for Budget {
    fn drop(&mut self) {
        assert!(*self.0.get_mut() == 0 || std::thread::panicking(), "memory never came back");
    }
}
