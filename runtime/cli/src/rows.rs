//! Prints a job's result as JSON Lines, CSV or a table.

use std::borrow::Cow;
use std::io::{self, IsTerminal};

use anyhow::{Context, ensure};
use indexmap::{IndexMap, IndexSet};
use serde_json::value::RawValue;

use crate::{raw_csv, table, terminal};

/// As many columns as a spreadsheet has.
const MAX_COLUMNS: usize = 16_384;
/// A limit is needed because a table is laid out in memory.
const MAX_TABLE_CELLS: usize = 2_000_000;

#[derive(Clone, Copy, clap::ValueEnum)]
enum ResultFormat {
    /// One JSON value a line
    #[value(alias = "json")]
    Jsonl,
    /// For a spreadsheet: text that looks like a formula gets a leading apostrophe
    Csv,
    /// For Postgres's \copy: every value is unchanged, and null differs from empty text
    #[value(alias = "raw-csv")]
    CsvRaw,
    /// Aligned columns
    Table,
}

#[derive(clap::Args)]
pub struct RowFlags {
    /// How to print the result's rows
    #[arg(long, default_value = "jsonl")]
    format: ResultFormat,
    /// The same as --format jsonl
    #[arg(long, conflicts_with = "format")]
    json: bool,
}

impl RowFlags {
    pub fn print(&self, rows: &[impl AsRef<str>]) -> anyhow::Result<()> {
        match self.format {
            ResultFormat::Jsonl => terminal::write_stdout(|out| {
                rows.iter()
                    .try_for_each(|row| writeln!(out, "{}", terminal::escape_json(row.as_ref())))
            }),
            ResultFormat::Csv => {
                let sheet = Sheet::new(rows)?;
                terminal::write_stdout(|out| sheet.write_csv(out, io::stdout().is_terminal()))
            }
            ResultFormat::CsvRaw => {
                let sheet = Sheet::new(rows)?;
                // Checked first, so that a value that is refused leaves no part of the rows to load.
                sheet.raw_csv_lines().try_for_each(|line| line.map(drop))?;
                let to_terminal = io::stdout().is_terminal();
                terminal::write_stdout(|out| {
                    sheet.raw_csv_lines().flatten().try_for_each(|line| {
                        writeln!(
                            out,
                            "{}",
                            if to_terminal {
                                terminal::escape_text(&line)
                            } else {
                                Cow::from(&line)
                            }
                        )
                    })
                })
            }
            ResultFormat::Table => {
                let sheet = Sheet::new(rows)?;
                ensure!(
                    sheet.rows.len() * sheet.width <= MAX_TABLE_CELLS,
                    "a table holds at most {MAX_TABLE_CELLS} cells; use --format csv or jsonl"
                );
                let lines = sheet.lines().map(|line| line.map(Cow::into_owned).collect());
                table::print(&sheet.header, lines)
            }
        }
    }
}

/// Rows laid out in columns: by key if all are objects, by position if all are arrays, else whole.
struct Sheet<'a> {
    /// Empty unless the rows are objects.
    header: Vec<String>,
    width: usize,
    /// Each cell with its column. They stay JSON text, so that no number loses a digit.
    rows: Vec<Vec<(usize, &'a RawValue)>>,
}

impl<'a> Sheet<'a> {
    fn new(rows: &'a [impl AsRef<str>]) -> anyhow::Result<Self> {
        let all_start_with = |c| rows.iter().all(|row| row.as_ref().trim_start().starts_with(c));
        let (objects, arrays) = (all_start_with('{'), all_start_with('['));
        let mut keys = IndexSet::new();
        let mut cells_of = |row: &'a str| -> serde_json::Result<Vec<_>> {
            Ok(if objects {
                let fields: IndexMap<String, &RawValue> = serde_json::from_str(row)?;
                fields.into_iter().map(|(key, cell)| (keys.insert_full(key).0, cell)).collect()
            } else if arrays {
                serde_json::from_str::<Vec<&RawValue>>(row)?.into_iter().enumerate().collect()
            } else {
                vec![(0, serde_json::from_str(row)?)]
            })
        };
        let rows = rows.iter().map(|row| cells_of(row.as_ref())).collect::<Result<Vec<_>, _>>();
        let rows = rows.context("a row cannot be put in columns; use --format jsonl")?;
        let width = rows.iter().flatten().map(|(column, _)| column + 1).max().unwrap_or(1);
        ensure!(
            width <= MAX_COLUMNS,
            "the rows make {width} columns, and at most {MAX_COLUMNS} fit; use --format jsonl"
        );
        Ok(Self { header: keys.into_iter().collect(), width, rows })
    }

    fn lines(&self) -> impl Iterator<Item = impl Iterator<Item = Cow<'a, str>>> {
        self.rows.iter().map(|cells| {
            let mut line = vec![Cow::Borrowed(""); self.width];
            for &(column, cell) in cells {
                line[column] = match cell.get() {
                    "null" => continue,
                    json => serde_json::from_str(json).map_or(Cow::Borrowed(json), Cow::Owned),
                };
            }
            line.into_iter()
        })
    }

    fn raw_csv_lines(&self) -> impl Iterator<Item = anyhow::Result<String>> {
        let header = (!self.header.is_empty()).then(|| {
            let names = self.header.iter().map(|name| raw_csv::quoted(name));
            Ok(names.collect::<Result<Vec<_>, _>>().context("a column's name")?.join(","))
        });
        let rows = (1..).zip(&self.rows).map(|(row, cells)| {
            let mut line = vec![String::new(); self.width];
            for &(column, cell) in cells {
                let place = || format!("row {row}, column {}", column + 1);
                line[column] = raw_csv::field(cell).with_context(place)?;
            }
            Ok(line.join(","))
        });
        header.into_iter().chain(rows)
    }

    fn write_csv(&self, out: &mut dyn io::Write, to_terminal: bool) -> io::Result<()> {
        let mut csv = csv::Writer::from_writer(out);
        let field = |cell: Cow<str>| {
            let cell =
                if to_terminal { terminal::escape_text(&cell) } else { Cow::Borrowed(&*cell) };
            format!("{}{cell}", if is_formula(&cell) { "'" } else { "" })
        };
        let header = self.header.iter().map(|name| field(name.into())).collect::<Vec<_>>();
        let lines = self.lines().map(|line| line.map(field).collect());
        for line in [header].into_iter().filter(|header| !header.is_empty()).chain(lines) {
            // The I/O error is unwrapped, so that the caller can recognise a closed pipe.
            csv.write_record(line).map_err(|error| match error.into_kind() {
                csv::ErrorKind::Io(error) => error,
                other => io::Error::other(format!("{other:?}")),
            })?;
        }
        csv.flush()
    }
}

/// Whether a spreadsheet would evaluate the cell. A negative number is only a number.
fn is_formula(cell: &str) -> bool {
    cell.trim_start().starts_with(['=', '+', '-', '@']) && !cell.parse().is_ok_and(f64::is_finite)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn csv(rows: &[&str]) -> String {
        let mut out = Vec::new();
        Sheet::new(rows).unwrap().write_csv(&mut out, false).unwrap();
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn objects_get_a_column_for_every_key_of_any_row() {
        let rows = [r#"{"b":1,"a":"x,\"y\""}"#, r#"{"c":[1,2],"b":null}"#];
        assert_eq!(csv(&rows), "b,a,c\n1,\"x,\"\"y\"\"\",\n,,\"[1,2]\"\n");
    }

    #[test]
    fn arrays_go_by_position_and_mixed_rows_stay_whole() {
        assert_eq!(csv(&[r#"["a",1]"#, r#"["b"]"#]), "a,1\nb,\n");
        assert_eq!(csv(&["[1]", r#""a""#, "2"]), "[1]\na\n2\n");
        assert_eq!(csv(&[]), "");
    }

    #[test]
    fn formulas_stay_text_and_numbers_stay_numbers() {
        let rows = [r#"{"=k":"=1+1","b":-5,"c":"-5.5","d":" @x","e":"-1+2","f":"\t+inf"}"#];
        assert_eq!(csv(&rows), "'=k,b,c,d,e,f\n'=1+1,-5,-5.5,' @x,'-1+2,'\t+inf\n");
    }

    #[test]
    fn numbers_keep_every_digit() {
        assert_eq!(csv(&[&format!("[{},1.10]", u128::MAX)]), format!("{},1.10\n", u128::MAX));
    }

    #[test]
    fn too_many_columns_are_refused() {
        let rows: Vec<String> = (0..=MAX_COLUMNS).map(|key| format!(r#"{{"{key}":0}}"#)).collect();
        assert!(Sheet::new(&rows).err().unwrap().to_string().contains("16385 columns"));
    }
}
