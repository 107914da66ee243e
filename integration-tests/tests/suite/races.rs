//! Each operation against each rival, which commits between our plan and our commit.

use operations::api::*;

use crate::lake::*;
use crate::store::{Moment, Script};

on_both_formats!(
    every_pair_of_operations_keeps_every_row,
    two_writers_can_create_one_table,
    many_appends_at_once_all_land
);

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Operation {
    Append,
    Analyze,
    Compact,
    Cluster,
    Alter,
}

impl Operation {
    pub(crate) const ALL: [Self; 5] = [Self::Append, Self::Analyze, Self::Compact, Self::Cluster, Self::Alter];

    /// An append adds the ten events from `first_id`.
    pub(crate) async fn run(self, lake: &Lake, first_id: i64) -> Result<()> {
        let statement = match self {
            Self::Append => {
                return lake.try_write(events(first_id..first_id + 10), WriteOptions::default()).await.map(drop);
            }
            Self::Analyze => "ANALYZE TABLE t COMPUTE DELTA STATISTICS".into(),
            Self::Compact => "OPTIMIZE t".into(),
            Self::Cluster => "OPTIMIZE t ZORDER BY (id, user)".into(),
            Self::Alter => format!(
                "ALTER TABLE t SET TBLPROPERTIES ('@.dataSkippingStatsColumns' = 'id, user', 'by{first_id}' = 1)"
            ),
        };
        lake.try_sql(&statement).await.map(drop)
    }
}

/// A table of 30 events in 6 files, on which every operation has work to do.
pub(crate) async fn prepared(format: Format) -> Lake {
    let lake = Lake::new(format);
    let properties = [(lake.key("dataSkippingNumIndexedCols"), "0".into())].into();
    lake.write(events(0..30), partitioned_by(&["day"]).with_properties(properties).with_max_rows_per_file(5)).await;
    lake.sql("ALTER TABLE t SET TBLPROPERTIES ('@.dataSkippingNumIndexedCols' = 32)").await;
    lake
}

async fn every_pair_of_operations_keeps_every_row(lake: Lake) {
    let pairs = Operation::ALL.into_iter().flat_map(|ours| Operation::ALL.map(|theirs| (ours, theirs)));
    for ((ours, theirs), moment) in pairs.flat_map(|pair| [(pair, Moment::Working), (pair, Moment::Committing)]) {
        if (ours, moment) == (Operation::Alter, Moment::Working) {
            continue;
        }
        let lake = prepared(lake.format).await;
        let case = format!("{ours:?} against {theirs:?} while {moment:?}");
        let rival = lake.clone();
        let script = Script::with_rival(moment, async move { theirs.run(&rival, 200).await.unwrap() });
        ours.run(&script.on(&lake), 100).await.unwrap_or_else(|error| panic!("{case}: {error}"));
        assert!(script.rival.lock().unwrap().is_none(), "{case}: the rival never ran");

        let appended =
            [(ours, 100), (theirs, 200)].into_iter().filter(|(operation, _)| *operation == Operation::Append);
        let expected = std::iter::once(0..30)
            .chain(appended.map(|(_, first)| first..first + 10))
            .flat_map(|ids| lines(&events(ids)));
        assert_eq!(lake.rows().await, sorted(expected.collect()), "{case}");
        let table = lake.open().await;
        assert!(table.verify().await.unwrap().faults.is_empty(), "{case}");
        for (operation, mark) in [(ours, "by100"), (theirs, "by200")] {
            assert_eq!(table.info().properties.contains_key(mark), operation == Operation::Alter, "{case}");
        }
        if matches!(ours, Operation::Analyze | Operation::Compact | Operation::Cluster) {
            assert_eq!(lake.kept("id < 0").await, 0, "{case}: the work was not finished");
        }
    }
}

async fn two_writers_can_create_one_table(lake: Lake) {
    let rival = lake.clone();
    let script = Script::with_rival(Moment::Committing, async move { Operation::Append.run(&rival, 0).await.unwrap() });
    Operation::Append.run(&script.on(&lake), 10).await.unwrap();
    assert_eq!(lake.rows().await, sorted(lines(&events(0..20))));

    let lake = Lake::new(lake.format);
    let rival = lake.clone();
    let script = Script::with_rival(Moment::Committing, async move {
        drop(rival.write(batch([("other", longs([1]))]), WriteOptions::default()).await)
    });
    assert_fails(Operation::Append.run(&script.on(&lake), 10).await, ErrorKind::Conflict, "nothing was added");
    assert_eq!(
        (lake.rows().await, lake.objects().await.iter().filter(|name| name.ends_with(".parquet")).count()),
        (vec!["1".into()], 1)
    );
}

async fn many_appends_at_once_all_land(lake: Lake) {
    Operation::Append.run(&lake, 0).await.unwrap();
    futures::future::try_join_all((1..13).map(|writer| Operation::Append.run(&lake, writer * 10))).await.unwrap();
    assert_eq!(lake.rows().await, sorted(lines(&events(0..130))));
}

#[tokio::test]
async fn an_iceberg_version_that_was_cleaned_up_is_not_taken_for_free() {
    let lake = prepared(Format::Iceberg).await;
    let rival = lake.clone();
    let script = Script::with_rival(Moment::Committing, async move {
        for first_id in [30, 40] {
            Operation::Append.run(&rival, first_id).await.unwrap();
        }
        rival
            .storage
            .discard((1..=3).map(|version| rival.storage.child(&format!("metadata/v{version}.metadata.json"))))
            .await;
    });
    assert_fails(Operation::Append.run(&script.on(&lake), 50).await, ErrorKind::CommitUnknown, "removed old metadata");
}
