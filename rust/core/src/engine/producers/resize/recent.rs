//! Each thread's latest tables. A video, or a batch of equal images, needs the same ones again and again.

use std::{any::Any, cell::RefCell, rc::Rc};

use crate::{
    error::Result,
    plan::{
        resample::{Pixels, Resampling, Scaling},
        tuning::{KEPT_TABLE, TABLES_KEPT},
    },
};

/// All that a table of one type depends on. The flag is set for an axis along the rows.
type Key = (Resampling, Scaling, bool, Option<Pixels>);

thread_local! {
    /// The most recent first.
    static TABLES: RefCell<Vec<(Key, Rc<dyn Any>)>> = const { RefCell::new(Vec::new()) };
}

pub(super) fn table<T: Any>(key: Key, make: impl FnOnce() -> Result<T>) -> Result<Rc<T>> {
    let find = |all: &RefCell<Vec<(Key, Rc<dyn Any>)>>| {
        let mut all = all.borrow_mut();
        let age = all.iter().position(|(known, table)| *known == key && table.is::<T>())?;
        all[..=age].rotate_right(1);
        all[0].1.clone().downcast().ok()
    };
    if let Ok(Some(known)) = TABLES.try_with(find) {
        return Ok(known);
    }
    let (new, (_, axis, _, pixels)) = (Rc::new(make()?), &key);
    if axis.from + axis.wanted.len() * pixels.map_or(1, |pixels| pixels.size()) <= KEPT_TABLE {
        let _ = TABLES.try_with(|all| {
            all.borrow_mut().truncate(TABLES_KEPT - 1);
            all.borrow_mut().insert(0, (key, new.clone()));
        });
    }
    Ok(new)
}
