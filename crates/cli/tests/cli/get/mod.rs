//! `fulmar get`, against the edge.

mod bad_input;
mod fetching;
mod relaying;
mod routing;

use std::process::Output;

use serde_json::Value;

use crate::edge::harness::{Edge, Site};

/// `{}` in `words` stands for the edge's `https://` address.
fn command(site: &Site, edge: &Edge, words: &str) -> std::process::Command {
    let words = words.replace("{}", &format!("https://{}", edge.address));
    site.fulmar(&format!("get --cacert cert.pem {words}"))
}

fn get(site: &Site, edge: &Edge, words: &str) -> Output {
    command(site, edge, words).output().unwrap()
}

fn lines(output: &Output) -> Vec<Value> {
    serde_json::Deserializer::from_slice(&output.stdout).into_iter().map(Result::unwrap).collect()
}

/// One field of every `--json` line, from a run that succeeded.
fn column(output: &Output, field: &str) -> Vec<Value> {
    assert!(output.status.success(), "{output:?}");
    lines(output).iter().map(|line| line[field].clone()).collect()
}

#[track_caller]
fn assert_complaint(output: &Output, status: i32, words: &str) {
    let said = String::from_utf8_lossy(&output.stderr);
    assert_eq!((output.status.code(), said.lines().count()), (Some(status), 1), "{said}");
    assert!(said.contains(words), "{said:?} lacks {words:?}");
}
