//! wisk on real cluster managers, and the files in deploy/. `make test-deploy` runs these.

mod compose;
mod kubernetes;
mod nomad;
