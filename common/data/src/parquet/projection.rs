//! Which of a file's leaves a guest's type needs.

use wisk_abi::data::{Column, DataType, find_column};

use crate::error::{Result, bad_file};
use crate::read::MeteredInput;

/// How many of the file's leaves a column of this type has.
pub(super) fn leaf_count(data_type: &DataType) -> usize {
    match data_type.stored() {
        DataType::List(item) => leaf_count(item),
        DataType::Map(key, value) => leaf_count(key) + leaf_count(value),
        DataType::Struct(fields) => fields.iter().map(|field| leaf_count(&field.data_type)).sum(),
        _ => 1,
    }
}

pub(super) struct Projection {
    /// The indices of the columns to read, rising.
    pub columns: Vec<usize>,
    pub leaves: Vec<usize>,
}

/// Selects the leaves to read, and removes the fields that are not read from the types in
/// `columns`.
pub(super) fn project(
    input: &MeteredInput,
    columns: &mut [Column],
    wanted: Option<&[Column]>,
) -> Result<Projection> {
    let mut walk = LeafSelector { input, next_leaf: 0, leaves: Vec::new() };
    let wanted = match wanted {
        Some(wanted) => walk.match_columns(columns, wanted)?,
        None => vec![Some(&DataType::Any); columns.len()],
    };
    walk.fields(columns, &wanted)?;
    let columns = (0..columns.len()).filter(|&index| wanted[index].is_some()).collect();
    Ok(Projection { columns, leaves: walk.leaves })
}

struct LeafSelector<'a> {
    input: &'a MeteredInput,
    next_leaf: usize,
    leaves: Vec<usize>,
}

impl LeafSelector<'_> {
    /// For each column, the type that it is wanted as. One that is wanted twice is read whole.
    fn match_columns<'w>(
        &self,
        columns: &[Column],
        wanted: &'w [Column],
    ) -> Result<Vec<Option<&'w DataType>>> {
        let names: Vec<&str> = columns.iter().map(|column| column.name.as_str()).collect();
        let mut types = vec![None; columns.len()];
        for Column { name, data_type } in wanted {
            self.input.meter.check()?;
            let found =
                find_column(name, &names).map_err(|why| bad_file(self.input.path(), why))?;
            if let Some(index) = found {
                types[index] =
                    Some(if types[index].is_some() { &DataType::Any } else { data_type });
            }
        }
        Ok(types)
    }

    fn fields(&mut self, columns: &mut [Column], wanted: &[Option<&DataType>]) -> Result<()> {
        for (column, wanted) in columns.iter_mut().zip(wanted) {
            match wanted {
                Some(wanted) => self.value(&mut column.data_type, wanted)?,
                None => self.next_leaf += leaf_count(&column.data_type),
            }
        }
        Ok(())
    }

    fn value(&mut self, data_type: &mut DataType, wanted: &DataType) -> Result<()> {
        match (data_type, wanted) {
            (DataType::Required(inner), _) => self.value(inner, wanted)?,
            (DataType::List(item), DataType::List(wanted)) => self.value(item, wanted)?,
            (DataType::Map(key, value), DataType::Map(_, wanted)) => {
                self.value(key, &DataType::Any)?;
                self.value(value, wanted)?;
            }
            (DataType::Struct(fields), DataType::Struct(wanted)) => {
                let mut wanted = self.match_columns(fields, wanted)?;
                // Only a leaf tells whether the struct around it is null.
                if wanted.iter().all(Option::is_none) {
                    wanted.fill(Some(&DataType::Any));
                }
                self.fields(fields, &wanted)?;
                let mut wanted = wanted.iter();
                fields.retain(|_| wanted.next().is_some_and(Option::is_some));
            }
            (whole, _) => {
                let first = self.next_leaf;
                self.next_leaf += leaf_count(whole);
                self.leaves.extend(first..self.next_leaf);
            }
        }
        Ok(())
    }
}
