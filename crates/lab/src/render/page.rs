//! `report.html`: one file, with no script and nothing to fetch.

use super::{
    Escaped, Table,
    charts::{self, Sweep},
    standing,
    svg::{Svg, WIDTH},
};
use crate::{
    measure::Measure,
    results::{CellResult, Mode, Results},
    units::Share,
};

pub(super) fn page(results: &Results) -> String {
    let (measure, sweep) = (results.headline(), Sweep::of(results));
    let chart = |measure: Measure| match sweep {
        Some(sweep) => {
            charts::legend(results, measure, WIDTH).finish("Key")
                + &panels(charts::lines(results, sweep, measure))
        }
        None => panels(charts::distributions(results, measure)),
    };
    let dots = "Each mark is one trial, and the upright line is their median.";
    let mut sections = Vec::new();
    match sweep {
        Some(sweep) => {
            let name = measure.label().split(',').next().unwrap_or_default();
            sections.push((format!("{name} against {}", sweep.name()), "Medians.", chart(measure)));
            let spread = panels(charts::distributions(results, measure));
            sections.push(("Distributions".into(), dots, spread));
        }
        None => sections.push(("Distributions".into(), dots, chart(measure))),
    }
    let explanation =
        "How many times as long the best of the other contenders took. Boxed cells are lost.";
    sections.push(("RTT × loss".into(), explanation, heat_maps(results)));
    if results.all_trials().any(|trial| trial.values.contains_key(&Measure::WireBytes)) {
        let explanation =
            "IP bytes sent for each byte of a body: headers, retransmissions, copies and repair.";
        sections.push(("Data cost".into(), explanation, chart(Measure::WireBytes)));
    }
    if let Some(timeline) = &results.timeline {
        let svg = charts::timeline(timeline)
            .finish(&format!("One trial's timeline: {}", timeline.subject));
        let explanation =
            "The first trial in the cell with the most loss. Taller strokes stand for more.";
        sections.push((
            "One trial".into(),
            explanation,
            format!("<div class=\"timeline\">{svg}</div>"),
        ));
    }
    let explanation = "A failed trial ranks last. No protocol with a one-round-trip handshake beats the floor from a cold start.";
    sections.push((
        "Figures".into(),
        explanation,
        results.tables().iter().map(Table::html).collect(),
    ));
    let explanation =
        "For context only: other people measured these, on other systems and real networks.";
    let published = results.published_table().map(|table| table.html()).unwrap_or_default();
    sections.push(("Published figures".into(), explanation, published));
    sections.push((
        "Links".into(),
        "Each direction is a drop-tail queue, then the rate, then loss, then half the RTT.",
        links(results),
    ));

    let section = |(heading, explanation, body): &(String, &str, String)| {
        format!("<h2>{heading}</h2>\n<p class=\"quiet\">{explanation}</p>\n{body}\n")
    };
    let sections: String =
        sections.iter().filter(|(_, _, body)| !body.is_empty()).map(section).collect();
    let notes: String =
        results.notes.iter().map(|note| format!("<li>{}</li>", Escaped(note))).collect();
    format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
         <title>{title}</title>\n<style>\n{css}</style>\n<main>\n<h1>{title}</h1>\n\
         <p class=\"finding\">{finding}</p>\n<p>{about}</p>\n\
         <ul class=\"quiet\"><li>{mode}, seed {seed}; {host}.</li>{notes}</ul>\n{sections}</main>\n</html>\n",
        title = Escaped(&results.title),
        css = include_str!("page.css"),
        finding = Escaped(&results.finding()),
        about = Escaped(&results.about),
        mode = if results.mode == Mode::Sim {
            "Simulated in virtual time"
        } else {
            "Live, with real sockets"
        },
        seed = results.seed,
        host = Escaped(&results.host),
    )
}

fn panels(panels: Vec<(String, Svg)>) -> String {
    let panels: String = panels.iter().map(|(description, svg)| svg.finish(description)).collect();
    format!("<div class=\"panels\">\n{panels}</div>")
}

/// A table for each workload, with a row for each network and RTT.
fn heat_maps(results: &Results) -> String {
    let measure = results.headline();
    if Sweep::of(results) != Some(Sweep::Loss)
        || results.contenders.len() < 2
        || !measure.less_is_better()
    {
        return String::new();
    }
    let shaded = |cell: &&CellResult| {
        let against = cell.against_best_peer(measure);
        let gain = against.cost().map_or(f64::NAN, f64::recip);
        let depth = if gain > 1.0 { (gain.log2() / 3.0).min(1.0) } else { 0.0 };
        let text = standing(against, f64::recip);
        let class = if gain < 0.995 { "n behind" } else { "n" };
        format!(
            "<td class=\"{class}\" style=\"background:hsl(203 75% {:.0}%)\">{text}</td>",
            97.0 - 42.0 * depth
        )
    };
    let mut html = String::new();
    let mut swept = Sweep::Loss.groups(results);
    swept.retain(|row| row.len() > 1);
    for rows in swept.chunk_by_mut(|a, b| a[0].workload == b[0].workload) {
        rows.sort_by(|a, b| a[0].rtt_ms.total_cmp(&b[0].rtt_ms));
        let losses: String = rows[0]
            .iter()
            .map(|cell| format!("<th class=\"n\">{}</th>", Share(cell.loss)))
            .collect();
        html += &format!(
            "<h3>{}</h3><div class=\"scroll\" tabindex=\"0\"><table class=\"heat\"><tr><td></td>{losses}</tr>\n",
            Escaped(&rows[0][0].workload)
        );
        for row in rows {
            let (rtt, network, cells) = (
                row[0].rtt(),
                Escaped(&row[0].network),
                row.iter().map(shaded).collect::<String>(),
            );
            html += &format!(
                "<tr><th>{rtt}<br><span class=\"quiet\">{network}</span></th>{cells}</tr>\n"
            );
        }
        html += "</table></div>";
    }
    html
}

fn links(results: &Results) -> String {
    let mut seen = std::collections::HashSet::new();
    let cells = results
        .cells
        .iter()
        .filter(|cell| !cell.settings.is_empty() && seen.insert((&cell.network, &cell.settings)));
    let items: String = cells
        .map(|cell| format!("<li>{}: {}</li>", Escaped(&cell.network), Escaped(&cell.settings)))
        .collect();
    if items.is_empty() {
        items
    } else {
        format!("<details><summary>Every link's settings</summary><ul>{items}</ul></details>")
    }
}
