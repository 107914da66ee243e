//! A scan for an engine that has threads of its own: planned once, and read in independent parts.

use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use skipping_core::backend::DataFile;
use skipping_core::error::Result;
use table_io::read::FilePart;
use table_io::resources::{Resources, Settings};
use table_io::source::DynBackend;

use super::ScanOptions;
use super::reading::ReadPlan;
use super::stream::Scan;

/// The files that a scan would read, with their deletes. No data has been read yet.
///
/// It belongs to the version of the table that it was planned on, whatever is committed later.
#[derive(Clone)]
pub struct ScanPlan {
    table: Arc<DynBackend>,
    settings: Settings,
    plan: Arc<ReadPlan>,
}

/// Some of the rows of a [`ScanPlan`]. Parts share no state, so they can be read in any order, at once, or again.
#[derive(Clone)]
pub struct ScanPart {
    /// The whole plan, with this part's share of the threads and memory.
    whole: ScanPlan,
    /// The places of its files in the plan. The parts before and after it may have some of the first and the last.
    files: Range<usize>,
    /// Which of the [`FilePart`]s of those files it has.
    file_parts: Range<usize>,
}

impl ScanPlan {
    pub(crate) async fn new(table: Arc<DynBackend>, settings: Settings, options: ScanOptions) -> Result<Self> {
        let own_table = table.clone();
        let plan = Resources::run(&settings, table.info(), move |resources| {
            let plan = ReadPlan::new(&*own_table, resources, &options)?;
            // No part can know how many rows matched in all, so the read is recorded now, without that.
            plan.record(&*own_table, resources, None);
            Ok(Arc::new(plan))
        });
        let plan = plan.await?;
        Ok(Self { table, settings, plan })
    }

    /// The schema of every batch.
    pub fn schema(&self) -> SchemaRef {
        self.plan.schema.clone()
    }

    /// The files that may hold matching rows, oldest first, each with the deletes that apply to it.
    pub fn files(&self) -> &[DataFile] {
        &self.plan.files
    }

    /// How many files the table has, the skipped ones included.
    pub fn files_total(&self) -> u64 {
        self.plan.files_total
    }

    /// At most `count` parts of about equal size. One after another, they give the rows of the whole scan in order.
    ///
    /// A large file may be shared among parts, by row groups. The parts also share out the threads and the memory
    /// limit, though each gets at least one thread and [`Settings::MIN_MEMORY`]. A limit on rows holds for each part.
    pub fn split(&self, count: NonZeroUsize) -> Vec<ScanPart> {
        let total_bytes: u128 = FilePart::of(self.files()).map(|own| u128::from(own.bytes())).sum();
        let mut parts: Vec<ScanPart> = Vec::new();
        let mut bytes_before = 0;
        let mut current_share = None;
        for (file_place, file) in self.files().iter().enumerate() {
            for (place_in_file, file_part) in FilePart::of([file]).enumerate() {
                // Of 100 bytes in 4 parts, what begins at byte 60 goes to the third: 60 × 4 / 100 = 2.
                let share = bytes_before * count.get() as u128 / total_bytes;
                bytes_before += u128::from(file_part.bytes());
                match parts.last_mut() {
                    Some(part) if current_share == Some(share) => {
                        part.files.end = file_place + 1;
                        part.file_parts.end += 1;
                    }
                    _ => parts.push(ScanPart {
                        whole: self.clone(),
                        files: file_place..file_place + 1,
                        file_parts: place_in_file..place_in_file + 1,
                    }),
                }
                current_share = Some(share);
            }
        }
        let settings = self.settings_for_one_of(parts.len());
        for part in &mut parts {
            part.whole.settings = settings.clone();
        }
        parts
    }

    fn settings_for_one_of(&self, parts: usize) -> Settings {
        let parts = parts.max(1);
        let threads = NonZeroUsize::new(self.settings.threads.get() / parts).unwrap_or(NonZeroUsize::MIN);
        let memory_limit = (self.settings.memory_limit / parts as u64).max(Settings::MIN_MEMORY);
        self.settings.clone().with_threads(threads).with_memory_limit(memory_limit)
    }
}

impl ScanPart {
    /// The files that it reads all or some of.
    pub fn files(&self) -> &[DataFile] {
        &self.whole.files()[self.files.clone()]
    }

    /// Its matching rows, with deletes applied. It must be called on a Tokio runtime.
    pub fn read(&self) -> Scan {
        let _span =
            tracing::info_span!("scan_part", table = self.whole.table.info().location, files = self.files.len())
                .entered();
        let ScanPlan { table, settings, plan } = self.whole.clone();
        let part = self.clone();
        Scan::start(table, settings, &plan, self.files.len(), move |table, resources, sink| {
            let plan = &part.whole.plan;
            let file_parts = FilePart::of(part.files()).skip(part.file_parts.start).take(part.file_parts.len());
            plan.run(table, resources, file_parts, plan.limit, sink)
        })
    }
}
