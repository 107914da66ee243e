//! Reports as text.

use indicatif::{HumanBytes, HumanCount};
use operations::api::*;

use crate::grid::Grid;

/// "1 file", "1,200 files".
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(count), if count == 1 { "" } else { "s" })
}

fn files_of(count: u64, bytes: u64) -> String {
    format!("{} ({})", counted(count, "file"), HumanBytes(bytes))
}

fn at(version: Option<i64>) -> String {
    version.map_or(String::new(), |version| format!(" Version {version}."))
}

/// What a write did.
pub fn write(report: &WriteReport) -> String {
    let created = if report.created { format!("Created the {} table. ", report.format) } else { String::new() };
    format!(
        "{created}Wrote {} in {}.{}",
        counted(report.rows, "row"),
        files_of(report.files_added, report.bytes_added),
        at(report.version)
    )
}

/// How many files were kept, and what they alone do not show.
pub fn files_summary(report: &FilesReport) -> String {
    let mut lines = vec![format!(
        "Kept {} of {} ({}).",
        HumanCount(report.files_kept),
        counted(report.files_total, "file"),
        HumanBytes(report.bytes_kept)
    )];
    lines.extend(
        report.unknown.iter().map(|part| format!("Nothing was skipped by {part}, which lakeskip does not know.")),
    );
    let with_deletes = report.files.iter().filter(|file| file.has_deletes).count() as u64;
    if with_deletes > 0 {
        lines.push(format!(
            "These files alone are not the table: row deletes apply to {}. scan applies them.",
            counted(with_deletes, "file")
        ));
    }
    if report.has_mapped_columns {
        lines.push(
            "These files alone are not the table: its columns are mapped, and may have other names in them.".into(),
        );
    }
    lines.join("\n")
}

/// Each column's statistics.
pub fn stats(report: &StatsReport) -> String {
    let mut grid = Grid::new([
        ("column", false),
        ("type", false),
        ("selected", false),
        ("why", false),
        ("files with bounds", true),
        ("overlap depth", true),
    ]);
    grid.lines(report.columns.iter().map(|column| {
        vec![
            column.name.clone(),
            column.ty.clone(),
            if column.selected { "yes" } else { "no" }.into(),
            column.reason.clone(),
            format!("{}/{} {:>3}%", column.files_with_bounds, report.files, (column.coverage * 100.0 + 1e-9).floor()),
            column.overlap_depth.map_or("-".into(), |depth| format!("{depth:.1}")),
        ]
    }))
}

/// What each level of pruning leaves, and why.
pub fn explanation(report: &Explanation) -> String {
    let mut text = Grid::new([("left after", false), ("files", true), ("rows", true), ("bytes", true)]).lines(
        report.levels.iter().map(|level| {
            let rows = level.rows.map_or("unknown".into(), |rows| HumanCount(rows).to_string());
            vec![level.level.into(), HumanCount(level.files).to_string(), rows, HumanBytes(level.bytes).to_string()]
        }),
    );
    for condition in &report.conditions {
        text += &format!(
            "\n{}\n  by itself keeps {} of {}\n",
            crate::escape::printable(&condition.condition),
            HumanCount(condition.files_kept),
            counted(report.files_total, "file")
        );
        for survivors in &condition.reasons {
            text += &format!("  {}: {}\n", counted(survivors.files, "kept file"), survivors.reason);
            text.extend(survivors.fix.iter().map(|fix| format!("    fix: {fix}\n")));
        }
    }
    text
}

/// Each wrong statistic.
pub fn verification(report: &VerifyReport) -> String {
    let line = |fault: &Fault| {
        format!(
            "{}: {}{}\n",
            fault.path,
            fault.column.as_ref().map_or(String::new(), |column| format!("{column}: ")),
            fault.problem
        )
    };
    let verdict = match report.faults.len() as u64 {
        0 => "every stored statistic holds.".into(),
        count => format!("{}. Run analyze to repair the table.", counted(count, "wrong statistic")),
    };
    format!(
        "{}Checked {}: {verdict}",
        report.faults.iter().map(line).collect::<String>(),
        counted(report.files_checked, "file")
    )
}

/// What a statement gave.
pub fn report(report: &Report) -> String {
    match report {
        Report::Alter(report) if report.committed => {
            "Changed the properties. Later writes follow them; ANALYZE brings existing files in line.".into()
        }
        Report::Alter(_) => "The properties were already as asked.".into(),
        Report::Properties { properties } => pairs(properties.clone()),
        Report::Detail(detail) => pairs([
            ("format", detail.format.to_owned()),
            ("location", detail.location.clone()),
            ("version", detail.version.map_or("none".into(), |version| version.to_string())),
            ("features", detail.features.join(", ")),
            ("partitioned by", detail.partition_by.join(", ")),
            ("clustered by", detail.clustered_by.join(", ")),
            ("size", files_of(detail.files, detail.bytes)),
            ("rows", detail.rows.map_or("unknown without a scan".into(), |rows| HumanCount(rows).to_string())),
        ]),
        Report::History { history } => {
            Grid::new([("version", true), ("time (UTC)", false), ("operation", false), ("details", false)])
                .lines(history.iter().map(commit))
        }
        Report::Analyze(report) => {
            let outcome = if report.committed {
                format!("updated {}", counted(report.files_updated, "file"))
            } else {
                "nothing changed".into()
            };
            format!(
                "Analyzed {} in {}: {outcome}.{}",
                counted(report.columns.len() as u64, "column"),
                counted(report.files_read, "file"),
                at(report.version)
            )
        }
        Report::Optimize(report) => optimization(report),
        other => format!("{other:?}\n"),
    }
}

fn pairs<K: Into<String>>(pairs: impl IntoIterator<Item = (K, String)>) -> String {
    Grid::new([("key", false), ("value", false)]).lines(pairs.into_iter().map(|(key, value)| vec![key.into(), value]))
}

fn commit(entry: &HistoryEntry) -> Vec<String> {
    let time = entry
        .timestamp_ms
        .and_then(chrono::DateTime::from_timestamp_millis)
        .map(|time| time.format("%Y-%m-%d %H:%M:%S").to_string());
    let telling = entry.details.iter().filter(|(_, value)| !matches!(value.as_str(), "[]" | "0" | "false"));
    let details: Vec<_> = telling.map(|(key, value)| format!("{key}={value}")).collect();
    vec![entry.version.to_string(), time.unwrap_or_default(), entry.operation.clone(), details.join(" ")]
}

fn optimization(report: &OptimizeReport) -> String {
    let removed = files_of(report.files_removed, report.bytes_removed);
    let added = files_of(report.files_added, report.bytes_added);
    let order = if report.zorder_by.is_empty() {
        String::new()
    } else {
        format!(", clustered by {}", report.zorder_by.join(", "))
    };
    let done = match report.files_removed {
        0 if report.bytes_deferred > 0 => "Nothing fits in --max-bytes.".into(),
        0 => format!("Nothing to do among {}.", counted(report.files_considered, "file")),
        _ if report.dry_run => format!("Would rewrite {removed} as about {added}{order}."),
        _ => format!("Rewrote {removed} as {added}{order}.{}", at(report.version)),
    };
    if report.bytes_deferred > 0 {
        format!("{done} {} is left for another run.", HumanBytes(report.bytes_deferred))
    } else {
        done
    }
}
