//! Axes and marks, enough for the page's plots.

use super::words;

pub const WIDTH: f64 = 880.0;

/// Makes any text safe as the content of an element or of a quoted attribute.
pub fn escape(text: &str) -> String {
    let text = words::printable(text).replace('&', "&amp;");
    let text = text.replace('<', "&lt;").replace('>', "&gt;");
    text.replace('"', "&quot;").replace('\'', "&#39;")
}

/// Maps a range of values to a range of pixels.
#[derive(Clone, Copy)]
pub struct Axis {
    low: f64,
    high: f64,
    pub from: f64,
    pub to: f64,
}

impl Axis {
    /// Spans `values` with a little to spare.
    pub fn fit(values: impl IntoIterator<Item = f64>, from: f64, to: f64) -> Self {
        let finite = values.into_iter().filter(|value| value.abs() < 1e100);
        let ends = finite
            .map(|value| (value, value))
            .reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        let (low, high) = ends.unwrap_or_default();
        let spare = match (high - low).max(1e-4 * high.abs()) {
            0.0 => 1.0,
            span => 0.05 * span,
        };
        Self {
            low: low - spare,
            high: high + spare,
            from,
            to,
        }
    }

    pub fn pixel(&self, value: f64) -> f64 {
        self.from
            + (self.to - self.from) * ((value - self.low) / (self.high - self.low)).clamp(0.0, 1.0)
    }

    /// A handful of round values, each with its digits.
    pub fn ticks(&self) -> Vec<(f64, String)> {
        let rough = (self.high - self.low) / 8.0;
        let decade = 10f64.powf(rough.log10().floor());
        let step = [1.0, 2.0, 5.0]
            .into_iter()
            .find(|m| m * decade >= rough)
            .unwrap_or(10.0)
            * decade;
        let decimals = (-step.log10().floor()).clamp(0.0, 12.0) as usize;
        let label = |value: f64| {
            if value.abs() < 1e10 {
                format!("{value:.decimals$}")
            } else {
                format!("{value:.3e}")
            }
        };
        self.multiples(step)
            .map(|value| (value, label(value)))
            .collect()
    }

    pub fn multiples(&self, step: f64) -> impl Iterator<Item = f64> {
        let first = (self.low / step).ceil();
        (0..16)
            .map(move |i| (first + f64::from(i)) * step)
            .take_while(|value| *value <= self.high)
    }
}

/// A drawing. Colours come from the page's style sheet, by class.
pub struct Svg(String);

impl Svg {
    pub fn new(height: f64, description: &str) -> Self {
        Self(format!(
            r#"<svg viewBox="0 0 {WIDTH} {height}" role="img" aria-label="{}">"#,
            escape(description)
        ))
    }

    pub fn line(&mut self, class: &str, points: impl IntoIterator<Item = (f64, f64)>) {
        let points: String = points
            .into_iter()
            .map(|(x, y)| format!("{x:.1},{y:.1} "))
            .collect();
        self.0 += &format!(r#"<polyline class="{class}" points="{points}"/>"#);
    }

    pub fn band(&mut self, class: &str, (left, right): (f64, f64), (top, bottom): (f64, f64)) {
        let (width, height) = (right - left, bottom - top);
        self.0 += &format!(
            r#"<rect class="{class}" x="{left:.1}" y="{top:.1}" width="{width:.1}" height="{height:.1}"/>"#
        );
    }

    pub fn band_with_tip(&mut self, class: &str, x: (f64, f64), y: (f64, f64), tip: &str) {
        self.0 += &format!("<g><title>{}</title>", escape(tip));
        self.band(class, x, y);
        self.0 += "</g>";
    }

    pub fn dot(&mut self, class: &str, (x, y): (f64, f64), tip: &str) {
        self.0 += &format!(
            r#"<circle class="{class}" cx="{x:.1}" cy="{y:.1}" r="4"><title>{}</title></circle>"#,
            escape(tip)
        );
    }

    /// `anchor` is `start`, `middle` or `end`.
    pub fn text(&mut self, anchor: &str, (x, y): (f64, f64), text: &str) {
        self.0 += &format!(
            r#"<text text-anchor="{anchor}" x="{x:.1}" y="{:.1}">{}</text>"#,
            y + 4.0,
            escape(text)
        );
    }

    /// Grid lines across the plot, with their labels and the axis's title below it.
    pub fn x_axis(
        &mut self,
        x: Axis,
        (top, bottom): (f64, f64),
        ticks: Vec<(f64, String)>,
        title: &str,
    ) {
        for (value, label) in ticks {
            self.line("grid", [(x.pixel(value), top), (x.pixel(value), bottom)]);
            self.text("middle", (x.pixel(value), bottom + 12.0), &label);
        }
        self.text("middle", ((x.from + x.to) / 2.0, bottom + 32.0), title);
    }

    pub fn y_axis(&mut self, y: Axis, x: Axis, ticks: Vec<(f64, String)>, title: &str) {
        self.0 += &format!(
            r#"<text text-anchor="middle" transform="translate(16 {:.1}) rotate(-90)">{}</text>"#,
            (y.from + y.to) / 2.0,
            escape(title)
        );
        for (value, label) in ticks {
            self.line("grid", [(x.from, y.pixel(value)), (x.to, y.pixel(value))]);
            self.text("end", (x.from - 8.0, y.pixel(value)), &label);
        }
    }

    pub fn finish(self) -> String {
        self.0 + "</svg>"
    }
}
