//! `fulmar report`.

use std::fmt::Write;

use serde_json::{Value, json};

use super::Desk;

/// Each of 400 installs makes 10 requests. On cellular the HTTP/3 arm takes half the time; on Wi-Fi
/// the arms are equal, and a tenth of HTTP/3's requests fall back.
fn records() -> String {
    let mut lines = String::new();
    for request in 0..4000u32 {
        let install = request / 10;
        let (http3, cellular) = (install % 2 == 1, install % 4 > 1);
        let fallback = http3 && !cellular && request % 10 == 0;
        let usual = f64::from(300 + install / 4 * 3 + request % 10);
        let record = json!({
            "format": 1,
            "time_ms": 3_600_000 * (23 + request % 2),
            "install_id": format!("{install:032x}"),
            "arm": if http3 { "http3" } else { "tcp" },
            "network": if cellular { "cellular" } else { "wifi" },
            "host": "a.example",
            "tags": { "region": if install < 6 { "rare\u{1b}" } else { "common" } },
            "protocol": if http3 && !fallback { "h3" } else { "h2" },
            "why": if fallback { "fallback" } else { "policy" },
            "error": (request % 10 == 9 && !http3).then_some("timeout"),
            "last_byte_ms": if http3 && cellular { usual / 2.0 } else { usual },
        });
        writeln!(lines, "{record}").unwrap();
    }
    lines
}

#[test]
fn a_gain_is_found_where_it_was_planted_and_nowhere_else() {
    let desk = Desk::new();
    desk.write("r.jsonl", records());
    let report: Value =
        serde_json::from_str(&desk.succeed("report r.jsonl --json --utc-offset -2")).unwrap();
    let group = |value: &str| {
        report["comparisons"]
            .as_array()
            .unwrap()
            .iter()
            .find(|group| group["value"] == value)
            .unwrap()
    };
    let interval = |value| {
        serde_json::from_value::<Option<[f64; 2]>>(
            group(value)["times"][0]["reduction"]["interval"].clone(),
        )
        .unwrap()
    };
    assert!(
        matches!(interval("cellular"), Some([40.0..50.0, 50.0..60.0])),
        "{}",
        group("cellular")
    );
    assert!(matches!(interval("wifi"), Some([-10.0..0.0, 0.0..10.0])), "{}", group("wifi"));
    assert_eq!(interval("rare\u{1b}"), None);
    assert_eq!(
        (&group("wifi")["fallback_rate"], &group("wifi")["error_rate"]),
        (&json!([0.0, 10.0]), &json!([10.0, 0.0]))
    );
    assert_eq!(group("22")["requests"], json!([1000, 1000]));

    let text = desk.succeed("report r.jsonl");
    assert!(text.starts_with("http3 is 24.9% faster than tcp at the mean"), "{text}");
    assert!(
        text.contains("It fails less often")
            && text.contains("Too few installs to tell in 1 of 2 values of region"),
        "{text}"
    );
}

#[test]
fn a_cut_last_line_is_counted_and_how_a_file_was_saved_changes_nothing() {
    let desk = Desk::new();
    desk.write("clean.jsonl", records());
    desk.write(
        "cut.jsonl",
        format!("\u{feff}{}{}", records().replace('\n', "\r\n\r\n"), &records()[..70]),
    );
    let (clean, cut) = (desk.succeed("report clean.jsonl"), desk.succeed("report cut.jsonl"));
    assert_eq!(
        cut,
        clean.replace(
            "Lines skipped: 0.",
            "Lines skipped: 1 (the first: cut.jsonl: line 8001: cut short)."
        )
    );
}

#[test]
fn it_says_when_the_data_cannot_tell_or_is_not_records() {
    let desk = Desk::new();
    let head = |lines| records().lines().take(lines).collect::<Vec<_>>().join("\n");
    desk.write("few.jsonl", head(100));
    desk.write("one-arm.jsonl", head(10));
    desk.write("other.csv", "time,arm\n1,tcp\n");
    desk.write("newer.jsonl", "\n{\"format\": 2}\n");
    assert!(desk.succeed("report few.jsonl").starts_with("The data can't tell http3 from tcp"));
    assert!(
        desk.succeed("report one-arm.jsonl")
            .starts_with("The data can't tell: every record is in one arm")
    );
    assert!(desk.refuse("report other.csv").contains("other.csv: line 1: not a request record"));
    assert!(
        desk.refuse("report newer.jsonl")
            .contains("newer.jsonl: line 2: this fulmar reads records of format 1, not 2")
    );
    assert!(
        desk.refuse("report few.jsonl --by regoin")
            .contains("no record has a tag called \"regoin\"")
    );
}
