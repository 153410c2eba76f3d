//! Layouts over indices, and not over bytes: how an encoded array is sliced without being read.
//!
//! A *space* gives each index of an array a position, as if its values lay in memory. Slicing and
//! transposing the space is then what it is for any layout, and the result's offset and strides show
//! which indices were chosen. Each stride of a space is twice what a dense array's would be, so that no
//! two axes can ever be fused into one.

use std::ops::Range;

use super::{Dims, Layout};
use crate::error::Result;

/// The indices that a layout selects on one axis of its space.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Selected {
    pub start: usize,
    pub step: isize,
    pub len: usize,
    /// The layout's axis that goes through them, if there are several.
    pub axis: Option<usize>,
}

impl Selected {
    pub fn at(&self, i: usize) -> usize {
        self.start.wrapping_add_signed(i as isize * self.step)
    }

    /// From the lowest to the highest.
    pub fn hull(&self) -> Range<usize> {
        let last = self.at(self.len - 1);
        self.start.min(last)..self.start.max(last) + 1
    }
}

impl Layout {
    pub(crate) fn space(shape: &[usize], itemsize: usize) -> Result<Self> {
        let (mut strides, mut stride) = (Dims::from_elem(0, shape.len()), itemsize as isize);
        for (slot, &len) in strides.iter_mut().zip(shape).rev() {
            *slot = stride;
            stride = stride.saturating_mul(len.max(1) as isize).saturating_mul(2);
        }
        Self::new(shape, itemsize, &strides, 0)
    }

    /// What `layout`, which was sliced from this space, selects on each of its axes.
    #[inline]
    pub(crate) fn selection(&self, layout: &Self) -> Dims<Selected> {
        let (mut all, mut rest) = (Dims::new(), layout.offset());
        for &stride in self.strides() {
            all.push(Selected { start: rest / stride as usize, step: 1, len: 1, axis: None });
            rest %= stride as usize;
        }
        for (axis, (len, stride)) in layout.axes().enumerate().filter(|(_, (len, _))| *len > 1) {
            // An axis that only repeats goes along none.
            if let Some(own) = self.strides().iter().position(|&own| own <= stride.abs()) {
                let step = stride / self.strides()[own];
                all[own] = Selected { step, len, axis: Some(axis), ..all[own] };
            }
        }
        all
    }

    /// The reverse: a layout of `shape`, if the selection is one that this space has.
    pub(crate) fn selected(&self, shape: &[usize], all: &[Selected]) -> Option<Self> {
        let (mut strides, mut offset) = (Dims::from_elem(0, shape.len()), 0);
        for (one, (len, stride)) in all.iter().zip(self.axes()).filter(|_| !shape.contains(&0)) {
            let last = one.start as i128 + (one.len as i128 - 1) * one.step as i128;
            (one.start < len && (0..len as i128).contains(&last)).then_some(())?;
            offset += one.start * stride as usize;
            if let Some(axis) = one.axis.filter(|_| one.len > 1) {
                (shape.get(axis) == Some(&one.len) && strides[axis] == 0).then_some(())?;
                strides[axis] = one.step * stride;
            }
        }
        Self::new(shape, self.itemsize(), &strides, offset)
            .ok()
            .filter(|_| all.len() == self.ndim())
    }
}
