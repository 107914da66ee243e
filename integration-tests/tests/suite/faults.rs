//! Each request of each operation fails in turn. The table is always the old version or the new, whole.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use operations::api::*;

use crate::lake::*;
use crate::races::{Operation, prepared};
use crate::store::{Fault, Script};

on_both_formats!(refused_requests, lost_replies, a_process_that_vanishes, a_cancelled_rewrite_removes_its_files);

async fn refused_requests(lake: Lake) {
    fail_each_request(lake.format, Fault::Refuse).await;
}

async fn lost_replies(lake: Lake) {
    fail_each_request(lake.format, Fault::LoseReply).await;
}

async fn a_process_that_vanishes(lake: Lake) {
    fail_each_request(lake.format, Fault::Vanish).await;
}

async fn fail_each_request(format: Format, fault: Fault) {
    let mut points = 0;
    for operation in [Operation::Append, Operation::Analyze, Operation::Cluster, Operation::Alter] {
        for request in 0.. {
            let lake = prepared(format).await;
            let case = format!("{operation:?} with {fault:?} at request {request}");
            let before = lake.objects().await;
            let history = lake.open().await.history().await.unwrap().len();
            let script = Arc::new(Script { fault: Some((request, fault)), ..Script::default() });
            let outcome = operation.run(&script.on(&lake), 30).await.map_err(|error| error.kind());
            let table = lake.open().await;
            let has_landed =
                table.history().await.unwrap().len() > history || table.info().properties.contains_key("by30");
            assert!(outcome == Err(ErrorKind::CommitUnknown) || outcome.is_ok() == has_landed, "{case}: {outcome:?}");
            let rows = |has_landed| {
                sorted(lines(&events(0..if has_landed && operation == Operation::Append { 40 } else { 30 })))
            };
            assert_eq!(lake.rows().await, rows(has_landed), "{case}");
            if fault != Fault::Vanish {
                assert_ne!(
                    outcome,
                    Err(ErrorKind::CommitUnknown),
                    "{case}: one fault must not leave the outcome unknown"
                );
                assert!(has_landed || lake.objects().await == before, "{case}: files were left behind");
            }
            if !has_landed {
                operation.run(&lake, 30).await.unwrap_or_else(|error| panic!("{case}: the rerun failed: {error}"));
                assert_eq!(lake.rows().await, rows(true), "{case}");
            }
            if script.requests.load(Ordering::SeqCst) <= request {
                points += request;
                break;
            }
        }
    }
    println!("{format:?} with {fault:?}: {points} fault points");
    assert!(points > 40);
}

async fn a_cancelled_rewrite_removes_its_files(lake: Lake) {
    struct CancelAfter(std::sync::atomic::AtomicI64, Cancellation);
    impl Progress for CancelAfter {
        fn begin(&self, _: &str, _: Option<u64>) {}

        fn advance(&self, rows: u64) {
            if self.0.fetch_sub(rows as i64, Ordering::SeqCst) <= 0 {
                self.1.cancel();
            }
        }
    }
    let lake = prepared(lake.format).await;
    let cancellation = Cancellation::default();
    let progress = Some(Arc::new(CancelAfter(45.into(), cancellation.clone())) as _);
    let objects = lake.objects().await;
    let mut table =
        lake.open().await.with_settings(Settings::default().with_cancellation(cancellation).with_progress(progress));
    assert_fails(table.optimize(zorder(&["user"], 2)).await, ErrorKind::Cancelled, "stopped");
    assert_eq!(lake.objects().await, objects);
}

#[tokio::test]
async fn a_store_that_ignores_conditions_is_refused_before_anything_is_written() {
    let options = [
        ("aws_endpoint", "http://127.0.0.1:9"),
        ("aws_access_key_id", "key"),
        ("aws_secret_access_key", "hush"),
        ("aws_region", "none"),
    ];
    let bucket =
        Storage::open("s3://bucket/t", &options.map(|(key, value)| (key.into(), value.into())).into()).unwrap();
    assert!(!format!("{bucket:?}").contains("hush"));
    for format in [Format::Delta, Format::Iceberg] {
        let mut lake = Lake::on_disk(format);
        lake.storage = bucket.clone().wrapped(|_| Arc::new(object_store::memory::InMemory::new()));
        let careless = Arc::new(Script { ignores_conditions: true, ..Script::default() }).on(&lake);
        assert_fails(Operation::Append.run(&careless, 0).await, ErrorKind::Unsupported, "conditional put");
        assert_eq!(lake.objects().await, [""; 0]);
    }
}
