//! Which source pixels make each pixel of a resized image, and with what weights.
//!
//! Every rule here is another library's, to the last bit: a model is only right with the resize that it
//! was trained with.

mod placement;
mod samples;
mod taps;

use std::{fmt, ops::Range, str::FromStr};

pub use placement::{Fit, Placement};
pub(crate) use samples::{Neighbours, Pixels, Samples};
pub(crate) use taps::{Pairs, Taps};

use crate::error::{Error, Result, bail, error};

/// An enum that parses from, and prints as, the names that Python takes.
macro_rules! named {
    ($(#[$doc:meta])* $what:literal $Enum:ident { $($(#[$own:meta])* $Variant:ident $name:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum $Enum {
            $($(#[$own])* $Variant,)*
        }

        impl FromStr for $Enum {
            type Err = Error;

            fn from_str(name: &str) -> Result<Self> {
                match name {
                    $($name => Ok(Self::$Variant),)*
                    _ => bail!(Layout, "{} must be one of {}, not '{name}'", $what, [$($name),*].join(", ")),
                }
            }
        }

        impl fmt::Display for $Enum {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str([$($name),*][*self as usize])
            }
        }
    };
}

named! {
    /// A resize's filter. It parses from its name in lower case.
    "method" Method {
        /// The one nearest pixel.
        Nearest "nearest",
        /// The mean of the pixels that are covered.
        Box "box",
        /// A triangle.
        #[default]
        Bilinear "bilinear",
        /// Keys' cubic, with a = -0.5.
        Bicubic "bicubic",
        /// A sinc in a window of three lobes.
        Lanczos "lanczos",
    }
}

named! {
    /// The library whose bits a resize gives. It parses from its name in lower case.
    "like" Like {
        /// `Image.resize` of Pillow 13, with every [`Method`].
        #[default]
        Pillow "pillow",
        /// PyTorch's `interpolate` on uint8: nearest, and bilinear and bicubic with `antialias=True`.
        Torch "torch",
        /// `cv2.resize`: nearest and bilinear, which is not antialiased.
        OpenCv "opencv",
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Resampling {
    pub method: Method,
    pub like: Like,
}

impl Resampling {
    pub fn check(self) -> Result<()> {
        let Self { method, like } = self;
        match (like, method) {
            (Like::Torch, Method::Box | Method::Lanczos) => {
                bail!(Layout, "like torch has nearest, bilinear and bicubic, but not {method}")
            }
            (Like::OpenCv, Method::Box | Method::Bicubic | Method::Lanczos) => {
                bail!(Layout, "like opencv has nearest and bilinear, but not {method}")
            }
            _ => Ok(()),
        }
    }

    /// Whether a pixel has at most two taps on an axis, however much the image shrinks.
    pub fn is_sampled(self) -> bool {
        self.method == Method::Nearest || self.like == Like::OpenCv
    }

    /// The first pass is rounded to bytes, so the order changes the result.
    pub fn is_vertical_first(self, [down, across]: &[Scaling; 2]) -> bool {
        let loss = |axis: &Scaling| axis.from as isize - axis.to as isize;
        self.like == Like::Pillow && loss(down) > 0 && loss(down) > 2 * loss(across)
    }

    /// At least as many source pixels as one output pixel reads on an axis.
    pub fn most_taps(self, from: usize, to: usize) -> usize {
        let widened = 2.0 * self.method.radius() * (from as f64 / to as f64).max(1.0);
        if self.is_sampled() { 2 } else { (widened as usize + 2).min(from) }
    }
}

/// One axis of a resize.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Scaling {
    pub from: usize,
    pub to: usize,
    /// The part of `0..to` that is computed. Tables count from its start.
    pub wanted: Range<usize>,
}

impl Scaling {
    pub fn changes(&self) -> bool {
        self.from != self.to
    }
}

/// A table of zeros, whose length the user's sizes decide.
fn table<T: bytemuck::Zeroable>(len: usize) -> Result<Vec<T>> {
    let refused = |()| error!(OutOfMemory, "cannot allocate {len} taps for a resize");
    bytemuck::try_zeroed_vec(len).map_err(refused)
}
