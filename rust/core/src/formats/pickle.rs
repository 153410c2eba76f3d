//! Measures a pickle, and refuses one that would make Python's unpickler crash, hang or fill the memory.
//!
//! That unpickler trusts its input: it sizes its memo by any index, allocates for any length before it reads,
//! and hashes a tuple by recursion. This goes through the opcodes first, and keeps for each object only what
//! hashing it would cost.

use std::io::{self, BufRead, Read};

use super::unreadable;
use crate::error::{Result, bail, reserve};

const MAX_BYTES: u64 = 1 << 30;
const MAX_OPCODES: usize = 1 << 24;

/// Containers and calls. A tensor takes about three.
const MAX_OBJECTS: usize = 1 << 21;

/// The objects in a dictionary's key, or in a set's member.
const MAX_KEY: u32 = 256;

#[derive(Default)]
struct Machine {
    stack: Vec<u32>,
    marks: Vec<usize>,
    memo: Vec<u32>,
    objects: usize,
}

impl Machine {
    /// The top `count` of the stack, or all above the last mark.
    fn pop(&mut self, count: Option<usize>) -> Result<std::vec::Drain<'_, u32>> {
        let start =
            count.map_or_else(|| self.marks.pop(), |count| self.stack.len().checked_sub(count));
        match start.filter(|&start| start <= self.stack.len()) {
            Some(start) => Ok(self.stack.drain(start..)),
            None => bail!(Format, "its pickle is damaged: it takes more than it has made"),
        }
    }

    fn top(&mut self) -> Result<u32> {
        let top = self.pop(Some(1))?.sum();
        self.stack.push(top);
        Ok(top)
    }

    /// Pops objects of which one in `step` is hashed.
    fn keys(&mut self, count: Option<usize>, step: usize) -> Result<()> {
        if self.pop(count)?.step_by(step).any(|cost| cost > MAX_KEY) {
            bail!(
                Format,
                "its pickle has a key that is too deep or too large: the limit is {MAX_KEY} objects"
            );
        }
        Ok(())
    }

    fn tuple(&mut self, count: Option<usize>) -> Result<Option<u32>> {
        Ok(Some(self.pop(count)?.fold(1, u32::saturating_add)))
    }

    /// One that is made of the top `count`.
    fn object(&mut self, count: Option<usize>) -> Result<Option<u32>> {
        self.objects += 1;
        if self.objects > MAX_OBJECTS {
            bail!(Format, "its pickle makes over {MAX_OBJECTS} objects, which is the limit");
        }
        self.pop(count).map(|_| Some(1))
    }

    /// Python's picklers count from 0 or from 1.
    fn remember(&mut self, index: u64) -> Result<Option<u32>> {
        let (top, known) = (self.top()?, self.memo.len());
        if index > known as u64 + 1 {
            bail!(
                Format,
                "its pickle asks for memory: it numbers an object {index}, after {known}"
            );
        }
        (known..=index as usize).try_for_each(|_| reserve::push(&mut self.memo, 1))?;
        self.memo[index as usize] = top;
        Ok(None)
    }

    fn recall(&self, index: u64) -> Option<u32> {
        Some(self.memo.get(index as usize).copied().unwrap_or(1))
    }
}

struct Input<R>(io::Take<R>);

impl<R: BufRead> Input<R> {
    fn number(&mut self, size: usize) -> Result<u64> {
        let mut bytes = [0; 8];
        self.0
            .read_exact(&mut bytes[..size])
            .map_err(unreadable)
            .map(|()| u64::from_le_bytes(bytes))
    }

    /// A length of `size` bytes, which what is left must have.
    fn length(&mut self, size: usize) -> Result<u64> {
        match (self.number(size)?, self.0.limit()) {
            (len, left) if len > left => {
                bail!(
                    Format,
                    "it is truncated, or its pickle lies: {len} bytes are asked for, and {left} are left"
                )
            }
            (len, _) => Ok(len),
        }
    }

    fn skip(&mut self, size: usize) -> Result<u64> {
        let len = self.length(size)?;
        io::copy(&mut self.0.by_ref().take(len), &mut io::sink()).map_err(unreadable)
    }

    fn line(&mut self) -> Result<u64> {
        Ok(self.0.skip_until(b'\n').map_err(unreadable)? as u64)
    }

    fn decimal(&mut self) -> Result<u64> {
        let mut line = String::new();
        self.0.by_ref().take(24).read_line(&mut line).map_err(unreadable)?;
        Ok(line.strip_suffix('\n').and_then(|digits| digits.parse().ok()).unwrap_or(u64::MAX))
    }
}

/// Integers above 64 bits can be chosen so that their hashes collide.
fn integer(is_small: bool) -> Option<u32> {
    Some(if is_small { 1 } else { u32::MAX })
}

/// The length of the pickle that `file`, of `len` bytes, begins with.
pub fn measure(file: impl BufRead, len: usize) -> Result<usize> {
    let most = MAX_BYTES.min(len as u64);
    let (mut input, mut own) = (Input(file.take(most)), Machine::default());
    for _ in 0..MAX_OPCODES {
        let made = match input.number(1)? as u8 {
            b'.' => return Ok((most - input.0.limit()) as usize),
            0x80 => input.number(1).map(|_| None)?,
            0x95 => input.length(8).map(|_| None)?,
            b'(' => reserve::push(&mut own.marks, own.stack.len()).map(|()| None)?,
            b'N' | b')' | 0x88 | 0x89 => Some(1),
            b'K' => input.number(1).map(|_| Some(1))?,
            b'M' => input.number(2).map(|_| Some(1))?,
            b'J' => input.number(4).map(|_| Some(1))?,
            b'G' => input.number(8).map(|_| Some(1))?,
            b'I' | b'L' => integer(input.line()? <= 22),
            0x8a => integer(input.skip(1)? <= 9),
            0x8b => integer(input.skip(4)? <= 9),
            b'F' | b'S' | b'V' | b'P' => input.line().map(|_| Some(1))?,
            b'c' => input.line().and_then(|_| input.line()).map(|_| Some(1))?,
            b'U' | b'C' | 0x8c => input.skip(1).map(|_| Some(1))?,
            b'T' | b'B' | b'X' => input.skip(4).map(|_| Some(1))?,
            0x8d | 0x8e | 0x96 => input.skip(8).map(|_| Some(1))?,
            b't' => own.tuple(None)?,
            code @ 0x85..=0x87 => own.tuple(Some(usize::from(code - 0x84)))?,
            b']' | b'}' | 0x8f => own.object(Some(0))?,
            b'Q' => own.object(Some(1))?,
            b'R' | 0x81 | 0x93 => own.object(Some(2))?,
            0x92 => own.object(Some(3))?,
            b'l' | b'o' => own.object(None)?,
            b'i' => input.line().and_then(|_| input.line()).and_then(|_| own.object(None))?,
            b'd' => own.keys(None, 2).and_then(|()| own.object(Some(0)))?,
            0x91 => own.keys(None, 1).and_then(|()| own.object(Some(0)))?,
            b's' => own.keys(Some(2), 2).map(|()| None)?,
            b'u' => own.keys(None, 2).map(|()| None)?,
            0x90 => own.keys(None, 1).map(|()| None)?,
            b'0' if own.marks.last() == Some(&own.stack.len()) => own.pop(None).map(|_| None)?,
            b'a' | b'b' | b'0' => own.pop(Some(1)).map(|_| None)?,
            b'e' | b'1' => own.pop(None).map(|_| None)?,
            b'2' => Some(own.top()?),
            b'p' => own.remember(input.decimal()?)?,
            b'q' => own.remember(input.number(1)?)?,
            b'r' => own.remember(input.number(4)?)?,
            0x94 => own.remember(own.memo.len() as u64)?,
            b'g' => own.recall(input.decimal()?),
            b'h' => own.recall(input.number(1)?),
            b'j' => own.recall(input.number(4)?),
            // Among them are those that look an object up by a number, past `find_class`.
            code => bail!(
                Format,
                "its pickle is damaged, or has an opcode that is not read: {code:#04x}"
            ),
        };
        made.map_or(Ok(()), |cost| reserve::push(&mut own.stack, cost))?;
    }
    bail!(Format, "its pickle has over {MAX_OPCODES} opcodes, which is the limit")
}
