//! Batches that several threads produce for different items, and one thread consumes in the order of the items.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use skipping_core::error::{Error, ErrorKind, Result};

use super::lock;

/// What the item that is being consumed may have waiting, however many the later ones have.
const MIN_WAITING: usize = 2;

pub(super) struct OrderedBatches<B> {
    state: Mutex<State<B>>,
    consumable: Condvar,
    producible: Condvar,
    most_waiting: usize,
}

struct State<B> {
    /// The items that have been begun and are not consumed to their end.
    items: VecDeque<Item<B>>,
    /// The number of the first of them.
    first: usize,
    waiting: usize,
    producers: usize,
    is_closed: bool,
}

struct Item<B> {
    batches: VecDeque<Result<B>>,
    is_complete: bool,
}

impl<B> OrderedBatches<B> {
    pub(super) fn new(producers: usize, most_waiting: usize) -> Self {
        let state = State { items: VecDeque::new(), first: 0, waiting: 0, producers, is_closed: false };
        Self { state: Mutex::new(state), consumable: Condvar::new(), producible: Condvar::new(), most_waiting }
    }

    /// The number of a new item, unless the consumer has stopped.
    pub(super) fn begin(&self) -> Option<usize> {
        let mut state = lock(&self.state);
        state.items.push_back(Item { batches: VecDeque::new(), is_complete: false });
        (!state.is_closed).then(|| state.first + state.items.len() - 1)
    }

    /// Waits while too many batches do.
    pub(super) fn put(&self, item: usize, batch: Result<B>) -> Result<()> {
        let is_full = |state: &mut State<B>| {
            let is_awaited = item == state.first && state.items[0].batches.len() < MIN_WAITING;
            !state.is_closed && !is_awaited && state.waiting >= self.most_waiting
        };
        let mut state = self.producible.wait_while(lock(&self.state), is_full).unwrap_or_else(PoisonError::into_inner);
        if state.is_closed {
            return Err(Error::new(ErrorKind::Cancelled, "the reader has stopped"));
        }
        state.waiting += 1;
        self.change_item(state, item, |item| item.batches.push_back(batch));
        Ok(())
    }

    pub(super) fn complete(&self, item: usize) {
        self.change_item(lock(&self.state), item, |item| item.is_complete = true);
    }

    fn change_item(&self, mut state: MutexGuard<State<B>>, item: usize, change: impl FnOnce(&mut Item<B>)) {
        let place = item - state.first;
        change(&mut state.items[place]);
        drop(state);
        if place == 0 {
            self.consumable.notify_one();
        }
    }

    pub(super) fn end_producer(&self) {
        lock(&self.state).producers -= 1;
        self.consumable.notify_one();
    }

    /// The next batch, or `None` after the last.
    pub(super) fn take(&self) -> Option<Result<B>> {
        let mut state = lock(&self.state);
        loop {
            let is_closed = state.is_closed;
            let has_producers = state.producers > 0;
            match state.items.front_mut() {
                _ if is_closed => return Some(Err(Error::internal("a thread that reads rows has failed"))),
                Some(item) if !item.batches.is_empty() => {
                    let batch = item.batches.pop_front();
                    state.waiting -= 1;
                    self.producible.notify_all();
                    return batch;
                }
                Some(item) if item.is_complete => {
                    state.items.pop_front();
                    state.first += 1;
                    self.producible.notify_all();
                }
                None if !has_producers => return None,
                _ => state = self.consumable.wait(state).unwrap_or_else(PoisonError::into_inner),
            }
        }
    }

    /// Ends all waiting: the consumer is done, or a producer has panicked.
    pub(super) fn close(&self) {
        lock(&self.state).is_closed = true;
        self.producible.notify_all();
        self.consumable.notify_one();
    }
}
