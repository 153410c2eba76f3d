//! Finds the windows near a layout without looking at the others.
//!
//! A treap ordered by first byte, in which each node also sums up its subtree. Spans alone would
//! not do: every tile in a row of tiles spans nearly the same bytes. So a summary also has *bands*,
//! the positions modulo an outer stride, which tell the columns apart.

use std::ops::Range;

use crate::{layout::Layout, memory::Place};

/// A byte's domain above its position.
pub(super) type Position = u128;

/// Bytes that all fall in `start..end` modulo `period`. `end` may pass the period, to wrap round.
#[derive(Clone, Copy, Default)]
struct Band {
    /// Zero if nothing is known.
    period: usize,
    start: usize,
    end: usize,
}

impl Band {
    fn excludes(&self, other: &Self) -> bool {
        let meets = |a: &Self, b: &Self, turn| a.start + turn < b.end && b.start < a.end + turn;
        self.period != 0
            && self.period == other.period
            && !(meets(self, other, 0)
                || meets(self, other, self.period)
                || meets(other, self, self.period))
    }
}

/// An outline of some bytes.
#[derive(Clone)]
pub(super) struct Hull {
    pub span: Range<Position>,
    bands: [Band; 2],
}

impl Hull {
    #[inline]
    pub fn of(layout: &Layout, place: Place) -> Self {
        let span = layout.span();
        let position = |at: usize| Position::from(place.domain) << 64 | (place.base + at) as u128;
        let (mut bands, mut below) = ([Band::default(); 2], isize::MAX as usize / 2);
        for band in &mut bands {
            let strides = || layout.axes().map(|(count, stride)| (count, stride.unsigned_abs()));
            let period = strides().map(|(_, stride)| stride).filter(|&stride| stride < below).max();
            let Some(period) = period.filter(|&period| period > layout.itemsize()) else { break };
            // An axis whose stride is a multiple of the period does not widen the band.
            let widens = |stride: usize| {
                stride < period || (stride > period && !stride.is_multiple_of(period))
            };
            let reach = strides()
                .filter(|axis| widens(axis.1))
                .map(|(n, stride)| n.saturating_sub(1) * stride);
            let width = layout.itemsize() + reach.sum::<usize>();
            if width < period {
                let start = (place.base + span.start) % period;
                *band = Band { period, start, end: start + width };
            }
            below = period;
        }
        Self { span: position(span.start)..position(span.end), bands }
    }

    /// Every byte of a domain.
    pub fn domain(domain: u64) -> Self {
        let start = Position::from(domain) << 64;
        Self { span: start..start + Position::from(u64::MAX), bands: Default::default() }
    }

    #[inline]
    fn may_meet(&self, other: &Self) -> bool {
        self.span.start < other.span.end
            && other.span.start < self.span.end
            && !self.bands.iter().zip(&other.bands).any(|(a, b)| a.excludes(b))
    }

    #[inline]
    fn include(&mut self, other: &Self) {
        self.span = self.span.start.min(other.span.start)..self.span.end.max(other.span.end);
        for (a, b) in self.bands.iter_mut().zip(&other.bands) {
            let period = if a.period == b.period { a.period } else { 0 };
            *a = Band { period, start: a.start.min(b.start), end: a.end.max(b.end) };
        }
    }
}

/// An item's first byte, and a number that no other item has.
pub(super) type Key = (Position, u64);

struct Node<T> {
    all: Hull,
    children: [Tree<T>; 2],
    key: Key,
    own: Hull,
    item: T,
}

impl<T> Node<T> {
    /// Numbers come in order, so their hash balances the tree as random priorities would.
    fn priority(&self) -> u64 {
        let mixed = self.key.1.wrapping_mul(0x9e37_79b9_7f4a_7c15);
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

impl<T> Tree<T> {
    pub const EMPTY: Self = Self(None);

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    #[inline]
    pub fn insert(&mut self, number: u64, own: Hull, item: T) {
        let (key, all) = ((own.span.start, number), own.clone());
        self.place(Box::new(Node { all, children: [Self::EMPTY; 2], key, own, item }));
    }

    fn place(&mut self, mut new: Box<Node<T>>) {
        match &mut self.0 {
            Some(node) if node.priority() >= new.priority() => {
                node.all.include(&new.own);
                node.children[usize::from(new.key > node.key)].place(new);
            }
            _ => {
                new.children = Self(self.0.take()).split(new.key);
                new.sum_up();
                self.0 = Some(new);
            }
        }
    }

    /// The items before `key`, and those after it.
    fn split(self, key: Key) -> [Self; 2] {
        let Some(mut node) = self.0 else { return [Self::EMPTY; 2] };
        let side = usize::from(key > node.key);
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
    pub fn remove(&mut self, key: Key) -> bool {
        let Some(node) = &mut self.0 else { return false };
        if node.key == key {
            *self = Self::join(std::mem::replace(&mut node.children, [Self::EMPTY; 2]));
            return true;
        }
        let found = node.children[usize::from(key > node.key)].remove(key);
        node.sum_up();
        found
    }

    /// Visits, in order, every item that shares a byte with `near`, and a few that only come close.
    pub fn visit(&self, near: Option<&Hull>, each: &mut impl FnMut(Key, &T)) {
        let is_near = |hull: &Hull| near.is_none_or(|near| hull.may_meet(near));
        if let Some(node) = self.0.as_ref().filter(|node| is_near(&node.all)) {
            node.children[0].visit(near, each);
            if is_near(&node.own) {
                each(node.key, &node.item);
            }
            node.children[1].visit(near, each);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Order;

    #[test]
    fn a_search_among_tiles_looks_at_few_of_them() {
        let place = Place { domain: 0, base: 0x1_2345 };
        for (shape, tile) in [([1, 800, 800], [1, 8, 8]), ([3, 803, 797], [3, 8, 8])] {
            let whole = Layout::contiguous(&shape, 2, Order::C).unwrap();
            let hulls: Vec<_> = whole.tiles(&tile).unwrap().map(|t| Hull::of(&t, place)).collect();
            let mut tree = Tree::EMPTY;
            hulls.iter().enumerate().for_each(|(i, hull)| tree.insert(i as u64, hull.clone(), i));
            for (i, hull) in hulls.iter().enumerate() {
                let mut seen = Vec::new();
                tree.visit(Some(hull), &mut |_, &item| seen.push(item));
                assert_eq!(seen, [i]);
                assert!(i % 2 == 0 || tree.remove((hull.span.start, i as u64)));
            }
        }
    }
}
