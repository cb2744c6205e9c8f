//! The end-to-end tests, a module for each topic. They are one program so as to be linked once.

mod harness;
