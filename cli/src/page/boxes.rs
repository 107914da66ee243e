//! The files as boxes on two columns, with the query over them.

use maud::{Markup, html};
use operations::api::{FileBox, Outline};
use report_text::escape::printable;

use skipping_core::predicate::Span;

use super::scale::Scale;

const SIDE: f64 = 400.0;

/// So that a box of one value can still be seen.
const MIN_SIDE: f64 = 2.0;

/// The spans that are drawn on each axis, of the query and of each in the workload.
const MAX_SPANS: usize = 32;
const MAX_WORKLOAD_SPANS: usize = 4;

const WHOLE: [f64; 2] = [0.0, 1.0];

/// The spans that a query confines each axis to, if it does.
pub(super) type Frame = Vec<Option<Vec<Span>>>;

pub(super) fn draw(outline: &Outline, scales: &[Scale], has_query: bool, workload: &[Frame]) -> Markup {
    let place = |file: &FileBox, axis: usize| match file.ranges.get(axis) {
        Some(Some(range)) => scales[axis].place(range),
        Some(None) => [0.0; 2],
        None => WHOLE,
    };
    let file = |file: &FileBox| {
        let is_unknown = file.ranges.iter().flatten().any(|(low, high)| low.is_none() || high.is_none());
        let class = if has_query && file.is_kept { "file kept" } else { "file" };
        rectangle(&format!("{class}{}", if is_unknown { " unknown" } else { "" }), place(file, 0), place(file, 1))
    };
    let framed = |class: &str, frame: &Frame, most_spans: usize| {
        let places = |axis: usize| {
            let spans = frame.get(axis)?.as_ref()?;
            Some(spans.iter().take(most_spans).map(|span| scales[axis].place(span)).collect::<Vec<_>>())
        };
        let [across, up] = [0, 1].map(|axis| places(axis).unwrap_or(vec![WHOLE]));
        html! { @for &x in &across { @for &y in &up { (rectangle(class, x, y)) } } }
    };
    let name = |axis: usize| {
        outline.columns.get(axis).map(|column| printable(&format!("{:.50}", column.to_string())).into_owned())
    };
    let ticks = |axis: usize| scales.get(axis).map(Scale::ticks).unwrap_or_default();
    // The more boxes lie over one another, the fainter each is.
    let area =
        |file: &FileBox| (0..scales.len()).map(|axis| place(file, axis)).map(|[low, high]| high - low).product::<f64>();
    let opacity = (1.0 / outline.boxes.iter().map(area).sum::<f64>()).clamp(0.005, 0.5);
    html! {
        svg style=(format!("--opacity:{opacity:.3}")) viewBox="-98 -12 536 458" role="img" aria-label="The range of each file" {
            @for skipped in outline.boxes.iter().filter(|file| !file.is_kept) { (file(skipped)) }
            @for kept in outline.boxes.iter().filter(|file| file.is_kept) { (file(kept)) }
            @for frame in workload { (framed("asked", frame, MAX_WORKLOAD_SPANS)) }
            @if outline.query.iter().any(Option::is_some) { (framed("query", &outline.query, MAX_SPANS)) }
            @for (place, label) in ticks(0) { text x=(pixels(place)) y=(SIDE + 18.0) text-anchor="middle" { (printable(&label)) } }
            @for (place, label) in ticks(1) { text x="-6" y=(pixels(1.01 - place)) text-anchor="end" { (printable(&label)) } }
            text.name x=(SIDE / 2.0) y=(SIDE + 40.0) text-anchor="middle" { (name(0).unwrap_or_default()) }
            text.name transform=(format!("translate(-84 {}) rotate(-90)", SIDE / 2.0)) text-anchor="middle" { (name(1).unwrap_or_default()) }
        }
    }
}

fn pixels(share: f64) -> String {
    format!("{:.1}", share * SIDE)
}

fn rectangle(class: &str, [left, right]: [f64; 2], [bottom, top]: [f64; 2]) -> Markup {
    let side = |share: f64| pixels(share.max(MIN_SIDE / SIDE));
    html! { rect class=(class) x=(pixels(left)) y=(pixels(1.0 - top)) width=(side(right - left)) height=(side(top - bottom)) {} }
}
