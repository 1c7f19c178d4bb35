//! Charts of verdicts: a row for each, with its median and its interval.

use super::svg::{RIGHT, Scale, Style, Svg, cut};
use crate::{
    results::Measure,
    text::phrases::{amount, amount_unit, change, directions},
    verdict::{Call, Contrast},
};

const ROW: f64 = 40.0;

/// Those that are open are grey. An end that runs to a failure runs to the edge.
pub(super) fn intervals(heading: &str, measure: Measure, rows: &[(String, Contrast)]) -> Svg {
    let (top, bottom) = (24.0, 24.0 + ROW * rows.len() as f64);
    // Beyond this, one wild end would flatten every other row.
    let most = if measure.by_ratio() { 200.0 } else { f64::MAX };
    let shifts = rows.iter().flat_map(|(_, c)| c.interval.into_iter().flatten().chain([c.median]));
    let amounts = shifts.filter(|shift| shift.is_finite()).map(|s| amount(s, measure).min(most));
    let x = Scale::around_zero(amounts, (18.0, RIGHT));
    let at = |shift: f64| x.at(amount(shift, measure)).clamp(18.0, RIGHT);
    let mut svg = Svg::panel(heading, bottom + 40.0);
    let ([fall, rise], unit) = (directions(measure), amount_unit(measure).trim());
    svg.x_axis(
        &x,
        top,
        bottom,
        &format!("Change, {unit}: {fall} to the left, {rise} to the right"),
    );
    for (row, (name, contrast)) in rows.iter().enumerate() {
        let (y, words) = (top + ROW * row as f64 + 29.0, change(contrast));
        svg.tick(at(0.0), y + 9.0, 18.0);
        svg.text(2.0, y - 18.0, "start", &cut(name, 50usize.saturating_sub(words.len()).max(12)));
        svg.text(RIGHT + 10.0, y - 18.0, "end", &words);
        let style = match contrast.call() {
            Call::Better | Call::Level => Style::SUBJECT,
            Call::Worse => Style::WORSE,
            Call::Open => Style::OPEN,
        };
        if let Some([low, high]) = contrast.interval {
            svg.bar((at(low), at(high)), y, 6.0, style.colour, 0.45);
        }
        if !contrast.median.is_nan() {
            svg.marker((at(contrast.median), y), style, 1.0);
        }
    }
    svg
}
