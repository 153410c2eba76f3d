//! Items that a receiver has taken and could not hand to its caller. They come first next time.

use std::sync::{
    Mutex, PoisonError,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use super::message::Item;
use crate::raw::sys::fork;

#[derive(Default)]
pub(super) struct Returned {
    may_have_any: AtomicBool,
    /// Each with the fork generation of the process that it belongs to.
    items: Mutex<Vec<(u32, Item)>>,
}

impl Returned {
    fn with<T>(&self, work: impl FnOnce(&mut Vec<(u32, Item)>) -> T) -> T {
        let mut items = self.items.lock().unwrap_or_else(PoisonError::into_inner);
        let result = work(&mut items);
        self.may_have_any.store(items.iter().any(|(own, _)| *own == fork::generation()), SeqCst);
        result
    }

    pub fn push(&self, item: Item) {
        self.with(|items| items.push((fork::generation(), item)));
    }

    #[inline]
    pub fn pop(&self) -> Option<Item> {
        let pop = |items: &mut Vec<(u32, _)>| items.pop_if(|(own, _)| *own == fork::generation());
        Some(self.may_have_any.load(SeqCst).then(|| self.with(pop))??.1)
    }

    #[inline]
    pub fn len(&self) -> usize {
        let count = |items: &mut Vec<(u32, _)>| {
            items.iter().filter(|it| it.0 == fork::generation()).count()
        };
        if self.may_have_any.load(SeqCst) { self.with(count) } else { 0 }
    }
}
