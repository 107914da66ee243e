//! A table's files as boxes on two columns, for drawing. No data is read.

use std::collections::BTreeMap;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use skipping_core::backend::{FileFacts, FileRequest};
use skipping_core::error::Result;
use skipping_core::predicate::{Facts, Predicate, Span, Verdict};
use skipping_core::schema::Column;
use table_io::resources::Resources;
use table_io::source::DynBackend;

use crate::listing::{bind, each_file, judge, request_for};

/// What to draw.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct OutlineOptions {
    /// The columns of the boxes, as SQL spells them.
    pub columns: Vec<String>,
    /// A predicate to judge the files by.
    pub filter: Option<Predicate>,
    /// The most boxes to give. Past that, they are a random choice of the files.
    pub max_boxes: usize,
}

impl OutlineOptions {
    skipping_core::setters! {
        with_columns => columns: names;
        with_filter => filter: Option<Predicate>;
        with_max_boxes => max_boxes: usize;
    }
}

/// A table's files at a glance.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Outline {
    /// The live files.
    pub files: u64,
    /// Their size.
    pub bytes: u64,
    /// The files that the predicate keeps.
    pub files_kept: u64,
    /// Their size.
    pub bytes_kept: u64,
    /// For each power of two, the files that have at least that many bytes and less than twice as many.
    pub sizes: BTreeMap<u64, u64>,
    /// The columns of the boxes.
    pub columns: Vec<Column>,
    /// For each column, the spans that the predicate confines it to, if it does.
    pub query: Vec<Option<Vec<Span>>>,
    /// Some or all of the files.
    pub boxes: Vec<FileBox>,
}

/// The range of a file on each column.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct FileBox {
    /// The least and the greatest value; `None` where it is unknown. A column without values has no range.
    pub ranges: Vec<Option<Span>>,
    /// Whether the predicate keeps the file.
    pub is_kept: bool,
}

pub(crate) fn outline(table: &DynBackend, resources: &Resources, options: &OutlineOptions) -> Result<Outline> {
    let info = table.info();
    let ids = options.columns.iter().map(|name| info.schema.find_named(name)).collect::<Result<Vec<_>>>()?;
    let filter = bind(info, options.filter.as_ref())?;
    let mut request = FileRequest { filter: None, ..request_for(info, filter.as_ref()) };
    request.columns.extend(&ids);
    let mut outline = Outline {
        columns: ids.iter().map(|&id| info.schema[id].clone()).collect(),
        query: ids.iter().map(|&id| filter.as_ref()?.spans(id)).collect(),
        ..Outline::default()
    };
    let mut random = StdRng::seed_from_u64(0);
    each_file(table, resources, request, |file| {
        let is_kept = judge(info, filter.as_deref(), &file) != Verdict::None;
        outline.files += 1;
        outline.bytes += file.bytes;
        outline.files_kept += u64::from(is_kept);
        outline.bytes_kept += if is_kept { file.bytes } else { 0 };
        *outline.sizes.entry(1 << file.bytes.max(1).ilog2()).or_default() += 1;

        let facts = FileFacts::of_file(info, &file);
        let range = |&id| Some(facts.range(id)).filter(|range| range.values).map(|range| (range.low, range.high));
        let own = || FileBox { ranges: ids.iter().map(range).collect(), is_kept };
        if outline.boxes.len() < options.max_boxes {
            outline.boxes.push(own());
        } else if let Some(replaced) = outline.boxes.get_mut(random.random_range(0..outline.files) as usize) {
            *replaced = own();
        }
    })?;
    Ok(outline)
}
