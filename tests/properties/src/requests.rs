//! Requests that are mostly sound, so that a script gets far before the host ends it.

use arbitrary::{Result, Unstructured};
use wisk_abi::data::{
    Compression, DataRequest, Decoding, Format, Framing, InputFile, Quoting, Save, SaveMode, Split,
};
use wisk_abi::{
    Action, CacheKey, Dependency, Failure, Fault, FaultCode, NarrowMapping, PlanNode, RddId,
    Request, ShuffleId, StreamId, TaskMetrics,
};

use crate::script::MEMORY_END;
use crate::tables;

/// Shrinks towards false, so that a case whose bytes have run out stays sound.
pub fn one_in(u: &mut Unstructured, odds: u8) -> Result<bool> {
    Ok(u.int_in_range(1..=odds)? == odds)
}

/// `usual`, or now and then a number at an edge or any at all.
pub fn or_wild(u: &mut Unstructured, usual: u32) -> Result<u32> {
    if !one_in(u, 40)? {
        return Ok(usual);
    }
    let any = u.arbitrary()?;
    u.choose(&[0, MEMORY_END - 1, MEMORY_END, 1 << 31, u32::MAX - 7, u32::MAX, any]).copied()
}

pub fn small(u: &mut Unstructured, most: u32) -> Result<u32> {
    let usual = u.int_in_range(0..=most)?;
    or_wild(u, usual)
}

pub fn list<T>(
    u: &mut Unstructured,
    most: u32,
    mut item: impl FnMut(&mut Unstructured) -> Result<T>,
) -> Result<Vec<T>> {
    (0..u.int_in_range(0..=most)?).map(|_| item(u)).collect()
}

pub fn bytes(u: &mut Unstructured) -> Result<Vec<u8>> {
    list(u, 24, |u| u.arbitrary())
}

pub fn text(u: &mut Unstructured) -> Result<String> {
    Ok(String::from_utf8_lossy(&bytes(u)?).into_owned())
}

/// Its JSON, now and then with a piece replaced.
pub fn encode(u: &mut Unstructured, request: &Request) -> Result<Vec<u8>> {
    let mut json = serde_json::to_vec(request).unwrap();
    while one_in(u, 20)? {
        let start = u.int_in_range(0..=json.len())?;
        let end = json.len().min(start + u.int_in_range(0..=8)?);
        let (noise, deep) = (bytes(u)?, "[{\"a\":".repeat(500));
        let pieces = [b"", &b"null"[..], b"-1", b"1e999", b"\\ud800", deep.as_bytes(), &noise];
        json.splice(start..end, u.choose(&pieces)?.iter().copied());
    }
    Ok(json)
}

pub fn action(u: &mut Unstructured) -> Result<Request> {
    let nodes = (0..u.int_in_range(1..=6)?).map(|id| node(u, id)).collect::<Result<_>>()?;
    let partitions = one_in(u, 5)?.then(|| list(u, 3, |u| small(u, 2))).transpose()?;
    let (name, site, checkpoint) = (text(u)?, String::new(), one_in(u, 8)?);
    Ok(Request::RunAction(Action { name, site, nodes, partitions, checkpoint }))
}

fn node(u: &mut Unstructured, id: u32) -> Result<PlanNode> {
    let dependencies = list(u, id.min(3), |u| {
        let parent = RddId(small(u, id - 1)?);
        let mapping = match u.int_in_range(0..=7)? {
            0 => NarrowMapping::OneToOne,
            1 => NarrowMapping::Offset(small(u, 3)?),
            2 => NarrowMapping::Grouped,
            3 => NarrowMapping::Quotient(small(u, 3)?),
            4 => NarrowMapping::Remainder,
            _ => {
                return Ok(Dependency::Shuffle {
                    parent,
                    shuffle: ShuffleId(or_wild(u, parent.0)?),
                });
            }
        };
        Ok(Dependency::Narrow { parent, mapping })
    })?;
    let (id, partitions) = (RddId(or_wild(u, id)?), if one_in(u, 3)? { small(u, 4)? } else { 2 });
    let (operator, site) = ("map".to_owned(), "\0".to_owned());
    Ok(PlanNode { id, operator, site, partitions, cached: one_in(u, 3)?, dependencies })
}

pub fn release(u: &mut Unstructured) -> Result<Request> {
    Ok(Request::Release {
        rdds: list(u, 3, |u| small(u, 5).map(RddId))?,
        shuffles: list(u, 3, |u| small(u, 5).map(ShuffleId))?,
    })
}

pub fn cache_key(u: &mut Unstructured) -> Result<CacheKey> {
    Ok(CacheKey { rdd: RddId(small(u, 5)?), partition: small(u, 1)? })
}

/// Usually one that this kind of sandbox may make.
pub fn request(u: &mut Unstructured, is_task: bool, file: &InputFile) -> Result<Request> {
    let stream = StreamId(or_wild(u, 2)?.wrapping_add(u.int_in_range(0..=2)?));
    let kinds = match (is_task, one_in(u, 30)?) {
        (_, true) => 0..=15,
        (false, _) => 0..=7,
        (true, _) => 2..=14,
    };
    Ok(match u.int_in_range(kinds)? {
        0 | 1 => action(u)?,
        2 => release(u)?,
        3 => Request::JobInfo,
        4 => Request::Close(stream),
        5 => Request::Accumulate {
            within: one_in(u, 2)?.then(|| cache_key(u)).transpose()?,
            counters: list(u, 3, |u| Ok((text(u)?, u.arbitrary()?)))?,
        },
        6 | 7 => Request::Data(data(u, file.clone())?),
        8 => Request::ReadShuffle { shuffle: ShuffleId(small(u, 2)?), reducer: small(u, 2)? },
        9 => Request::ReadCache(cache_key(u)?),
        10 => Request::WriteCache(cache_key(u)?),
        11 => Request::CreateSpill,
        12 => Request::ReadSpill(stream),
        13 if u.arbitrary()? => Request::Backtrace,
        13 => Request::Finish(stream),
        14 => Request::Measure(TaskMetrics { records_in: u.arbitrary()?, records_out: u64::MAX }),
        _ => {
            let made_up = text(u)?.as_str().into();
            let codes = [FaultCode::Internal, FaultCode::Io, FaultCode::Cancelled, made_up];
            let code = u.choose(&codes)?.clone();
            let fault = Fault { code, message: text(u)? };
            Request::Fail(Failure { fault, backtrace: u.arbitrary()? })
        }
    })
}

fn data(u: &mut Unstructured, mut file: InputFile) -> Result<DataRequest> {
    let position = |u: &mut Unstructured| match small(u, 20)? {
        u32::MAX => Ok(u64::MAX),
        position => Ok(u64::from(position)),
    };
    if one_in(u, 10)? {
        file.size = position(u)?;
    }
    let encoding = *u.choose(&[None, None, Some("utf-16le"), Some("latin1"), Some("")])?;
    let decoding = Decoding { encoding: encoding.map(str::to_owned), max_expansion: small(u, 9)? };
    Ok(match u.int_in_range(0..=9)? {
        0 => DataRequest::Find { pattern: text(u)? },
        1 => DataRequest::ReadBytes { file },
        2 => DataRequest::LineAt { file, decoding, position: position(u)? },
        3 | 4 => {
            let split = Split { file, start: position(u)?, end: position(u)? };
            let delimiter = u.arbitrary()?;
            let framing =
                Framing { delimiter, origin: position(u)?, max_record_bytes: small(u, 30)? };
            match u.arbitrary()? {
                None => DataRequest::ReadText { split, decoding, framing },
                Some((quote, escape, comment)) => {
                    let quoting = Quoting { quote, escape, comment };
                    DataRequest::ReadCsv { split, decoding, framing, quoting }
                }
            }
        }
        5 => DataRequest::BeginSave(save(u)?),
        6 => DataRequest::WritePart(save(u)?),
        7 => DataRequest::CommitSave(save(u)?),
        _ => DataRequest::Table(tables::request(u)?),
    })
}

fn save(u: &mut Unstructured) -> Result<Save> {
    let format = if one_in(u, 2)? {
        let (columns, delimiter) = (list(u, 2, text)?, u.arbitrary()?);
        Format::Csv { columns, delimiter, header: true, for_spreadsheet: u.arbitrary()? }
    } else {
        Format::Text
    };
    Ok(Save {
        path: "out".to_owned(),
        format,
        compression: *u.choose(&[Compression::None, Compression::Gzip, Compression::Snappy])?,
        mode: *u.choose(&[SaveMode::Overwrite, SaveMode::ErrorIfExists])?,
        partition_by: if one_in(u, 5)? { list(u, 2, text)? } else { Vec::new() },
        replaced_partitions: None,
        allow_schema_change: false,
    })
}
