//! Tables whose columns the job does not know, with every value as Parquet stores it.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use serde::de::{self, DeserializeOwned};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use wisk_abi::FaultCode;
use wisk_abi::data::{
    Annotation, Column, DataType, InputFile, MessagePackReader, Selection, Split, find_column, hive,
};

use super::footer;
use super::nested::ColumnNode;
use super::stream::ColumnBatchStream;
use crate::io::convert::{ConversionRules, FolderValues};
use crate::io::scan::SplitReader;
use crate::io::splits::Splitting;
use crate::io::{Reader, Saved, Writer};
use crate::{Error, Rdd, Result};

/// The MessagePack markers of a null, and of an array with a 32-bit length.
const NULL: u8 = 0xc0;
const ARRAY: u8 = 0xdd;

/// What [`Reader::parquet_table`] gives.
#[non_exhaustive]
pub struct Table {
    /// The columns of all the files, and the keys of their folders.
    pub schema: Schema,
    /// In the order of the files.
    pub rows: Rdd<Record>,
    /// The size of the files together.
    pub bytes: u64,
}

/// A [`Table`]'s columns with their Parquet types.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Schema {
    columns: Vec<Column>,
    /// The keys of the `key=value` folders below the path that was read, outermost first.
    keys: Vec<String>,
}

/// A [`Table`]'s row. Only its [`Schema`] gives it a meaning.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Record {
    values: EncodedRow,
    folders: Arc<[Option<String>]>,
}

/// A MessagePack array with a value for each of the schema's columns.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct EncodedRow(Vec<u8>);

impl Schema {
    /// Each column's name with its type, such as `DECIMAL(18,2)`.
    pub fn columns(&self) -> impl Iterator<Item = (&str, String)> {
        self.columns.iter().map(|column| (column.name.as_str(), column.data_type.to_string()))
    }

    /// One column of a row, or one folder's value, converted as for a struct's field.
    pub fn get<T: DeserializeOwned>(&self, record: &Record, column: &str) -> Result<T> {
        let names: Vec<&String> =
            self.columns.iter().map(|it| &it.name).chain(&self.keys).collect();
        let index = names
            .iter()
            .position(|name| *name == column)
            .or(find_column(column, &names).unwrap_or(None));
        let index = index.ok_or_else(|| {
            Error::invalid(format!("there is no column `{column}`; the table has {names:?}"))
        })?;
        let rules = ConversionRules { has_binary: true, ..ConversionRules::default() };
        let value = match self.columns.get(index) {
            Some(column) => {
                let value = values(&record.values.0)?.get(index).copied().unwrap_or(&[NULL]);
                let (wanted, _) = crate::io::trace::for_reading::<T>();
                let node = ColumnNode::new(&column.data_type, &wanted).map_err(Error::invalid)?;
                node.read(value, &rules, PhantomData)
            }
            None => {
                let text = record.folders.get(index - self.columns.len()).cloned().flatten();
                T::deserialize(FolderValues::new(vec![(column.to_owned(), text)], &rules).value(0))
            }
        };
        value.map_err(|error| {
            Error::new(FaultCode::BadRecord, format!("column `{column}`: {error}"))
        })
    }

    /// Adds the columns of another file. A column that some file lacks is null in that file's rows.
    fn merge(&mut self, other: &Self) -> Result<(), String> {
        if self.keys != other.keys {
            return Err(format!(
                "its folders have the keys {:?}, and earlier ones {:?}",
                other.keys, self.keys
            ));
        }
        let is_null =
            |data_type: &DataType| matches!(data_type, DataType::Annotated(Annotation::Null, _));
        for own in &mut self.columns {
            own.data_type = match other.columns.iter().find(|column| column.name == own.name) {
                Some(column) if column.data_type == own.data_type => continue,
                Some(column) if is_null(&own.data_type) => column.data_type.nullable(),
                Some(Column { data_type, .. })
                    if !is_null(data_type) && data_type.nullable() != own.data_type.nullable() =>
                {
                    return Err(format!(
                        "its column `{}` is {data_type}, and earlier files' is {}",
                        own.name, own.data_type
                    ));
                }
                _ => own.data_type.nullable(),
            }
            .clone();
        }
        for Column { name, data_type } in &other.columns {
            if self.columns.iter().all(|own| own.name != *name) {
                self.columns
                    .push(Column { name: name.clone(), data_type: data_type.nullable().clone() });
            }
        }
        Ok(())
    }
}

fn values(row: &[u8]) -> Result<Vec<&[u8]>> {
    let (mut tokens, mut values) = (MessagePackReader(row), Vec::new());
    tokens.next()?;
    while !tokens.0.is_empty() {
        values.push(tokens.skip()?);
    }
    Ok(values)
}

fn encode<'a>(values: impl ExactSizeIterator<Item = Option<&'a [u8]>>) -> Vec<u8> {
    let mut row = vec![ARRAY];
    row.extend((values.len() as u32).to_be_bytes());
    values.for_each(|value| row.extend_from_slice(value.unwrap_or(&[NULL])));
    row
}

/// A file's `key=value` folders, without those that the job's own path names.
fn folders_below(pattern: &str, file: &str) -> (Vec<String>, Vec<Option<String>>) {
    let is_list = pattern.contains(',') && !file.starts_with(pattern);
    let named = hive::folder_values(&format!("{pattern}/"));
    hive::folder_values(file)
        .into_iter()
        .filter(|folder| is_list || !named.contains(folder))
        .unzip()
}

impl Reader {
    /// A Parquet table of any schema, to be saved with every type and value unchanged. It runs an
    /// action that reads each file's footer.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// # let root = tempfile::tempdir()?;
    /// # wisk_sdk::testing::set_data_root(&root)?;
    /// let sc = Context::new();
    /// sc.parallelize([(1, "0.10"), (2, "7.25")], 2).map(|(id, price)| (id, price.to_owned()))
    ///     .save("prices").decimal("_2", 9, 2).parquet()?;
    /// let table = sc.read("prices").parquet_table()?;
    /// let schema = table.schema.clone();
    /// let later = table.rows.filter(move |row| schema.get::<i32>(row, "_1").is_ok_and(|id| id > 1));
    /// later.save("copy").parquet_as(&table.schema)?;
    /// assert_eq!(sc.parquet::<(i32, f64)>("copy").collect()?, [(2, 7.25)]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    #[inline]
    pub fn parquet_table(self) -> Result<Table> {
        let mut files = self.require_folder_filters_only(self.find_parquet()?)?;
        files.retain(|file| file.size > 0);
        let (schema, bytes) =
            (self.merged_schema(files.clone())?, files.iter().map(|file| file.size).sum());
        let columns = schema.columns.clone();
        let open = move |split: &Split, reader: &Reader| records(split, reader, &columns);
        let rows = self.scan("parquet", Ok(files), Splitting::Where(&|_| true), Box::new(open));
        Ok(Table { schema, rows, bytes })
    }

    #[track_caller]
    #[inline]
    fn merged_schema(&self, files: Vec<InputFile>) -> Result<Schema> {
        let open = crate::io::whole_files::one_record_per_file(|file, reader| {
            Ok(Schema {
                columns: footer::columns(file)?,
                keys: folders_below(&reader.path, &file.path).0,
            })
        });
        let reader = Reader::new(&self.path);
        let schemas = reader.scan("parquet_schemas", Ok(files), Splitting::Never, open);
        let schemas = schemas.run_action("read_schemas", |_, files| {
            let mut last = None;
            Ok(files
                .filter(move |(_, schema)| last.replace(schema.clone()).as_ref() != Some(schema)))
        })?;
        let no_files =
            || Error::new(FaultCode::NotFound, format!("`{}` has no Parquet files", self.path));
        let ((_, first), others) = schemas.split_first().ok_or_else(no_files)?;
        others.iter().try_fold(first.clone(), |mut merged, (path, schema)| {
            let conflict = |reason| {
                Error::new(
                    FaultCode::SchemaConflict,
                    format!("`{path}` does not fit the table: {reason}"),
                )
            };
            merged.merge(schema).map(|()| merged).map_err(conflict)
        })
    }
}

#[inline]
fn records(split: &Split, reader: &Reader, columns: &[Column]) -> Result<SplitReader<Record>> {
    let mut rows = ColumnBatchStream::open(
        split,
        Selection { all_as_message_pack: true, ..Selection::default() },
    )?;
    let folders: Arc<[_]> = folders_below(&reader.path, &split.file.path).1.into();
    let own = &rows.header.columns;
    let source = |column: &Column| own.iter().position(|own| own.name == column.name);
    let sources: Vec<Option<usize>> = columns.iter().map(source).collect();
    Ok(Box::new(move |_, records, _| {
        let Some((numbers, columns)) = rows.next()? else { return Ok(false) };
        records.extend(numbers.enumerate().map(|(row, _)| {
            let value = |index: usize| &columns[index].values[columns[index].range(row)];
            let values = encode(sources.iter().map(|source| source.map(value)));
            Record { values: EncodedRow(values), folders: Arc::clone(&folders) }
        }));
        Ok(true)
    }))
}

impl Writer<Record> {
    /// Saves a [`Table`]'s rows as Parquet with its `schema`, in the same `key=value` folders.
    #[track_caller]
    #[inline]
    pub fn parquet_as(self, schema: &Schema) -> Result<Saved> {
        let writer = schema.keys.iter().enumerate().fold(self, |writer, (index, key)| {
            writer.partition_by(key, move |record| record.folders.get(index).cloned().flatten())
        });
        writer.save_parquet(schema.columns.clone(), |record, frame| {
            frame.bytes.extend_from_slice(&record.values.0);
            Ok(())
        })
    }
}

impl Serialize for EncodedRow {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

impl<'de> Deserialize<'de> for EncodedRow {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct EncodedRowVisitor;

        impl de::Visitor<'_> for EncodedRowVisitor {
            type Value = EncodedRow;

            fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str("a row's bytes")
            }

            fn visit_bytes<E>(self, bytes: &[u8]) -> Result<EncodedRow, E> {
                Ok(EncodedRow(bytes.to_vec()))
            }
        }
        deserializer.deserialize_bytes(EncodedRowVisitor)
    }
}
