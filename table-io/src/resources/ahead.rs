//! Reading ahead: many jobs wait for the store at once, and the few threads that want their results drive them.
//!
//! A job is a future that sends requests, which run on the async runtime, and does some row work between them. It has
//! no thread. A thread that waits for one job's [`Ticket`] meanwhile runs any job that can go on, earliest first. So a
//! thread is idle only when every job waits for the store, and jobs may borrow from the caller.
//!
//! Jobs [reserve](Turn::reserve) the bytes that they fetch. A job whose ticket has been handed out gets them at once,
//! since nothing else would free any. That is at most one job for each thread.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, resume_unwind};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::BoxFuture;
use skipping_core::error::{Error, Result};

use super::lock;
use super::stop::StopSignal;

/// A thread that has had nothing to do for this long takes the store to be slow, and starts more jobs.
const PATIENCE: Duration = Duration::from_millis(4);

/// How far ahead of their tickets jobs run.
#[derive(Clone, Copy)]
pub(crate) struct Reach {
    /// How many jobs, until the store turns out to be slow.
    pub(crate) first_jobs: usize,
    pub(crate) most_jobs: usize,
    /// What they may reserve together.
    pub(crate) bytes: u64,
}

/// Starts a job for each item, and gives their tickets in order. Dropping all tickets and the iterator ends the jobs.
pub(crate) fn read_ahead<'a, Item, T: Send + 'a>(
    reach: Reach,
    stop: &StopSignal,
    items: impl Iterator<Item = Item>,
    job: impl Fn(Item, Turn) -> BoxFuture<'a, Result<T>>,
) -> impl Iterator<Item = Ticket<'a, T>> {
    let state = State { window: reach.first_jobs, free_bytes: reach.bytes as i64, ..State::default() };
    let board = Arc::new(Board { state: Mutex::new(state), changed: Condvar::new(), most_jobs: reach.most_jobs });
    let jobs = Arc::new(Jobs { board, unfinished: Mutex::default(), outcomes: Mutex::default(), stop: stop.clone() });
    let mut items = items.enumerate().fuse();
    (0..).map_while(move |wanted: usize| {
        let mut created = lock(&jobs.board.state).created;
        while created <= wanted + reach.most_jobs
            && let Some((place, item)) = items.next()
        {
            let turn = Turn { board: jobs.board.clone(), place, reserved: AtomicU64::new(0) };
            let future = AssertUnwindSafe(job(item, turn)).catch_unwind().boxed();
            lock(&jobs.unfinished).insert(place, future);
            created += 1;
        }
        jobs.board.change(|state| {
            state.created = created;
            state.handed_out = created.min(wanted + 1);
        });
        (wanted < created).then(|| Ticket { jobs: jobs.clone(), place: wanted })
    })
}

/// The result of a job, or what it panicked with.
type Outcome<T> = std::thread::Result<Result<T>>;

struct Jobs<'a, T> {
    board: Arc<Board>,
    /// By place. A job is missing while a thread runs it.
    unfinished: Mutex<BTreeMap<usize, BoxFuture<'a, Outcome<T>>>>,
    outcomes: Mutex<BTreeMap<usize, Outcome<T>>>,
    stop: StopSignal,
}

/// What the jobs are waiting for. It is apart from them since wakers cannot borrow.
struct Board {
    state: Mutex<State>,
    changed: Condvar,
    most_jobs: usize,
}

/// Jobs are known by their places.
#[derive(Default)]
struct State {
    created: usize,
    started: usize,
    handed_out: usize,
    /// How many jobs may be started beyond those whose tickets are handed out.
    window: usize,
    free_bytes: i64,
    woken: BTreeSet<usize>,
    running: BTreeSet<usize>,
    finished: BTreeSet<usize>,
    wanting_bytes: BTreeMap<usize, (u64, oneshot::Sender<()>)>,
    wanting_thread: BTreeMap<usize, oneshot::Sender<()>>,
    idle_threads: usize,
}

/// What a waiting thread does next.
enum Step {
    Run(usize),
    Permit(oneshot::Sender<()>),
    TakeResult,
}

impl State {
    /// Steps that lead to requests come first, so that the store has work while this thread decodes.
    fn next_step(&mut self, awaited: usize) -> Option<Step> {
        if let Some(first) = self.wanting_bytes.first_entry()
            && (*first.key() < self.handed_out || first.get().0 as i64 <= self.free_bytes)
        {
            let (bytes, permit) = first.remove();
            self.free_bytes -= bytes as i64;
            return Some(Step::Permit(permit));
        }
        if let Some(&place) = self.woken.difference(&self.running).next() {
            self.woken.remove(&place);
            self.running.insert(place);
            return Some(Step::Run(place));
        }
        if self.started < self.created.min(self.handed_out + self.window) {
            self.running.insert(self.started);
            self.started += 1;
            return Some(Step::Run(self.started - 1));
        }
        if self.finished.remove(&awaited) {
            return Some(Step::TakeResult);
        }
        self.wanting_thread.pop_first().map(|(_, permit)| Step::Permit(permit))
    }
}

impl Board {
    fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = lock(&self.state);
        change(&mut state);
        if state.idle_threads > 0 {
            drop(state);
            self.changed.notify_all();
        }
    }

    fn wait_for_change(&self, mut state: MutexGuard<State>) {
        state.idle_threads += 1;
        let (mut state, waited) = self.changed.wait_timeout(state, PATIENCE).unwrap_or_else(PoisonError::into_inner);
        state.idle_threads -= 1;
        if waited.timed_out() {
            state.window = self.most_jobs.min(2 * state.window);
        }
    }
}

struct JobWaker {
    board: Arc<Board>,
    place: usize,
}

impl Wake for JobWaker {
    fn wake(self: Arc<Self>) {
        self.board.change(|state| state.woken.extend([self.place]));
    }
}

impl<T> Jobs<'_, T> {
    /// Runs a job until it has to wait.
    fn run(&self, place: usize) {
        let waker = Waker::from(Arc::new(JobWaker { board: self.board.clone(), place }));
        let mut has_just_finished = false;
        let future = lock(&self.unfinished).remove(&place);
        // A job may still be woken after it has finished.
        if let Some(mut future) = future {
            match future.poll_unpin(&mut Context::from_waker(&waker)) {
                Poll::Pending => drop(lock(&self.unfinished).insert(place, future)),
                Poll::Ready(outcome) => {
                    lock(&self.outcomes).insert(place, outcome);
                    has_just_finished = true;
                }
            }
        }
        self.board.change(|state| {
            state.running.remove(&place);
            state.finished.extend(has_just_finished.then_some(place));
        });
    }
}

/// A claim on the result of one job.
pub(crate) struct Ticket<'a, T> {
    jobs: Arc<Jobs<'a, T>>,
    place: usize,
}

impl<T> Ticket<'_, T> {
    /// Runs jobs until this one is done.
    pub(crate) fn wait(self) -> Result<T> {
        let Jobs { board, outcomes, stop, .. } = &*self.jobs;
        loop {
            stop.check()?;
            let mut state = lock(&board.state);
            let Some(step) = state.next_step(self.place) else {
                board.wait_for_change(state);
                continue;
            };
            drop(state);
            match step {
                Step::Run(place) => self.jobs.run(place),
                Step::Permit(permit) => drop(permit.send(())),
                Step::TakeResult => break,
            }
        }
        let outcome = lock(outcomes).remove(&self.place).ok_or_else(|| Error::internal("a read has no result"))?;
        outcome.unwrap_or_else(|panic| resume_unwind(panic))
    }
}

/// A job's place among the others. What it has reserved is freed when this is dropped.
///
/// A job awaits one of these methods at a time, and never while it holds something that other jobs wait for.
pub(crate) struct Turn {
    board: Arc<Board>,
    place: usize,
    reserved: AtomicU64,
}

impl Turn {
    /// Waits until the job may hold this many more bytes.
    pub(crate) async fn reserve(&self, bytes: u64) {
        let (permit, permitted) = oneshot::channel();
        self.board.change(|state| drop(state.wanting_bytes.insert(self.place, (bytes, permit))));
        permitted.await.ok();
        self.reserved.fetch_add(bytes, Ordering::Relaxed);
    }

    pub(crate) fn reserved(&self) -> u64 {
        self.reserved.load(Ordering::Relaxed)
    }

    /// Frees what the job has reserved.
    pub(crate) fn release(&self) {
        let bytes = self.reserved.swap(0, Ordering::Relaxed);
        self.board.change(|state| state.free_bytes += bytes as i64);
    }

    /// Waits until a thread has nothing more urgent to do than this job's row work.
    pub(crate) async fn spare_thread(&self) {
        let (permit, permitted) = oneshot::channel();
        self.board.change(|state| drop(state.wanting_thread.insert(self.place, permit)));
        permitted.await.ok();
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.release();
    }
}
