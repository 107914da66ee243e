//! OPTIMIZE and ANALYZE through an executor, which may repeat, reorder or lose tasks.

use std::sync::{Arc, Mutex};

use operations::api::*;

use crate::lake::*;
use crate::optimize::{assert_near_target, by_key_to_target, hard_to_size};
use crate::store::{Moment, Script};

on_both_formats!(
    one_large_group_gets_the_layout_of_one_machine,
    a_wrong_guess_at_the_size_is_corrected_as_on_one_machine,
    repeated_tasks_double_no_row_and_leave_no_file,
    a_failed_or_lost_task_commits_nothing,
    a_task_that_outlasts_its_run_leaves_no_file,
    partitions_compaction_and_analyze_spread_too,
);

type Mishap = fn(usize, Vec<Vec<u8>>) -> Result<Vec<Vec<u8>>>;

/// Runs each task `times` times, from its bytes alone, and lets `mishap` at the results of each stage.
pub(crate) struct Elsewhere {
    lake: Lake,
    times: usize,
    mishap: Mishap,
    /// The number of tasks in each stage.
    stages: Mutex<Vec<usize>>,
    runtime: tokio::runtime::Handle,
}

impl Elsewhere {
    pub(crate) fn new(lake: &Lake) -> Self {
        Self {
            lake: lake.clone(),
            times: 1,
            mishap: |_, results| Ok(results),
            stages: Mutex::default(),
            runtime: tokio::runtime::Handle::current(),
        }
    }

    pub(crate) async fn open(self: &Arc<Self>) -> Table {
        self.lake.open().await.with_settings(Settings::default().with_executor(self.clone() as Arc<dyn Executor>))
    }
}

async fn run(lake: &Lake, task: &[u8]) -> Result<Vec<u8>> {
    match lake.format {
        Format::Delta => delta_backend::run_task(Task::decode(task)?, &lake.storage, Settings::default()).await,
        Format::Iceberg => iceberg_backend::run_task(Task::decode(task)?, &lake.storage, Settings::default()).await,
    }
}

impl Executor for Elsewhere {
    fn map(&self, tasks: Vec<Vec<u8>>) -> Result<Vec<Vec<u8>>> {
        let run = |bytes: &Vec<u8>| self.runtime.block_on(run(&self.lake, bytes));
        let mut results = tasks.iter().cycle().take(self.times * tasks.len()).map(run).collect::<Result<Vec<_>>>()?;
        results.reverse();
        let mut stages = self.stages.lock().unwrap();
        stages.push(tasks.len());
        (self.mishap)(stages.len(), results)
    }

    fn slots(&self) -> usize {
        1
    }
}

pub(crate) async fn rows_by_file(lake: &Lake) -> Vec<String> {
    let mut rows = Vec::new();
    for file in lake.open().await.files(None).await.unwrap().files {
        let bytes = lake.storage.read(&file.path).await.unwrap();
        let reader = parquet::arrow::arrow_reader::ParquetRecordBatchReader::try_new(bytes, 1 << 20).unwrap();
        rows.push(reader.flat_map(|batch| lines(&batch.unwrap())).collect::<Vec<_>>().join(" "));
    }
    sorted(rows)
}

async fn data_files(lake: &Lake) -> u64 {
    let is_ours = |name: &&String| name.ends_with(".parquet") || name.starts_with("_lakeskip");
    lake.objects().await.iter().filter(is_ours).count() as u64
}

async fn one_large_group_gets_the_layout_of_one_machine(lake: Lake) {
    let twin = Lake::new(lake.format);
    let executor = Arc::new(Elsewhere::new(&lake));
    twin.write(events(0..6000), files_of(500)).await.optimize(zorder(&["kind", "user"], 400)).await.unwrap();
    lake.write(events(0..6000), files_of(500)).await;
    executor.open().await.optimize(zorder(&["kind", "user"], 400)).await.unwrap();
    assert!(matches!(executor.stages.lock().unwrap()[..], [3..=4, 3..=4, 3..=4]), "sample, route and finish");
    assert_eq!(rows_by_file(&lake).await, rows_by_file(&twin).await);
    assert!(!lake.open().await.optimize(zorder(&["kind", "user"], 400)).await.unwrap().committed);
}

async fn a_wrong_guess_at_the_size_is_corrected_as_on_one_machine(lake: Lake) {
    for rows in hard_to_size() {
        let lake = Lake::new(lake.format);
        let twin = Lake::new(lake.format);
        twin.write(rows.clone(), files_of(3000)).await.optimize(by_key_to_target()).await.unwrap();
        lake.write(rows, files_of(3000)).await;
        let executor = Arc::new(Elsewhere { times: 2, ..Elsewhere::new(&lake) });
        let report = executor.open().await.optimize(by_key_to_target()).await.unwrap();
        assert!(executor.stages.lock().unwrap().len() > 4, "more than sample, route, one probe and finish");
        assert_near_target(&lake).await;
        assert_eq!(
            (rows_by_file(&lake).await, data_files(&lake).await),
            (rows_by_file(&twin).await, 4 + report.files_added)
        );
    }
}

async fn repeated_tasks_double_no_row_and_leave_no_file(lake: Lake) {
    lake.write(events(0..2000), files_of(250)).await;
    let executor = Arc::new(Elsewhere { times: 2, ..Elsewhere::new(&lake) });
    let report = executor.open().await.optimize(zorder(&["user"], 250)).await.unwrap();
    assert_eq!((lake.rows().await, data_files(&lake).await), (sorted(lines(&events(0..2000))), 8 + report.files_added));
}

async fn a_failed_or_lost_task_commits_nothing(lake: Lake) {
    lake.write(events(0..2000), files_of(250)).await;
    let objects = lake.objects().await;
    let mishaps: [(Mishap, &str); 4] = [
        (|stage, results| Ok(results[usize::from(stage == 2)..].to_vec()), "no result"),
        (|stage, results| Ok(results[usize::from(stage == 3)..].to_vec()), "no result"),
        (|stage, results| if stage == 3 { Err(Error::invalid("the cluster is gone")) } else { Ok(results) }, "is gone"),
        (|_, results| Ok(vec![results[0][..20].to_vec()]), "not a lakeskip task"),
    ];
    for (mishap, words) in mishaps {
        let mut table = Arc::new(Elsewhere { mishap, ..Elsewhere::new(&lake) }).open().await;
        assert_fails(table.optimize(zorder(&["user"], 250)).await, ErrorKind::InvalidArgument, words);
        assert_eq!(lake.objects().await, objects);
    }
}

/// Fails once the first task of a stage has begun, as a pool does on Ctrl-C, and lets that task go on later.
struct Impatient {
    patient: Elsewhere,
    stage: usize,
    straggler: Mutex<Option<(tokio::sync::oneshot::Sender<()>, tokio::task::JoinHandle<()>)>>,
}

impl Executor for Impatient {
    fn map(&self, mut tasks: Vec<Vec<u8>>) -> Result<Vec<Vec<u8>>> {
        if self.patient.stages.lock().unwrap().len() + 1 < self.stage {
            return self.patient.map(tasks);
        }
        let (begin, begun) = std::sync::mpsc::channel();
        let (resume, resumed) = tokio::sync::oneshot::channel();
        let pause = async move {
            begin.send(()).unwrap();
            resumed.await.unwrap();
        };
        let lake = Script::with_rival(Moment::Working, pause).on(&self.patient.lake);
        let task = tasks.remove(0);
        let running = self.patient.runtime.spawn(async move { drop(run(&lake, &task).await.unwrap()) });
        begun.recv().unwrap();
        *self.straggler.lock().unwrap() = Some((resume, running));
        Err(Error::invalid("the cluster is gone"))
    }

    fn slots(&self) -> usize {
        1
    }
}

async fn a_task_that_outlasts_its_run_leaves_no_file(lake: Lake) {
    lake.write(events(0..2000), files_of(250)).await;
    let objects = lake.objects().await;
    for (stage, options) in [(1, OptimizeOptions::default()), (2, zorder(&["user"], 250)), (3, zorder(&["user"], 250))]
    {
        let executor = Arc::new(Impatient { patient: Elsewhere::new(&lake), stage, straggler: Mutex::default() });
        let settings = Settings::default().with_executor(executor.clone() as Arc<dyn Executor>);
        let outcome = lake.open().await.with_settings(settings).optimize(options).await;
        assert_fails(outcome, ErrorKind::InvalidArgument, "is gone");
        let (resume, running) = executor.straggler.lock().unwrap().take().unwrap();
        resume.send(()).unwrap();
        running.await.unwrap();
        assert_eq!(lake.objects().await, objects, "stage {stage}");
    }
}

async fn partitions_compaction_and_analyze_spread_too(lake: Lake) {
    let properties = [(lake.key("dataSkippingNumIndexedCols"), "0".into())].into();
    lake.write(events(0..900), partitioned_by(&["day"]).with_max_rows_per_file(50).with_properties(properties)).await;
    lake.sql("ALTER TABLE t SET TBLPROPERTIES ('@.dataSkippingStatsColumns' = 'id, user')").await;
    let executor = Arc::new(Elsewhere::new(&lake));
    let mut table = executor.open().await;
    assert_eq!(
        (table.analyze(AnalyzeOptions::default()).await.unwrap().files_updated, lake.kept("id < 3").await),
        (18, 3)
    );
    assert_eq!(lake.sql("ANALYZE TABLE t COMPUTE DELTA STATISTICS").await["committed"], false);
    assert_eq!(table.optimize(OptimizeOptions::default()).await.unwrap().files_added, 3);
    assert_eq!(table.optimize(OptimizeOptions::zorder_by(["user"])).await.unwrap().files_added, 3);
    assert_eq!(lake.rows().await, sorted(lines(&events(0..900))));
    assert_eq!(executor.stages.lock().unwrap().len(), 3);
}
