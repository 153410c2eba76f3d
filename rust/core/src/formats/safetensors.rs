//! safetensors headers, by way of the format's own crate.

use std::{collections::HashMap, io::Read};

use safetensors::tensor::{Dtype, Metadata, TensorInfo};

use super::{Header, Value, unreadable};
use crate::{
    dtype::DType,
    error::{Remedy, Result, bail, error, reserve},
};

/// The format's own limit.
const MAX_HEADER: u64 = 100_000_000;

const DTYPES: [(Dtype, &str); 22] = [
    (Dtype::BOOL, "bool"),
    (Dtype::U8, "uint8"),
    (Dtype::U16, "uint16"),
    (Dtype::U32, "uint32"),
    (Dtype::U64, "uint64"),
    (Dtype::I8, "int8"),
    (Dtype::I16, "int16"),
    (Dtype::I32, "int32"),
    (Dtype::I64, "int64"),
    (Dtype::F16, "float16"),
    (Dtype::BF16, "bfloat16"),
    (Dtype::F32, "float32"),
    (Dtype::F64, "float64"),
    (Dtype::C64, "complex64"),
    (Dtype::F4, "float4_e2m1fn_x2"),
    (Dtype::F6_E2M3, "float6_e2m3fn_x4"),
    (Dtype::F6_E3M2, "float6_e3m2fn_x4"),
    (Dtype::F8_E4M3, "float8_e4m3fn"),
    (Dtype::F8_E4M3FNUZ, "float8_e4m3fnuz"),
    (Dtype::F8_E5M2, "float8_e5m2"),
    (Dtype::F8_E5M2FNUZ, "float8_e5m2fnuz"),
    (Dtype::F8_E8M0, "float8_e8m0fnu"),
];

/// The format has no magic number: only a length, and then JSON.
pub(super) fn is_likely(start: &[u8]) -> bool {
    start.split_first_chunk::<8>().is_some_and(|(length, json)| {
        let (is_small, json) = (length[4..] == [0; 4], json.trim_ascii_start());
        json.starts_with(b"{\"") && !length.is_ascii()
            || json.first().map_or(is_small, |&b| b == b'{' && length.contains(&0))
    })
}

pub(super) fn read(mut file: impl Read, len: usize) -> Result<Header> {
    let mut length = [0; 8];
    file.read_exact(&mut length).map_err(unreadable)?;
    let length = u64::from_le_bytes(length);
    if length > MAX_HEADER {
        bail!(Format, "its safetensors header claims {length} bytes; the limit is {MAX_HEADER}");
    }
    let start = 8 + length as usize;
    if start > len {
        bail!(Format, "it is truncated: its safetensors header ends at byte {start} of {len}");
    }
    // The parser's tables take several times the text's room, and it cannot fail to get them.
    reserve::require(12 * length as usize, "a safetensors header")?;
    // Parsing as it reads stops at the first byte that is not JSON, whatever length was claimed.
    let table: Metadata = serde_json::from_reader(std::io::BufReader::new(file.take(length)))
        .map_err(|why| match why.is_io() {
            true => unreadable(why.into()),
            false => error!(Format, "its safetensors header is not valid: {why}"),
        })?;
    let mut header = Header::default();
    let mut tensors: Vec<_> = table.tensors().into_iter().collect();
    tensors.sort_by(|(a, at_a), (b, at_b)| (at_a.data_offsets, a).cmp(&(at_b.data_offsets, b)));
    for (name, TensorInfo { dtype, shape, data_offsets }) in tensors {
        let Some((_, known)) = DTYPES.iter().find(|(theirs, _)| theirs == dtype) else {
            bail!(Format, "tensor '{name}' has the unknown type {dtype}");
        };
        header.push(
            name,
            known.parse::<DType>()?.little_endian(),
            shape,
            start.saturating_add(data_offsets.0),
            len,
        )?;
    }
    if let extra @ 1.. = len - start - table.data_len() {
        bail!(Format, "it has {extra} bytes after its last safetensors tensor");
    }
    header.metadata.extend(
        table.metadata().iter().flatten().map(|(k, v)| (k.clone(), Value::Text(v.clone()))),
    );
    header.metadata.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(header)
}

/// The bytes that come before `tensors`, if their data follows in this order.
pub(crate) fn write<'a>(
    tensors: impl Iterator<Item = (&'a str, &'a DType, &'a [usize])>,
    metadata: &[(&str, &str)],
) -> Result<Vec<u8>> {
    let (mut table, mut names, mut end) = (Vec::new(), std::collections::HashSet::new(), 0_usize);
    for (name, dtype, shape) in tensors {
        let native = dtype.scalar().map_or_else(|| dtype.clone(), DType::from);
        let is_same = |known: &str| known.parse::<DType>().is_ok_and(|known| known == native);
        let Some(&(theirs, _)) = DTYPES.iter().find(|(_, known)| is_same(known)) else {
            let remedy = if dtype.block_size() > 1 {
                Remedy::SaveAsFloats
            } else {
                Remedy::ReinterpretAsBytes
            };
            return Err(error!(DType, "safetensors has no type for '{name}', which is {dtype}")
                .with_remedy(remedy));
        };
        if name == "__metadata__" || !names.insert(name) {
            bail!(Format, "a safetensors file cannot have a tensor, or another, named '{name}'");
        }
        let data_offsets = (end, end.saturating_add(dtype.layout(shape, None, 0)?.nbytes()));
        end = data_offsets.1;
        table.push((
            name.to_owned(),
            TensorInfo { dtype: theirs, shape: shape.into(), data_offsets },
        ));
    }
    let text: usize = metadata.iter().map(|(key, value)| key.len() + value.len()).sum();
    reserve::require(6 * text + 1024 * table.len(), "a safetensors header")?;
    let metadata: HashMap<_, _> =
        metadata.iter().map(|&(k, v)| (k.to_owned(), v.to_owned())).collect();
    let invalid =
        |why: &dyn std::fmt::Display| error!(Format, "cannot write a safetensors header: {why}");
    let table = Metadata::new(Some(metadata).filter(|all| !all.is_empty()), table)
        .map_err(|why| invalid(&why))?;
    // A JSON value sorts its keys, so that the same tensors always give the same file.
    let mut json =
        serde_json::to_value(table).map_err(|why| invalid(&why))?.to_string().into_bytes();
    // The data then starts on a cache line, which is what JAX needs to share it.
    json.resize((8 + json.len()).next_multiple_of(64) - 8, b' ');
    if json.len() as u64 > MAX_HEADER {
        return Err(invalid(&format_args!(
            "it has {} bytes; the limit is {MAX_HEADER}",
            json.len()
        )));
    }
    Ok([&(json.len() as u64).to_le_bytes()[..], &json].concat())
}
