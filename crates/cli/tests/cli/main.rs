//! The `fulmar` command, run as users run it.

mod comparison;
mod edge;
mod first_release;
mod get;
mod lab;
