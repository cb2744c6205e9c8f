//! The options of a CSV input.

use wisk_abi::FaultCode;
use wisk_abi::data::Quoting;

use crate::{Error, Result};

#[derive(Clone, Debug, Default)]
pub(in crate::io) struct CsvOptions {
    pub delimiter: Option<char>,
    pub skip_rows: Option<usize>,
    pub no_header: bool,
    pub quote: Option<char>,
    pub no_quoting: bool,
    pub escape: Option<char>,
    pub comment: Option<char>,
    pub keeps_empty_rows: bool,
}

fn special_byte(character: char, option: &str) -> Result<u8> {
    if character.is_ascii()
        && !matches!(character, '\r' | '\n')
        && (character != '"' || option == "quote")
    {
        return Ok(character as u8);
    }
    let message = format!(
        "{character:?} cannot be the `{option}`: it must be ASCII, and no quote or line end"
    );
    Err(Error::new(FaultCode::InvalidOption, message))
}

pub(in crate::io) fn delimiter_byte(delimiter: char) -> Result<u8> {
    special_byte(delimiter, "delimiter")
}

impl CsvOptions {
    pub fn quoting(&self) -> Result<Quoting> {
        let byte = |character: Option<char>, option| {
            character.map(|it| special_byte(it, option)).transpose()
        };
        let quote = self.quote.unwrap_or('"');
        // To escape a quote with a quote is to double it, which is always understood.
        let escape = self.escape.filter(|&escape| escape != quote);
        if [escape, self.comment, Some(quote)].contains(&self.delimiter.or(Some('\n')))
            || self.comment == Some(quote)
        {
            let message = "the `delimiter`, `quote`, `escape` and `comment` must differ";
            return Err(Error::new(FaultCode::InvalidOption, message));
        }
        Ok(Quoting {
            quote: special_byte(quote, "quote")?,
            escape: byte(escape, "escape")?,
            comment: byte(self.comment, "comment")?,
        })
    }

    /// Whether the job has left it to the reader to find the header.
    pub(super) fn finds_header(&self) -> bool {
        self.skip_rows.is_none() && !self.no_header
    }
}
