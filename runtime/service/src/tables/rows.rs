//! A query's rows, as frames for a sandbox.

use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use tokio_postgres::types::{FromSql, ToSql, Type};
use tokio_postgres::{Error, Row};
use wisk_abi::Fault;
use wisk_data::{FrameSource, Reservation};
use wisk_engine::FaultCode;

use super::error::Result;
use super::session::Session;

/// What a binary `COPY` starts with: its signature, no flags and no extension.
pub(super) const COPY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
pub(super) const COPY_TRAILER: &[u8] = b"\xff\xff";

const FRAME_BYTES: usize = 128 << 10;
const MAX_ROW_BYTES: usize = 256 << 20;

pub(super) struct RowStream {
    /// `None` after the last row.
    rows: Option<BoxStream<'static, Result<Bytes, Error>>>,
    frame: Vec<u8>,
    memory: Reservation,
    session: Session,
}

impl RowStream {
    pub fn start(
        session: Session,
        query: &str,
        parameters: &[&(dyn ToSql + Sync)],
    ) -> Result<Self> {
        // `COPY` takes no parameters. A plain query's values come in the same binary forms.
        let rows = if parameters.is_empty() {
            let copy = format!("copy ({query}) to stdout (format binary)");
            session.wait(session.client.copy_out(&copy))?.map_ok(without_framing).boxed()
        } else {
            let rows = session.wait(session.client.query_raw(query, parameters.iter().copied()))?;
            rows.map(|row| as_copy_tuple(&row?)).boxed()
        };
        let memory = Reservation::new(&session.meter, 0)?;
        Ok(Self { rows: Some(rows), frame: Vec::new(), memory, session })
    }

    fn fill(&mut self) -> Result<()> {
        let Self { rows: Some(rows), frame, memory, session } = self else { return Ok(()) };
        let has_ended = session.try_wait(async {
            while frame.len() < FRAME_BYTES {
                let row = rows.try_next().await.map_err(|error| session.fault(&error))?;
                let Some(row) = row else { return Ok(true) };
                if row.len() > MAX_ROW_BYTES {
                    let message =
                        format!("a row has {} bytes, and the limit is 256 MiB", row.len());
                    return Err(Fault::new(FaultCode::RecordLimit, message));
                }
                if row.len() > FRAME_BYTES {
                    // The client library holds a second copy of the row.
                    memory.resize(2 * (frame.len() + row.len()) as u64)?;
                }
                frame.extend_from_slice(&row);
            }
            Ok(false)
        })??;
        if has_ended {
            self.rows = None;
        }
        Ok(())
    }
}

impl FrameSource for RowStream {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize> {
        self.fill()?;
        let length = self.frame.len();
        if let Some(destination) = buffer.get_mut(..length) {
            destination.copy_from_slice(&self.frame);
            self.frame.clear();
            self.frame.shrink_to(2 * FRAME_BYTES);
            self.memory.resize(2 * FRAME_BYTES as u64)?;
        }
        Ok(length)
    }
}

/// Postgres sends each row as one message, and the header with the first. No row starts like the
/// header, whose first two bytes would be more columns than a query may have.
fn without_framing(mut message: Bytes) -> Bytes {
    if message.starts_with(COPY_HEADER) {
        message = message.slice(COPY_HEADER.len()..);
    }
    if message == COPY_TRAILER { Bytes::new() } else { message }
}

fn as_copy_tuple(row: &Row) -> Result<Bytes, Error> {
    let mut tuple = Vec::with_capacity(2 + row.raw_size_bytes());
    tuple.extend_from_slice(&(row.len() as i16).to_be_bytes());
    for index in 0..row.len() {
        let value = row.try_get::<_, Option<BinaryValue>>(index)?.map(|value| value.0);
        tuple.extend_from_slice(&value.map_or(-1, |bytes| bytes.len() as i32).to_be_bytes());
        tuple.extend_from_slice(value.unwrap_or_default());
    }
    Ok(tuple.into())
}

struct BinaryValue<'a>(&'a [u8]);

impl<'a> FromSql<'a> for BinaryValue<'a> {
    fn from_sql(
        _: &Type,
        bytes: &'a [u8],
    ) -> Result<Self, Box<dyn std::error::Error + Sync + Send>> {
        Ok(Self(bytes))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}
