//! The program as scripts see it: its output, its files and its exit status.

#![allow(clippy::unwrap_used)]

use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch, StringArray};
use arrow::ipc::writer::{FileWriter, StreamWriter};
use parquet::arrow::ArrowWriter;
use serde_json::{Value as Json, json};

struct Folder(tempfile::TempDir);

struct Ran {
    status: i32,
    out: String,
    err: String,
}

fn rows() -> RecordBatch {
    let names = StringArray::from(vec![Some("007"), Some(""), None, Some("a,\"b\"\n\u{1b}[2J\u{9b}")]);
    let columns: [(&str, ArrayRef); 3] = [
        ("id", Arc::new(Int64Array::from(vec![1, 2, 3, 4]))),
        ("name", Arc::new(names)),
        ("x", Arc::new(Float64Array::from(vec![0.5, f64::NAN, -0.0, f64::INFINITY]))),
    ];
    RecordBatch::try_from_iter(columns).unwrap()
}

impl Folder {
    /// A folder with `in.parquet`, and the table `t` of its rows, one in each file.
    fn with_table(format: &str) -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        let mut writer = ArrowWriter::try_new(Vec::new(), rows().schema(), None).unwrap();
        writer.write(&rows()).unwrap();
        folder.save("in.parquet", writer.into_inner().unwrap());
        folder.json(&["write", "t", "in.parquet", "--format", format, "--max-rows-per-file", "1"]);
        folder
    }

    fn save(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.0.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }

    fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.0.path().join(name)).unwrap()
    }

    fn pipe(&self, arguments: &[&str], input: &[u8]) -> Ran {
        let mut command = Command::new(env!("CARGO_BIN_EXE_lakeskip"));
        let command = command.args(arguments).current_dir(self.0.path());
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(input).unwrap();
        let output = child.wait_with_output().unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Ran { status: output.status.code().unwrap(), out, err }
    }

    fn run(&self, arguments: &[&str]) -> Ran {
        self.pipe(arguments, &[])
    }

    fn json(&self, arguments: &[&str]) -> Json {
        let ran = self.run(&[arguments, &["--json"]].concat());
        assert_eq!(ran.status, 0, "{arguments:?}: {}", ran.err);
        serde_json::from_str(&ran.out).unwrap()
    }
}

#[test]
fn the_job_runs_in_either_format() {
    for format in ["delta", "iceberg"] {
        let folder = Folder::with_table(format);
        let files = folder.run(&["files", "t", "--where", "id >= 3"]);
        assert!(files.out.lines().count() == 2 && files.out.lines().all(|path| std::path::Path::new(path).is_file()));
        assert!(files.err.starts_with("Kept 2 of 4 files"));
        let listed = folder.json(&["files", "t", "--where", "-id = -3"]);
        assert_eq!(
            [
                &listed["files_total"],
                &listed["files_kept"],
                &listed["files"][0]["rows"],
                &listed["files"][0]["has_deletes"]
            ],
            [&json!(4), &json!(1), &json!(1), &json!(false)]
        );

        folder.save("job.sql", format!("\u{feff}-- job\r\nALTER TABLE t SET TBLPROPERTIES ('{format}.dataSkippingStatsColumns' = 'id');\r\nanalyze table {format}.`t` compute delta statistics;\r\n"));
        assert_eq!(folder.json(&["sql", "--file", "job.sql"])["results"][1]["files_updated"], 4);
        assert!(folder.run(&["stats", "t"]).out.contains("not in dataSkippingStatsColumns"));
        assert!(folder.run(&["explain", "t", "--where", "name = 'a'"]).out.contains("fix: ALTER TABLE"));
        let optimized = folder.json(&[
            "optimize",
            "t",
            "--zorder-by",
            "id",
            "--target-file-size",
            "64MB",
            "--threads",
            "1",
            "--memory-limit",
            "256m",
        ]);
        assert_eq!(
            [&optimized["committed"], &optimized["files_removed"], &optimized["files_added"]],
            [&json!(true), &json!(4), &json!(1)]
        );
        assert_eq!(folder.json(&["verify", "t"]), json!({ "files_checked": 1, "faults": [] }));
        assert_eq!(folder.run(&["scan", "t", "--count", "--where", "x > 1"]).out, "2\n");
        let first =
            folder.json(&["sql", "DESCRIBE HISTORY 't'"])["history"].as_array().unwrap().last().unwrap()["version"]
                .to_string();
        assert_eq!(folder.json(&["files", "t", "--at-version", &first])["files_total"], 4);
    }
}

#[test]
fn output_keeps_values_as_they_are_and_controls_off_the_screen() {
    let folder = Folder::with_table("delta");
    folder.json(&["scan", "t", "--output", "out.csv"]);
    assert_eq!(
        folder.read("out.csv"),
        "id,name,x\n1,\"007\",0.5\n2,\"\",NaN\n3,,-0.0\n4,\"a,\"\"b\"\"\n\u{1b}[2J\u{9b}\",inf\n".as_bytes()
    );
    folder.json(&["scan", "t", "--output", "out.jsonl", "--columns", "X,name", "--where", "id IN (2, 3)"]);
    assert_eq!(folder.read("out.jsonl"), b"{\"x\":\"NaN\",\"name\":\"\"}\n{\"x\":-0.0,\"name\":null}\n");
    folder.json(&["scan", "t", "--output", "out.parquet"]);
    folder.json(&["write", "copy", "out.parquet"]);
    assert_eq!(folder.json(&["scan", "copy"])["rows"], folder.json(&["scan", "t"])["rows"]);
    assert_eq!(folder.json(&["scan", "t"])["rows"][3]["name"], "a,\"b\"\n\u{1b}[2J\u{9b}");

    for arguments in [&["scan", "t"][..], &["scan", "t", "--json"], &["scan", "t", "--where", "`\u{1b}` = 1"]] {
        let ran = folder.run(arguments);
        assert!(!(ran.out + &ran.err).contains(['\u{1b}', '\u{9b}']), "{arguments:?}");
    }
}

#[test]
fn write_takes_folders_arrow_files_and_streams() {
    let folder = Folder::with_table("iceberg");
    let mut file = FileWriter::try_new(Vec::new(), &rows().schema()).unwrap();
    let mut stream = StreamWriter::try_new(Vec::new(), &rows().schema()).unwrap();
    file.write(&rows().slice(0, 1)).unwrap();
    stream.write(&rows().slice(1, 1)).unwrap();
    folder.save("parts/part-10.arrow", file.into_inner().unwrap());
    folder.save("parts/part-2.parquet", folder.read("in.parquet"));
    folder.save("parts/_SUCCESS", "");
    assert_eq!(folder.pipe(&["write", "db/all", "parts", "-"], &stream.into_inner().unwrap()).status, 0);
    let ids = folder.run(&["scan", "db.all", "--warehouse", ".", "--columns", "id", "--quiet"]);
    assert_eq!((ids.out.split_whitespace().collect::<String>(), ids.err), ("id--123412".into(), String::new()));
}

#[test]
fn failures_have_a_status_a_cause_and_a_fix() {
    let folder = Folder::with_table("delta");
    folder.save("in.csv", "id\n1\n");
    folder.save("cut.parquet", &folder.read("in.parquet")[..200]);
    folder.save("hive/day=1/a.parquet", folder.read("in.parquet"));
    let mut unclosed = StreamWriter::try_new(Vec::new(), &rows().schema()).unwrap();
    unclosed.write(&rows()).unwrap();
    folder.save("unclosed.arrows", unclosed.get_ref());
    folder.save("utf16.sql", b"\xff\xfeO\0");
    for (arguments, status, words) in [
        (&["scan", "missing"][..], 1, "there is no table at"),
        (&["write", "t", "in.csv"], 1, "give Parquet files"),
        (&["write", "t", "in.parquet", "cut.parquet"], 1, "cut.parquet"),
        (&["write", "t", "hive"], 1, "`day` is only in a folder name"),
        (&["write", "t", "unclosed.arrows"], 1, "stops before its end marker"),
        (&["scan", "in.parquet"], 1, "is a file, not a table"),
        (&["write", "a%20b", "in.parquet"], 1, "cannot hold a %"),
        (&["sql", "OPTIMIZE my-table"], 2, "`backticks` around this name"),
        (&["write", "u", "t"], 1, "it is a table"),
        (&["write", "t", "in.parquet", "--format", "iceberg"], 2, "has the format delta"),
        (&["scan", "t", "--where", "nmae = 1"], 2, "did you mean name?"),
        (&["scan", "t", "--output", "out.xlsx"], 2, ".parquet, .csv or .jsonl"),
        (&["sql", "OPTIMIZE t; VACUUM t"], 2, "expected ALTER TABLE"),
        (&["sql", "--file", "utf16.sql"], 2, "save it as UTF-8"),
        (&["optimize", "t", "--target-file-size", "big"], 2, "not a size"),
        (&["optimize", "t", "--memory-limit", "1MB"], 2, "at least 32 MiB"),
    ] {
        let ran = folder.run(arguments);
        assert!(
            ran.status == status && ran.err.contains(words) && ran.out.is_empty(),
            "{arguments:?}: {} {}",
            ran.status,
            ran.err
        );
    }
    assert_eq!(folder.json(&["sql", "DESCRIBE DETAIL t"])["version"], 0);

    let commit = "t/_delta_log/00000000000000000000.json";
    folder.save(
        commit,
        String::from_utf8(folder.read(commit))
            .unwrap()
            .replace(r#"\"maxValues\":{\"id\":4"#, r#"\"maxValues\":{\"id\":0"#),
    );
    let verified = folder.run(&["verify", "t"]);
    assert!(verified.status == 1 && verified.out.contains("id: the maximum is 0, but the file holds 4"));
}

#[test]
fn a_sql_catalog_owns_its_tables() {
    let folder = Folder::with_table("delta");
    let in_catalog = |arguments: &[&str]| folder.json(&[arguments, &["--catalog", "sqlite:///catalog.db"]].concat());
    in_catalog(&["write", "db.events", "in.parquet", "--warehouse", "lake", "--max-rows-per-file", "1"]);
    assert_eq!(in_catalog(&["sql", "OPTIMIZE db.events ZORDER BY id"])["files_removed"], 4);
    assert_eq!(in_catalog(&["scan", "db.events", "--count"])["count"], 4);

    let refusal = folder.run(&["optimize", "lake/db/events"]);
    let newest = refusal.err.trim().rsplit_once(", ").unwrap().1;
    assert!(refusal.status == 1 && refusal.err.contains("--catalog") && newest.contains("/00001-"));
    assert_eq!(folder.json(&["files", newest])["files_total"], 1);
    assert!(folder.run(&["optimize", newest]).err.contains("read-only"));
}

#[test]
fn the_demo_ends_up_reading_far_less() {
    let demo = Folder(tempfile::tempdir().unwrap()).json(&["demo"]);
    let [zorder, fitted] = ["zorder", "fitted"].map(|layout| demo["dashboards"][layout].as_f64().unwrap());
    assert!(3.0 * fitted < zorder, "{fitted} {zorder}");
    let steps = &demo["steps"];
    for query in 0..3 {
        let [first, last] = [0, 3].map(|step| &steps[step]["readings"][query]);
        assert_eq!(first["rows"], last["rows"]);
        assert!(last["files_read"].as_u64().unwrap() * 3 <= first["files_read"].as_u64().unwrap());
    }
}

#[test]
fn maintain_goes_through_a_warehouse_past_a_damaged_table() {
    let folder = Folder::with_table("delta");
    for (table, format) in [("lake/sales/t", "delta"), ("lake/web/t", "iceberg")] {
        let no_statistics = format!("--property={format}.dataSkippingNumIndexedCols=0");
        folder.json(&["write", table, "in.parquet", "--format", format, "--max-rows-per-file=1", &no_statistics]);
    }
    folder.save("lake/damaged/_delta_log/00000000000000000000.json", "{");
    folder.save("q.sql", "SELECT * FROM sales.t WHERE id = 1; SELECT * FROM web.t WHERE x = 0.5");
    let maintain = || {
        let ran = folder.run(&["maintain", "lake", "missing", "--workload=q.sql", "--json"]);
        assert!(ran.status == 1 && ran.err.contains("damaged") && ran.err.contains("no table at"), "{}", ran.err);
        serde_json::from_str::<Json>(&ran.out).unwrap()
    };
    let first = maintain();
    let added = [1, 2].map(|table| first["tables"][table]["advice"]["stats_columns_added"].clone());
    assert_eq!((&first["failed"], added), (&json!(2), [json!(["id"]), json!(["x"])]));
    assert_eq!(folder.json(&["files", "lake/sales/t", "--where=id = 1"])["files_kept"], 1);
    assert_eq!((&first["committed"], &maintain()["committed"]), (&json!(true), &json!(false)));

    folder.save("q.sql", "SELECT * FROM sales.t WHERE name = 'a'");
    for web in [&["lake/sales", "lake/web"][..], &["--warehouse=lake", "web.t"]] {
        let report = folder.json(&[&["maintain", "--workload=q.sql"], web].concat());
        assert_eq!(report["tables"].as_array().unwrap().last().unwrap()["committed"], false);
    }
    assert_eq!(folder.run(&["maintain", "lake", "--workload=q.sql", "--table-name=sales.t"]).status, 2);
}

#[test]
fn completions_name_the_commands_and_their_flags() {
    let folder = Folder::with_table("delta");
    for shell in ["bash", "zsh", "fish"] {
        let script = folder.run(&["completions", shell]).out;
        assert!(script.contains("maintain") && script.contains("zorder-by"), "{shell}");
    }
}

#[test]
fn files_prints_no_path_that_a_plain_reader_would_misread() {
    let folder = Folder::with_table("delta");
    let fixtures = concat!(env!("CARGO_MANIFEST_DIR"), "/../integration-tests/fixtures");
    let mut writer = ArrowWriter::try_new(Vec::new(), spaced().schema(), None).unwrap();
    writer.write(&spaced()).unwrap();
    folder.save("spaced.parquet", writer.into_inner().unwrap());
    folder.json(&["write", "mapped", "spaced.parquet"]);
    let with_deletes = format!("{fixtures}/iceberg_v3/metadata/v3.metadata.json");
    for (table, words) in [("mapped", "renamed or mapped"), (with_deletes.as_str(), "row deletes apply")] {
        let plain = folder.run(&["files", table]);
        assert!(plain.status == 1 && plain.out.is_empty() && plain.err.contains(words), "{}", plain.err);
        let paths = folder.run(&["files", table, "--raw"]).out.lines().count();
        assert!(paths > 0 && folder.json(&["files", table])["files_kept"] == paths);
    }
}

fn spaced() -> RecordBatch {
    RecordBatch::try_from_iter([("event type", rows().column(1).clone())]).unwrap()
}

#[test]
fn explain_reads_its_predicate_from_a_file() {
    let folder = Folder::with_table("delta");
    folder.save("predicate.sql", "id = 1");
    assert_eq!(
        folder.json(&["explain", "t", "--where-file", "predicate.sql"]),
        folder.json(&["explain", "t", "--where", "id = 1"])
    );
    assert_eq!(folder.run(&["explain", "t"]).status, 2);
}

#[cfg(unix)]
#[test]
fn links_in_a_warehouse_neither_stop_upkeep_nor_repeat_it() {
    let folder = Folder::with_table("delta");
    folder.json(&["write", "warehouse/events", "in.parquet"]);
    folder.save("warehouse/misc/notes.txt", "");
    for (name, target) in
        [("up", ".."), ("out", "../.."), ("self", "self"), ("gone", "nowhere"), ("again", "../events")]
    {
        std::os::unix::fs::symlink(target, folder.0.path().join("warehouse/misc").join(name)).unwrap();
    }
    let report = folder.json(&["maintain", "warehouse"]);
    assert_eq!((report["tables"].as_array().unwrap().len(), &report["failed"]), (1, &json!(0)));
}

#[test]
fn verbose_logs_operations_commits_and_then_requests() {
    for format in ["delta", "iceberg"] {
        let folder = Folder::with_table(format);
        let once = folder.run(&["optimize", "t", "--json", "-v"]);
        assert_eq!(serde_json::from_str::<Json>(&once.out).unwrap()["files_removed"], 4);
        let commit = once.err.lines().find(|line| line.contains("commit{")).unwrap();
        assert!(commit.contains("optimize{table=") && commit.contains("outcome=\"committed\""), "{commit}");
        assert!(!once.err.contains("get{"));

        let twice = folder.run(&["scan", "t", "-vv"]);
        let is_data_read = |line: &str| line.contains("scan{") && line.contains("get{") && line.contains(".parquet");
        assert!(twice.err.lines().any(is_data_read), "{}", twice.err);
        assert_eq!(twice.out, folder.run(&["scan", "t"]).out);
    }
}
