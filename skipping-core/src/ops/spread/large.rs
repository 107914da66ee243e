//! Clustering groups that are too large for one task, into exactly the layout that one machine would give them.
//!
//! Once the keys are sampled, tasks route the rows to cells in staged files, one task probes the files' size, and
//! tasks finish the cells as files. Each stage serves all groups of a wave at once.

use std::ops::Range;

use zorder::SplitTree;

use super::driver::{Driver, misfit};
use super::staging::Piece;
use super::task::{Done, Tree, Work};
use crate::Result;
use crate::backend::NewFile;
use crate::ops::commit::require_all_rows;
use crate::ops::optimize::{Group, Load, MAX_CORRECTIONS, Rewriter, Share, Slice, Source, probes, surely_fits};
use crate::parquet_io::Cube;

pub(super) struct Large<'a> {
    /// Its place in the wave.
    pub(super) place: usize,
    pub(super) group: &'a Group,
    pub(super) slices: Vec<Slice>,
}

/// A large group under one split tree.
struct Laid<'a> {
    large: &'a Large<'a>,
    tree: Tree,
    built: SplitTree,
    /// The files that each finishing task writes.
    finishers: Vec<Range<usize>>,
    /// The cells of each finisher, and then each probed cell.
    wanted: Vec<Range<usize>>,
    /// Where the rows of each wanted range are, once routed.
    pieces: Vec<Vec<Piece>>,
    loads: Vec<Load>,
    rows: u64,
}

impl<'a> Laid<'a> {
    fn new(large: &'a Large<'a>, tree: Tree, built: SplitTree) -> Self {
        let files = built.files();
        let tasks = files.len().min(large.slices.len());
        let finishers: Vec<Range<usize>> =
            (0..tasks).map(|task| files.len() * task / tasks..files.len() * (task + 1) / tasks).collect();
        let finished = finishers.iter().map(|own| files[own.start].start..files[own.end - 1].end);
        let wanted: Vec<_> = finished.chain(probes(&built).into_iter().map(|cell| cell..cell + 1)).collect();
        let (tree, pieces) = (Tree { size: (files.len(), built.cells()), ..tree }, vec![Vec::new(); wanted.len()]);
        Self { large, tree, finishers, wanted, pieces, loads: vec![Load::default(); built.cells()], built, rows: 0 }
    }
}

impl Driver<'_> {
    /// Takes the result of sampling each slice, and gives each group's place and files.
    pub(super) fn cluster(
        &self,
        rewriter: &Rewriter,
        large: &[Large],
        mut sampled: impl Iterator<Item = Done>,
    ) -> Result<Vec<(usize, Vec<NewFile>)>> {
        let (mut unrouted, mut fitting) = (Vec::new(), Vec::new());
        for own in large {
            unrouted.extend(self.guess(rewriter, own, sampled.by_ref().take(own.slices.len()))?);
        }
        for corrections in 0..=MAX_CORRECTIONS {
            self.route(&mut unrouted)?;
            let is_final = |own: &mut Laid| {
                corrections == MAX_CORRECTIONS || surely_fits(&own.built, &own.loads, own.tree.order.sizing)
            };
            fitting.extend(unrouted.extract_if(.., is_final));
            let probe = |own: &Laid| Work::Probe {
                tree: own.tree.clone(),
                loads: own.loads.clone(),
                pieces: own.pieces[own.finishers.len()..].concat(),
            };
            let verdicts = self.map(unrouted.iter().map(probe))?;
            for (mut own, verdict) in std::mem::take(&mut unrouted).into_iter().zip(verdicts) {
                match verdict {
                    Done::Probed(None) => fitting.push(own),
                    Done::Probed(Some(correction)) => {
                        self.staging.drop_pieces(own.pieces.iter().flatten());
                        let built = correction.of(own.built);
                        own.tree.corrections.push(correction);
                        unrouted.push(Laid::new(own.large, own.tree, built));
                    }
                    _ => return Err(misfit()),
                }
            }
        }
        self.finish(&fitting)
    }

    /// Stages the sample. `None` for a group without live rows.
    fn guess<'a>(
        &self,
        rewriter: &Rewriter,
        large: &'a Large<'a>,
        sampled: impl Iterator<Item = Done>,
    ) -> Result<Option<Laid<'a>>> {
        let share = Share::one_thread(self.workers);
        let (merged, mut all_rows) = (rewriter.clusterer(share).empty_sample(1.0), 0);
        for done in sampled {
            let Done::Sampled { sample, rows } = done else { return Err(misfit()) };
            merged.merge(&sample)?;
            all_rows += rows;
        }
        if all_rows == 0 {
            return Ok(None);
        }
        let (shape, _) = Source::new(rewriter, &large.group.files, share).shape(all_rows)?;
        let sample = merged.to_bytes()?;
        let (order, name) = (rewriter.order.clone(), self.staging.write("sample-", sample.clone())?);
        let tree = Tree {
            order,
            sample: name,
            file_rows: shape.file_rows,
            cell_rows: shape.cell_rows,
            corrections: Vec::new(),
            size: (0, 0),
        };
        let built = tree.build(&sample)?;
        Ok(Some(Laid::new(large, tree, built)))
    }

    fn route(&self, groups: &mut [Laid]) -> Result<()> {
        let routes = groups.iter().flat_map(|Laid { large, tree, wanted, .. }| {
            let route =
                |slice: &Slice| Work::Route { tree: tree.clone(), slice: slice.clone(), wanted: wanted.clone() };
            large.slices.iter().map(route)
        });
        let mut routed = self.map(routes)?.into_iter();
        for own in groups {
            for done in routed.by_ref().take(own.large.slices.len()) {
                let Done::Routed { pieces, loads, rows } = done else { return Err(misfit()) };
                own.pieces.iter_mut().zip(pieces).for_each(|(all, some)| all.extend(some));
                own.loads.iter_mut().zip(loads).for_each(|(all, some)| all.add(some));
                own.rows += rows;
            }
        }
        Ok(())
    }

    fn finish(&self, groups: &[Laid]) -> Result<Vec<(usize, Vec<NewFile>)>> {
        let finishes = groups.iter().flat_map(|Laid { large, tree, finishers, pieces, .. }| {
            let cube = Cube::new(tree.order.layout(self.table.info()));
            finishers.iter().zip(pieces).map(move |(files, pieces)| Work::Finish {
                tree: tree.clone(),
                files: files.clone(),
                pieces: pieces.clone(),
                partition: large.group.partition.clone(),
                cube,
            })
        });
        let (mut finished, mut written) = (self.map(finishes)?.into_iter(), Vec::new());
        for own in groups {
            let mut all_files = Vec::new();
            for done in finished.by_ref().take(own.finishers.len()) {
                let Done::Written(files) = done else { return Err(misfit()) };
                all_files.extend(files.concat());
            }
            require_all_rows(own.rows, &all_files)?;
            written.push((own.large.place, all_files));
        }
        Ok(written)
    }
}
