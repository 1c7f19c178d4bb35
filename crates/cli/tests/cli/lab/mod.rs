//! `fulmar lab`, `bench`, `probe` and `report`.

mod bench;
#[cfg(target_os = "linux")]
mod gateway;
mod link;
mod page;
mod real;
mod refresh;
mod relay_probe;
mod replay;
mod report;
#[cfg(target_os = "linux")]
mod second;
mod verdict;

use std::{
    env, fs,
    path::Path,
    process::{Command, Output},
};

use serde_json::Value;
use tempfile::TempDir;

const FULMAR: &str = env!("CARGO_BIN_EXE_fulmar");

/// A folder that commands run in.
struct Desk(TempDir);

/// How a command ended.
struct Ended {
    code: Option<i32>,
    out: String,
    err: String,
}

impl From<Output> for Ended {
    fn from(output: Output) -> Self {
        let [out, err] = [output.stdout, output.stderr]
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Self { code: output.status.code(), out, err }
    }
}

impl Desk {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn path(&self) -> &Path {
        self.0.path()
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path().join(name), contents).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path().join(name)).unwrap()
    }

    fn results(&self) -> Value {
        serde_json::from_str(&self.read("fulmar-results/results.json")).unwrap()
    }

    /// Arguments are split at spaces.
    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(FULMAR);
        command.args(arguments.split_whitespace()).current_dir(self.path());
        command
    }

    fn run(&self, arguments: &str) -> Ended {
        self.command(arguments).output().unwrap().into()
    }

    /// The standard output of a command that must succeed.
    fn succeed(&self, arguments: &str) -> String {
        let ended = self.run(arguments);
        assert_eq!(ended.code, Some(0), "{}{}", ended.out, ended.err);
        ended.out
    }

    /// What a bench that must succeed found, which is the first thing that it says.
    fn finding(&self, arguments: &str) -> String {
        let ended = self.run(arguments);
        assert_eq!(ended.code, Some(0), "{}{}", ended.out, ended.err);
        ended.err.lines().next().unwrap_or_default().to_owned()
    }

    /// The one line with which a wrong call is refused.
    fn refuse(&self, arguments: &str) -> String {
        let ended = self.run(arguments);
        assert_eq!(
            (ended.code, ended.err.lines().count(), &*ended.out),
            (Some(2), 1, ""),
            "{}",
            ended.err
        );
        ended.err
    }
}

/// Says that the running test is skipped, or fails it under CI.
fn skip(why: &str) -> bool {
    let thread = std::thread::current();
    let message = format!("skipped {}: {why}", thread.name().unwrap_or_default());
    assert!(env::var_os("CI").is_none(), "{message}");
    println!("{message}");
    true
}

fn lacks(tool: &str) -> bool {
    let found = env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .any(|folder| folder.join(tool).is_file());
    !found && skip(&format!("{tool} is not installed"))
}

fn lacks_live_link() -> bool {
    let ended = Desk::new().run("lab run -- true");
    ended.err.contains("no live link here") && skip(ended.err.trim())
}

fn signal(child: &std::process::Child, name: &str) {
    let status = Command::new("sh").args(["-c", &format!("kill -{name} {}", child.id())]).status();
    assert!(status.unwrap().success());
}
