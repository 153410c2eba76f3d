//! GGUF headers, versions 2 and 3, in either byte order.

use std::{collections::HashSet, io::Read};

use super::{Header, Value, unreadable};
use crate::{
    dtype::{BLOCKS, DType, Scalar},
    error::{Result, bail, error, reserve},
    layout::MAX_RANK,
};

/// The largest vocabularies make headers of about 15 MB and a million values.
const MAX_HEADER: usize = 256 << 20;
const MAX_VALUES: usize = 1 << 24;
const MAX_TENSORS: usize = 1 << 20;
const MAX_DEPTH: usize = 16;

/// Forks of ggml give the type numbers from this one up other meanings.
const CONTESTED: u32 = 42;

const SCALARS: [(u32, Scalar); 8] = [
    (0, Scalar::F32),
    (1, Scalar::F16),
    (24, Scalar::I8),
    (25, Scalar::I16),
    (26, Scalar::I32),
    (27, Scalar::I64),
    (28, Scalar::F64),
    (30, Scalar::Bf16),
];

struct Reader<R> {
    file: R,
    at: usize,
    len: usize,
    big_endian: bool,
    values: usize,
}

macro_rules! number {
    ($reader:expr, $type:ty) => {
        <$type>::from_le_bytes($reader.little_endian()?)
    };
}

impl<R: Read> Reader<R> {
    /// Fails unless `bytes` more are really there.
    fn expect(&self, bytes: usize) -> Result<()> {
        match self.at.saturating_add(bytes) {
            end if end > self.len => bail!(
                Format,
                "it is truncated or corrupt: its GGUF header needs {bytes} bytes at byte {} of {}",
                self.at,
                self.len
            ),
            end if end > MAX_HEADER => {
                bail!(Format, "its GGUF header passes the limit of {MAX_HEADER} bytes")
            }
            _ => Ok(()),
        }
    }

    fn fill(&mut self, bytes: &mut [u8]) -> Result<()> {
        self.expect(bytes.len())?;
        self.at += bytes.len();
        self.file.read_exact(bytes).map_err(unreadable)
    }

    fn little_endian<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.fill(&mut bytes)?;
        if self.big_endian {
            bytes.reverse();
        }
        Ok(bytes)
    }

    fn size(&mut self) -> Result<usize> {
        Ok(number!(self, u64).try_into().unwrap_or(usize::MAX))
    }

    /// A number of things, each of which takes a byte at least.
    fn count(&mut self, what: &str, most: usize) -> Result<usize> {
        let count = self.size()?;
        if count > most {
            bail!(
                Format,
                "its GGUF header claims {count} {what}; the limit leaves room for {most}"
            );
        }
        self.expect(count).map(|()| count)
    }

    fn bytes(&mut self) -> Result<Vec<u8>> {
        let len = self.count("bytes of text", MAX_HEADER)?;
        // A name is kept twice.
        reserve::require(if len > 4096 { 2 * len } else { 0 }, "a GGUF string")?;
        let mut bytes = vec![0; len];
        self.fill(&mut bytes).map(|()| bytes)
    }

    /// A name that is not among those `seen`.
    fn name(&mut self, seen: &mut HashSet<String>) -> Result<String> {
        let name = String::from_utf8(self.bytes()?)
            .map_err(|_| error!(Format, "the GGUF name before byte {} is not UTF-8", self.at))?;
        if seen.try_reserve(1).is_err() {
            bail!(OutOfMemory, "cannot allocate a table of over {} GGUF names", seen.len());
        } else if !seen.insert(name.clone()) {
            bail!(Format, "its GGUF header repeats the name '{name}'");
        }
        Ok(name)
    }

    fn value_count(&mut self) -> Result<usize> {
        let count = self.count("metadata values", MAX_VALUES - self.values)?;
        self.values += count;
        Ok(count)
    }

    fn value(&mut self, kind: u32, depth: usize) -> Result<Value> {
        Ok(match kind {
            0 => Value::Int(number!(self, u8).into()),
            1 => Value::Int(number!(self, i8).into()),
            2 => Value::Int(number!(self, u16).into()),
            3 => Value::Int(number!(self, i16).into()),
            4 => Value::Int(number!(self, u32).into()),
            5 => Value::Int(number!(self, i32).into()),
            6 => Value::Float(number!(self, f32).into()),
            7 => Value::Bool(number!(self, u8) != 0),
            8 => String::from_utf8(self.bytes()?)
                .map_or_else(|raw| Value::Bytes(raw.into_bytes()), Value::Text),
            9 if depth == MAX_DEPTH => {
                bail!(Format, "its GGUF arrays nest more than {MAX_DEPTH} deep")
            }
            9 => {
                let (kind, count) = (number!(self, u32), self.value_count()?);
                let mut list = Vec::new();
                for _ in 0..count {
                    reserve::push(&mut list, self.value(kind, depth + 1)?)?;
                }
                Value::List(list)
            }
            10 => Value::Int(number!(self, u64).into()),
            11 => Value::Int(number!(self, i64).into()),
            12 => Value::Float(number!(self, f64)),
            _ => bail!(
                Format,
                "its GGUF metadata has the unknown type {kind} before byte {}",
                self.at
            ),
        })
    }

    /// `None` if the type is unknown.
    fn dtype(&self, name: &str, id: u32) -> Result<Option<DType>> {
        if let Some(&(_, scalar)) = SCALARS.iter().find(|(known, _)| *known == id) {
            let (dtype, is_native) =
                (DType::from(scalar), self.big_endian == cfg!(target_endian = "big"));
            return Ok(Some(if is_native { dtype } else { dtype.byte_swapped() }));
        }
        match BLOCKS.iter().find(|block| block.ggml == Some(id)) {
            // The numbers inside such blocks are swapped, so they are not that type.
            Some(block) if self.big_endian => {
                bail!(Format, "tensor '{name}' is big-endian {}, which has no dtype", block.name)
            }
            block => Ok(block.map(DType::from)),
        }
    }
}

pub(super) fn read(file: impl Read, len: usize) -> Result<Header> {
    let mut reader = Reader { file, at: 0, len, big_endian: false, values: 0 };
    let (_magic, version) = (number!(reader, u32), number!(reader, u32));
    // Nothing but the version's own bytes shows the order.
    reader.big_endian = matches!(version.swap_bytes(), 2 | 3);
    if !reader.big_endian && !matches!(version, 2 | 3) {
        bail!(Format, "it is GGUF version {version}; versions 2 and 3 are known");
    }
    let (count, mut header, mut keys) =
        (reader.count("tensors", MAX_TENSORS)?, Header::default(), HashSet::new());
    for _ in 0..reader.value_count()? {
        let (key, kind) = (reader.name(&mut keys)?, number!(reader, u32));
        reserve::push(&mut header.metadata, (key, reader.value(kind, 0)?))?;
    }
    let alignment = match header.metadata.iter().find(|(key, _)| key == "general.alignment") {
        None => 32,
        Some(&(_, Value::Int(bytes @ 1..=0xffff_ffff))) => bytes as usize,
        Some((key, value)) => bail!(Format, "its {key} is {value:?}, not a positive 32-bit number"),
    };
    let (mut entries, mut names) = (Vec::new(), HashSet::new());
    for _ in 0..count {
        let (name, rank) = (reader.name(&mut names)?, number!(reader, u32) as usize);
        if rank > MAX_RANK {
            bail!(Format, "tensor '{name}' claims {rank} axes; the limit is {MAX_RANK}");
        }
        let mut shape = (0..rank).map(|_| reader.size()).collect::<Result<Vec<_>>>()?;
        shape.reverse();
        let (id, offset) = (number!(reader, u32), reader.size()?);
        reserve::push(&mut entries, (name, id, shape, offset))?;
    }
    let start = reader.at.next_multiple_of(alignment);
    reserve::require(64 * count, "a GGUF file's tensors")?;
    let mut offsets: Vec<_> = entries.iter().map(|&(.., offset)| offset).collect();
    offsets.sort_unstable();
    for (name, id, shape, offset) in entries {
        let next = offsets.get(offsets.partition_point(|&other| other <= offset));
        let room = next.copied().unwrap_or(len.saturating_sub(start)).saturating_sub(offset);
        let fits = |dtype: &DType| dtype.layout(&shape, None, 0).is_ok_and(|l| l.nbytes() <= room);
        let why = match reader.dtype(&name, id)? {
            Some(dtype) if id < CONTESTED || fits(&dtype) => {
                header.push(name, dtype, &shape, start.saturating_add(offset), len)?;
                continue;
            }
            Some(dtype) => format!(
                "tensor '{name}' has GGML type {id}, but does not fit its {room} bytes as {dtype}: \
                 the file is truncated, or from a fork of ggml in which {id} is another type"
            ),
            None => format!("tensor '{name}' has the unknown GGML type {id}"),
        };
        reserve::push(&mut header.unreadable, (name, why))?;
    }
    // Shared bytes would make a write to one tensor change another.
    let mut spans: Vec<_> =
        header.tensors.iter().map(|(name, _, layout)| (layout.span(), name)).collect();
    spans.retain(|(span, _)| !span.is_empty());
    spans.sort_by_key(|(span, _)| span.start);
    if let Some([(_, a), (_, b)]) = spans.windows(2).find(|pair| pair[0].0.end > pair[1].0.start) {
        bail!(Format, "tensors '{a}' and '{b}' overlap");
    }
    Ok(header)
}
