//! Many arrays, or many parts of one, in one job: what every batch function has in common.

mod join;
mod pad;
mod resize;
mod take;

pub use resize::Resize;
use smallvec::SmallVec;
pub use take::OutOfRange;

use crate::{
    dtype::{self, Casting, DType, Element},
    engine::{self, Operand},
    error::{Result, Tuple, bail},
    raw::{Contents, Span},
    transfer::Output,
    view::{Allocation, View},
};

/// The bytes of one element.
type ItemBytes = SmallVec<[u8; 16]>;

/// Says where and as what a batch is written, and then stacks, concatenates, takes or pads.
///
/// Each of those repacks, casts and scales in one pass, shares the work among threads, and checks
/// everything before it writes a byte. A source may overlap the output. By default the result is
/// new, C-ordered heap memory, of the smallest type that holds every source's values.
///
/// ```
/// use strideview::{Batch, DType, View};
///
/// let pixels = [View::from_vec(vec![0_u8, 2, 4], &[1, 3])?, View::from_vec(vec![6_u8, 8, 10], &[1, 3])?];
/// let (half, zero) = (View::from_vec(vec![0.5_f32], &[])?, View::from_vec(vec![0_f32], &[])?);
/// let planes = View::zeros(&[3, 2, 1], DType::of::<f32>())?;
/// Batch::new().out(&planes.transpose(&[1, 2, 0])?).scale(&half, &zero).stack(&pixels, 0)?;
/// assert_eq!(planes.to_vec::<f32>()?, [0., 3., 1., 4., 2., 5.]);
/// # Ok::<(), strideview::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Batch<'a> {
    out: Option<&'a View>,
    dtype: Option<DType>,
    allocation: Allocation,
    casting: Casting,
    factors: Option<[&'a View; 2]>,
    padding: Option<(DType, ItemBytes)>,
    pads_left: bool,
}

impl<'a> Batch<'a> {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Writes into `out`, which may have any strides. That overrides `dtype` and `allocation`.
    pub fn out(self, out: &'a View) -> Self {
        Self { out: Some(out), ..self }
    }

    /// The type of a new result.
    pub fn dtype(self, dtype: DType) -> Self {
        Self { dtype: Some(dtype), ..self }
    }

    /// Where a new result is made.
    pub fn allocation(self, allocation: impl Into<Allocation>) -> Self {
        Self { allocation: allocation.into(), ..self }
    }

    /// The casts that are allowed; by default, [`Casting::SameKind`].
    pub fn casting(self, casting: Casting) -> Self {
        Self { casting, ..self }
    }

    /// Writes `x * scale + bias`, as [`View::scale_from`] does. Both broadcast to the result.
    pub fn scale(self, scale: &'a View, bias: &'a View) -> Self {
        Self { factors: Some([scale, bias]), ..self }
    }

    /// The value of a constant border. It also lets the sources of a join differ in length: each
    /// then starts its slot, and this fills the rest. It is cast, but not scaled.
    pub fn pad_with<T: Element>(self, value: T) -> Self {
        self.pad_with_bytes(DType::of::<T>(), bytemuck::bytes_of(&value))
    }

    /// Whether each source of a join instead ends its slot, with the padding before it on every axis.
    pub fn pad_left(self, pads_left: bool) -> Self {
        Self { pads_left, ..self }
    }

    /// [`pad_with`](Self::pad_with) for one element of any type.
    #[doc(hidden)]
    pub fn pad_with_bytes(self, dtype: DType, item: &[u8]) -> Self {
        Self { padding: Some((dtype, ItemBytes::from_slice(item))), ..self }
    }

    /// The result's type, if it is not left to the sources.
    #[inline]
    fn chosen_dtype(&self) -> Option<&DType> {
        self.out.map(View::dtype).or(self.dtype.as_ref())
    }

    #[inline]
    fn check_cast(&self, from: &DType, to: &DType) -> Result<()> {
        if let Some([scale, bias]) = self.factors {
            dtype::check_scaling(to, [from, scale.dtype(), bias.dtype()])?;
        }
        self.casting.check(from, to)
    }

    /// Makes a result, or checks `out`, and has `write` fill it.
    #[inline]
    fn fill(
        &self,
        shape: &[usize],
        dtype: &DType,
        write: impl FnOnce(Output) -> Result<()>,
    ) -> Result<View> {
        for factor in self.factors.into_iter().flatten() {
            factor.layout().assigned_to(shape).map_err(|error| error.within("scale and bias"))?;
        }
        let result = match self.out {
            Some(out) => {
                check_out(out.shape(), shape)?;
                out.check_writable().and_then(|()| out.check_open()).map(|()| out.clone())?
            }
            None => self.allocation.allocate(shape, dtype.clone(), Contents::Overwritten)?,
        };
        let factors = self.factors.map(|both| both.map(View::elements));
        write(Output { dst: result.elements(), is_new: self.out.is_none(), factors })?;
        Ok(result)
    }

    /// Calls `then` with the padding, or else zero, as one item of `dtype`.
    fn with_padding<T>(&self, dtype: &DType, then: impl FnOnce(Operand) -> Result<T>) -> Result<T> {
        if dtype.block_size() > 1 {
            bail!(DType, "cannot pad {dtype}: its elements exist only in whole blocks");
        }
        let layout = &dtype.layout(&[], None, 0)?;
        let mut item = ItemBytes::from_elem(0, dtype.itemsize());
        if let Some((from, bytes)) = &self.padding {
            self.casting.check(from, dtype).map_err(|error| error.within("the padding"))?;
            if bytes.len() != from.itemsize() {
                bail!(DType, "{} bytes are not one element of {from}", bytes.len());
            }
            let one = from.layout(&[], None, 0)?;
            let src = Operand::new(Span::of(bytes), &one, from);
            engine::copy_with_holes(Operand::new(Span::of_mut(&mut item), layout, dtype), src)?;
        }
        then(Operand::new(Span::of(&item), layout, dtype))
    }
}

#[inline]
fn check_out(out: &[usize], result: &[usize]) -> Result<()> {
    if out != result {
        bail!(Layout, "out has shape {}, but the result has {}", Tuple(out), Tuple(result));
    }
    Ok(())
}
