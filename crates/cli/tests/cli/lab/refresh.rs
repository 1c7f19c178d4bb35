//! `scripts/refresh-results`, on pages of its own.

use std::{fs, process::Command};

use super::{Desk, Ended, FULMAR, lacks};

fn project(results: &str) -> Desk {
    let desk = Desk::new();
    for folder in ["scripts", "docs"] {
        fs::create_dir(desk.path().join(folder)).unwrap();
    }
    desk.write("scripts/refresh-results", include_str!("../../../../../scripts/refresh-results"));
    desk.write("docs/results.md", results);
    desk.write("README.md", "Above\n\n| Network | Old |\n|---|---|\n| old | 1 |\n\nBelow\n");
    desk
}

fn refresh(desk: &Desk, text: &str) -> Ended {
    let mut bash = Command::new("bash");
    bash.args(["scripts/refresh-results", text]).env("FULMAR", FULMAR).current_dir(desk.path());
    bash.output().unwrap().into()
}

#[test]
fn a_refresh_rewrites_its_block_and_the_readme_table_and_nothing_else() {
    if lacks("flock") {
        return;
    }
    let command = "`fulmar bench gallery --sim --trials 1 --only radio-lte --only true-4g`\n";
    let rest = "<!-- end -->\nProse\n`fulmar bench feed`\nkept\n<!-- end -->\n";
    let desk = project(&format!("{command}stale\n{rest}"));
    let ended = refresh(&desk, "gallery");
    assert_eq!(ended.code, Some(0), "{}", ended.err);
    let page = desk.read("docs/results.md");
    let block = page.strip_prefix(command).and_then(|page| page.strip_suffix(rest)).unwrap();
    assert!(block.contains("| radio-lte |") && !block.contains("stale"), "{block}");
    assert_eq!(block.matches("| Network").count(), 1, "{block}");

    let readme = desk.read("README.md");
    let table = readme.strip_prefix("Above\n\n").and_then(|text| text.strip_suffix("\n\nBelow\n"));
    let rows: Vec<_> = table.unwrap().lines().skip(2).collect();
    assert!(rows.len() == 4 && rows[0].starts_with("| radio-lte, 60 ms | 0% |"), "{readme}");
    assert!(rows[3].starts_with("| true-4g, 123 ms | 20% | 3.23 | **"), "{readme}");
    assert!(rows[3].contains("(Stock QUIC)") && rows[3].ends_with("% less time |"), "{readme}");
}

#[test]
fn a_block_may_ask_for_another_table_or_for_none() {
    if lacks("flock") {
        return;
    }
    for (choice, titles) in [("table 2", vec!["Time / floor: median"]), ("no table", vec![])] {
        let command = "`fulmar bench feed --sim --trials 1 --network true-4g --loss 0%`";
        let desk = project(&format!("{command}\n<!-- end: {choice} -->\n"));
        assert_eq!(refresh(&desk, "feed").code, Some(0));
        let page = desk.read("docs/results.md");
        let found = page.lines().filter(|line| line.starts_with(char::is_alphabetic));
        assert!(page.contains("> Took") && found.eq(titles), "{page}");
    }
}

#[test]
fn a_block_with_no_end_or_a_text_that_picks_nothing_is_refused() {
    let feed = "`fulmar bench feed`\n<!-- end -->\n";
    for (page, text, why) in [
        (
            format!("\n`fulmar bench rush`\nProse\n{feed}"),
            "rush",
            "results.md:2: this block has no",
        ),
        (feed.to_owned(), "rush", "contains 'rush'"),
    ] {
        let desk = project(&page);
        let ended = refresh(&desk, text);
        assert!(ended.code == Some(2) && ended.err.contains(why), "{}", ended.err);
        assert_eq!(desk.read("docs/results.md"), page);
    }
}
