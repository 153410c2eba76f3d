//! What a copy computes.

/// `dst = src`, cast if their types differ. With factors it is `dst = src * scale + bias`.
///
/// `T` is an operand as one layer knows it: a view's elements, a span of bytes, or only a layout.
#[derive(Clone, Copy)]
pub(crate) struct Operation<T> {
    pub dst: T,
    pub src: T,
    /// The scale and the bias.
    pub factors: Option<[T; 2]>,
}

impl<T> Operation<T> {
    #[inline(always)]
    pub fn copy(dst: T, src: T) -> Self {
        Self { dst, src, factors: None }
    }

    /// The operands that are read.
    #[inline(always)]
    pub fn inputs(&self) -> impl Iterator<Item = &T> + Clone {
        [&self.src].into_iter().chain(self.factors.iter().flatten())
    }

    /// The destination, and then those. Plans number the operands in this order.
    #[inline(always)]
    pub fn operands(&self) -> impl Iterator<Item = &T> + Clone {
        [&self.dst].into_iter().chain(self.inputs())
    }

    #[inline(always)]
    pub fn map<'a, U>(&'a self, mut change: impl FnMut(&'a T) -> U) -> Operation<U> {
        let (dst, src) = (change(&self.dst), change(&self.src));
        Operation {
            dst,
            src,
            factors: self.factors.as_ref().map(|both| both.each_ref().map(change)),
        }
    }
}
