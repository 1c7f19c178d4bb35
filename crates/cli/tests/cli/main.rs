//! The `fulmar` command, run as users run it.

mod edge;
mod get;
mod lab;
