//! The pieces that charts are drawn from.

use std::fmt::Write;

use fulmar_input::units::rounded;

use crate::text::Escaped;

/// Fits a phone's screen at its natural size.
pub(super) const WIDTH: f64 = 360.0;
/// Where plots end, which leaves room for half a label.
pub(super) const RIGHT: f64 = WIDTH - 14.0;
pub(super) const INK: &str = "#1c2430";
const GRID: &str = "#dfe3e8";

/// How a line and its points look. Each differs in dash and shape, so colour is never needed.
#[derive(Debug, Clone, Copy)]
pub(super) struct Style {
    pub(super) colour: &'static str,
    dash: &'static str,
    width: f64,
    /// A path around the origin.
    marker: &'static str,
}

impl Style {
    pub(super) const SUBJECT: Self = Self {
        colour: "#0072b2",
        dash: "none",
        width: 2.5,
        marker: "m-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0",
    };
    pub(super) const WORSE: Self = Self { colour: "#d55e00", ..Self::SUBJECT };
    pub(super) const OPEN: Self = Self { colour: "#7d8794", ..Self::SUBJECT };
    pub(super) const FLOOR: Self = Self { colour: INK, dash: "1 3", width: 1.2, marker: "" };

    /// The last of `count` contenders is the subject. The colours are Okabe and Ito's.
    pub(super) fn of(index: usize, count: usize) -> Self {
        const PEERS: [(&str, &str, &str); 5] = [
            ("#d55e00", "7 3", "m-3.5-3.5h7v7h-7z"),
            ("#009e73", "3 3", "m0-4.5l4.5 8h-9z"),
            ("#cc79a7", "9 3 2 3", "m0-5l4.5 5l-4.5 5l-4.5-5z"),
            ("#e69f00", "14 4", "m0 4.5l4.5-8h-9z"),
            ("#56b4e9", "2 2 2 6", "m-4.5 0l8-4.5v9z"),
        ];
        let (colour, dash, marker) = PEERS[index % PEERS.len()];
        if index + 1 == count { Self::SUBJECT } else { Self { colour, dash, width: 1.5, marker } }
    }
}

/// Maps values to pixels.
#[derive(Debug)]
pub(super) struct Scale {
    log: bool,
    /// Round values, from the low end to the high end.
    pub(super) ticks: Vec<f64>,
    pixels: (f64, f64),
}

impl Scale {
    /// From zero, or logarithmic if it `may_log` and the values span a factor of eight.
    pub(super) fn new(
        values: impl Iterator<Item = f64>,
        may_log: bool,
        pixels: (f64, f64),
    ) -> Self {
        let finite = values.filter(|value| value.is_finite());
        let (low, high) =
            finite.fold((f64::MAX, 0.0f64), |(low, high), v| (low.min(v), high.max(v)));
        let high = if high > 1e-6 { high } else { 1.0 };
        let round = |from: f64| {
            (from.log10().floor() as i32..).flat_map(|e| [1.0, 2.0, 5.0].map(|m| m * 10f64.powi(e)))
        };
        let log = may_log && low > 1e-3 && (8.0..1e4).contains(&(high / low));
        let ticks = if log {
            let first = round(low).take_while(|&tick| tick <= low).last().unwrap_or(low);
            let last = round(high).find(|&tick| tick >= high).unwrap_or(high);
            round(low)
                .skip_while(|&tick| tick < first)
                .take_while(|&tick| tick <= last * 1.001)
                .collect()
        } else {
            let step = round(high / 5.0).find(|&step| step >= high / 5.0).unwrap_or(high);
            (0..=(high / step - 1e-9).ceil() as u32).map(|n| f64::from(n) * step).collect()
        };
        Self { log, ticks, pixels }
    }

    /// With room on both sides of zero.
    pub(super) fn around_zero(values: impl Iterator<Item = f64>, pixels: (f64, f64)) -> Self {
        let (low, high) =
            values.fold((-1.0f64, 1.0f64), |(low, high), v| (low.min(v), high.max(v)));
        let step = Self::new([high - low].into_iter(), false, pixels).ticks[1];
        let steps = (low / step).floor() as i32..=(high / step).ceil() as i32;
        Self { log: false, ticks: steps.map(|n| f64::from(n) * step).collect(), pixels }
    }

    pub(super) fn is_log(&self) -> bool {
        self.log
    }

    pub(super) fn at(&self, value: f64) -> f64 {
        let warp = |value: f64| if self.log { value.ln() } else { value };
        let (low, high) = (warp(self.ticks[0]), warp(self.ticks[self.ticks.len() - 1]));
        self.pixels.0 + (self.pixels.1 - self.pixels.0) * (warp(value) - low) / (high - low)
    }
}

/// A drawing under way.
#[derive(Debug)]
pub(super) struct Svg {
    pub(super) width: f64,
    pub(super) height: f64,
    body: String,
}

impl Svg {
    pub(super) fn new(width: f64, height: f64) -> Self {
        Self { width, height, body: String::new() }
    }

    /// A panel with a heading, which is cut to fit.
    pub(super) fn panel(heading: &str, height: f64) -> Self {
        let mut svg = Self::new(WIDTH, height);
        svg.add(format_args!(
            "<text x=\"2\" y=\"14\" font-weight=\"600\" font-size=\"13\">{}</text>",
            Escaped(&cut(heading, 48))
        ));
        svg
    }

    fn add(&mut self, element: std::fmt::Arguments<'_>) {
        let _ = writeln!(self.body, "{element}");
    }

    /// `anchor` is start, middle or end, and `y` is the middle of the letters.
    pub(super) fn text(&mut self, x: f64, y: f64, anchor: &str, text: &str) {
        self.add(format_args!(
            "<text x=\"{x:.1}\" y=\"{:.1}\" text-anchor=\"{anchor}\">{}</text>",
            y + 4.0,
            Escaped(text)
        ));
    }

    pub(super) fn rule(&mut self, (x1, y1): (f64, f64), (x2, y2): (f64, f64)) {
        self.add(format_args!("<path d=\"M{x1:.1} {y1:.1}L{x2:.1} {y2:.1}\" stroke=\"{GRID}\"/>"));
    }

    /// An upright stroke of ink that stands on `y`.
    pub(super) fn tick(&mut self, x: f64, y: f64, height: f64) {
        self.add(format_args!(
            "<path d=\"M{x:.1} {y:.1}v-{height:.1}\" stroke=\"{INK}\" stroke-width=\"1.2\"/>"
        ));
    }

    /// From one x to another, centred on `y`. It is never too short to see.
    pub(super) fn bar(
        &mut self,
        (from, to): (f64, f64),
        y: f64,
        thick: f64,
        colour: &str,
        opacity: f64,
    ) {
        self.add(format_args!(
            "<path d=\"M{from:.1} {y:.1}h{:.1}\" stroke=\"{colour}\" stroke-width=\"{thick:.1}\" opacity=\"{opacity}\"/>",
            (to - from).max(1.5)
        ));
    }

    /// An upright line with a cap at each end.
    pub(super) fn whisker(&mut self, x: f64, (from, to): (f64, f64), colour: &str) {
        self.add(format_args!(
            "<path class=\"spread\" d=\"M{x:.1} {from:.1}h-2h4h-2V{to:.1}h-2h4\" stroke=\"{colour}\" fill=\"none\"/>"
        ));
    }

    pub(super) fn with_tooltip(&mut self, text: &str, draw: impl FnOnce(&mut Self)) {
        self.add(format_args!("<g><title>{}</title>", Escaped(text)));
        draw(self);
        self.add(format_args!("</g>"));
    }

    pub(super) fn line(&mut self, points: &[(f64, f64)], style: Style) {
        let points: String = points.iter().map(|(x, y)| format!("{x:.1},{y:.1} ")).collect();
        let Style { colour, dash, width, .. } = style;
        self.add(format_args!(
            "<polyline points=\"{points}\" fill=\"none\" stroke=\"{colour}\" stroke-width=\"{width}\" stroke-dasharray=\"{dash}\"/>"
        ));
    }

    pub(super) fn marker(&mut self, (x, y): (f64, f64), style: Style, opacity: f64) {
        let Style { colour, marker, .. } = style;
        if !marker.is_empty() {
            self.add(format_args!(
                "<path d=\"M{x:.1} {y:.1}{marker}\" fill=\"{colour}\" opacity=\"{opacity}\"/>"
            ));
        }
    }

    /// Grid lines and labels up the left, for a plot between two x.
    pub(super) fn y_axis(&mut self, scale: &Scale, left: f64, right: f64) {
        for &tick in &scale.ticks {
            self.rule((left, scale.at(tick)), (right, scale.at(tick)));
            self.text(left - 8.0, scale.at(tick), "end", &rounded(tick).to_string());
        }
    }

    /// Grid lines and labels along the bottom, for a plot between two y.
    pub(super) fn x_axis(&mut self, scale: &Scale, top: f64, bottom: f64, title: &str) {
        // A label takes some 36 pixels.
        let room = ((scale.pixels.1 - scale.pixels.0) / 36.0) as usize;
        let every = scale.ticks.len().div_ceil(room.clamp(2, 8));
        for &tick in scale.ticks.iter().step_by(every) {
            self.rule((scale.at(tick), top), (scale.at(tick), bottom));
            self.text(scale.at(tick), bottom + 12.0, "middle", &rounded(tick).to_string());
        }
        self.text(f64::midpoint(scale.pixels.0, scale.pixels.1), bottom + 28.0, "middle", title);
    }

    pub(super) fn place(&mut self, x: f64, y: f64, other: &Self) {
        self.add(format_args!("<g transform=\"translate({x} {y})\">\n{}</g>", other.body));
    }

    /// The whole element. `description` is for those who can't see it.
    pub(super) fn finish(&self, description: &str) -> String {
        let Self { width, height, body } = self;
        format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 {width} {height}\" width=\"{width}\" height=\"{height}\" \
             role=\"img\" aria-label=\"{}\" font-family=\"system-ui, sans-serif\" font-size=\"12\" fill=\"{INK}\">\n\
             <rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n{body}</svg>\n",
            Escaped(description)
        )
    }
}

pub(super) fn cut(text: &str, most: usize) -> String {
    if text.chars().count() <= most {
        text.to_owned()
    } else {
        text.chars().take(most - 1).chain(['…']).collect()
    }
}
