//! Views that unrelated processes find by name.

use super::View;
use crate::{
    dtype::{DType, Scalar},
    error::{Result, Tuple, bail, error},
    memory::Memory,
};

impl View {
    /// The shared view that this user's processes know by `name`, which is any text of up to 255
    /// bytes. If no process holds one, it is made, C-ordered and zeroed. It lives while any does.
    ///
    /// ```
    /// use strideview::{DType, View};
    ///
    /// let name = format!("weights of {}", std::process::id());
    /// let weights = View::shared(&name, &[2, 2], DType::of::<f32>())?;
    /// View::open_shared(&name)?.fill(0.5_f32)?;
    /// assert_eq!(weights.to_vec::<f32>()?, [0.5; 4]);
    /// # Ok::<(), strideview::Error>(())
    /// ```
    pub fn shared(name: &str, shape: &[usize], dtype: DType) -> Result<Self> {
        Self::find_shared(name, Some(shape), Some(dtype), &|_| None)
    }

    /// The same, if some process holds it. Otherwise the error is the system's "not found".
    pub fn open_shared(name: &str) -> Result<Self> {
        Self::find_shared(name, None, None, &|_| None)
    }

    /// It is made only if there is a `shape`. `other` knows the types whose names this crate does not.
    #[doc(hidden)]
    pub fn find_shared(
        name: &str,
        shape: Option<&[usize]>,
        dtype: Option<DType>,
        other: &dyn Fn(&str) -> Option<DType>,
    ) -> Result<Self> {
        let new_dtype = dtype.clone().unwrap_or(DType::of::<f64>());
        let nbytes = shape
            .map(|shape| new_dtype.layout(shape, None, 0))
            .transpose()?
            .map(|layout| layout.nbytes());
        let lens = String::from_iter(shape.into_iter().flatten().map(|len| format!("{len} ")));
        let (memory, description) =
            Memory::named(name, nbytes.zip(Some(&format!("{lens};{new_dtype}")[..])))?;

        let (lens, type_name) = description.split_once(';').unwrap_or_default();
        let own: Vec<usize> = lens.split_whitespace().flat_map(str::parse).collect();
        if let Some(shape) = shape.filter(|&shape| shape != own) {
            bail!(
                Layout,
                "the view named {name:?} has shape {}, not {}",
                Tuple(&own),
                Tuple(shape)
            );
        }
        let swapped = || {
            Scalar::ALL
                .iter()
                .map(|&one| DType::from(one).byte_swapped())
                .find(|one| one.to_string() == type_name)
        };
        let dtype = match dtype {
            Some(dtype) if dtype.to_string() == type_name => dtype,
            Some(dtype) => bail!(DType, "the view named {name:?} is of {type_name}, not {dtype}"),
            None => (type_name.parse().ok().or_else(swapped).or_else(|| other(type_name)))
                .ok_or_else(|| {
                    error!(
                        DType,
                        "the view named {name:?} is of {type_name}. Give that type to open it."
                    )
                })?,
        };
        let layout = dtype.layout(&own, None, 0)?;
        Self::new(memory, dtype, layout)
    }
}
