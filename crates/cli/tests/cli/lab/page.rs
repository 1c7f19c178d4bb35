//! The report page, in a browser.

use std::process::Command;

use super::{Desk, Ended, lacks};

const HOSTILE: &str = r#"version = 1
title = "</title><script>alert(1)</script>"
trials = 2
request = "2"
loss = ["0%", "1.5%", "5%", "10%", "15%", "20%"]
network = [{ like = "lte", name = "<img src=x>" }, { like = "cable", name = "=1+1|\u001b[2J" }]
workload = [{ requests = { count = 2, size = "25KB" } }]
contender = [{ name = "\"><img src=y>", controller = "cubic" }, { name = "a&amp;b" }]
"#;

/// Loads the report in frames as wide as two phones, and writes down what it finds in each.
const INSPECTOR: &str = r#"<script>
function inspect(frame) {
  const page = frame.contentDocument, root = page.documentElement;
  const all = (selector, within = page) => [...within.querySelectorAll(selector)];
  all('details').forEach(details => details.open = true);
  const box = element => element.getBoundingClientRect();
  const spills = text => { const [t, s] = [text, text.ownerSVGElement].map(box);
    return t.left < s.left - 1 || t.right > s.right + 1 || t.top < s.top - 1 || t.bottom > s.bottom + 1; };
  const meet = (a, b) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1
    && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 4;
  const overlaps = svg => all('text', svg).map(box).some((a, n, boxes) => boxes.slice(n + 1).some(b => meet(a, b)));
  const charts = selector => all(`svg[aria-label${selector}]`);
  document.body.append([
    'at ' + frame.width,
    'sideways ' + (root.scrollWidth > root.clientWidth),
    'foreign ' + all('script, img, link, [src], [href]').length,
    'clipped ' + all('svg text').filter(spills).length,
    'overlapping ' + all('svg').filter(overlaps).length,
    'shrunk ' + all('svg').filter(svg => svg.getScreenCTM().a < 0.85).length,
    'verdict in view ' + (box(page.querySelector('.finding')).bottom < frame.height),
    'named ' + page.body.textContent.includes('with a&amp;b'),
    'waterfalls ' + charts('^="Requests of"').length,
    'without spread ' + charts('*=" against loss:"').filter(svg => !svg.querySelector('.spread')).length,
    ...all('h2').map(heading => heading.textContent),
  ].join('; ') + '\n');
}
</script>
<iframe src="fulmar-results/report.html" width="360" height="640" onload="inspect(this)"></iframe>
<iframe src="fulmar-results/report.html" width="390" height="640" onload="inspect(this)"></iframe>"#;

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
    let expected = "sideways false; foreign 0; clipped 0; overlapping 0; shrunk 0; verdict in view true; \
        named true; waterfalls 8; without spread 0; Against each peer; Network by network; \
        Time to the named request against loss; Every trial; Requests; RTT × loss; Data cost; \
        Why packets were lost; One trial; Figures; Links; About this run";
    for width in [360, 390] {
        assert!(out.contains(&format!("at {width}; {expected}")), "{out}{err}");
    }
}
