//! Where a resized image lies in the output.

use std::{ops::Range, str::FromStr};

use crate::error::{Error, Result, Tuple, bail};

/// The most pixels on a side of an image, or of an output.
const MAX_SIDE: usize = 1 << 20;

/// The same for a placement, which may overhang, and for its distance from the output's corner.
const MAX_BOX: usize = 1 << 24;

/// The box that a resized image fills, in the output's pixels. It may overhang.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Placement {
    pub top: isize,
    pub left: isize,
    pub height: usize,
    pub width: usize,
}

impl Placement {
    /// Its start and its length, down and across.
    pub(crate) fn axes(self) -> [(isize, usize); 2] {
        [(self.top, self.height), (self.left, self.width)]
    }

    /// Its own rows and columns that fall among these of the output's.
    pub(crate) fn within(self, output: [Range<usize>; 2]) -> [Range<usize>; 2] {
        [0, 1].map(|axis| {
            let (start, len) = self.axes()[axis];
            let own = |at: usize| (at as isize - start).clamp(0, len as isize) as usize;
            own(output[axis].start)..own(output[axis].end)
        })
    }
}

/// How an image is placed in an output of another shape. The first three parse from their names in
/// lower case.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fit<'a> {
    /// It fills the output, whatever that does to its proportions.
    #[default]
    Stretch,
    /// All of it shows, in the middle: a letterbox, with Ultralytics' rounding.
    Contain,
    /// It fills the output and its ends are cut off: torchvision's `Resize` and `CenterCrop`.
    Cover,
    /// It fills this box.
    At(Placement),
    /// Each image of a batch fills a box of its own.
    Each(&'a [Placement]),
}

impl FromStr for Fit<'_> {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "stretch" => Ok(Self::Stretch),
            "contain" => Ok(Self::Contain),
            "cover" => Ok(Self::Cover),
            _ => bail!(Layout, "fit must be 'stretch', 'contain', 'cover' or a box, not '{name}'"),
        }
    }
}

fn check_size(what: &str, size: [usize; 2], most: usize) -> Result<()> {
    if !size.iter().all(|len| (1..=most).contains(len)) {
        bail!(Layout, "{what} is {}, but a side must be 1 to {most} pixels", Tuple(&size));
    }
    Ok(())
}

impl Fit<'_> {
    /// Where an image lies in an output of `size`. Both are `[height, width]`.
    pub fn placement(self, image: [usize; 2], size: [usize; 2]) -> Result<Placement> {
        check_size("the size", size, MAX_SIDE)?;
        check_size("the image", image, MAX_SIDE)?;
        let ratios = [0, 1].map(|i| size[i] as f64 / image[i] as f64);
        let centred = |lens: [usize; 2], half: fn(f64) -> f64| {
            let [top, left] =
                [0, 1].map(|i| half((size[i] as f64 - lens[i] as f64) / 2.0) as isize);
            Placement { top, left, height: lens[0], width: lens[1] }
        };
        let place = match self {
            Self::Stretch => centred(size, f64::floor),
            Self::Contain => {
                let scaled = |len| (len as f64 * ratios[0].min(ratios[1])).round_ties_even();
                centred(image.map(|len| (scaled(len) as usize).max(1)), f64::floor)
            }
            Self::Cover => {
                let fitted = usize::from(size[0] * image[1] < size[1] * image[0]);
                centred(image.map(|len| len * size[fitted] / image[fitted]), f64::round_ties_even)
            }
            Self::At(place) | Self::Each(&[place]) => place,
            Self::Each(all) => bail!(Layout, "there are {} boxes for one image", all.len()),
        };
        check_size("the box", [place.height, place.width], MAX_BOX)?;
        if place.top.unsigned_abs().max(place.left.unsigned_abs()) > MAX_BOX {
            let corner = [place.top, place.left];
            bail!(Layout, "the box starts at {}, over {MAX_BOX} pixels away", Tuple(&corner));
        }
        Ok(place)
    }
}
