//! Views whose positions have names.

mod relayout;

use crate::{
    axes::{Affine, AxisMap, Padding, Piece},
    error::{Result, Tuple, bail, error},
    layout::{Dims, Layout},
    view::View,
};

/// An [`AxisMap`] on a view: position `p` is the view's `p`-th element in C order.
///
/// ```
/// use strideview::{AxisMap, NamedView, View};
///
/// let rows = View::from_vec((0..6_u8).collect(), &[2, 3])?;
/// let rows = NamedView::new(rows, AxisMap::new("H, W", &[("H", 2), ("W", 3)])?)?;
/// let columns = rows.read(Some(AxisMap::new("W, H #{0} 3", &[("H", 2), ("W", 3)])?))?;
/// assert_eq!(columns.base().to_vec::<u8>()?, [0, 3, 0, 1, 4, 0, 2, 5, 0]);
/// # Ok::<(), strideview::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct NamedView {
    base: View,
    /// Its live and zeroed cells lie in the base. A tile's padding may overhang the end.
    map: AxisMap,
    start: usize,
    /// Whether some of the padding may be cells of other tiles.
    tiled: bool,
}

impl NamedView {
    /// The sizes must agree, except that a view of one axis may be longer than the map.
    pub fn new(base: View, map: AxisMap) -> Result<Self> {
        let (size, dtype) = (base.layout().size(), base.dtype());
        if dtype.block_size() > 1 {
            bail!(
                DType,
                "the elements of {dtype} have no positions of their own. Reinterpret its blocks \
                 first."
            );
        }
        if size != map.size() && (base.shape().len() != 1 || size < map.size()) {
            bail!(
                Layout,
                "'{map}' has {} positions, but shape {} has {size}",
                map.size(),
                Tuple(base.shape())
            );
        }
        Ok(Self { base, map, start: 0, tiled: false })
    }

    /// Rebuilds a pickled one. Cells outside the base are refused when they are used.
    #[doc(hidden)]
    pub fn from_parts(base: View, map: AxisMap, start: usize, tiled: bool) -> Result<Self> {
        let size = base.layout().size();
        let whole = Self::new(base, AxisMap::new("A", &[("A", size)])?)?;
        if start > size {
            bail!(Layout, "position {start} is past the end of a base of {size}");
        }
        Ok(Self { map, start, tiled, ..whole })
    }

    #[doc(hidden)]
    pub fn is_tiled(&self) -> bool {
        self.tiled
    }

    /// The view that positions count through.
    pub fn base(&self) -> &View {
        &self.base
    }

    /// Which index each position holds, counting from [`window_base`](Self::window_base).
    pub fn axis_map(&self) -> &AxisMap {
        &self.map
    }

    /// The position in the base of the first cell.
    pub fn window_base(&self) -> usize {
        self.start
    }

    /// The same cells, refusing writes.
    pub fn as_readonly(&self) -> Self {
        Self { base: self.base.as_readonly(), ..self.clone() }
    }

    /// What the cells outside a tile are to it.
    fn outside(&self) -> Padding {
        if self.base.is_readonly() { Padding::Junk } else { Padding::Never }
    }

    /// Narrows a term, or a digit of one, to `length` of its steps from `start`. The other cells
    /// become padding, and the tile's indices restart at 0.
    pub fn tile(&self, term: &str, start: usize, length: usize) -> Result<Self> {
        let (map, first) = self.map.tile(term, start, length, self.outside())?;
        Ok(Self { base: self.base.clone(), map, start: self.start + first, tiled: true })
    }

    /// Restates the outermost term's size as `n`. Nothing moves, so it must fit in the base.
    pub fn pad(&self, n: usize) -> Result<Self> {
        let map =
            self.map.padded(Some(n), if self.tiled { self.outside() } else { Padding::Junk })?;
        let len = self.base.layout().size();
        if map.size() > self.map.size().max(len - self.start) {
            bail!(
                Layout,
                "cannot pad to '{map}': {} positions from {} pass the base's {len}",
                map.size(),
                self.start
            );
        }
        Ok(Self { map, ..self.clone() })
    }

    /// Drops the outermost term's padding.
    pub fn unpad(&self) -> Result<Self> {
        Ok(Self { map: self.map.padded(None, Padding::Junk)?, ..self.clone() })
    }

    /// Relabels the same positions. Cells outside a tile, or marked `#{!}`, must stay untouched.
    pub fn reshape(&self, map: AxisMap) -> Result<Self> {
        if map.size() != self.map.size() {
            bail!(
                Layout,
                "cannot reshape '{}', of size {}, to '{map}', of size {}",
                self.map,
                self.map.size(),
                map.size()
            );
        }
        let cells = map.cells()?;
        let mut touched: Vec<_> = cells
            .live
            .iter()
            .chain(&cells.zero)
            .map(|piece| Piece { padding: None, ..piece.clone() })
            .collect();
        self.map.to_indices(&mut touched, 0)?;
        let is_outside =
            |padding| padding == Padding::Never || (self.tiled && padding == Padding::Junk);
        if let Some(piece) = touched.iter().find(|piece| piece.padding.is_some_and(is_outside)) {
            let position = piece.forms[0].base;
            bail!(
                Layout,
                "cannot reshape '{}' to '{map}': position {position} is not its own to use",
                self.map
            );
        }
        Ok(Self { map, ..self.clone() })
    }

    /// The live cells, with an axis for each term. It needs a copy if they have ragged padding.
    pub fn view(&self) -> Result<View> {
        self.strided(|padding| padding.is_none())
    }

    /// Like [`view`](Self::view), taking in any ragged padding that may be touched: what to map.
    pub fn hull(&self) -> Result<View> {
        self.strided(|padding| padding < Some(Padding::Never))
    }

    fn strided(&self, allowed: impl Fn(Option<Padding>) -> bool) -> Result<View> {
        let refused = |why: &str| {
            error!(NeedsCopy + ReadPlainly, "'{}' has no strided view: {why}", self.map)
        };
        let shape: Dims<_> = self.map.extents().map(|(live, _)| live).collect();
        let (mut whole, mut cells) = (self.map.positions(false), self.map.positions(false));
        self.map.to_indices(&mut cells, 0)?;
        if !cells.iter().all(|piece| allowed(piece.padding)) {
            return Err(refused("its padding is ragged"));
        }
        let itemsize = self.base.layout().itemsize();
        let place = self.place(&mut whole, 0)?;
        let layout = match &whole[..] {
            [] => Layout::new(
                &shape,
                itemsize,
                &Dims::from_elem(0, shape.len()),
                self.base.layout().offset(),
            )?,
            [piece] if piece.lens[..] == shape[..] => place(piece, &mut (0..shape.len()))?,
            _ => return Err(refused("its terms cut across the base's axes")),
        };
        self.base.within(layout)
    }

    /// Cuts `pieces` until the positions in form `form` are strided in the base. The function that
    /// it returns gives a piece's layout, with an axis for each of the variables named.
    fn place(
        &self,
        pieces: &mut Vec<Piece>,
        form: usize,
    ) -> Result<impl Fn(&Piece, &mut dyn Iterator<Item = usize>) -> Result<Layout> + use<>> {
        let layout = self.base.layout();
        let axes = layout.fused_axes();
        let first = pieces.first().map_or(0, |piece| piece.forms.len());
        for piece in pieces.iter_mut() {
            let mut position = piece.forms[form].clone();
            position.base += self.start;
            if piece.highest(&position) >= layout.size() {
                bail!(Layout, "'{}' from {} passes the end of its base", self.map, self.start);
            }
            piece.forms.push(position);
            piece.forms.resize(first + axes.len(), Affine::default());
        }
        for (i, &(len, _)) in axes.iter().enumerate().skip(1).rev() {
            Piece::divide(pieces, first, len, first + i)?;
        }
        let (itemsize, offset) = (layout.itemsize(), layout.offset());
        Ok(move |piece: &Piece, variables: &mut dyn Iterator<Item = usize>| {
            let bytes = |of: &dyn Fn(&Affine) -> usize| -> isize {
                axes.iter()
                    .zip(&piece.forms[first..])
                    .map(|(&(_, stride), form)| of(form) as isize * stride)
                    .sum()
            };
            let (shape, strides): (Dims<_>, Dims<_>) =
                variables.map(|v| (piece.lens[v], bytes(&|form| form.step(v)))).unzip();
            Layout::new(
                &shape,
                itemsize,
                &strides,
                offset.wrapping_add_signed(bytes(&|form| form.base)),
            )
        })
    }
}
