use std::fs;
use std::process::Stdio;

use super::{assert_complaint, column, command, get, lines};
use crate::edge::harness::{Process, Site, eventually, output, pattern};
use crate::edge::origin::Origin;

const PROTOCOLS: [(&str, &str); 2] = [("--http3-only", "h3"), ("--http2", "h2")];

#[test]
fn bodies_reach_standard_output_in_the_order_of_their_urls() {
    let site = Site::new();
    let edge = site.edge("--root www");
    let expected = [&pattern(300_000)[..], b"home"].concat().repeat(3);
    for flags in ["", "--http3", "--http3-only --parallel 4", "--http2 --parallel 16"] {
        let words = format!("{flags} {}", "{}/a.bin {}/ ".repeat(3));
        assert!(output(&mut command(&site, &edge, &words)) == expected, "{flags}");
    }
}

#[test]
fn a_json_line_describes_each_url_and_any_status_is_success() {
    let site = Site::new();
    let edge = site.edge("--root www");
    for (flag, protocol) in PROTOCOLS {
        let run = get(&site, &edge, &format!("{flag} --json {{}}/a.bin {{}}/missing"));
        assert_eq!(
            (column(&run, "status"), column(&run, "protocol")),
            (vec![200.into(), 404.into()], vec![protocol.into(); 2])
        );
        let [first, second] = &lines(&run)[..] else { panic!("{run:?}") };
        assert!(
            first["url"] == format!("https://{}/a.bin", edge.address) && first["bytes"] == 300_000
        );
        let times = [&first["start_ms"], &first["end_ms"], &second["start_ms"], &second["end_ms"]];
        assert!(times.map(|time| time.as_f64().unwrap()).is_sorted() && run.stderr.is_empty());
    }
}

#[test]
fn files_are_named_by_the_last_segment_and_stay_in_their_folder() {
    let site = Site::new();
    let edge = site.edge("--root www");
    site.write("out/a.bin", "older");
    output(&mut command(&site, &edge, "--output-dir out {}/a.bin?x=/y {}/ {}/..%2Fescape"));
    let mut names: Vec<_> =
        fs::read_dir(site.path("out")).unwrap().map(|e| e.unwrap().file_name()).collect();
    names.sort();
    assert_eq!(names, ["..%2Fescape", "a.bin", "index.html"]);
    assert!(fs::read(site.path("out/a.bin")).unwrap() == pattern(300_000));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_cut_body_fails_leaves_no_file_and_does_not_stop_the_other_urls() {
    let (site, origin) = (Site::new(), Origin::start(false).await);
    let edge = site.edge(&format!("--upstream {}", origin.url()));
    for (flag, protocol) in PROTOCOLS {
        let run = get(
            &site,
            &edge,
            &format!("{flag} --json --output-dir {protocol} {{}}/cut {{}}/whole"),
        );
        assert_complaint(&run, 1, "/cut: ");
        let [cut, whole] = &lines(&run)[..] else { panic!("{run:?}") };
        assert!(cut["error"].is_string() && cut.get("status").is_none() && whole["status"] == 200);
        assert_eq!(fs::read_dir(site.path(protocol)).unwrap().count(), 1);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_body_is_sent_from_text_a_file_or_standard_input() {
    let (site, origin) = (Site::new(), Origin::start(false).await);
    let edge = site.edge(&format!("--upstream {}", origin.url()));
    site.write("large", vec![7; (16 << 20) + 1]);
    for (flag, _) in PROTOCOLS {
        let send = |words| command(&site, &edge, &format!("{flag} --data-binary {words}"));
        assert_eq!(output(&mut send("a=1 {}/echo")), b"a=1");
        assert!(
            output(&mut send("@www/a.bin -X PUT {}/echo {}/echo")) == pattern(300_000).repeat(2)
        );
        let input = fs::File::open(site.path("www/a.bin")).unwrap();
        assert!(output(send("@- {}/echo").stdin(input)) == pattern(300_000));
        assert_eq!(output(&mut send("@large {}/sink")), b"16777217");
    }
    assert_eq!((origin.notes.count("POST /echo"), origin.notes.count("PUT /echo")), (4, 4));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn headers_are_added_emptied_and_removed_as_in_curl() {
    let (site, origin) = (Site::new(), Origin::start(false).await);
    let edge = site.edge(&format!("--upstream {}", origin.url()));
    let words = "--http3-only -H X-A:1 -H x-a:2 -H X-Empty; -H User-Agent: {}/é";
    let seen = String::from_utf8(output(&mut command(&site, &edge, words))).unwrap();
    assert!(
        seen.starts_with("/%C3%A9 ")
            && seen.contains("x-a: 1\nx-a: 2\n")
            && seen.contains("x-empty: \n"),
        "{seen}"
    );
    assert!(!seen.contains("user-agent") && !seen.contains("accept-encoding"), "{seen}");
}

#[test]
fn a_redirect_is_followed_only_on_request() {
    let site = Site::new();
    let edge = site.edge("--root www");
    site.write("www/folder/index.html", "inside");
    assert_eq!(
        column(&get(&site, &edge, "--json {}/folder"), "status")[0].as_u64().unwrap() / 100,
        3
    );
    assert_eq!(output(&mut command(&site, &edge, "-L {}/folder")), b"inside");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_time_limit_a_signal_and_a_closed_pipe_each_end_it_with_one_line() {
    let (site, origin) = (Site::new(), Origin::start(false).await);
    let edge = site.edge(&format!("--upstream {}", origin.url()));
    assert_complaint(&get(&site, &edge, "--max-time 0.3 {}/hang"), 1, "timed out after 0.3 s");

    let spawn = |words| {
        command(&site, &edge, words).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    };
    let mut piped = spawn("{}/endless");
    drop(piped.stdout.take());
    assert_complaint(&piped.wait_with_output().unwrap(), 1, "cannot write to standard output");

    let mut writing = Process(spawn("--output-dir out {}/endless"));
    let files = || fs::read_dir(site.path("out")).map_or(0, Iterator::count);
    eventually("a draft appears", || files() == 1);
    output(site.command("sh", "-c").arg(format!("kill -INT {}", writing.0.id())));
    assert_eq!((writing.exit().code(), files()), (Some(1), 0));
}
