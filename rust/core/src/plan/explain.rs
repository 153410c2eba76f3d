//! Plans in words, for `STRIDEVIEW_EXPLAIN`.

use std::fmt::{Display, Formatter, Result};

use super::{Buffer, Caching, Job, Kernel, Pass, Seams};
use crate::error::Tuple;

impl Display for Kernel {
    fn fmt(&self, f: &mut Formatter) -> Result {
        let (name, loads, stores) = match self {
            Self::Move(size) => return write!(f, "move of {size} bytes"),
            Self::NonTemporal(size, _) => return write!(f, "non-temporal move of {size} bytes"),
            Self::Repeat { size, count } => {
                return write!(f, "repeat of {size} bytes, {count} times");
            }
            Self::Gather { size, units } => {
                return write!(f, "gather of {} units of {size} bytes", units.len());
            }
            Self::Transpose(matrix) => {
                let (rows, columns, size) = (matrix.rows.len(), matrix.columns.len(), matrix.size);
                return write!(f, "transpose of {rows} x {columns} units of {size} bytes");
            }
            Self::Convert(row) => {
                let scaled = if row.factors.is_some() { ", scaled," } else { "" };
                return write!(
                    f,
                    "convert of {} {}{scaled} to {}",
                    row.count,
                    row.from.name(),
                    row.to.name()
                );
            }
            Self::Shuffle(shuffle) => ("shuffle", shuffle.loads.len(), shuffle.stores.len()),
            Self::Weave(weave) => ("weave", weave.loads.len(), weave.stores.len()),
            Self::Braid(braid) => ("braid", braid.loads.len(), braid.stores.len()),
        };
        write!(f, "{name} of {loads} loads to {stores} stores")
    }
}

impl Display for Pass {
    fn fmt(&self, f: &mut Formatter) -> Result {
        write!(f, "{}, at {} x {} places", self.kernel, self.walk.starts.len(), self.walk.count + 1)
    }
}

impl Display for Buffer {
    fn fmt(&self, f: &mut Formatter) -> Result {
        match *self {
            Self::Operand(i) => f.write_str(["destination", "source", "scale", "bias"][i]),
            Self::Scratch(at) => write!(f, "scratch+{at}"),
        }
    }
}

/// The axes, and a whole tile with its passes. Each line is indented.
impl Display for Job {
    fn fmt(&self, f: &mut Formatter) -> Result {
        let lens = Vec::from_iter(self.axes.iter().map(|axis| axis.len));
        let [dst, src] =
            [0, 1].map(|side| Vec::from_iter(self.axes.iter().map(|axis| axis.strides[side])));
        writeln!(
            f,
            "  axes {}, innermost first; strides {} from {}",
            Tuple(&lens),
            Tuple(&dst),
            Tuple(&src)
        )?;
        let whole = self.lens(super::Tile { kind: 0, ..self.tile(0) });
        let caching = match self.caching {
            Caching::OnDemand => "",
            Caching::Prefetched => ", prefetched",
            Caching::NonTemporal => ", prefetched, non-temporal",
        };
        writeln!(f, "  tile {}, {} in all{caching}", Tuple(&whole), self.tiles())?;
        let steps = self.compile(&whole, Seams::default(), self.caching).steps;
        steps.iter().try_for_each(|step| {
            writeln!(f, "  pass from {} to {}: {}", step.src, step.dst, step.pass)
        })
    }
}
