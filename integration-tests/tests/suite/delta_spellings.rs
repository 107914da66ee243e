//! Properties, paths and partition values in the spellings that Spark takes, and logs whose checkpoints are damaged.
//! `interop/test_meaning.py` has Spark itself decide the same cases.

use arrow::array::{Array, AsArray};
use operations::api::*;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use parquet::file::metadata::ParquetMetaDataReader;
use serde_json::{Value as Json, json};

use crate::delta_log::{commit, parquet};
use crate::lake::*;

async fn actions(lake: &Lake, version: i64) -> Vec<Json> {
    let content = lake.storage.read(&lake.storage.child(&format!("_delta_log/{version:020}.json"))).await.unwrap();
    serde_json::Deserializer::from_slice(&content).into_iter().map(Result::unwrap).collect()
}

/// Stores properties as another writer would: unchecked, and as they are typed.
async fn store_properties(lake: &Lake, properties: &[(&str, &str)]) {
    let mut action = actions(lake, 0).await.into_iter().find(|action| action.get("metaData").is_some()).unwrap();
    for (key, value) in properties {
        action["metaData"]["configuration"][key] = json!(value);
    }
    commit(lake, &[action]).await;
}

fn add(path: &str, bytes: usize, partition: Json) -> Json {
    json!({ "add": { "path": path, "partitionValues": partition, "size": bytes, "modificationTime": 1, "dataChange": true } })
}

fn remove(path: &str, days_ago: u64) -> Json {
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64;
    json!({ "remove": { "path": path, "deletionTimestamp": now - days_ago * 86_400_000, "dataChange": true } })
}

/// The paths of one kind of action in a checkpoint.
async fn checkpointed(lake: &Lake, version: i64, action: &str) -> Vec<String> {
    let file = lake.storage.read(&lake.storage.child(&format!("_delta_log/{version:020}.checkpoint.parquet"))).await;
    let mut paths = Vec::new();
    for batch in ParquetRecordBatchReader::try_new(file.unwrap(), 1024).unwrap() {
        let batch = batch.unwrap();
        let actions = batch[action].as_struct();
        let own = actions["path"].as_string::<i32>();
        paths.extend((0..batch.num_rows()).filter(|&row| actions.is_valid(row)).map(|row| own.value(row).to_owned()));
    }
    paths
}

#[tokio::test]
async fn a_mapping_mode_is_read_in_any_case_and_never_guessed() {
    for mode in ["NAME", "Id", "names"] {
        let lake = Lake::new(Format::Delta);
        let rows = batch([("id", longs(0..4)), ("event type", strings(["a", "b", "c", "d"]))]);
        lake.write(rows.clone(), files_of(2)).await;
        store_properties(&lake, &[("delta.columnMapping.mode", mode)]).await;
        if mode == "names" {
            assert_fails(lake.try_open().await, ErrorKind::Unsupported, "'delta.columnMapping.mode' is 'names'");
            continue;
        }
        assert_eq!(lake.sql("OPTIMIZE t").await["files_removed"], 2);
        assert_eq!(lake.rows().await, lines(&rows));
    }
}

#[tokio::test]
async fn a_checkpoint_keeps_tombstones_as_long_as_the_table_says() {
    for (retention, kept) in [("30 days", 1), ("INTERVAL 1 WEEK 4 DAYS", 1), ("216 hours", 0)] {
        let lake = Lake::new(Format::Delta);
        lake.write(events(0..1), WriteOptions::default()).await;
        store_properties(
            &lake,
            &[("delta.deletedFileRetentionDuration", retention), ("delta.checkpointInterval", "+3")],
        )
        .await;
        commit(&lake, &[remove("old.parquet", 10)]).await;
        let table = lake.write(events(1..2), WriteOptions::default()).await;
        assert_eq!(checkpointed(&lake, 3, "remove").await.len(), kept, "{retention}");
        assert_eq!(table.info().properties["delta.deletedFileRetentionDuration"], retention);
    }
}

#[tokio::test]
async fn an_unreadable_property_stops_writes_until_it_is_corrected() {
    for (key, value) in [
        ("delta.deletedFileRetentionDuration", "interval 7 dayss"),
        ("delta.checkpointInterval", "often"),
        ("delta.checkpoint.writeStatsAsJson", "no"),
        ("delta.dataSkippingNumIndexedCols", "all"),
        ("delta.dataSkippingStatsColumns", "id user"),
        ("delta.parquet.compression.codec", "lzo"),
        ("delta.randomPrefixLength", "0"),
        ("delta.targetFileSize", "large"),
    ] {
        let lake = Lake::new(Format::Delta);
        lake.write(events(0..4), files_of(2)).await;
        let set = format!("ALTER TABLE t SET TBLPROPERTIES ('{key}' = '{value}')");
        assert_fails(lake.try_sql(&set).await, ErrorKind::InvalidArgument, key);
        store_properties(&lake, &[(key, value)]).await;
        assert_fails(lake.try_sql("OPTIMIZE t").await, ErrorKind::Unsupported, key);
        assert_fails(lake.try_write(events(0..1), WriteOptions::default()).await, ErrorKind::Unsupported, key);
        assert_eq!(lake.matching("id = 1").await, 1);
        lake.sql(&format!("ALTER TABLE t UNSET TBLPROPERTIES ('{key}'); OPTIMIZE t")).await;
    }
}

#[tokio::test]
async fn properties_that_other_readers_rely_on_are_refused_by_name() {
    for (key, value) in [
        ("delta.compatibility.symlinkFormatManifest.enabled", "True"),
        ("delta.universalFormat.enabledFormats", "hudi"),
    ] {
        let lake = Lake::new(Format::Delta);
        lake.write(events(0..4), files_of(2)).await;
        store_properties(&lake, &[(key, value)]).await;
        assert_fails(lake.try_sql("OPTIMIZE t").await, ErrorKind::Unsupported, key);
        assert_fails(lake.try_write(events(0..1), WriteOptions::default()).await, ErrorKind::Unsupported, key);
        assert_eq!(lake.rows().await.len(), 4);
    }
}

#[tokio::test]
async fn a_duration_is_stored_as_delta_rs_reads_it_and_may_be_repeated() {
    let lake = Lake::new(Format::Delta);
    let properties: Properties = [("delta.deletedFileRetentionDuration".into(), "30 Days".into())].into();
    for _ in 0..2 {
        let table = lake.write(events(0..1), files_of(1).with_properties(properties.clone())).await;
        assert_eq!(table.info().properties["delta.deletedFileRetentionDuration"], "interval 30 days");
    }
}

#[tokio::test]
async fn a_file_is_removed_under_the_spelling_that_spark_gives_it() {
    let lake = Lake::on_disk(Format::Delta);
    let root = lake.storage.root().replace('%', "%25").replace(' ', "%20");
    let properties = [("delta.checkpointInterval".into(), "3".into())].into();
    lake.write(batch([("id", longs([0]))]), files_of(1).with_properties(properties)).await;
    let spellings =
        ["./1.parquet".to_owned(), format!("{root}/2.parquet"), "sub/../3.parquet".into(), "./4.parquet".into()];
    let mut adds = Vec::new();
    for (id, path) in (1..).zip(&spellings) {
        let file = parquet(&batch([("id", longs([id]))]), 1);
        adds.push(add(path, file.len(), json!({})));
        lake.storage.write(&lake.storage.child(&format!("{id}.parquet")), file.into()).await.unwrap();
    }
    commit(&lake, &adds).await;
    commit(&lake, &[remove("1.parquet", 0), remove(&format!("file://{root}/2.parquet"), 0)]).await;
    assert_eq!(lake.rows().await, ["0", "3", "4"]);

    // What we write keeps the log's own spelling, since delta-rs compares the text.
    lake.write(batch([("id", longs([5]))]), files_of(1)).await;
    let in_checkpoint = checkpointed(&lake, 3, "add").await;
    assert!(
        in_checkpoint.len() == 4 && spellings[2..].iter().all(|path| in_checkpoint.contains(path)),
        "{in_checkpoint:?}"
    );
    commit(&lake, &[remove("3.parquet", 0)]).await;
    lake.sql("OPTIMIZE t").await;
    assert_eq!(lake.rows().await, ["0", "4", "5"]);
    let written = actions(&lake, 5).await;
    assert!(
        written.iter().any(|action| action["remove"]["path"] == "./4.parquet" && action["remove"]["tags"].is_null())
    );
}

#[tokio::test]
async fn an_empty_partition_string_is_not_null() {
    let lake = Lake::new(Format::Delta);
    let rows = batch([("id", longs([0])), ("text", strings(["x"])), ("number", longs([1]))]);
    lake.write(rows, partitioned_by(&["text", "number"])).await;
    let partitions =
        [json!({ "text": "", "number": "" }), json!({ "text": null, "number": "__HIVE_DEFAULT_PARTITION__" })];
    for (id, partition) in (1..).zip(partitions) {
        let name = format!("{id}.parquet");
        let file = parquet(&batch([("id", longs([id]))]), 1);
        commit(&lake, &[add(&name, file.len(), partition)]).await;
        lake.storage.write(&lake.storage.child(&name), file.into()).await.unwrap();
    }
    assert_eq!(lake.sql("OPTIMIZE t FULL").await["files_added"], 3);
    assert_eq!(lake.rows().await, ["0|x|1", "1||NULL", "2|NULL|NULL"]);
}

#[tokio::test]
async fn a_type_that_we_lack_is_not_called_damage() {
    let lake = Lake::new(Format::Delta);
    lake.write(events(0..1), WriteOptions::default()).await;
    let with_interval = |log: Vec<u8>| String::from_utf8(log).unwrap().replace(r#"\"date\""#, r#"\"time(6)\""#).into();
    lake.tamper("_delta_log/00000000000000000000.json", with_interval).await;
    assert_fails(lake.try_open().await, ErrorKind::Unsupported, "time(6)");
}

#[tokio::test]
async fn a_damaged_checkpoint_gives_way_to_the_commits() {
    let cut_short = |file: Vec<u8>| file[..file.len() / 2].to_vec();
    // The footer, the protocol and the metadata stay readable, so this is met only while files are listed.
    let with_bad_paths = |mut file: Vec<u8>| {
        let length = u32::from_le_bytes(file[file.len() - 8..][..4].try_into().unwrap()) as usize;
        let footer = ParquetMetaDataReader::decode_metadata(&file[file.len() - 8 - length..file.len() - 8]).unwrap();
        let paths = footer.row_group(0).columns().iter().find(|chunk| chunk.column_path().string() == "add.path");
        file[paths.unwrap().byte_range().0 as usize..][..16].fill(0xff);
        file
    };
    for damage in [&cut_short as &dyn Fn(Vec<u8>) -> Vec<u8>, &with_bad_paths] {
        let lake = Lake::new(Format::Delta);
        let properties: Properties = [("delta.checkpointInterval".into(), "2".into())].into();
        for id in 0..6 {
            lake.write(events(id..id + 1), files_of(1).with_properties(properties.clone())).await;
        }
        for version in [4, 2] {
            lake.tamper(&format!("_delta_log/{version:020}.checkpoint.parquet"), damage).await;
            assert_eq!(lake.rows().await, lines(&events(0..6)));
        }
        let first_commit = lake.storage.child("_delta_log/00000000000000000000.json");
        let content = lake.storage.read(&first_commit).await.unwrap();
        lake.storage.discard([first_commit.clone()]).await;
        let listed = async { lake.try_open().await?.files(None).await };
        assert_fails(listed.await, ErrorKind::Corrupt, "damaged");

        lake.storage.write(&first_commit, content).await.unwrap();
        lake.write(events(6..7), files_of(1)).await;
        assert_eq!(checkpointed(&lake, 6, "add").await.len(), 7);
    }
}

#[tokio::test]
async fn a_backslash_is_part_of_a_folders_name() {
    let parent = Lake::on_disk(Format::Delta);
    let lakes = [r"a\b", "a/b"].map(|name| {
        let mut lake = parent.clone();
        lake.storage = parent.storage.at(&parent.storage.child(name)).unwrap();
        lake
    });
    lakes[0].write(events(0..1), WriteOptions::default()).await;
    lakes[1].write(events(0..2), WriteOptions::default()).await;
    assert_eq!((lakes[0].rows().await.len(), lakes[1].rows().await.len()), (1, 2));
}
