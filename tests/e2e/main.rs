//! The end-to-end tests, a module for each topic. They are one program so as to be linked once.

mod cli;
mod data;
mod edge;
mod fleet;
mod harness;
mod launcher;
mod manual;
mod profile;
mod rdd;
mod releases;
mod sandbox;
mod service;
mod up;
mod web;
