//! The `fulmar` command, run as users run it.

mod lab;
