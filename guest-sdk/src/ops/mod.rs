//! Transformations: each describes a new RDD.

mod map;
