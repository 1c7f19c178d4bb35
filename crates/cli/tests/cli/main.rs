//! The `fulmar` command, run as users run it.

mod comparison;
mod edge;
mod get;
mod lab;
