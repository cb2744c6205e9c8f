//! wisk on real cluster managers, and the files in deploy/. `make test-deploy` runs these.

mod airflow;
mod buckets;
mod compose;
mod data_plane_stand_in;
mod hdfs;
mod kubernetes;
mod nightly_guide;
mod nomad;
mod repository;
mod yarn;
