//! Views of the same memory. Nothing here copies or reads an element.

use super::{PixelFormat, View};
use crate::{
    axes::Pattern,
    dtype::DType,
    error::{Result, bail, reserve},
    layout::{Index, Layout, Order},
    lease::Scope,
    overlap,
    transfer::Elements,
};

/// Methods that are [`Layout`]'s, applied to the view's own.
macro_rules! geometry {
    ($($derive:ident $name:ident($($argument:ident: $type:ty),*);)*) => {$(
        #[doc = concat!("A view with the layout that [`Layout::", stringify!($name), "`] gives.")]
        #[inline]
        pub fn $name(&self, $($argument: $type),*) -> Result<Self> {
            self.$derive(self.layout().$name($($argument),*)?)
        }
    )*};
}

impl View {
    geometry! {
        within index(index: &[Index]);
        within t();
        within transpose(axes: &[isize]);
        within swapaxes(a: isize, b: isize);
        within moveaxis(source: &[isize], destination: &[isize]);
        within flip(axes: Option<&[isize]>);
        within squeeze(axes: Option<&[isize]>);
        within expand_dims(axes: &[isize]);
        within diagonal(offset: isize, axis1: isize, axis2: isize);
        within reshape(shape: &[isize]);
        within rearrange(pattern: &Pattern, sizes: &[(&str, usize)]);
        repeating broadcast_to(shape: &[usize]);
        repeating sliding_window(size: usize, axis: isize, step: usize);
    }

    /// `layout` reaches only bytes that this view may, and none twice unless this view does.
    #[inline]
    pub(crate) fn within(&self, layout: Layout) -> Result<Self> {
        self.retyped(self.dtype().clone(), layout)
    }

    #[inline]
    fn retyped(&self, dtype: DType, layout: Layout) -> Result<Self> {
        self.check_open().and_then(|()| reserve::check())?;
        Ok(self.derived(dtype, layout))
    }

    #[inline(always)]
    fn derived(&self, dtype: DType, layout: Layout) -> Self {
        let (memory, scope) = (self.memory().clone(), self.elements.scope.clone());
        Self { elements: Elements { memory, dtype, layout, scope }, writable: self.writable }
    }

    #[inline(always)]
    pub(crate) fn blank(&self) -> Self {
        self.derived(self.dtype().clone(), self.layout().blank())
    }

    /// Makes `out` a view like this one, whose layout `build` writes. That is quickest if it is a
    /// [`blank`](Self::blank) of this view already.
    #[inline(always)]
    pub(crate) fn derive_into(
        &self,
        out: &mut Self,
        build: impl FnOnce(&Layout, &mut Layout) -> Result<()>,
    ) -> Result<()> {
        self.check_open()?;
        reserve::check()?;
        let scope = |view: &Self| view.scope().map_or(0, |scope| std::ptr::from_ref(scope).addr());
        // A view's layout always has its type's items, so the offset is all that is left.
        let is_blank = (out.memory() == self.memory())
            & (scope(out) == scope(self))
            & (out.writable == self.writable)
            & (out.layout().offset() == self.layout().offset());
        if !(is_blank && out.dtype().is(self.dtype())) {
            self.overwrite_with_blank(out);
        }
        build(self.layout(), &mut out.elements.layout)
            .inspect_err(|_| out.elements.layout = self.layout().blank())
    }

    #[cold]
    #[inline(never)]
    fn overwrite_with_blank(&self, out: &mut Self) {
        *out = self.blank();
    }

    /// Like [`within`](Self::within), for a layout that may reach a byte twice.
    pub(super) fn repeating(&self, layout: Layout) -> Result<Self> {
        let writable = self.writable && !overlap::may_overlap_itself(&layout);
        Ok(Self { writable, ..self.within(layout)? })
    }

    fn pieces<I: ExactSizeIterator<Item = Layout>>(
        &self,
        layouts: I,
    ) -> Result<impl ExactSizeIterator<Item = Self> + use<I>> {
        let whole = self.within(self.layout().clone())?;
        Ok(layouts.map(move |layout| whole.derived(whole.dtype().clone(), layout)))
    }

    /// Views of the parts that [`Layout::split`] gives.
    pub fn split(
        &self,
        n: usize,
        axis: isize,
    ) -> Result<impl ExactSizeIterator<Item = Self> + use<>> {
        self.pieces(self.layout().split(n, axis)?)
    }

    /// Views of the tiles that [`Layout::tiles`] gives.
    pub fn tiles(&self, shape: &[usize]) -> Result<impl ExactSizeIterator<Item = Self> + use<>> {
        self.pieces(self.layout().tiles(shape)?)
    }

    /// The same bytes as another type. The last axis is rescaled if the item size changes.
    #[inline]
    pub fn reinterpret(&self, dtype: DType) -> Result<Self> {
        let layout = self.layout().reinterpret_blocks(dtype.itemsize(), dtype.block_size())?;
        self.retyped(dtype, layout)
    }

    /// The same, into a [`blank`](Self::blank) of this view.
    #[inline(always)]
    pub(crate) fn reinterpret_into(&self, dtype: &DType, out: &mut Self) -> Result<()> {
        self.derive_into(out, |layout, out| {
            layout.reinterpret_into(dtype.itemsize(), dtype.block_size(), out)
        })?;
        out.elements.dtype = dtype.clone();
        Ok(())
    }

    /// One field of each record.
    pub fn field(&self, name: &str) -> Result<Self> {
        let field = self.dtype().field(name)?;
        let layout = self.layout().part(field.offset, &field.shape, field.dtype.itemsize())?;
        self.retyped(field.dtype.clone(), layout)
    }

    /// The same elements, refusing writes.
    pub fn as_readonly(&self) -> Self {
        Self { writable: false, ..self.clone() }
    }

    /// Flat bytes from the view's lowest, gaps included: `nbytes` of them, or its span.
    ///
    /// The length is clamped to the end of the memory, or of the window's leased bytes. A window
    /// whose bytes have gaps refuses, since the gaps are not its own.
    pub fn byte_view(&self, nbytes: Option<usize>) -> Result<Self> {
        self.retyped(DType::of::<u8>(), self.byte_run(nbytes)?)
    }

    pub(super) fn byte_run(&self, nbytes: Option<usize>) -> Result<Layout> {
        let span = self.layout().span();
        let end = match self.scope() {
            None => self.memory().nbytes(),
            Some(scope) if overlap::is_gapless(&scope.layout) => scope.layout.span().end,
            Some(scope) => bail!(
                Layout + LeaseTheGaps,
                "cannot take a run of bytes in the window on {}: it does not lease the gaps",
                scope.layout
            ),
        };
        Layout::bytes(span.start, nbytes.unwrap_or(span.len()).min(end.saturating_sub(span.start)))
    }

    /// Lays out anew the bytes of a view that is contiguous in C order. `layout` counts from the lowest of them.
    pub fn lay_out(&self, dtype: DType, layout: Layout) -> Result<Self> {
        let (own, end) = (self.layout(), layout.span().end);
        dtype.check_items(&layout)?;
        if !own.is_contiguous(Order::C) {
            bail!(
                NeedsCopy + CopyOrTakeBytes,
                "cannot lay out {own} anew: it is not contiguous in C order"
            );
        }
        if end > own.nbytes() {
            bail!(Layout, "{layout} of {dtype} needs {end} bytes, but there are {}", own.nbytes());
        }
        let layout = layout.shifted(own.offset())?;
        let writable = self.writable && !overlap::may_overlap_itself(&layout);
        Ok(Self { writable, ..self.retyped(dtype, layout)? })
    }

    /// The planes of a video frame in this contiguous view's bytes, cropped to `[width, height]`.
    ///
    /// `pitches`, in bytes, has one for each plane, or the first plane's, or none for packed rows.
    /// A negative one means that the plane is stored upside down. `offsets` are those of the top rows,
    /// as FFmpeg's pointers are. Without them each plane follows the one before.
    pub fn planes(
        &self,
        format: PixelFormat,
        size: [usize; 2],
        pitches: &[isize],
        offsets: &[usize],
    ) -> Result<Vec<Self>> {
        let layouts = format.layouts(size, pitches, offsets)?;
        layouts.into_iter().map(|layout| self.lay_out(format.dtype(), layout)).collect()
    }

    /// Like [`planes`](Self::planes), for one plane that has this view's bytes to itself.
    pub fn plane(
        &self,
        format: PixelFormat,
        number: usize,
        size: [usize; 2],
        pitches: &[isize],
    ) -> Result<Self> {
        match format.layouts(size, pitches, &[])?.get(number) {
            Some(layout) => self.lay_out(format.dtype(), layout.counted_from(layout.span().start)),
            None => bail!(Layout, "{format} has no plane {number}"),
        }
    }

    /// Puts this view inside the window of `origin`, if that is open and has its bytes.
    pub(crate) fn inside(mut self, origin: &Self) -> Self {
        let Some(scope) = origin.elements.scope.as_ref().and_then(Scope::innermost_open) else {
            return self;
        };
        if self.memory().home().id() == scope.home().id()
            && overlap::is_within(self.layout(), &scope.layout)
        {
            self.writable &= origin.writable;
            self.elements.scope = Some(scope.clone());
        }
        self
    }
}
