//! `report`: one HTML page with no script and no outside resource. `html!` escapes every value in it.

mod boxes;
mod scale;

use indicatif::{HumanBytes, HumanCount};
use maud::{DOCTYPE, Markup, PreEscaped, html};
use operations::api::*;
use report_text::advice;
use report_text::escape::printable;
use report_text::reports::counted;
use tables::Tables;

/// More boxes than this would hide each other, and slow the browser.
const MAX_BOXES: usize = 1500;
const MAX_QUERIES: usize = 64;

/// What the page is to show.
pub(crate) struct Request {
    pub(crate) table: String,
    pub(crate) version: Option<i64>,
    pub(crate) earlier_version: Option<i64>,
    pub(crate) keys: Vec<String>,
    pub(crate) predicate: Option<String>,
    pub(crate) advise: AdviseOptions,
}

/// One version of the table.
struct View {
    title: String,
    outline: Outline,
    stats: StatsReport,
}

impl View {
    async fn of(table: &Table, title: &str, options: OutlineOptions) -> Result<Self> {
        let title = table.info().version.map_or(title.into(), |version| format!("{title}, version {version}"));
        Ok(Self { title, outline: table.outline(options).await?, stats: table.stats().await? })
    }
}

/// Advice reads data and an earlier version may have expired, so the page says why where either is missing.
pub(crate) async fn render(request: Request, tables: &Tables) -> Result<String> {
    let table = tables.open(&request.table, request.version).await?;
    let info = table.info();
    let history = table.history().await?;
    let past: Vec<_> = history.iter().skip_while(|entry| Some(entry.version) != info.version).collect();
    let filter = request.predicate.as_ref().map(|text| Filter::parse(text, &info.schema)).transpose()?;
    let advice = match table.advise(request.advise).await {
        Err(error) if error.kind() == ErrorKind::Cancelled => return Err(error),
        advice => advice,
    };

    let filtered = filter.iter().flat_map(Filter::columns).map(|&id| info.schema[id].to_string());
    let clustered = past.iter().map(|entry| &entry.zorder_by).find(|keys| !keys.is_empty()).into_iter().flatten();
    let advised = advice.iter().flat_map(|advice| &advice.zorder_by);
    let selected = info.selection.collected().map(|(id, _)| info.schema[id].to_string());
    let columns = axes(info, &request.keys, filtered.chain(clustered.chain(advised).cloned()).chain(selected))?;
    let mut options = OutlineOptions::default().with_columns(columns).with_max_boxes(MAX_BOXES);
    options.filter = request.predicate.as_ref().map(Predicate::from);

    let mut views = vec![View::of(&table, "Now", options.clone()).await?];
    let last_clustering = past.iter().position(|entry| !entry.zorder_by.is_empty()).unwrap_or(0);
    let mut missing = None;
    if let Some(version) = request.earlier_version.or(past.get(last_clustering + 1).map(|entry| entry.version)) {
        match async { View::of(&tables.open(&request.table, Some(version)).await?, "Before", options).await }.await {
            Ok(earlier) => views.insert(0, earlier),
            Err(error) if request.earlier_version.is_some() => return Err(error),
            Err(error) => missing = Some(format!("Version {version} is not shown: {error}.")),
        }
    }
    let known_queries = advice.iter().filter(|advice| advice.evidence != Evidence::Data);
    let workload =
        known_queries.flat_map(|advice| frames(info, &advice.queries, &views[0].outline)).collect::<Vec<_>>();

    let name = printable(&request.table);
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { (name) " · lakeskip" }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                h1 { (name) }
                p.quiet { (info.format.name) " table at " (printable(&info.location)) }
                (layout(&views, request.predicate.as_deref(), &workload))
                @if let Some(missing) = missing { p.quiet { (printable(&missing)) } }
                h2 { "Advice" }
                @match &advice {
                    Ok(advice) => (advice_section(advice)),
                    Err(error) => p { "There is none: " (printable(&error.to_string())) "." },
                }
                h2 { "File sizes" }
                div.pair { @for view in &views { (sizes(view)) } }
                h2 { "Statistics" }
                (coverage(&views))
            }
        }
    };
    Ok(page.into_string())
}

/// The two columns that were asked for, filled up with the first of `others` that have an order.
fn axes(table: &TableInfo, asked: &[String], others: impl Iterator<Item = String>) -> Result<Vec<String>> {
    let mut axes = asked.iter().map(|name| table.schema.find_named(name)).collect::<Result<Vec<_>>>()?;
    let has_order = |id: &ColumnId| table.schema[*id].field.ty.is_orderable();
    if axes.len() > 2 || !axes.iter().all(has_order) {
        return Err(Error::invalid("--keys takes one or two columns whose values have an order"));
    }
    for id in others.filter_map(|name| table.schema.find_named(&name).ok()).filter(has_order) {
        axes.extend((axes.len() < 2 && !axes.contains(&id)).then_some(id));
    }
    Ok(axes.into_iter().map(|id| table.schema[id].to_string()).collect())
}

/// The spans that some of the queries ask for on each axis. A query on neither axis would cover everything.
fn frames(table: &TableInfo, queries: &Queries, outline: &Outline) -> Vec<boxes::Frame> {
    let axes: Vec<_> = outline.columns.iter().map(|column| table.schema.find(&column.path).ok()).collect();
    let some = queries.filters().step_by(queries.filters().len().div_ceil(MAX_QUERIES).max(1));
    let frames = some.map(|filter| axes.iter().map(|&axis| filter.spans(axis?)).collect::<boxes::Frame>());
    frames.filter(|frame| frame.iter().any(Option::is_some)).collect()
}

fn layout(views: &[View], predicate: Option<&str>, workload: &[boxes::Frame]) -> Markup {
    let scales = views.last().map(|now| scale::of_columns(&now.outline)).unwrap_or_default();
    html! {
        h2 { "Files" @if let Some(predicate) = predicate { " that are read for " code { (printable(&format!("{predicate:.300}"))) } } }
        div.pair {
            @for View { title, outline, .. } in views {
                figure {
                    figcaption {
                        b { (title) } br;
                        @if predicate.is_some() { (HumanCount(outline.files_kept)) " of " }
                        (counted(outline.files, "file")) ", "
                        @if predicate.is_some() { (HumanBytes(outline.bytes_kept)) " of " }
                        (HumanBytes(outline.bytes))
                    }
                    (boxes::draw(outline, &scales, predicate.is_some(), workload))
                    @if (outline.boxes.len() as u64) < outline.files {
                        p.quiet { "A random " (HumanCount(outline.boxes.len() as u64)) " of the files are drawn." }
                    }
                }
            }
        }
        p.quiet {
            "Each box is a file's range, and is dashed where it has no statistics. "
            @if predicate.is_some() { "Orange files are read, and the black frame is the query. " }
            @if !workload.is_empty() { "The green frames are queries of the workload. " }
            "The axes are stretched so that equal lengths hold about equal numbers of rows."
        }
    }
}

fn advice_section(found: &Advice) -> Markup {
    html! {
        p { (advice::evidence(found)) }
        table { @for (title, finding) in advice::findings(found) { tr { th { (title) } td { (printable(&finding)) } } } }
        @if let Some((titles, rows)) = advice::trade_offs(found) {
            p { (advice::TRADE_OFFS) }
            table.figures {
                tr { @for title in titles { th { (printable(&title)) } } }
                @for row in rows { tr { @for cell in row { td { (printable(&cell)) } } } }
            }
        }
        @if !found.statements.is_empty() { pre { @for statement in &found.statements { (printable(statement)) ";\n" } } }
        @for note in &found.notes { p { (printable(note)) } }
    }
}

fn bar(share: f64) -> Markup {
    html! { span.bar { span style=(format!("width:{:.1}%", share * 100.0)) {} } }
}

fn sizes(view: &View) -> Markup {
    html! {
        figure {
            figcaption { b { (view.title) } }
            table.figures {
                @for (&least, &files) in &view.outline.sizes {
                    tr {
                        td { (HumanBytes(least)) " to " (HumanBytes(least.saturating_mul(2))) }
                        td { (bar(files as f64 / view.outline.files as f64)) }
                        td { (counted(files, "file")) }
                    }
                }
            }
        }
    }
}

fn coverage(views: &[View]) -> Markup {
    let Some((now, earlier)) = views.split_last() else { return html! {} };
    let depth = |column: Option<&ColumnCoverage>| {
        column.and_then(|column| column.overlap_depth).map_or("-".into(), |depth| format!("{depth:.1}"))
    };
    html! {
        p.quiet { "Overlap depth is about how many files a lookup of one value opens. 1 is best." }
        table.coverage {
            tr {
                th { "Column" } th { "Type" } th { "Selected" } th colspan="2" { "Files with bounds" }
                @if !earlier.is_empty() { th { "Depth before" } }
                th { "Overlap depth" }
            }
            @for column in &now.stats.columns {
                tr.quiet[!column.selected] {
                    td { (printable(&column.name)) }
                    td { (printable(&column.ty)) }
                    td { (if column.selected { "yes: " } else { "no: " }) (printable(&column.reason)) }
                    td { (bar(column.coverage)) }
                    td { (HumanCount(column.files_with_bounds)) }
                    @for view in earlier { td { (depth(view.stats.columns.iter().find(|old| old.name == column.name))) } }
                    td { (depth(Some(column))) }
                }
            }
        }
    }
}
