//! Where the planes of a video frame lie.

use std::{fmt, str::FromStr};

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

const fn planar(down: usize, across: usize) -> [Plane; 3] {
    [FULL, Plane(down, across, 1), Plane(down, across, 1)]
}

/// Formats whose samples are bytes, unless one of [`DEPTHS`] follows the name.
const FAMILIES: [(&str, &[Plane]); 11] = [
    ("gray bayer_bggr bayer_rggb bayer_gbrg bayer_grbg", &[FULL]),
    ("ya", &[Plane(1, 1, 2)]),
    ("yuv420p yuvj420p i420", &planar(2, 2)),
    ("yuv422p yuvj422p", &planar(1, 2)),
    ("yuv444p yuvj444p gbrp", &planar(1, 1)),
    ("yuv440p yuvj440p", &planar(2, 1)),
    ("yuv411p yuvj411p", &planar(1, 4)),
    ("yuv410p", &planar(4, 4)),
    ("yuva420p", &[FULL, Plane(2, 2, 1), Plane(2, 2, 1), FULL]),
    ("yuva422p", &[FULL, Plane(1, 2, 1), Plane(1, 2, 1), FULL]),
    ("yuva444p gbrap", &[FULL; 4]),
];

/// The first depth is the empty one.
const DEPTHS: [(&str, Scalar); 5] = [
    (" 8", Scalar::U8),
    ("9 10 12 14 16 10msb 12msb", Scalar::U16),
    ("32", Scalar::U32),
    ("f16", Scalar::F16),
    ("f32", Scalar::F32),
];

/// Formats in which two pixels share their chroma, so that an odd one still has both columns.
const PAIRED: [&str; 2] = ["yuyv yuyv422 uyvy422 yvyu422", "y210 y212 y216"];

/// Formats whose names fix their samples.
const FIXED: [(&str, Scalar, &[Plane]); 18] = [
    ("rgb bgr rgb24 bgr24 vyu444", Scalar::U8, &[Plane(1, 1, 3)]),
    ("rgba bgra argb abgr rgb0 bgr0 0rgb 0bgr vuya vuyx ayuv uyva", Scalar::U8, &[Plane(1, 1, 4)]),
    ("rgb48 bgr48 xyz12", Scalar::U16, &[Plane(1, 1, 3)]),
    ("rgba64 bgra64 ayuv64 xv36 xv48", Scalar::U16, &[Plane(1, 1, 4)]),
    ("rgb96", Scalar::U32, &[Plane(1, 1, 3)]),
    ("rgba128", Scalar::U32, &[Plane(1, 1, 4)]),
    ("rgbf16", Scalar::F16, &[Plane(1, 1, 3)]),
    ("rgbaf16", Scalar::F16, &[Plane(1, 1, 4)]),
    ("rgbf32", Scalar::F32, &[Plane(1, 1, 3)]),
    ("rgbaf32", Scalar::F32, &[Plane(1, 1, 4)]),
    (PAIRED[0], Scalar::U8, &[Plane(1, 1, 2)]),
    (PAIRED[1], Scalar::U16, &[Plane(1, 1, 2)]),
    ("nv12 nv21", Scalar::U8, &[FULL, Plane(2, 2, 2)]),
    ("nv16", Scalar::U8, &[FULL, Plane(1, 2, 2)]),
    ("nv24 nv42", Scalar::U8, &[FULL, Plane(1, 1, 2)]),
    ("p010 p012 p016", Scalar::U16, &[FULL, Plane(2, 2, 2)]),
    ("p210 p212 p216 nv20", Scalar::U16, &[FULL, Plane(1, 2, 2)]),
    ("p410 p412 p416", Scalar::U16, &[FULL, Plane(1, 1, 2)]),
];

/// What the channels of each plane are, for the formats that are YUV, RGB or grey. `x` is alpha, or unused.
const SAMPLES: [(&str, &str); 18] = [
    ("y", "gray"),
    ("yx", "ya"),
    ("g b r", "gbrp gbrap"),
    ("rgb", "rgb rgb24 rgb48 rgb96"),
    ("bgr", "bgr bgr24 bgr48"),
    ("rgbx", "rgba rgb0 rgba64 rgba128"),
    ("bgrx", "bgra bgr0 bgra64"),
    ("xrgb", "argb 0rgb"),
    ("xbgr", "abgr 0bgr"),
    ("y uv", "nv12 nv16 nv24 nv20 p010 p012 p016 p210 p212 p216 p410 p412 p416"),
    ("y vu", "nv21 nv42"),
    ("yuyv", "yuyv yuyv422 y210 y212 y216"),
    ("uyvy", "uyvy422"),
    ("yvyu", "yvyu422"),
    ("vyu", "vyu444"),
    ("vuyx", "vuya vuyx"),
    ("xyuv", "ayuv ayuv64"),
    ("uyvx", "uyva xv36 xv48"),
];

/// A pixel format in which every sample is whole bytes.
///
/// It parses, in any letter case, from FFmpeg's name: `rgb24`, `yuyv422`, `nv12`, `p010le`,
/// `yuv420p10be`, `gbrpf32le` and so on. With no `le` or `be`, samples are little-endian. `rgb`,
/// `bgr`, `yuyv` and `i420` are known too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PixelFormat {
    /// The name without its byte order, in two parts.
    name: [&'static str; 2],
    scalar: Scalar,
    big_endian: bool,
    is_paired: bool,
    planes: &'static [Plane],
}

impl FromStr for PixelFormat {
    type Err = Error;

    fn from_str(given: &str) -> Result<Self> {
        let lower = given.to_ascii_lowercase();
        let bare = lower.strip_suffix("le").or(lower.strip_suffix("be")).unwrap_or(&lower);
        let (big_endian, has_order) = (lower.ends_with("be"), bare.len() < lower.len());
        let find = |names: &'static str, wanted| names.split(' ').find(|name| *name == wanted);
        let fixed = FIXED.iter().find_map(|&(names, scalar, planes)| {
            let (name, is_paired) = ([find(names, bare)?, ""], PAIRED.contains(&names));
            Some(Self { name, scalar, big_endian, is_paired, planes })
        });
        let mut stems =
            FAMILIES.iter().flat_map(|&(names, planes)| names.split(' ').map(move |n| (n, planes)));
        let of_family = |(stem, planes)| {
            let rest = bare.strip_prefix(stem)?;
            let (depth, scalar) =
                DEPTHS.iter().find_map(|&(all, s)| Some((find(all, rest)?, s)))?;
            Some(Self { name: [stem, depth], scalar, big_endian, is_paired: false, planes })
        };
        match fixed.or_else(|| stems.find_map(of_family)) {
            Some(format) if !has_order || format.scalar.size() > 1 => Ok(format),
            _ => bail!(
                Layout,
                "unknown pixel format '{given}'. FFmpeg's names are known where each sample is \
                 whole bytes, such as gray, rgb24, bgra, yuyv422, nv12, p010le and yuv420p."
            ),
        }
    }
}

impl fmt::Display for PixelFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let order = if self.big_endian { "be" } else { "le" };
        write!(
            f,
            "{}{}{}",
            self.name[0],
            self.name[1],
            if self.scalar.size() > 1 { order } else { "" }
        )
    }
}

impl PixelFormat {
    /// Whether it is of luma and chroma, and so needs a [`Matrix`](crate::Matrix).
    pub fn is_yuv(&self) -> bool {
        self.samples().is_ok_and(|letters| letters.contains('u'))
    }

    pub(super) fn is_jpeg(&self) -> bool {
        self.name[0].starts_with("yuvj")
    }

    /// A letter for each channel of each plane but alpha's, as in [`SAMPLES`].
    pub(super) fn samples(&self) -> Result<&'static str> {
        let stem = self.name[0];
        let listed = SAMPLES.iter().find(|(_, names)| names.split(' ').any(|name| name == stem));
        let planar = (stem.starts_with("yuv") || stem == "i420").then_some("y u v");
        match listed.map(|&(letters, _)| letters).or(planar) {
            Some(letters) if !DType::from(self.scalar).is_float() => Ok(letters),
            _ => bail!(
                Layout,
                "{self} is not YUV, RGB or grey of integer samples, so it gives no RGB bytes"
            ),
        }
    }

    /// The bits of a sample that are read, at most 16, and the unused ones above them.
    pub(super) fn depth(&self) -> (u32, u32) {
        match self.name {
            _ if self.scalar.size() == 1 => (8, 0),
            ["nv20", _] => (10, 6),
            ["p010" | "p210" | "p410" | "y210", _] | [_, "10msb"] => (10, 0),
            ["p012" | "p212" | "p412" | "y212" | "xv36", _] | [_, "12msb"] => (12, 0),
            [_, depth] => depth
                .parse()
                .ok()
                .filter(|&bits| bits < 16)
                .map_or((16, 0), |bits| (bits, 16 - bits)),
        }
    }

    /// The pixels that share a sample of a plane, down and across, and its channels.
    pub(super) fn plane(&self, number: usize) -> ([usize; 2], usize) {
        let Plane(down, across, channels) = self.planes[number];
        ([down, across], channels)
    }

    /// Each plane's rows, columns and channels.
    pub(super) fn shapes(
        &self,
        [width, height]: [usize; 2],
    ) -> impl Iterator<Item = [usize; 3]> + use<> {
        let width = if self.is_paired { width.saturating_add(width % 2) } else { width };
        self.planes.iter().map(move |&Plane(down, across, channels)| {
            [height.div_ceil(down), width.div_ceil(across), channels]
        })
    }

    pub(crate) fn dtype(&self) -> DType {
        let little = DType::from(self.scalar).little_endian();
        if self.big_endian { little.byte_swapped() } else { little }
    }

    pub(crate) fn layouts(
        &self,
        [width, height]: [usize; 2],
        pitches: &[isize],
        offsets: &[usize],
    ) -> Result<Vec<Layout>> {
        let ([stem, depth], count, size) = (self.name, self.planes.len(), self.scalar.size());
        let name = format_args!("{stem}{depth}");
        if ![0, 1, count].contains(&pitches.len()) || ![0, count].contains(&offsets.len()) {
            let given = (pitches.len(), offsets.len());
            bail!(
                Layout,
                "{name} has {count} planes, but there are {} pitches and {} offsets",
                given.0,
                given.1
            );
        }
        let (mut layouts, mut next) = (Vec::new(), 0_usize);
        for (i, (&Plane(_, across, channels), shape)) in
            self.planes.iter().zip(self.shapes([width, height])).enumerate()
        {
            let row = shape[1] as u128 * (channels * size) as u128;
            if row > isize::MAX as u128 {
                bail!(
                    Layout,
                    "a row of {width} pixels of {name} overflows 2^63 bytes at any pitch"
                );
            }
            let scaled = |first: u128| (first * channels as u128).div_ceil(across as u128).max(row);
            let pitch = match (pitches.get(i), pitches.first()) {
                (Some(&pitch), _) => pitch as i128,
                (None, Some(&first @ ..0)) => -(scaled(first.unsigned_abs() as u128) as i128),
                (None, first) => first.map_or(row, |&first| scaled(first as u128)) as i128,
            };
            if !(row..=isize::MAX as u128).contains(&pitch.unsigned_abs()) {
                bail!(
                    Layout,
                    "plane {i} of {width} x {height} {name} has rows of {row} bytes; its pitch \
                     cannot be {pitch}"
                );
            }
            let strides = [pitch as isize, (channels * size) as isize, size as isize];
            let rows = |count: usize| strides[0].unsigned_abs().saturating_mul(count);
            // Upside down, the top row is the last in memory.
            let above = if pitch < 0 { rows(shape[0].saturating_sub(1)) } else { 0 };
            let offset = offsets.get(i).copied().unwrap_or(next.saturating_add(above));
            let ndim = if channels == 1 { 2 } else { 3 };
            layouts.push(Layout::new(&shape[..ndim], size, &strides[..ndim], offset)?);
            next = next.saturating_add(rows(shape[0]));
        }
        Ok(layouts)
    }
}
