//! Describes each family's tensors as [`Codes`], after checking them against each other and the config.

use serde_json::Value;

use crate::{
    dtype::{DType, Scalar},
    engine::{Codec, Scheme},
    error::{Result, Tuple, bail, error},
    formats::quantisation::{Family, Quantisation},
    layout::{Dims, Index, Layout, Order},
    plan::codes::{Codes, FP4, Matrices, Numbers, Packing, Rescale, Zero},
    view::{Encoded, View},
};

/// A weight's tensors, by the ends of their names.
pub(super) struct Parts<'a>(pub Vec<(String, &'a View)>);

/// A weight as matrices whose rows are packed, and how its own axes come from those.
struct Described {
    codes: Codes,
    /// The layers' axes, and then rows and columns. For a flat codec, the weight's own.
    shape: Dims<usize>,
    is_transposed: bool,
    is_flat: bool,
}

/// Bytes of JSON in a quant state of bitsandbytes'.
const MAX_STATE: usize = 1 << 16;

impl Parts<'_> {
    fn find(&self, names: &[&str]) -> Option<usize> {
        names.iter().find_map(|name| self.0.iter().position(|(own, _)| own == name))
    }

    fn need(&self, names: &[&str]) -> Result<usize> {
        self.find(names).ok_or_else(|| error!(Format, "it has no {}", names[0]))
    }

    fn shape(&self, part: usize) -> &[usize] {
        self.0[part].1.shape()
    }

    fn typed(&self, part: usize, is_right: impl Fn(&DType) -> bool) -> Result<&DType> {
        let (name, view) = &self.0[part];
        Some(view.dtype())
            .filter(|&it| is_right(it))
            .ok_or_else(|| error!(Format, "its {name} is {}", view.dtype()))
    }

    /// A part as `[layers, rows, columns]` of `dtype`. Only its axes of length 1 may differ from those.
    fn matrices(&self, part: usize, dtype: &DType, shape: [usize; 3]) -> Result<Matrices> {
        let (name, view) = &self.0[part];
        let layout =
            view.layout().reinterpret(dtype.itemsize()).unwrap_or_else(|_| view.layout().clone());
        let own = Dims::from_iter(layout.shape().iter().copied().filter(|&len| len != 1));
        let inner = Dims::from_iter(shape[1..].iter().copied().filter(|&len| len != 1));
        // A row is not a column: of a square weight, it would scale the other axis.
        let is_turned = shape[1] != shape[2] && layout.shape().ends_with(&[shape[2], shape[1]]);
        match layout.try_reshaped(&shape) {
            Ok(layout)
                if (own.ends_with(&inner) && !is_turned || shape[..2] == [1, 1])
                    && layout.itemsize() == dtype.itemsize() =>
            {
                Ok(Matrices { part, dtype: dtype.clone(), layout })
            }
            _ => {
                let (own, needed) =
                    (Tuple(view.shape()), Tuple(&shape[usize::from(shape[0] == 1)..]));
                bail!(Format, "its {name} has shape {own}, where {needed} with no gaps would fit")
            }
        }
    }

    fn floats(&self, part: usize, shape: [usize; 3]) -> Result<Matrices> {
        let dtype = self.typed(part, |it| it.scalar().is_some() && it.is_float())?;
        self.matrices(part, dtype, shape)
    }

    /// The same, where bytes are powers of two.
    fn scales(&self, part: usize, shape: [usize; 3]) -> Result<Matrices> {
        match self.0[part].1.dtype().scalar() {
            Some(Scalar::U8) => self.matrices(part, &Scalar::F8E8M0Fnu.into(), shape),
            _ => self.floats(part, shape),
        }
    }

    fn words(&self, part: usize, shape: [usize; 3]) -> Result<Matrices> {
        let dtype =
            self.typed(part, |it| matches!(it.scalar(), Some(Scalar::I32 | Scalar::U32)))?;
        self.matrices(part, dtype, shape)
    }

    /// Its values, if there are at most so many.
    fn read<T: crate::Element>(&self, part: usize, most: usize) -> Result<Vec<T>> {
        let (name, view) = &self.0[part];
        self.typed(part, |it| it.scalar().is_some())?;
        if view.layout().size() > most {
            bail!(
                Format,
                "its {name} has shape {}, which is over {most} values",
                Tuple(view.shape())
            );
        }
        view.copy_as(DType::of::<T>(), Order::C)?.to_vec()
    }

    pub fn encode(self, scheme: Quantisation, dtype: DType) -> Result<Encoded> {
        let described = match scheme.family {
            Family::Gptq | Family::GptqV2 | Family::Awq => self.by_inputs(scheme),
            Family::Bitsandbytes => self.bitsandbytes(),
            _ => self.by_outputs(scheme),
        };
        let Described { codes, mut shape, is_transposed, is_flat } = described?;
        let ndim = shape.len() as isize;
        shape.push(1);
        let (space, mut axes) = (Layout::space(&shape, dtype.itemsize())?, Vec::from_iter(0..ndim));
        if is_transposed {
            axes.swap(ndim as usize - 2, ndim as usize - 1);
        }
        let layout = space.index(&[Index::Ellipsis, Index::At(0)])?.transpose(&axes)?;
        let own = Scheme { space, codec: Codec::Codes(codes.into()), is_flat };
        Encoded::new((scheme.to_string(), own), self.0, dtype, layout)
    }

    /// The families in which each output has a row of codes.
    fn by_outputs(&self, Quantisation { family, bits, group }: Quantisation) -> Result<Described> {
        let part = self.need(&["weight_packed", "blocks", "weight"])?;
        let (stored, is_transposed) = (self.0[part].1.dtype(), self.0[part].0 == "blocks");
        let numbers = match (family, stored.scalar()) {
            (Family::Fp8, Some(format)) if format.is_float8() => Numbers::Float8(format),
            (Family::Int8, Some(Scalar::I8)) => Numbers::Signed,
            (Family::Packed, Some(Scalar::I32 | Scalar::U32)) => Numbers::Unsigned,
            (Family::Mxfp4 | Family::Nvfp4, Some(Scalar::U8 | Scalar::I8) | None)
                if stored.itemsize() == 1 =>
            {
                Numbers::Table(FP4)
            }
            _ => bail!(Format, "its {} is {stored}", self.0[part].0),
        };
        let mut shape = Dims::from_slice(self.shape(part));
        if shape.len() < 2 + usize::from(is_transposed) {
            bail!(Format, "its codes have shape {}, which is no matrix", Tuple(&shape));
        }
        // gpt-oss gives a group's bytes an axis.
        let group_bytes = if is_transposed { shape.pop().unwrap_or(1) } else { 1 };
        let last = shape.len() - 1;
        let units = shape[last] * group_bytes / stored.block_size();
        shape[last] = units.saturating_mul(8 * stored.itemsize()) / bits;
        if let Some(sizes) = self.find(&["weight_shape"]) {
            let sizes =
                Dims::from_iter(self.read::<u64>(sizes, 64)?.into_iter().map(|len| len as usize));
            let fits =
                |&len: &usize| len.saturating_mul(bits).div_ceil(8 * stored.itemsize()) == units;
            if sizes.len() != shape.len()
                || sizes[..last] != shape[..last]
                || !sizes.last().is_some_and(fits)
            {
                bail!(
                    Format,
                    "its weight_shape is {}, but its codes are {}",
                    Tuple(&sizes),
                    Tuple(self.shape(part))
                );
            }
            shape = sizes;
        }
        let (layers, size) = (shape[..last - 1].iter().product(), [shape[last - 1], shape[last]]);
        let group = [0, 1].map(|i| if group[i] == 0 { size[i].max(1) } else { group[i] });
        if matches!(numbers, Numbers::Table(_)) && !size[1].is_multiple_of(group[1]) {
            bail!(Format, "its rows have {} codes, which are not whole groups", size[1]);
        }
        let [down, across] = [0, 1].map(|i| size[i].div_ceil(group[i]));
        let unit = if stored.itemsize() == 1 { &DType::of::<u8>() } else { stored };
        let mut layout = self.0[part].1.layout().reinterpret(unit.itemsize())?;
        layout = layout
            .try_reshaped(&[layers, size[0], units])
            .map_err(|_| error!(Format, "its codes have gaps"))?;

        let scales =
            self.need(&["weight_scale", "weight_scale_inv", "scales", "scale_weight", "scale"])?;
        // One number may serve every layer.
        let of = |part: usize| if self.0[part].1.layout().size() == 1 { 1 } else { layers };
        let global = |part: usize| self.floats(part, [of(part), 1, 1]);
        let rescale = match (self.find(&["weight_global_scale"]), self.find(&["weight_scale_2"])) {
            (Some(part), _) => Rescale::Divide(global(part)?),
            (_, Some(part)) => Rescale::Multiply(global(part)?),
            _ if family == Family::Nvfp4 => {
                bail!(Format, "it has no weight_global_scale or weight_scale_2")
            }
            _ => Rescale::Nothing,
        };
        let grid = [of(scales), down, across];
        let zero = match self.find(&["weight_zero_point"]) {
            None if family == Family::Packed => Zero::Constant(f32::from(1_u8 << (bits - 1))),
            None => Zero::Constant(0.0),
            Some(part) if family == Family::Packed && self.0[part].1.dtype().itemsize() == 4 => {
                Zero::Packed(self.words(part, [layers, (down * bits).div_ceil(32), across])?, 0.0)
            }
            Some(part) => {
                let zeros =
                    self.matrices(part, self.typed(part, |it| it.scalar().is_some())?, grid)?;
                // Packed codes are stored above zero, and their plain zero points are not.
                Zero::Plain(
                    zeros,
                    if family == Family::Packed { f32::from(1_u8 << (bits - 1)) } else { 0.0 },
                )
            }
        };
        let (scales, order) =
            (self.scales(scales, grid)?, self.order("weight_g_idx", size[1], group[1])?);
        let (packed, packing) = (Matrices { part, dtype: unit.clone(), layout }, Packing::InOrder);
        let codes = Codes { packed, bits, packing, numbers, group, order, scales, rescale, zero };
        Ok(Described { codes, shape, is_transposed, is_flat: false })
    }

    /// Each of `inputs`' group, unless they are in order.
    fn order(&self, name: &str, inputs: usize, size: usize) -> Result<Option<Matrices>> {
        let Some(part) = self.find(&[name]) else { return Ok(None) };
        let (order, groups) = (self.words(part, [1, 1, inputs])?, self.read::<i64>(part, inputs)?);
        if let Some(group) =
            groups.iter().find(|&&group| group as u64 >= inputs.div_ceil(size) as u64)
        {
            bail!(Format, "its {name} has {group}, but there are {} groups", inputs.div_ceil(size));
        }
        Ok(groups.iter().enumerate().any(|(i, &group)| group as usize != i / size).then_some(order))
    }

    /// GPTQ and AWQ, whose tensors have a column for each output.
    fn by_inputs(&self, Quantisation { family, bits, group }: Quantisation) -> Result<Described> {
        let (part, scales, zeros) =
            (self.need(&["qweight"])?, self.need(&["scales"])?, self.need(&["qzeros"])?);
        let (&[rows, _], &[_, outputs]) = (self.shape(part), self.shape(scales)) else {
            bail!(Format, "its qweight or its scales is no matrix");
        };
        let inputs = match (family, self.find(&["g_idx"])) {
            (Family::Awq, _) => rows,
            (_, Some(order)) => self.0[order].1.layout().size(),
            _ => rows.saturating_mul(32) / bits,
        };
        if family == Family::Awq && !outputs.is_multiple_of(8) {
            bail!(Format, "its scales has {outputs} columns, which are not whole words of codes");
        }
        let size = if group[1] == 0 { inputs.max(1) } else { group[1] };
        let (groups, words) =
            (inputs.div_ceil(size), |codes: usize| codes.saturating_mul(bits).div_ceil(32));
        let (scales, zeros) = (
            self.floats(scales, [1, groups, outputs])?,
            self.words(zeros, [1, groups, words(outputs)])?,
        );
        let (packed, packing, order) = if family == Family::Awq {
            let own = self.words(part, [1, inputs, words(outputs)])?;
            let layout = own.layout.reinterpret(1).ok().filter(|_| !own.dtype.is_swapped());
            let layout =
                layout.ok_or_else(|| error!(Format, "its qweight is not little-endian rows"))?;
            (Matrices { part, dtype: DType::of::<u8>(), layout }, Packing::EvenThenOdd, None)
        } else {
            let own = self.words(part, [1, words(inputs), outputs])?;
            (own, Packing::InOrder, self.order("g_idx", inputs, size)?)
        };
        let turned = |own: Matrices| {
            own.layout.transpose(&[0, 2, 1]).map(|layout| Matrices { layout, ..own })
        };
        let (packed, scales, group) = (turned(packed)?, turned(scales)?, [1, size]);
        // GPTQ's first format stores each zero point less one.
        let zero = Zero::Packed(turned(zeros)?, f32::from(family == Family::Gptq));
        let (numbers, rescale) = (Numbers::Unsigned, Rescale::Nothing);
        let codes = Codes { packed, bits, packing, numbers, group, order, scales, rescale, zero };
        let shape = Dims::from_slice(&[outputs, inputs]);
        Ok(Described { codes, shape, is_transposed: false, is_flat: false })
    }

    /// Blocks of the flattened weight, described by a tensor of JSON.
    fn bitsandbytes(&self) -> Result<Described> {
        let state =
            self.need(&["quant_state.bitsandbytes__nf4", "quant_state.bitsandbytes__fp4"])?;
        let state: Value = serde_json::from_slice(&self.read::<u8>(state, MAX_STATE)?)
            .map_err(|why| error!(Format, "its quant_state is not valid JSON: {why}"))?;
        let count = |value: &Value| match value.as_u64() {
            Some(count @ 1..=0xffff_ffff) => Ok(count as usize),
            _ => Err(error!(Format, "its quant_state has {value} for a size")),
        };
        let shape = state["shape"]
            .as_array()
            .into_iter()
            .flatten()
            .map(count)
            .collect::<Result<Dims<_>>>()?;
        let (block, total) =
            (count(&state["blocksize"])?, Layout::contiguous(&shape, 4, Order::C)?.size());
        // Where rows are whole blocks, it is a matrix like any other family's.
        let is_flat = !matches!(shape[..], [_, columns] if columns.is_multiple_of(block) && block.is_multiple_of(2));
        let [rows, columns] = if is_flat { [1, total] } else { [shape[0], shape[1]] };
        let in_rows = |own: Matrices| {
            let each = own.layout.size() / rows;
            Ok::<_, crate::Error>(Matrices {
                layout: own.layout.try_reshaped(&[1, rows, each])?,
                ..own
            })
        };
        let (bytes, blocks, absmax) =
            (&DType::of::<u8>(), rows * columns.div_ceil(block), self.need(&["absmax"])?);
        let (scales, rescale) = match self.find(&["nested_absmax"]) {
            None => (self.floats(absmax, [1, 1, blocks])?, Rescale::Nothing),
            Some(outer) => {
                let (block, table) =
                    (count(&state["nested_blocksize"])?, self.need(&["nested_quant_map"])?);
                let offset = state["nested_offset"]
                    .as_f64()
                    .ok_or_else(|| error!(Format, "its quant_state has no nested_offset"))?;
                let (table, scales) = (
                    self.floats(table, [1, 1, 256])?,
                    self.floats(outer, [1, 1, blocks.div_ceil(block)])?,
                );
                let codes =
                    self.matrices(absmax, self.typed(absmax, |it| it == bytes)?, [1, 1, blocks])?;
                (codes, Rescale::Nested { table, scales, block, offset: offset as f32 })
            }
        };
        let table = self.read::<f32>(self.need(&["quant_map"])?, 16)?.try_into();
        let numbers =
            Numbers::Table(table.map_err(|_| error!(Format, "its quant_map has under 16 values"))?);
        // The bytes may be stored as any type, as a column.
        let part = self.need(&["weight"])?;
        let own = self.0[part].1.layout();
        let layout = own.try_reshaped(&[1, 1, own.size()]).and_then(|flat| flat.reinterpret(1));
        let layout = layout.ok().filter(|it| it.size() == total.div_ceil(2));
        let layout = layout.ok_or_else(|| {
            error!(
                Format,
                "its {} bytes are not the codes of shape {}",
                own.nbytes(),
                Tuple(&shape)
            )
        })?;
        let (packed, scales) =
            (in_rows(Matrices { part, dtype: bytes.clone(), layout })?, in_rows(scales)?);
        let (packing, zero) = (Packing::HighNibbleFirst, Zero::Constant(0.0));
        let codes = Codes {
            packed,
            bits: 4,
            packing,
            numbers,
            group: [1, block],
            order: None,
            scales,
            rescale,
            zero,
        };
        Ok(Described { codes, shape, is_transposed: false, is_flat })
    }
}

/// A tensor of blocks in a shape whose last axis is not whole blocks.
pub(super) fn reshaped_blocks(blocks: &View, shape: &[usize], dtype: DType) -> Result<Encoded> {
    let space =
        Layout::space(&Dims::from_iter(shape.iter().copied().chain([1])), dtype.itemsize())?;
    if blocks.dtype().block_size() == 1 || blocks.layout().try_reshaped(&[space.size()]).is_err() {
        bail!(
            Format,
            "{} of {} cannot have shape {}",
            Tuple(blocks.shape()),
            blocks.dtype(),
            Tuple(shape)
        );
    }
    let lens = Vec::from_iter(shape.iter().map(usize::to_string));
    let (name, layout) = (
        format!("{} as {}", blocks.dtype(), lens.join("x")),
        space.index(&[Index::Ellipsis, Index::At(0)])?,
    );
    let scheme = Scheme { space, codec: Codec::Blocks, is_flat: true };
    Encoded::new((name, scheme), vec![("blocks".into(), blocks)], dtype, layout)
}

impl Encoded {
    /// The whole array that has this [`encoding`](Self::encoding), type and parts, which a pickle stores.
    #[doc(hidden)]
    pub fn parse(encoding: &str, dtype: DType, parts: &[(String, View)]) -> Result<Self> {
        let (words, views) = (
            Vec::from_iter(encoding.split(' ')),
            Vec::from_iter(parts.iter().map(|(_, view)| view)),
        );
        let is_float = matches!(dtype.scalar(), Some(Scalar::F16 | Scalar::Bf16 | Scalar::F32));
        match (&words[..], &views[..]) {
            (&[format], _) => crate::Frame::new(format.parse()?).encoded(&views),
            (&[format, matrix, range @ ("full" | "limited")], _) => {
                crate::Frame::new(format.parse()?)
                    .matrix(matrix.parse()?)
                    .full_range(range == "full")
                    .encoded(&views)
            }
            _ if !is_float => {
                bail!(Format, "'{encoding}' is not an encoding of {dtype} that this release knows")
            }
            (&[_, "as", shape], &[blocks]) => reshaped_blocks(
                blocks,
                &Vec::from_iter(shape.split('x').map(|len| len.parse().unwrap_or(0))),
                dtype,
            ),
            _ => Parts(parts.iter().map(|(name, view)| (name.clone(), view)).collect())
                .encode(encoding.parse()?, dtype),
        }
    }
}
