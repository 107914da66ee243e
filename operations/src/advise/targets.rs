//! Which files are worth their rewrite under an order, and which of them come first.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use skipping_core::backend::DataFile;
use skipping_core::error::Result;
use table_io::write::Cube;

use super::fit::Outlook;
use super::replay::Replay;
use super::sample::{GroupSample, Sketch};
use super::simulate::Simulation;
use crate::listing::bytes_of;
use crate::optimize::OptimizePlan;
use crate::rewrite::{ClusteringSpec, Group};

/// A rewrite must be paid back, byte for byte, within this many runs of the workload. If a run makes 20 reads,
/// rewriting 100 GB must save each of them 0.5 GB.
pub(super) const PAYBACK_RUNS: f64 = 10.0;
/// To be laid out again, clustered files must save this share of their partition's cost, and more the more of it they
/// are.
const MIN_SAVING: f64 = 0.04;
const MIN_SAVING_FOR_ALL: f64 = 0.15;
/// They may be at most this share of the bytes that are due anyway. That bounds how often a row is rewritten, and leaves
/// a second run nothing to do.
const STALE_FOR_EACH_DUE: f64 = 0.5;
/// The most verdicts that ranking files under a limit on bytes may take. Past that, partitions are ranked as wholes.
const MAX_VERDICTS: usize = 1 << 24;

/// What one run has room for of a rewrite.
#[derive(Default)]
pub(super) struct Run {
    pub(super) files: Vec<DataFile>,
    /// The size of the files that are left unclustered.
    pub(super) bytes_deferred: u64,
}

pub(super) struct Targets<'a> {
    pub(super) replay: &'a Replay<'a>,
    pub(super) files: &'a [DataFile],
    pub(super) samples: &'a [GroupSample],
    /// The reads to come, if anything is known of them.
    pub(super) outlook: Option<Outlook<'a>>,
}

impl Targets<'_> {
    fn groups(&self, spec: &ClusteringSpec, files: impl Iterator<Item = DataFile>, full: bool) -> Result<Vec<Group>> {
        Ok(OptimizePlan::of_files(self.replay.table, spec.clone(), files, full, None)?.groups)
    }

    fn is_clustered(&self, spec: &ClusteringSpec) -> impl Fn(&&DataFile) -> bool + use<> {
        let layout = spec.layout(self.replay.table);
        move |file| Cube::of_file(&file.location).is_some_and(|cube| cube.layout == layout)
    }

    /// What an incremental OPTIMIZE would rewrite.
    pub(super) fn all_due(&self, spec: &ClusteringSpec) -> Result<Vec<Group>> {
        self.groups(spec, self.files.iter().cloned(), false)
    }

    /// The same without the files that hardly a query reads, and with those that the queries have moved away from.
    pub(super) fn worthwhile(&self, spec: &ClusteringSpec) -> Result<Vec<Group>> {
        let (clustered, new): (Vec<&DataFile>, Vec<&DataFile>) = self.files.iter().partition(self.is_clustered(spec));
        let last_clustering = clustered.iter().map(|file| file.added).max();
        let earlier = self.files.iter().filter(|file| Some(file.added) <= last_clustering);
        let known_ends = self.outlook.as_ref().map(|outlook| outlook.greatest_values(earlier)).unwrap_or_default();
        let is_read = |file: &&DataFile| {
            let Some(outlook) = &self.outlook else { return true };
            // No query of the past can have asked for values that the table did not have yet.
            PAYBACK_RUNS * outlook.most_reads(file) >= 1.0 || outlook.lies_beyond(file, &known_ends)
        };
        let due = self.groups(spec, new.into_iter().filter(is_read).chain(clustered).cloned(), false)?;
        let mut chosen: HashSet<&String> = due.iter().flat_map(|group| &group.files).map(|file| &file.key).collect();
        for group in self.samples.iter().filter(|group| group.files.len() == group.file_count) {
            for key in self.needless_merge(spec, group, &chosen)? {
                chosen.remove(key);
            }
            chosen.extend(self.stale_files(spec, group, &chosen)?);
        }
        self.groups(spec, self.files.iter().filter(|file| chosen.contains(&file.key)).cloned(), true)
    }

    /// The files of the largest cube that is `due` to be merged, if it is much of its group and would gain too little.
    fn needless_merge<'g>(
        &self,
        spec: &ClusteringSpec,
        group: &'g GroupSample,
        due: &HashSet<&String>,
    ) -> Result<Vec<&'g String>> {
        let (due, others) = due_and_others(group, due);
        let is_clustered = self.is_clustered(spec);
        let cube_of = |own: &Sketch| Cube::of_file(&own.file.location).filter(|_| is_clustered(&&own.file));
        let mut bytes_by_cube = BTreeMap::<Cube, u64>::new();
        for (cube, bytes) in due.iter().filter_map(|own| Some((cube_of(own)?, own.file.bytes))) {
            *bytes_by_cube.entry(cube).or_default() += bytes;
        }
        // Small cubes are always merged, which keeps the files few.
        let is_large = |&(_, bytes): &(Cube, u64)| bytes > (group.bytes / 4).max(4 * spec.sizing.target_bytes);
        let Some((cube, bytes)) = bytes_by_cube.into_iter().max_by_key(|&(_, bytes)| bytes).filter(is_large) else {
            return Ok(Vec::new());
        };

        let (in_cube, rest): (Vec<&Sketch>, Vec<&Sketch>) = due.iter().partition(|own| cube_of(own) == Some(cube));
        let cost_of_others = self.replay.cost(others);
        let apart =
            cost_of_others + self.replay.cost(in_cube.iter().copied()) + self.cost_if_rewritten(spec, group, &rest)?;
        let merged = cost_of_others + self.cost_if_rewritten(spec, group, &due)?;
        let is_needless = merged > (1.0 - least_saving(bytes, group)) * apart;
        Ok(if is_needless { in_cube.into_iter().map(|own| &own.file.key).collect() } else { Vec::new() })
    }

    fn cost_if_rewritten(&self, spec: &ClusteringSpec, group: &GroupSample, files: &[&Sketch]) -> Result<f64> {
        Ok(self.replay.cost(&Simulation::of_files(group, files).files(spec)?))
    }

    /// The files that had better be rewritten together with those that are `due`.
    ///
    /// A fresh layout of the whole group shows which files' rows would gain most. But a few files by themselves gain
    /// less than that, so each choice is laid out alone to see.
    fn stale_files<'g>(
        &self,
        spec: &ClusteringSpec,
        group: &'g GroupSample,
        due: &HashSet<&String>,
    ) -> Result<Vec<&'g String>> {
        let (due, others) = due_and_others(group, due);
        let allowance = STALE_FOR_EACH_DUE * due.iter().map(|own| own.file.bytes).sum::<u64>() as f64;
        if others.iter().all(|own| own.file.bytes as f64 > allowance) {
            return Ok(Vec::new());
        }
        let base_cost = self.replay.cost(others.iter().copied()) + self.cost_if_rewritten(spec, group, &due)?;
        let fresh = Simulation::of(group).files(spec)?;
        if self.replay.cost(&fresh) > (1.0 - MIN_SAVING) * base_cost {
            return Ok(Vec::new());
        }

        let mut fresh_cost_by_byte = vec![0.0; group.len];
        for sketch in &fresh {
            let by_byte = self.replay.cost([sketch]) / sketch.file.bytes.max(1) as f64;
            sketch.sampled_rows.iter().for_each(|&row| fresh_cost_by_byte[row as usize] = by_byte);
        }
        let gain_by_byte = |own: &Sketch| {
            let fresh: f64 = own.sampled_rows.iter().map(|&row| fresh_cost_by_byte[row as usize]).sum();
            self.replay.cost([own]) / own.file.bytes.max(1) as f64 - fresh / own.sampled_rows.len() as f64
        };
        let mut ranked: Vec<(&Sketch, f64)> = others.iter().map(|&own| (own, gain_by_byte(own))).collect();
        ranked.sort_by(|a, b| b.1.total_cmp(&a.1));

        let mut best = (0.0, 0);
        let mut bytes_so_far = 0.0;
        let is_allowed = |(own, _): &&(&Sketch, f64)| {
            bytes_so_far += own.file.bytes as f64;
            bytes_so_far <= allowance
        };
        let most = ranked.iter().take_while(is_allowed).count();
        for count in BTreeSet::from([most / 4, most / 2, most]).into_iter().filter(|&count| count > 0) {
            let (taken, left) = ranked.split_at(count);
            let rewritten: Vec<&Sketch> = due.iter().copied().chain(taken.iter().map(|&(own, _)| own)).collect();
            let saving = base_cost
                - self.cost_if_rewritten(spec, group, &rewritten)?
                - self.replay.cost(left.iter().map(|&(own, _)| own));
            let bytes = taken.iter().map(|(own, _)| own.file.bytes).sum();
            let surplus = saving / base_cost - least_saving(bytes, group);
            if surplus > best.0 && PAYBACK_RUNS * saving >= bytes as f64 {
                best = (surplus, count);
            }
        }
        Ok(ranked[..best.1].iter().map(|(own, _)| &own.file.key).collect())
    }

    /// As much of a rewrite as fits in `max_bytes`. Clustered files wait until all others have had their turn, or the
    /// hottest would be rewritten again and again.
    pub(super) fn within(&self, spec: &ClusteringSpec, groups: &[Group], max_bytes: u64) -> Result<Run> {
        let files_of = |groups: &[Group]| groups.iter().flat_map(|group| group.files.clone()).collect::<Vec<_>>();
        let files = files_of(groups);
        if bytes_of(&files) <= max_bytes {
            return Ok(Run { files, bytes_deferred: 0 });
        }
        let plan =
            OptimizePlan::of_files(self.replay.table, spec.clone(), files.iter().cloned(), false, Some(max_bytes))?;
        if plan.bytes_deferred == 0 {
            return Ok(Run { files: files_of(&plan.groups), bytes_deferred: 0 });
        }

        let is_clustered = self.is_clustered(spec);
        let new = self.groups(spec, files.iter().filter(|file| !is_clustered(file)).cloned(), true)?;
        let mut run = Run::default();
        let mut room = max_bytes;
        for file in self.by_gain(spec, &new) {
            match room.checked_sub(file.bytes) {
                Some(left) => {
                    room = left;
                    run.files.push(file.clone());
                }
                None => run.bytes_deferred += file.bytes,
            }
        }
        Ok(run)
    }

    /// The files, with those first that gain most for each byte.
    fn by_gain<'g>(&self, spec: &ClusteringSpec, groups: &'g [Group]) -> Vec<&'g DataFile> {
        let file_count: usize = groups.iter().map(|group| group.files.len()).sum();
        let judges_each_file = file_count * self.replay.queries.len() <= MAX_VERDICTS;
        let mut ranked = Vec::new();
        for Group { files, .. } in groups {
            let judged = if judges_each_file { &files[..] } else { &files[..1] };
            let reads: Vec<f64> = judged.iter().map(|file| self.replay.reads_in_vain(file)).collect();
            // Rows that make one file have nothing to skip but its row groups.
            let skippable = 1.0 - 1.0 / (1.25 + bytes_of(files) as f64 / spec.sizing.target_bytes as f64);
            let of_group = skippable * reads.iter().sum::<f64>() / reads.len() as f64;
            // A partition gains more as a whole than in two halves, so only a file twice as hot or cold stands apart.
            let gain = |reads: f64| of_group * (skippable * reads / of_group).log2().trunc().exp2();
            let gains = reads.iter().cycle().map(|&reads| if reads > 0.0 { gain(reads) } else { 0.0 });
            ranked.extend(files.iter().zip(gains));
        }
        ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
        ranked.into_iter().map(|(file, _)| file).collect()
    }
}

fn due_and_others<'g>(group: &'g GroupSample, due: &HashSet<&String>) -> (Vec<&'g Sketch>, Vec<&'g Sketch>) {
    group.files.iter().partition(|own| due.contains(&own.file.key))
}

/// The share of a group's cost that it must save to lay out so many of its clustered bytes again.
fn least_saving(bytes: u64, group: &GroupSample) -> f64 {
    MIN_SAVING + MIN_SAVING_FOR_ALL * bytes as f64 / group.bytes as f64
}
