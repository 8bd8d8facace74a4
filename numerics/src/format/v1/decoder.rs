//! Reads values from version 1's range coder.

use std::num::NonZeroU32;

use constriction::stream::Decode;
use constriction::stream::model::{DecoderModel, EntropyModel};
use constriction::stream::queue::DefaultRangeDecoder;

use super::context_mixer::{ContextMixer, Contexts, Kind, PRECISION};
use crate::Result;
use crate::base::error::require;

/// A file was padded until it had a byte for this many values, beyond the free ones.
const VALUES_PER_BYTE: usize = 512;
const FREE_VALUES: usize = 1 << 22;
const MANTISSA_BITS: u32 = 52;

pub(super) struct Decoder {
    /// `None` once the bytes have proved to be no output of a range coder.
    stream: Option<DefaultRangeDecoder>,
    mixer: ContextMixer,
    values_left: usize,
}

fn next(stream: &mut Option<DefaultRangeDecoder>, symbols: Symbols) -> u32 {
    stream.as_mut().and_then(|decoder| decoder.decode_symbol(symbols).ok()).unwrap_or_else(|| {
        *stream = None;
        0
    })
}

impl Decoder {
    pub fn new(bytes: &[u8]) -> Self {
        let words: Vec<u32> = bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect();
        let values_left = bytes.len().saturating_mul(VALUES_PER_BYTE).saturating_add(FREE_VALUES);
        Self {
            stream: DefaultRangeDecoder::from_compressed(words).ok(),
            mixer: ContextMixer::new(),
            values_left,
        }
    }

    /// Announces work on `rows` × `columns` values, before any of it is done.
    pub fn spend(&mut self, rows: usize, columns: usize) -> Result<()> {
        require(
            rows.saturating_mul(columns) <= self.values_left,
            "its model is larger than its bytes can hold",
        )?;
        self.values_left -= rows * columns;
        require(self.stream.is_some(), "its model cannot be decoded")
    }

    pub fn flag(&mut self, contexts: Contexts) -> bool {
        self.mixer.decide(contexts, |yes| next(&mut self.stream, Symbols::YesNo(yes.into())) == 1)
    }

    fn bits(&mut self, count: u32) -> u64 {
        let part = |shift: u32| {
            u64::from(next(&mut self.stream, Symbols::Bits((count - shift).min(PRECISION as u32)))) << shift
        };
        (0..count).step_by(PRECISION).map(part).sum()
    }

    /// The number's length in unary, then its bits, of which the first few are learned.
    pub fn number(&mut self, contexts: Contexts) -> u64 {
        let length = (0..64).take_while(|&length| self.flag(contexts.part(length))).count() as u32;
        let Some(left) = length.checked_sub(1) else { return 0 };
        let (contexts, learned) = (contexts.part((64 + left).into()), if left <= 5 { left } else { 1 });
        let high = (0..learned).fold(1, |high, _| high << 1 | u64::from(self.flag(contexts.part(high))));
        high << (left - learned) | self.bits(left - learned)
    }

    pub fn signed(&mut self, contexts: Contexts) -> i64 {
        if self.flag(contexts.part(0)) {
            !(self.number(contexts.part(1)) as i64)
        } else {
            self.number(contexts.part(2)) as i64
        }
    }

    /// A size or an index, below `bound`.
    pub fn index(&mut self, bound: u64) -> Result<usize> {
        let index = self.number(Contexts::new(Kind::Structure, [&[bound]; 3]));
        require(index < bound, "a size in its model is out of range").map(|()| index as usize)
    }

    /// How many things follow, each worth `values` values.
    pub fn length(&mut self, values: usize) -> Result<usize> {
        let length = self.index(u32::MAX.into())?;
        self.spend(length, values).map(|()| length)
    }

    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        (0..self.length(64)?).map(|_| item(self)).collect()
    }

    pub fn choice(&mut self) -> bool {
        self.flag(Contexts::plain(Kind::Structure))
    }

    pub fn float(&mut self, contexts: Contexts, [usual, size]: [i64; 2]) -> Result<f64> {
        if !self.flag(contexts.part(0)) {
            return Ok(0.0);
        }
        let sign = u64::from(self.flag(contexts.part(1)));
        let exponent = usual.wrapping_sub(self.signed(contexts.part(2)));
        require((-1023..1024).contains(&exponent), "a number in its model is not finite")?;
        let length = self.number(Contexts::new(Kind::Precision, [&[(exponent + size) as u64]; 3]));
        require(length <= MANTISSA_BITS.into(), "a number in its model is too long")?;
        // The last bit of the mantissa is a one.
        let mantissa = self.bits(length.saturating_sub(1) as u32) << 1 | u64::from(length > 0);
        Ok(f64::from_bits(
            sign << 63
                | ((exponent + 1023) as u64) << MANTISSA_BITS
                | mantissa << (MANTISSA_BITS - length as u32),
        ))
    }

    pub fn plain_float(&mut self) -> Result<f64> {
        self.float(Contexts::plain(Kind::Float), [0, 0])
    }

    pub fn text(&mut self) -> Result<Vec<u8>> {
        let (mut recent, length) = ([0; 4], self.length(8)?);
        let byte = |_| {
            let contexts = Contexts::new(Kind::Text, [&recent[..1], &recent[..2], &recent]);
            let byte = (0..8).fold(1, |high, _| high << 1 | u64::from(self.flag(contexts.part(high)))) as u8;
            recent = [byte.into(), recent[0], recent[1], recent[2]];
            byte
        };
        Ok((0..length).map(byte).collect())
    }
}

/// The two distributions that the range coder sees.
#[derive(Clone, Copy)]
enum Symbols {
    /// 1 with this probability, else 0.
    YesNo(u32),
    /// Any number of this many bits.
    Bits(u32),
}

impl Symbols {
    fn interval(self, symbol: u32) -> (u32, NonZeroU32) {
        let (start, width) = match self {
            Self::YesNo(yes) if symbol == 1 => (0, yes),
            Self::YesNo(yes) => (yes, (1 << PRECISION) - yes),
            Self::Bits(count) => (symbol << (PRECISION as u32 - count), 1 << (PRECISION as u32 - count)),
        };
        (start, NonZeroU32::new(width).expect("no probability is 0 or 1"))
    }
}

impl EntropyModel<PRECISION> for Symbols {
    type Symbol = u32;
    type Probability = u32;
}

impl DecoderModel<PRECISION> for Symbols {
    fn quantile_function(&self, quantile: u32) -> (u32, u32, NonZeroU32) {
        let symbol = match *self {
            Self::YesNo(yes) => u32::from(quantile < yes),
            Self::Bits(count) => quantile >> (PRECISION as u32 - count),
        };
        let (start, width) = self.interval(symbol);
        (symbol, start, width)
    }
}
