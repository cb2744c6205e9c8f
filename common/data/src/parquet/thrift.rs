//! Checks Parquet's Thrift headers before the library decodes them.
//!
//! The library recurses as deep as a schema goes and allocates whatever a page claims. Neither a
//! stack overflow nor a failed allocation can be caught, and files come from strangers.

use wisk_abi::data::MAX_NESTING;

const I32: u8 = 5;
const LIST: u8 = 9;
const STRUCT: u8 = 12;

struct CompactProtocolReader<'a>(&'a [u8]);

impl CompactProtocolReader<'_> {
    fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    fn varint(&mut self) -> Option<u64> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(number);
            }
        }
        None
    }

    /// Reads an `i32` that must not be negative.
    fn count(&mut self) -> Option<u64> {
        self.varint()
            .filter(|zigzag| zigzag & 1 == 0 && *zigzag < 1 << 32)
            .map(|zigzag| zigzag >> 1)
    }

    /// Reads the header of a struct's next field and sets `id`. Returns its type, or 0 after the
    /// last field.
    fn field(&mut self, id: &mut u64) -> Option<u8> {
        let byte = self.byte()?;
        if byte != 0 {
            *id = if byte >> 4 == 0 { self.count()? } else { *id + u64::from(byte >> 4) };
        }
        Some(byte & 0xf)
    }

    /// Skips a value of a type that a schema's element can hold.
    fn skip(&mut self, kind: u8, depth: u8) -> Option<()> {
        match kind {
            1 | 2 => {}
            3 => drop(self.byte()?),
            4..=6 => drop(self.varint()?),
            8 => {
                let length = self.varint()? as usize;
                self.0.split_off(..length)?;
            }
            STRUCT => {
                while let kind @ 1.. = self.field(&mut 0)? {
                    self.skip(kind, depth.checked_sub(1)?)?;
                }
            }
            _ => return None,
        }
        Some(())
    }

    fn expect(&mut self, id: &mut u64, wanted: (u64, u8)) -> Option<&mut Self> {
        let kind = self.field(id)?;
        ((*id, kind) == wanted).then_some(self)
    }
}

/// Whether a footer starts with a well-formed schema that is not nested too deeply.
pub(super) fn schema_is_shallow(footer: &[u8]) -> Option<bool> {
    const NUM_CHILDREN: u64 = 5;
    let (mut input, mut id) = (CompactProtocolReader(footer), 0);
    input.expect(&mut id, (1, I32))?.varint()?;
    let list = input.expect(&mut id, (2, LIST))?.byte()?;
    let length = if list >> 4 == 0xf { input.varint()? } else { u64::from(list >> 4) };
    // How many children each open group still lacks.
    let mut children_left: Vec<u64> = Vec::new();
    for _ in 0..length {
        let (mut id, mut children) = (0, 0);
        while let kind @ 1.. = input.field(&mut id)? {
            match (id, kind) {
                (NUM_CHILDREN, I32) => children = input.count()?,
                (1..=3 | 6..=9, I32) | (4, 8) | (10, STRUCT) | (11.., _) => input.skip(kind, 4)?,
                _ => return None,
            }
        }
        if let Some(siblings) = children_left.last_mut() {
            *siblings -= 1;
        }
        children_left.push(children);
        // A list or a map is two groups.
        if children_left.len() > 2 * MAX_NESTING + 2 {
            return Some(false);
        }
        while children_left.pop_if(|children| *children == 0).is_some() {}
    }
    Some(true)
}

/// What a page's header claims.
pub(super) struct PageSize {
    pub is_dictionary: bool,
    pub uncompressed_bytes: u64,
    pub values: u64,
}

pub(super) fn page_size(header: &[u8]) -> Option<PageSize> {
    const DICTIONARY_PAGE_HEADER: u64 = 7;
    let (mut input, mut id) = (CompactProtocolReader(header), 0);
    input.expect(&mut id, (1, I32))?.varint()?;
    let uncompressed_bytes = input.expect(&mut id, (2, I32))?.count()?;
    // The compressed size and a checksum come before the header of the page's own kind.
    while input.field(&mut id)? == I32 && id > 2 {
        input.varint()?;
    }
    let values = input.expect(&mut 0, (1, I32))?.count()?;
    Some(PageSize { is_dictionary: id == DICTIONARY_PAGE_HEADER, uncompressed_bytes, values })
}
