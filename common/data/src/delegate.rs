//! Parquet support takes minutes to compile, so a job's native tests start the installed `wisk`
//! program as a child process and delegate their Parquet requests to it.
//!
//! A message on the child's stdin or stdout is JSON followed by a body. Each of the two has a
//! 4-byte length prefix.

use std::collections::HashMap;
use std::io::{self, BufReader, Read, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::{Arc, Mutex};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use wisk_abi::data::{DataRequest, Format};
use wisk_abi::{Fault, FaultCode};

use crate::error::{Result, abi_misuse};
use crate::{DataResponse, FrameSink, FrameSource, NativeDataAccess};

/// The first argument that starts `wisk` as a delegate. The second is the data root.
pub const DELEGATE_ARGUMENT: &str = "serve-test-data";
/// The environment variable that names the program. The default is `wisk` on the `PATH`.
const PROGRAM_VARIABLE: &str = "WISK_PROGRAM";

#[derive(Serialize, Deserialize)]
enum DelegateRequest {
    Request { task: Option<u64>, request: Box<DataRequest> },
    Read { stream: u64, capacity: usize },
    Write { stream: u64 },
    Finish { stream: u64 },
    Close { stream: u64 },
}

#[derive(Serialize, Deserialize)]
enum DelegateResponse {
    Reply(Value),
    Source(u64),
    Sink(u64),
    /// The length of the frame that was read. The message's body holds the frame if it fits.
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
    responses: BufReader<ChildStdout>,
}

impl Drop for DelegateProcess {
    fn drop(&mut self) {
        // `wait` closes the child's stdin, which makes it remove its staged files and exit.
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
        let responses = BufReader::new(child.stdout.take().expect("it is piped"));
        Ok(Self(Arc::new(Mutex::new(DelegateProcess { child, responses }))))
    }

    pub fn handle(
        &self,
        task: Option<u64>,
        request: DataRequest,
        body: &[u8],
    ) -> Result<DataResponse> {
        let open = |stream| Box::new(DelegatedStream { delegate: self.clone(), stream });
        Ok(
            match self.call(&DelegateRequest::Request { task, request: Box::new(request) }, body)?.0
            {
                DelegateResponse::Reply(reply) => DataResponse::Reply(reply),
                DelegateResponse::Source(stream) => DataResponse::Source(open(stream)),
                DelegateResponse::Sink(stream) => DataResponse::Sink(open(stream)),
                DelegateResponse::Length(_) => return Err(unexpected_response()),
            },
        )
    }

    fn call(&self, call: &DelegateRequest, body: &[u8]) -> Result<(DelegateResponse, Vec<u8>)> {
        let DelegateProcess { child, responses } = &mut *self.0.lock().map_err(abi_misuse)?;
        send(child.stdin.as_mut().expect("it is piped"), call, body).map_err(unavailable)?;
        let (answer, body) = receive::<Result<DelegateResponse>>(responses).map_err(unavailable)?;
        Ok((answer?, body))
    }
}

fn unexpected_response() -> Fault {
    unavailable(io::Error::other("its answer does not fit the question"))
}

struct DelegatedStream {
    delegate: Delegate,
    stream: u64,
}

impl FrameSource for DelegatedStream {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize> {
        let call = DelegateRequest::Read { stream: self.stream, capacity: buffer.len() };
        let (DelegateResponse::Length(length), frame) = self.delegate.call(&call, &[])? else {
            return Err(unexpected_response());
        };
        buffer.get_mut(..frame.len()).ok_or_else(unexpected_response)?.copy_from_slice(&frame);
        Ok(length)
    }
}

impl FrameSink for DelegatedStream {
    fn write(&mut self, frame: &[u8]) -> Result<()> {
        self.delegate.call(&DelegateRequest::Write { stream: self.stream }, frame).map(drop)
    }

    fn finish(self: Box<Self>) -> Result<Value> {
        match self.delegate.call(&DelegateRequest::Finish { stream: self.stream }, &[])?.0 {
            DelegateResponse::Reply(reply) => Ok(reply),
            _ => Err(unexpected_response()),
        }
    }
}

impl Drop for DelegatedStream {
    fn drop(&mut self) {
        // If this fails, the stream is closed when the child exits.
        self.delegate.call(&DelegateRequest::Close { stream: self.stream }, &[]).ok();
    }
}

/// Runs in the child process, and answers requests until stdin is closed.
pub fn serve_as_delegate(root: &str) -> io::Result<()> {
    let access = NativeDataAccess::open(root).map_err(io::Error::other)?;
    let mut server = DelegateServer { streams: HashMap::new(), opened: 0, access };
    loop {
        let (call, mut body) = match receive(&mut io::stdin().lock()) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(()),
            received => received?,
        };
        let answer = server.answer(call, &mut body);
        let frame = if matches!(answer, Ok(DelegateResponse::Length(_))) { &body[..] } else { &[] };
        send(&mut io::stdout().lock(), &answer, frame)?;
    }
}

struct DelegateServer {
    streams: HashMap<u64, DataResponse>,
    opened: u64,
    access: NativeDataAccess,
}

impl DelegateServer {
    /// A read leaves its frame in `body`.
    fn answer(&mut self, call: DelegateRequest, body: &mut Vec<u8>) -> Result<DelegateResponse> {
        let not_open = || abi_misuse("a stream is not open");
        match call {
            DelegateRequest::Request { task, request } => {
                let outcome = self.access.handle(task, *request, body)?;
                self.opened += 1;
                let answer = match outcome {
                    DataResponse::Reply(reply) => return Ok(DelegateResponse::Reply(reply)),
                    DataResponse::Source(_) => DelegateResponse::Source(self.opened),
                    DataResponse::Sink(_) => DelegateResponse::Sink(self.opened),
                };
                self.streams.insert(self.opened, outcome);
                Ok(answer)
            }
            DelegateRequest::Read { stream, capacity } => {
                let Some(DataResponse::Source(source)) = self.streams.get_mut(&stream) else {
                    return Err(not_open());
                };
                body.resize(capacity, 0);
                let length = source.read(body)?;
                body.truncate(if length <= capacity { length } else { 0 });
                Ok(DelegateResponse::Length(length))
            }
            DelegateRequest::Write { stream } => match self.streams.get_mut(&stream) {
                Some(DataResponse::Sink(sink)) => {
                    sink.write(body).map(|()| DelegateResponse::Reply(Value::Null))
                }
                _ => Err(not_open()),
            },
            DelegateRequest::Finish { stream } => match self.streams.remove(&stream) {
                Some(DataResponse::Sink(sink)) => sink.finish().map(DelegateResponse::Reply),
                _ => Err(not_open()),
            },
            DelegateRequest::Close { stream } => {
                self.streams.remove(&stream);
                Ok(DelegateResponse::Reply(Value::Null))
            }
        }
    }
}
