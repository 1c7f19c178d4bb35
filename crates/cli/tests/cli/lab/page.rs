//! The report page, in a browser.

use std::process::Command;

use super::{Desk, Ended, lacks};

const HOSTILE: &str = r#"version = 1
title = "</title><script>alert(1)</script>"
trials = 2
loss = ["0%", "1.5%", "5%", "10%", "15%", "20%"]
network = [{ like = "lte", name = "<img src=x>" }, { like = "cable", name = "=1+1|\u001b[2J" }]
workload = [{ requests = { size = "50KB" } }]
contender = [{ name = "\"><img src=y>", controller = "cubic" }, { name = "a&amp;b" }]
"#;

/// Loads the report in a frame as wide as a small phone, and writes down what it finds there.
const INSPECTOR: &str = r#"<iframe src="fulmar-results/report.html" width="360" height="640" onload="
  const page = this.contentDocument, root = page.documentElement;
  const spills = text => { const [t, s] = [text, text.ownerSVGElement].map(e => e.getBoundingClientRect());
    return t.left < s.left - 1 || t.right > s.right + 1 || t.top < s.top - 1 || t.bottom > s.bottom + 1; };
  document.body.textContent = [
    'sideways ' + (root.scrollWidth > root.clientWidth),
    'foreign ' + page.querySelectorAll('script, img, link, [src], [href]').length,
    'clipped ' + [...page.querySelectorAll('svg text')].filter(spills).length,
    'named ' + page.body.textContent.includes('a&amp;amp;b took'),
    ...[...page.querySelectorAll('h2')].map(heading => heading.textContent),
  ].join('; ')"></iframe>"#;

#[test]
fn names_stay_text_in_the_terminal_and_in_csv() {
    let desk = Desk::new();
    desk.write("e.toml", HOSTILE);
    let ended = desk.run("bench e.toml --sim");
    assert!(
        ended.out.contains(r"| =1+1\|\u{1b}[2J |") && !ended.err.contains('\x1b'),
        "{}",
        ended.out
    );
    assert!(desk.read("fulmar-results/results.csv").contains("\n\"'=1+1|"));
}

#[test]
fn the_page_fits_a_phone_fetches_nothing_and_keeps_names_as_text() {
    if lacks("chromium") {
        return;
    }
    let desk = Desk::new();
    desk.write("e.toml", HOSTILE);
    desk.write("inspector.html", INSPECTOR);
    desk.succeed("bench e.toml --sim");
    let mut chromium = Command::new("chromium");
    chromium.args([
        "--headless",
        "--disable-gpu",
        "--disable-background-networking",
        "--host-resolver-rules=MAP * ~NOTFOUND",
    ]);
    // Its sandbox refuses to start as root.
    chromium.args(
        (std::os::unix::fs::MetadataExt::uid(&desk.path().metadata().unwrap()) == 0)
            .then_some("--no-sandbox"),
    );
    chromium
        .args(["--allow-file-access-from-files", "--dump-dom"])
        .arg(format!("--user-data-dir={}/profile", desk.path().display()));
    let Ended { out, err, .. } =
        chromium.arg(desk.path().join("inspector.html")).output().unwrap().into();
    let expected = "sideways false; foreign 0; clipped 0; named true; \
        Time against loss; Distributions; RTT × loss; Data cost; One trial; Figures; Links";
    assert!(out.contains(expected), "{out}{err}");
}
