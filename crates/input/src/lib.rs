//! Reads what users give the lab, in flags and in files, and says where it is wrong.

#![forbid(unsafe_code)]

mod file;
pub mod units;

pub use file::{InputError, Source, read_text};
