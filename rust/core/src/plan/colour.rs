//! The arithmetic that turns a frame's samples into bytes of red, green and blue.
//!
//! A sample of any depth is first moved to the top of 16 bits and made signed. Each term is then the
//! high half of its product with a gain, which counts 32nds of an output level. A value is at most three
//! terms and an offset, so it is within 0.6 of the standard's formula, and the same on every CPU.

use std::{fmt, str::FromStr};

use crate::error::{Error, Result, bail};

/// Bits after the point in a term.
pub(crate) const FRACTION: u32 = 5;

/// How a frame's luma and chroma stand for red, green and blue. It parses from its name in lower case.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Matrix {
    /// Standard definition, JPEG and most webcams.
    Bt601,
    /// High definition.
    Bt709,
    /// Ultra-high definition, with non-constant luminance.
    Bt2020,
    /// Early American television.
    Fcc,
    /// Early high definition.
    Smpte240m,
}

/// Each in order, with the parts that red and blue have in its luma, from ITU-T H.273.
const MATRICES: [(Matrix, &str, [f64; 2]); 5] = [
    (Matrix::Bt601, "bt601", [0.299, 0.114]),
    (Matrix::Bt709, "bt709", [0.2126, 0.0722]),
    (Matrix::Bt2020, "bt2020", [0.2627, 0.0593]),
    (Matrix::Fcc, "fcc", [0.30, 0.11]),
    (Matrix::Smpte240m, "smpte240m", [0.212, 0.087]),
];

impl FromStr for Matrix {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match MATRICES.iter().find(|(_, known, _)| known.eq_ignore_ascii_case(name)) {
            Some(&(matrix, ..)) => Ok(matrix),
            None => {
                let known = MATRICES.map(|(_, name, _)| name).join(", ");
                bail!(Layout, "matrix must be one of {known}, not '{name}'")
            }
        }
    }
}

impl fmt::Display for Matrix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(MATRICES[*self as usize].1)
    }
}

/// What a frame's three components are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Model {
    Yuv(Matrix),
    /// Grey is this with one component three times.
    Rgb,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Gains {
    /// Luma's, or that of each of red, green and blue.
    pub luma: i16,
    pub offset: i16,
    /// V's in red, U's and V's in green, and U's in blue.
    pub chroma: Option<[i16; 4]>,
}

impl Gains {
    pub fn new(model: Model, bits: u32, full_range: bool) -> Self {
        let white = f64::from(((1_u32 << bits) - 1) << (16 - bits));
        let [black, luma, chroma] =
            if full_range { [0.0, white, white] } else { [16.0, 219.0, 224.0].map(|x| x * 256.0) };
        let one = f64::from(255 << FRACTION);
        let gain = |part: f64, range: f64| (part * one / range * 65536.0).round() as i16;
        let chroma = match model {
            Model::Rgb => None,
            Model::Yuv(matrix) => {
                let [red, blue] = MATRICES[matrix as usize].2;
                let (v, u, green) = (2.0 * (1.0 - red), 2.0 * (1.0 - blue), 1.0 - red - blue);
                Some([v, -u * blue / green, -v * red / green, u].map(|part| gain(part, chroma)))
            }
        };
        // Half a level rounds. The rest makes up for the terms, which are all rounded down.
        let offset = (32768.0 - black) * one / luma + f64::from(1 << (FRACTION - 1)) + 0.5;
        Self { luma: gain(1.0, luma), offset: offset.round() as i16, chroma }
    }
}

/// Where one component's samples lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Component {
    pub plane: usize,
    pub channel: usize,
    /// The first column of the plane that has one, and the columns from one to the next.
    pub columns: [usize; 2],
    /// The pixels that share a sample, down and across.
    pub shared: [usize; 2],
}

/// All that it takes to decode a frame's planes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Colour {
    /// Y, U and V, or red, green and blue.
    pub components: [Component; 3],
    /// The unused bits above a sample in its word.
    pub headroom: u32,
    pub gains: Gains,
}
