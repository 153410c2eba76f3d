//! Arrays whose values are computed from others, which are their *parts*.

use super::Operand;
use crate::{layout::Layout, plan::colour::Colour};

/// How the values are computed.
#[derive(Clone, Debug)]
pub(crate) enum Codec {
    Colour(Colour),
}

#[derive(Clone, Debug)]
pub(crate) struct Scheme {
    /// The [space](Layout::space) of the values. Its last three axes are rows, columns and channels.
    pub space: Layout,
    pub codec: Codec,
}

/// What an encoded operand has in place of bytes. Its layout is one of the scheme's space.
pub(crate) trait Encoding: Sync {
    fn scheme(&self) -> &Scheme;

    /// Parts are plain operands.
    fn part(&self, number: usize) -> Operand<'_>;
}
