//! `make chaos`: the trials behind docs/guarantees.md. Each prints its figures.

mod partition;
mod reaction;
mod replacement;
mod saves;
mod schedules;
mod slow_store;
mod storm;
