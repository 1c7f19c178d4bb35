//! `curl` and `fulmar get`, sending a case's request.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use super::case::Case;
use super::message::Message;
use crate::edge::harness::Site;

/// Gives the status and the body. Neither program shows more in the same form, so the rest is
/// taken as it was sent.
pub(super) fn run(
    site: &Site,
    program: &str,
    base: &str,
    case: &Case,
    run: &str,
    limit: Duration,
) -> Result<Message, String> {
    let folder = run.replace([' ', '>'], "-");
    site.write(&format!("{folder}/up"), &case.request.body);
    let (method, target) = case.request.start.split_once(' ').unwrap();
    let mut command = match (program, method) {
        ("get", _) => site.fulmar(&format!("get --json --output-dir {folder}/out -X {method}")),
        (_, "HEAD") => site.command(program, "-sSg -w %{http_code} -I -o /dev/null"),
        _ => site.command(program, &format!("-sSg -w %{{http_code}} --path-as-is -H Expect: --create-dirs -o {folder}/out/body -X {method}")),
    };
    command.args(["--cacert", "cert.pem", "--max-time", &limit.as_secs().to_string()]);
    for (name, value) in case.request.fields.iter().chain([&("x-case".into(), run.into())]) {
        let separator: &[u8] = if value.is_empty() { b";" } else { b": " };
        command.arg("-H").arg(OsStr::from_bytes(&[name.as_bytes(), separator, value].concat()));
    }
    if !case.request.body.is_empty() {
        command.args(["--data-binary", &format!("@{folder}/up")]);
    }
    let output = command.arg(format!("{base}{target}")).output().unwrap();
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).trim().into());
    }
    let printed: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    let file =
        std::fs::read_dir(site.path(&format!("{folder}/out"))).ok().and_then(|mut it| it.next());
    let body = file.map(|file| std::fs::read(file.unwrap().path()).unwrap()).unwrap_or_default();
    Ok(Message {
        start: printed.get("status").unwrap_or(&printed).to_string(),
        body,
        ..case.response.clone()
    })
}
