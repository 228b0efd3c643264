//! The chart of latency against load.

use std::path::Path;

use anyhow::Result;
use plotters::prelude::*;

const COLOURS: [RGBColor; 2] = [RGBColor(0, 114, 178), RGBColor(213, 94, 0)];
const FONT: (&str, u32) = ("sans-serif", 16);

/// Each line has a name, and its milliseconds at each rate.
pub fn draw(path: &Path, rates: &[f64], lines: &[(&str, Vec<f64>); 2]) -> Result<()> {
    let fastest = rates.iter().copied().fold(0., f64::max);
    let slowest = lines.iter().flat_map(|(_, millis)| millis).copied().fold(0., f64::max);
    let page = SVGBackend::new(path, (720, 360)).into_drawing_area();
    page.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&page)
        .margin(20)
        .x_label_area_size(50)
        .y_label_area_size(60)
        .build_cartesian_2d(0.0..fastest * 1.05, 0.0..slowest * 1.1)?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .label_style(FONT)
        .x_label_formatter(&|rate| format!("{rate:.0}"))
        .y_label_formatter(&|millis| format!("{millis:.0}"))
        .x_desc("Pairs a second")
        .y_desc("Reserve + Commit, ms")
        .draw()?;
    for ((name, millis), colour) in lines.iter().zip(COLOURS) {
        let points = rates.iter().copied().zip(millis.iter().copied());
        let style = colour.filled().stroke_width(2);
        chart
            .draw_series(LineSeries::new(points, style).point_size(3))?
            .label(*name)
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
    }
    let mut legend = chart.configure_series_labels();
    legend.position(SeriesLabelPosition::UpperLeft).label_font(FONT).draw()?;
    Ok(page.present()?)
}
