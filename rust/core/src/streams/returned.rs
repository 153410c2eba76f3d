//! Messages that a receiver has taken and could not hand to its caller. They come first next time.

use std::sync::{
    Mutex, PoisonError,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use super::message::Message;
use crate::raw::sys::fork;

#[derive(Default)]
pub(super) struct Returned {
    may_have_any: AtomicBool,
    /// Each with the fork generation of the process that it belongs to.
    messages: Mutex<Vec<(u32, Message)>>,
}

impl Returned {
    fn with<T>(&self, work: impl FnOnce(&mut Vec<(u32, Message)>) -> T) -> T {
        let mut messages = self.messages.lock().unwrap_or_else(PoisonError::into_inner);
        let result = work(&mut messages);
        self.may_have_any.store(messages.iter().any(|(own, _)| *own == fork::generation()), SeqCst);
        result
    }

    pub fn push(&self, message: Message) {
        self.with(|messages| messages.push((fork::generation(), message)));
    }

    #[inline]
    pub fn pop(&self) -> Option<Message> {
        let pop =
            |messages: &mut Vec<(u32, _)>| messages.pop_if(|(own, _)| *own == fork::generation());
        Some(self.may_have_any.load(SeqCst).then(|| self.with(pop))??.1)
    }

    #[inline]
    pub fn len(&self) -> usize {
        let count = |messages: &mut Vec<(u32, _)>| {
            messages.iter().filter(|it| it.0 == fork::generation()).count()
        };
        if self.may_have_any.load(SeqCst) { self.with(count) } else { 0 }
    }
}
