//! Blocking operators: those that must read a whole partition before they produce a record, and so
//! may spill.

pub(crate) mod aggregate;
pub(crate) mod hash_table;
pub(crate) mod join;
pub(crate) mod memory;
mod prefix_sort;
pub(crate) mod sort;
