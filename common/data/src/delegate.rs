//! Parquet for a job's native tests, which would take minutes to compile: the installed `wisk`
//! program does that work as their child process.
//!
//! Each message on its stdin and stdout is JSON and then a body, each after its length in four bytes.

use std::collections::HashMap;
use std::io::{self, BufReader, Read, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::{Arc, Mutex};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use wisk_abi::data::{DataRequest, Format};
use wisk_abi::{Fault, FaultCode};

use crate::error::{Result, misuse};
use crate::{Outcome, Sink, Source, UnsupervisedAccess};

/// The first argument with which `wisk` is started for this. The data root is the second.
pub const DELEGATE_ARGUMENT: &str = "serve-test-data";
/// Names the program, if it is not `wisk` on the `PATH`.
const PROGRAM_VARIABLE: &str = "WISK_PROGRAM";

#[derive(Serialize, Deserialize)]
enum Call {
    Request { task: Option<u64>, request: Box<DataRequest> },
    Read { stream: u64, capacity: usize },
    Write { stream: u64 },
    Finish { stream: u64 },
    Close { stream: u64 },
}

#[derive(Serialize, Deserialize)]
enum Answer {
    Reply(Value),
    Source(u64),
    Sink(u64),
    /// Of a frame, which is the body if it fits.
    Length(usize),
}

fn send(to: &mut impl Write, message: &impl Serialize, body: &[u8]) -> io::Result<()> {
    for part in [&serde_json::to_vec(message)?, body] {
        to.write_all(&u32::try_from(part.len()).map_err(io::Error::other)?.to_le_bytes())?;
        to.write_all(part)?;
    }
    to.flush()
}

fn receive<T: DeserializeOwned>(from: &mut impl Read) -> io::Result<(T, Vec<u8>)> {
    let mut part = || -> io::Result<Vec<u8>> {
        let (mut length, mut bytes) = ([0; 4], Vec::new());
        from.read_exact(&mut length)?;
        bytes.resize(u32::from_le_bytes(length) as usize, 0);
        from.read_exact(&mut bytes).map(|()| bytes)
    };
    let (json, body) = (part()?, part()?);
    Ok((serde_json::from_slice(&json)?, body))
}

/// The child process. Cheap to clone.
#[derive(Clone)]
pub struct Delegate(Arc<Mutex<DelegateProcess>>);

struct DelegateProcess {
    child: Child,
    answers: BufReader<ChildStdout>,
}

impl Drop for DelegateProcess {
    fn drop(&mut self) {
        // This closes its stdin first, so it clears away what it staged and exits.
        self.child.wait().ok();
    }
}

fn unavailable(error: io::Error) -> Fault {
    let message = format!(
        "outside a sandbox, Parquet is read and written by the program `wisk`, which failed: {error}; \
         put a current one on the PATH or in {PROGRAM_VARIABLE}, or give wisk-sdk the cargo feature `parquet`"
    );
    Fault::new(FaultCode::InvalidOption, message)
}

impl Delegate {
    /// Whether this build cannot perform the request itself.
    pub fn is_needed_for(request: &DataRequest) -> bool {
        use DataRequest::*;
        let is_parquet = match request {
            ReadParquet { .. } | ReadParquetColumns { .. } | ParquetStatistics { .. } => true,
            BeginSave(save) | WritePart(save) | CommitSave(save) => {
                matches!(save.format, Format::Parquet { .. })
            }
            _ => false,
        };
        is_parquet && !cfg!(feature = "parquet")
    }

    pub fn start(root: &str) -> Result<Self> {
        let program = std::env::var_os(PROGRAM_VARIABLE).unwrap_or_else(|| "wisk".into());
        let mut command = Command::new(program);
        command.args([DELEGATE_ARGUMENT, root]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().map_err(unavailable)?;
        let answers = BufReader::new(child.stdout.take().expect("it is piped"));
        Ok(Self(Arc::new(Mutex::new(DelegateProcess { child, answers }))))
    }

    pub fn handle(&self, task: Option<u64>, request: DataRequest, body: &[u8]) -> Result<Outcome> {
        let open = |stream| Box::new(DelegatedStream { delegate: self.clone(), stream });
        Ok(match self.call(&Call::Request { task, request: Box::new(request) }, body)?.0 {
            Answer::Reply(reply) => Outcome::Reply(reply),
            Answer::Source(stream) => Outcome::Source(open(stream)),
            Answer::Sink(stream) => Outcome::Sink(open(stream)),
            Answer::Length(_) => return Err(wrong_answer()),
        })
    }

    fn call(&self, call: &Call, body: &[u8]) -> Result<(Answer, Vec<u8>)> {
        let DelegateProcess { child, answers } = &mut *self.0.lock().map_err(misuse)?;
        send(child.stdin.as_mut().expect("it is piped"), call, body).map_err(unavailable)?;
        let (answer, body) = receive::<Result<Answer>>(answers).map_err(unavailable)?;
        Ok((answer?, body))
    }
}

fn wrong_answer() -> Fault {
    unavailable(io::Error::other("its answer does not fit the question"))
}

struct DelegatedStream {
    delegate: Delegate,
    stream: u64,
}

impl Source for DelegatedStream {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize> {
        let call = Call::Read { stream: self.stream, capacity: buffer.len() };
        let (Answer::Length(length), frame) = self.delegate.call(&call, &[])? else {
            return Err(wrong_answer());
        };
        buffer.get_mut(..frame.len()).ok_or_else(wrong_answer)?.copy_from_slice(&frame);
        Ok(length)
    }
}

impl Sink for DelegatedStream {
    fn write(&mut self, frame: &[u8]) -> Result<()> {
        self.delegate.call(&Call::Write { stream: self.stream }, frame).map(drop)
    }

    fn finish(self: Box<Self>) -> Result<Value> {
        match self.delegate.call(&Call::Finish { stream: self.stream }, &[])?.0 {
            Answer::Reply(reply) => Ok(reply),
            _ => Err(wrong_answer()),
        }
    }
}

impl Drop for DelegatedStream {
    fn drop(&mut self) {
        // The child's end closes whatever this cannot.
        self.delegate.call(&Call::Close { stream: self.stream }, &[]).ok();
    }
}

/// The child's side. It answers until its stdin is closed.
pub fn serve_as_delegate(root: &str) -> io::Result<()> {
    let access = UnsupervisedAccess::open(root).map_err(io::Error::other)?;
    let mut server = DelegateServer { streams: HashMap::new(), opened: 0, access };
    loop {
        let (call, mut body) = match receive(&mut io::stdin().lock()) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(()),
            received => received?,
        };
        let answer = server.answer(call, &mut body);
        let frame = if matches!(answer, Ok(Answer::Length(_))) { &body[..] } else { &[] };
        send(&mut io::stdout().lock(), &answer, frame)?;
    }
}

struct DelegateServer {
    streams: HashMap<u64, Outcome>,
    opened: u64,
    access: UnsupervisedAccess,
}

impl DelegateServer {
    /// A read leaves its frame in `body`.
    fn answer(&mut self, call: Call, body: &mut Vec<u8>) -> Result<Answer> {
        let not_open = || misuse("a stream is not open");
        match call {
            Call::Request { task, request } => {
                let outcome = self.access.handle(task, *request, body)?;
                self.opened += 1;
                let answer = match outcome {
                    Outcome::Reply(reply) => return Ok(Answer::Reply(reply)),
                    Outcome::Source(_) => Answer::Source(self.opened),
                    Outcome::Sink(_) => Answer::Sink(self.opened),
                };
                self.streams.insert(self.opened, outcome);
                Ok(answer)
            }
            Call::Read { stream, capacity } => {
                let Some(Outcome::Source(source)) = self.streams.get_mut(&stream) else {
                    return Err(not_open());
                };
                body.resize(capacity, 0);
                let length = source.read(body)?;
                body.truncate(if length <= capacity { length } else { 0 });
                Ok(Answer::Length(length))
            }
            Call::Write { stream } => match self.streams.get_mut(&stream) {
                Some(Outcome::Sink(sink)) => sink.write(body).map(|()| Answer::Reply(Value::Null)),
                _ => Err(not_open()),
            },
            Call::Finish { stream } => match self.streams.remove(&stream) {
                Some(Outcome::Sink(sink)) => sink.finish().map(Answer::Reply),
                _ => Err(not_open()),
            },
            Call::Close { stream } => {
                self.streams.remove(&stream);
                Ok(Answer::Reply(Value::Null))
            }
        }
    }
}
