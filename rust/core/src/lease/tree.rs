//! Finds the leases near a claim without looking at the others.
//!
//! A treap in which each node has an outline of its whole subtree, so that a search skips the
//! subtrees whose outline it does not meet.

use std::ops::ControlFlow;

use super::outline::Outline;

/// Where an item is in the tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key {
    order: [u64; 4],
    /// No other item has it.
    pub number: u64,
}

impl Key {
    pub fn domain(&self) -> u64 {
        self.order[0]
    }
}

struct Node<T> {
    all: Outline,
    children: [Tree<T>; 2],
    key: Key,
    own: Outline,
    item: T,
}

impl<T> Node<T> {
    /// Numbers come in order, so their hash balances the tree as random priorities would.
    fn priority(&self) -> u64 {
        let mixed = self.key.number.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (mixed ^ mixed >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93)
    }

    fn sum_up(&mut self) {
        self.all = self.own.clone();
        self.children
            .iter()
            .flat_map(|child| &child.0)
            .for_each(|child| self.all.include(&child.all));
    }
}

pub(super) struct Tree<T>(Option<Box<Node<T>>>);

impl<T> Default for Tree<T> {
    fn default() -> Self {
        Self::EMPTY
    }
}

impl<T> Tree<T> {
    pub const EMPTY: Self = Self(None);

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    #[inline]
    pub fn insert(&mut self, number: u64, own: Outline, item: T) -> Key {
        let (key, all) = (Key { order: own.order(), number }, own.clone());
        self.place(Box::new(Node { all, children: [Self::EMPTY; 2], key, own, item }));
        key
    }

    fn place(&mut self, mut new: Box<Node<T>>) {
        match &mut self.0 {
            Some(node) if node.priority() >= new.priority() => {
                node.all.include(&new.own);
                node.children[usize::from(new.key > node.key)].place(new);
            }
            _ => {
                new.children = Self(self.0.take()).split(&new.key);
                new.sum_up();
                self.0 = Some(new);
            }
        }
    }

    /// The items before `key`, and those after it.
    fn split(self, key: &Key) -> [Self; 2] {
        let Some(mut node) = self.0 else { return [Self::EMPTY; 2] };
        let side = usize::from(*key > node.key);
        let mut parts = Self(node.children[side].0.take()).split(key);
        node.children[side].0 = parts[1 - side].0.take();
        node.sum_up();
        parts[1 - side].0 = Some(node);
        parts
    }

    fn join([before, after]: [Self; 2]) -> Self {
        let (mut top, side, other) = match (before.0, after.0) {
            (Some(a), Some(b)) if a.priority() >= b.priority() => (a, 1, b),
            (Some(a), Some(b)) => (b, 0, a),
            (a, b) => return Self(a.or(b)),
        };
        let mut pair = [Self(top.children[side].0.take()), Self(Some(other))];
        pair.swap(0, 1 - side);
        top.children[side] = Self::join(pair);
        top.sum_up();
        Self(Some(top))
    }

    /// Returns whether the item was there.
    pub fn remove(&mut self, key: &Key) -> bool {
        let Some(node) = &mut self.0 else { return false };
        if node.key == *key {
            *self = Self::join(std::mem::replace(&mut node.children, [Self::EMPTY; 2]));
            return true;
        }
        let found = node.children[usize::from(*key > node.key)].remove(key);
        node.sum_up();
        found
    }

    pub fn contains(&self, key: &Key) -> bool {
        self.0.as_ref().is_some_and(|node| {
            node.key == *key || node.children[usize::from(*key > node.key)].contains(key)
        })
    }

    /// Visits every item that clashes with `near`, and a few that come close, until `each` breaks.
    pub fn visit<B>(
        &self,
        near: &Outline,
        each: &mut impl FnMut(&Key, &T) -> ControlFlow<B>,
    ) -> ControlFlow<B> {
        self.walk(&|outline| outline.may_clash(near), each)
    }

    pub fn for_each(&self, mut each: impl FnMut(&T)) {
        let _ = self.walk(&|_| true, &mut |_, item| {
            each(item);
            ControlFlow::<()>::Continue(())
        });
    }

    /// The first items of a domain, up to `most` of them.
    pub fn first_in(&self, domain: u64, most: usize) -> Vec<Key> {
        let mut keys = Vec::new();
        let _ = self.walk(&|outline| outline.may_be_in(domain), &mut |key, _| {
            keys.push(*key);
            if keys.len() < most { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
        keys
    }

    fn walk<B>(
        &self,
        is_near: &impl Fn(&Outline) -> bool,
        each: &mut impl FnMut(&Key, &T) -> ControlFlow<B>,
    ) -> ControlFlow<B> {
        if let Some(node) = self.0.as_ref().filter(|node| is_near(&node.all)) {
            node.children[0].walk(is_near, each)?;
            if is_near(&node.own) {
                each(&node.key, &node.item)?;
            }
            node.children[1].walk(is_near, each)?;
        }
        ControlFlow::Continue(())
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;
    use crate::{
        layout::{Index, Layout, Order, Slice},
        lease::claim::{Claim, Location, Mode},
    };

    fn claim(layout: &Layout, mode: Mode) -> Claim<'_> {
        Claim { layout, parts: None, location: Location::at_address(0x1_2345), mode }
    }

    /// Inserts claims that do not clash, and returns the mean number of outlines that a search for
    /// each then looks at. The search must find no other.
    fn steps(layouts: &[Layout], mode: Mode) -> usize {
        let outlines: Vec<_> =
            layouts.iter().map(|layout| Outline::of(claim(layout, mode))).collect();
        let (mut tree, steps) = (Tree::EMPTY, Cell::new(0));
        outlines
            .iter()
            .enumerate()
            .for_each(|(i, outline)| _ = tree.insert(i as u64, outline.clone(), i));
        for (i, near) in outlines.iter().enumerate() {
            let is_near =
                |outline: &Outline| (steps.set(steps.get() + 1), outline.may_clash(near)).1;
            let other = &mut |_: &Key, &item: &usize| match item == i {
                true => ControlFlow::Continue(()),
                false => ControlFlow::Break(item),
            };
            assert_eq!(tree.walk(&is_near, other).break_value(), None);
        }
        steps.get() / layouts.len()
    }

    #[test]
    fn a_search_among_thousands_of_tiles_columns_or_readers_takes_few_steps() {
        for (shape, tile) in [([1, 800, 800], [1, 8, 8]), ([3, 803, 797], [3, 8, 8])] {
            let whole = Layout::contiguous(&shape, 2, Order::C).unwrap();
            assert!(steps(&Vec::from_iter(whole.tiles(&tile).unwrap()), Mode::Write) < 150);
            assert_eq!(steps(&vec![whole; 5000], Mode::Read), 1);
        }
        let volume = Layout::contiguous(&[3, 200, 10_000], 4, Order::C).unwrap();
        let mut rng = fastrand::Rng::with_seed(1);
        for (starts, row_steps, planes) in [(1, 2, 1), (1, 5, 1), (100, 3, 1), (100, 2, 2)] {
            let mut column = |at: isize| {
                let rows = Slice::from(rng.isize(0..starts)..).step(rng.isize(1..=row_steps));
                let plane = [Index::At(1), Index::from(..)][rng.usize(..planes)];
                volume.index(&[plane, rows.into(), at.into()]).unwrap()
            };
            let taken = steps(&Vec::from_iter((0..10_000).map(&mut column)), Mode::Write);
            assert!(taken < 1000, "{taken} steps with {starts}, {row_steps} and {planes}");
        }
    }

    #[test]
    fn a_search_finds_every_claim_that_clashes() {
        let mut rng = fastrand::Rng::with_seed(2);
        let mut random = || {
            let shape: Vec<_> = (0..rng.usize(..4)).map(|_| rng.usize(1..5)).collect();
            let stride = |_| [1, 2, 6, 12, 18, 24, 60, -12, 7][rng.usize(..9)];
            let strides: Vec<_> = shape.iter().map(stride).collect();
            let layout = Layout::new(&shape, rng.usize(1..3), &strides, rng.usize(150..400));
            (layout.unwrap(), [Mode::Read, Mode::Write][rng.usize(..2)])
        };
        let (mut tree, mut live) = (Tree::EMPTY, std::collections::VecDeque::new());
        for number in 0..3000 {
            let (layout, mode) = random();
            let (new, mut found) = (claim(&layout, mode), Vec::new());
            let _ = tree.visit(&Outline::of(new), &mut |key, ()| {
                found.push(*key);
                ControlFlow::<()>::Continue(())
            });
            for (key, layout, mode) in &live {
                assert!(found.contains(key) || !new.clashes(claim(layout, *mode)));
            }
            live.push_back((tree.insert(number, Outline::of(new), ()), layout, mode));
            if live.len() > 60 {
                let (oldest, ..) = live.pop_front().unwrap();
                assert!(tree.contains(&oldest) && tree.remove(&oldest) && !tree.contains(&oldest));
            }
        }
    }
}
