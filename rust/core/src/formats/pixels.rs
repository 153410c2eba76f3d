//! Where the planes of a video frame lie.

use std::str::FromStr;

use crate::{
    dtype::{DType, Scalar},
    error::{Error, Result, bail},
    layout::Layout,
};

/// One plane: how many pixels share a sample, down and across, and the channels of a sample. A
/// plane with one channel has no axis for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Plane(usize, usize, usize);

const FULL: Plane = Plane(1, 1, 1);

const FORMATS: [(&[&str], Scalar, &[Plane]); 9] = [
    (&["gray"], Scalar::U8, &[FULL]),
    (&["rgb", "bgr"], Scalar::U8, &[Plane(1, 1, 3)]),
    (&["rgba", "bgra"], Scalar::U8, &[Plane(1, 1, 4)]),
    (&["yuyv"], Scalar::U8, &[Plane(1, 1, 2)]),
    (&["nv12"], Scalar::U8, &[FULL, Plane(2, 2, 2)]),
    (&["nv16"], Scalar::U8, &[FULL, Plane(1, 2, 2)]),
    (&["nv24"], Scalar::U8, &[FULL, Plane(1, 1, 2)]),
    (&["p010"], Scalar::U16, &[FULL, Plane(2, 2, 2)]),
    (&["yuv420p", "i420"], Scalar::U8, &[FULL, Plane(2, 2, 1), Plane(2, 2, 1)]),
];

/// A pixel format. It parses, in any letter case, from gray, rgb, bgr, rgba, bgra, yuyv, nv12,
/// nv16, nv24, p010 and yuv420p or i420.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PixelFormat {
    name: &'static str,
    scalar: Scalar,
    planes: &'static [Plane],
}

impl FromStr for PixelFormat {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let all = || {
            FORMATS.iter().flat_map(|&(names, scalar, planes)| {
                names.iter().map(move |name| Self { name, scalar, planes })
            })
        };
        match all().find(|format| format.name.eq_ignore_ascii_case(name)) {
            Some(format) => Ok(format),
            None => {
                let known: Vec<_> = all().map(|format| format.name).collect();
                bail!(
                    Layout,
                    "unknown pixel format '{name}'; the known ones are {}",
                    known.join(", ")
                )
            }
        }
    }
}

impl PixelFormat {
    /// Samples are little-endian.
    pub(crate) fn dtype(&self) -> DType {
        super::safetensors::stored(&self.scalar.into())
    }

    pub(crate) fn layouts(
        &self,
        [width, height]: [usize; 2],
        pitches: &[usize],
        offsets: &[usize],
    ) -> Result<Vec<Layout>> {
        let (name, count, size) = (self.name, self.planes.len(), self.scalar.size());
        if ![0, 1, count].contains(&pitches.len()) || ![0, count].contains(&offsets.len()) {
            let given = (pitches.len(), offsets.len());
            bail!(
                Layout,
                "{name} has {count} planes, but there are {} pitches and {} offsets",
                given.0,
                given.1
            );
        }
        // Two pixels of YUYV share their chroma, so an odd one still has both columns.
        let width = if name == "yuyv" { width.saturating_add(width % 2) } else { width };
        let (mut layouts, mut next) = (Vec::new(), 0_usize);
        for (i, &Plane(down, across, channels)) in self.planes.iter().enumerate() {
            let shape = [height.div_ceil(down), width.div_ceil(across), channels];
            let row = shape[1].saturating_mul(channels * size);
            if row > isize::MAX as usize {
                bail!(
                    Layout,
                    "a row of {width} pixels of {name} overflows 2^63 bytes at any pitch"
                );
            }
            let pitch = match (pitches.get(i), pitches.first()) {
                (Some(&pitch), _) => pitch,
                (None, Some(first)) => first.saturating_mul(channels).div_ceil(across).max(row),
                (None, None) => row,
            };
            if pitch < row || pitch > isize::MAX as usize {
                bail!(
                    Layout,
                    "plane {i} of {width} x {height} {name} has rows of {row} bytes; its pitch \
                     cannot be {pitch}"
                );
            }
            let (strides, ndim) = (
                [pitch, channels * size, size].map(|n| n as isize),
                if channels == 1 { 2 } else { 3 },
            );
            let offset = offsets.get(i).copied().unwrap_or(next);
            layouts.push(Layout::new(&shape[..ndim], size, &strides[..ndim], offset)?);
            next = offset.saturating_add(pitch.saturating_mul(shape[0]));
        }
        Ok(layouts)
    }
}
