//! Advice and upkeep as text.

use indicatif::{HumanBytes, HumanCount};
use operations::api::{Advice, Evidence, MaintainReport, TradeOff};

use crate::escape::printable;
use crate::grid::Grid;
use crate::reports::counted;

/// The findings, the cost of each further key, and the statements.
pub fn advice(advice: &Advice) -> String {
    let mut text = format!("{}\n\n", evidence(advice));
    text.extend(findings(advice).iter().map(|(title, finding)| format!("{title:<14} {}\n", printable(finding))));
    if let Some((titles, rows)) = trade_offs(advice) {
        text += &format!("\n{TRADE_OFFS}\n\n");
        text += &Grid::new(titles.into_iter().zip((0..).map(|place| place > 0))).lines(rows);
    }
    text += if advice.statements.is_empty() { "\nThere is nothing to run.\n" } else { "\nTo follow this advice:\n\n" };
    text.extend(advice.statements.iter().map(|statement| format!("{};\n", printable(statement))));
    text.extend(advice.notes.iter().map(|note| format!("\n{}\n", printable(note))));
    text
}

/// The heading of the table of [`trade_offs`].
pub const TRADE_OFFS: &str =
    "What each further plain key costs the others, as the share of the table that a query reads:";

/// What the advice rests on: a workload, recorded reads, or the data alone.
pub fn evidence(advice: &Advice) -> String {
    let workload = &advice.workload;
    let all_reads = workload.filtered_reads + workload.unfiltered_reads;
    let mut reads = counted(workload.filtered_reads, "filtered read");
    if workload.unfiltered_reads > 0 {
        reads += &format!(" and {}", counted(workload.unfiltered_reads, "other read"));
    }
    let joined = match workload.joined_reads {
        0 => String::new(),
        count => format!("; {} skip by the keys of a join", HumanCount(count)),
    };
    let basis = match advice.evidence {
        Evidence::Workload if all_reads == 0 => "From the queries that the table's layout is fitted to.".into(),
        Evidence::Workload => format!("From {reads} of this table in the workload{joined}."),
        Evidence::Record => {
            format!("From the table's record of {}.", if all_reads > 0 { &reads } else { "its reads" })
        }
        Evidence::Data => "There is no workload for this table, so this is judged from the data alone.".into(),
    };
    let lines: Vec<String> = workload.unparsed_lines.iter().map(u64::to_string).collect();
    let more = if workload.unparsed > lines.len() as u64 { ", …" } else { "" };
    let places = if lines.is_empty() { String::new() } else { format!(" (line {}{more})", lines.join(", ")) };
    let left_out = [
        (workload.other_tables, "on other tables".to_owned()),
        (workload.unparsed, format!("that did not parse{places}")),
    ];
    let left_out =
        left_out.into_iter().filter(|(count, _)| *count > 0).map(|(count, why)| format!("{} {why}", HumanCount(count)));
    match left_out.collect::<Vec<_>>().join(", ") {
        none if none.is_empty() => basis,
        some => format!("{basis} Left out of {}: {some}.", counted(workload.statements, "statement")),
    }
}

/// Each finding, with its label.
pub fn findings(advice: &Advice) -> Vec<(&'static str, String)> {
    let selected = counted(advice.stats_columns.len() as u64, "column");
    let statistics = match (advice.stats_columns_added.join(", "), advice.files_to_analyze) {
        (none, 0) if none.is_empty() => format!("keep the present {selected}"),
        (none, files) if none.is_empty() => {
            format!("keep the present {selected}; {} lack some", counted(files, "file"))
        }
        (added, _) => format!("add {added}, for {selected} in all"),
    };
    let blooms = Some(advice.bloom_filter_columns.join(", ")).filter(|columns| !columns.is_empty());
    let [now, predicted, total] =
        [advice.bytes_read_now, advice.bytes_read_predicted, advice.bytes_total].map(HumanBytes);
    let held_out = advice.held_out.map(|read| {
        let [fitted, plain] = [read.share_read_fitted, read.share_read_plain].map(|share| share * 100.0);
        ("Unseen queries", format!("read {fitted:.1}% of a fitted layout, and {plain:.1}% under the best plain keys"))
    });
    let mut findings = vec![
        ("Statistics", statistics),
        ("Z-order", format!("{}: {}", order(advice), advice.reason)),
        ("Bloom filters", blooms.map_or("none".into(), |columns| format!("{columns}, in files written from now on"))),
        ("A query reads", format!("{now} now, {predicted} predicted, of {total}")),
        ("To rewrite", HumanBytes(advice.bytes_to_rewrite).to_string()),
    ];
    findings.splice(2..2, held_out);
    findings
}

fn order(advice: &Advice) -> String {
    let key =
        |(key, &weight): (&String, &u32)| if weight > 1 { format!("{key} (weight {weight})") } else { key.clone() };
    match advice.zorder_by.iter().zip(&advice.zorder_weights).map(key).collect::<Vec<_>>().join(", ") {
        none if none.is_empty() => "leave it".into(),
        keys if advice.is_fitted => {
            format!("{keys}, fitted to the queries, in files of {}", HumanBytes(advice.file_size))
        }
        keys => format!("{keys}, in files of {}", HumanBytes(advice.file_size)),
    }
}

/// The titles and rows of a table.
pub fn trade_offs(advice: &Advice) -> Option<(Vec<String>, Vec<Vec<String>>)> {
    let columns = &advice.trade_offs.last()?.keys;
    let titles = ["keys".into(), "any query".into()].into_iter().chain(columns.iter().map(|key| format!("on {key}")));
    let row = |own: &TradeOff| {
        let shares =
            [&own.share_read].into_iter().chain(columns.iter().filter_map(|key| own.share_read_by_column.get(key)));
        [own.keys.join(", ")].into_iter().chain(shares.map(|share| format!("{:.1}%", share * 100.0))).collect()
    };
    Some((titles.collect(), advice.trade_offs.iter().map(row).collect()))
}

/// What was done to one table, in a line, and what stood in the way.
pub fn upkeep(report: &MaintainReport) -> String {
    let advice = &report.advice;
    let [set, rewrite, analyze] =
        if report.dry_run { ["would set", "would rewrite", "would analyze"] } else { ["set", "rewrote", "analyzed"] };
    let keys: Vec<&str> = report.properties_set.keys().map(String::as_str).collect();
    let steps = [
        (!keys.is_empty(), format!("{set} {}", keys.join(", "))),
        (report.bytes_rewritten > 0, format!("{rewrite} {} by {}", HumanBytes(report.bytes_rewritten), order(advice))),
        (report.files_updated > 0, format!("{analyze} {}", counted(report.files_updated, "file"))),
        (report.bytes_deferred > 0, format!("{} is left for another run", HumanBytes(report.bytes_deferred))),
    ];
    let steps: Vec<String> = steps.into_iter().filter_map(|(applies, step)| applies.then_some(step)).collect();
    let mut lines =
        vec![if steps.is_empty() { format!("nothing to do; {}.", advice.reason) } else { steps.join("; ") + "." }];
    let is_stuck = report.bytes_deferred > 0 && report.bytes_rewritten == 0;
    lines.extend(is_stuck.then(|| "No file fits in what is left of --max-bytes.".into()));
    lines.extend((advice.workload.unparsed > 0).then(|| evidence(advice)));
    lines.extend(advice.notes.clone());
    lines.iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n  ")
}
