//! Writes or reads values through a range coder.
//!
//! Each method takes a value and returns one. Writing returns what it was given, and reading ignores it.
//! So one description of the layout serves both, and they cannot drift apart.

use std::borrow::Borrow;
use std::num::NonZeroU32;

use constriction::stream::model::{DecoderModel, EncoderModel, EntropyModel};
use constriction::stream::queue::{DefaultRangeDecoder, DefaultRangeEncoder};
use constriction::stream::{Decode, Encode};

use super::context_mixer::{ContextMixer, Contexts, Kind, PRECISION};
use crate::base::float::exponent;
use crate::{Error, Result};

/// Reading may handle this many values, and [`VALUES_PER_BYTE`] more for each byte. That bounds the time
/// and memory that a forged file can take. The rare model that compresses better is padded.
const FREE_VALUES: usize = 1 << 22;
const VALUES_PER_BYTE: usize = 512;
const MANTISSA_BITS: u32 = 52;

#[derive(Clone)]
enum Stream {
    Writing(DefaultRangeEncoder),
    Reading(DefaultRangeDecoder),
    /// The bytes read were no output of a range coder.
    Broken,
}

#[derive(Clone)]
pub(super) struct Coder {
    stream: Stream,
    odds: ContextMixer,
    spent: usize,
    allowed: usize,
}

pub(super) fn require(holds: bool, problem: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::Invalid(problem.into())) }
}

impl Coder {
    pub fn writer() -> Self {
        Self {
            stream: Stream::Writing(DefaultRangeEncoder::new()),
            odds: ContextMixer::new(),
            spent: 0,
            allowed: usize::MAX,
        }
    }

    pub fn reader(bytes: &[u8]) -> Self {
        let words: Vec<u32> = bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect();
        let Ok(decoder) = DefaultRangeDecoder::from_compressed(words);
        let allowed = bytes.len().saturating_mul(VALUES_PER_BYTE).saturating_add(FREE_VALUES);
        Self { stream: Stream::Reading(decoder), odds: ContextMixer::new(), spent: 0, allowed }
    }

    /// The length of what has been written.
    pub fn bytes(&self) -> usize {
        let Stream::Writing(encoder) = &self.stream else { return 0 };
        (4 * encoder.num_words()).max(self.spent.saturating_sub(FREE_VALUES).div_ceil(VALUES_PER_BYTE))
    }

    pub fn into_bytes(self) -> Vec<u8> {
        let length = self.bytes();
        let Stream::Writing(encoder) = self.stream else { return vec![] };
        let Ok(words) = encoder.into_compressed();
        let mut bytes: Vec<u8> = words.into_iter().flat_map(u32::to_le_bytes).collect();
        bytes.resize(length, 0);
        bytes
    }

    /// Announces work on `rows` × `columns` values, before any of it is done.
    pub fn spend(&mut self, rows: usize, columns: usize) -> Result<()> {
        self.spent = self.spent.saturating_add(rows.saturating_mul(columns));
        require(self.spent <= self.allowed, "its model is larger than its bytes can hold")?;
        require(!matches!(self.stream, Stream::Broken), "its model cannot be decoded")
    }

    pub fn flag(&mut self, contexts: Contexts, value: bool) -> bool {
        self.odds.decide(contexts, |yes| self.stream.code(Symbols::YesNo(yes.into()), value.into()) == 1)
    }

    /// The lowest `count` bits, which nothing predicts.
    fn bits(&mut self, count: u32, value: u64) -> u64 {
        (0..count).step_by(PRECISION).fold(0, |bits, shift| {
            let width = (count - shift).min(PRECISION as u32);
            let part = (value >> shift) as u32 & ((1 << width) - 1);
            bits | u64::from(self.stream.code(Symbols::Bits(width), part)) << shift
        })
    }

    /// The number's length in unary, then its bits, of which the first few are learned.
    pub fn number(&mut self, contexts: Contexts, value: u64) -> u64 {
        let longer = |&length: &u32| self.flag(contexts.part(length as usize), value >> length != 0);
        let Some(mut left) = ((0..u64::BITS).take_while(longer).count() as u32).checked_sub(1) else {
            return 0;
        };
        let (contexts, learned) =
            (contexts.part((u64::BITS + left) as usize), if left <= 5 { left } else { 1 });
        let mut number = 1;
        for _ in 0..learned {
            left -= 1;
            number =
                number << 1 | u64::from(self.flag(contexts.part(number as usize), value >> left & 1 == 1));
        }
        number << left | self.bits(left, value)
    }

    pub fn signed(&mut self, contexts: Contexts, value: i64) -> i64 {
        if self.flag(contexts.part(0), value < 0) {
            !(self.number(contexts.part(1), !value as u64) as i64)
        } else {
            self.number(contexts.part(2), value as u64) as i64
        }
    }

    /// A part of the layout: a size or an index, below `bound`.
    pub fn index(&mut self, value: usize, bound: usize) -> Result<usize> {
        let index = self.number(Contexts::new(Kind::Structure, [&[bound]; 3]), value as u64);
        require(index < bound as u64, "a size in its model is out of range").map(|()| index as usize)
    }

    /// How many things follow, each worth `values` values.
    pub fn length(&mut self, length: usize, values: usize) -> Result<usize> {
        let length = self.index(length, u32::MAX as usize)?;
        self.spend(length, values).map(|()| length)
    }

    pub fn choice(&mut self, value: bool) -> bool {
        self.flag(Contexts::plain(Kind::Structure), value)
    }

    /// A finite float, bit for bit. It is cheap if its exponent is near `usual`, and its mantissa short.
    /// The mantissa's length is learned for each exponent of the value times 2 to the power `size`.
    pub fn float(&mut self, contexts: Contexts, [usual, size]: [i64; 2], value: f64) -> Result<f64> {
        let bits = value.to_bits();
        if !self.flag(contexts.part(0), bits != 0) {
            return Ok(0.0);
        }
        let sign = u64::from(self.flag(contexts.part(1), value.is_sign_negative()));
        let exponent = usual.wrapping_sub(self.signed(contexts.part(2), usual - exponent(value)));
        require((-1023..1024).contains(&exponent), "a number in its model is not finite")?;

        let at = [(exponent + size) as usize];
        let length = MANTISSA_BITS.saturating_sub(bits.trailing_zeros());
        let length = self.number(Contexts::new(Kind::Precision, [&at; 3]), length.into());
        require(length <= MANTISSA_BITS.into(), "a number in its model is too long")?;
        // The last bit of the mantissa is a one.
        let (free, zeros) = (length.saturating_sub(1) as u32, MANTISSA_BITS - length as u32);
        let mantissa = (self.bits(free, bits >> (zeros + 1)) << 1 | u64::from(length > 0)) << zeros;
        Ok(f64::from_bits(sign << 63 | ((exponent + 1023) as u64) << MANTISSA_BITS | mantissa))
    }

    pub fn plain_float(&mut self, value: f64) -> Result<f64> {
        self.float(Contexts::plain(Kind::Float), [0, 0], value)
    }

    pub fn text(&mut self, bytes: &[u8]) -> Result<Vec<u8>> {
        let mut recent = [0; 4];
        let length = self.length(bytes.len(), u8::BITS as usize)?;
        let byte = |at: usize| {
            let contexts = Contexts::new(Kind::Text, [&recent[..1], &recent[..2], &recent]);
            let value = bytes.get(at).copied().unwrap_or(0);
            let bit = |high, shift: u32| {
                high << 1 | usize::from(self.flag(contexts.part(high), value >> shift & 1 == 1))
            };
            let byte = (0..u8::BITS).rev().fold(1, bit) as u8;
            recent = [byte.into(), recent[0], recent[1], recent[2]];
            byte
        };
        Ok((0..length).map(byte).collect())
    }
}

impl Stream {
    #[inline]
    fn code(&mut self, symbols: Symbols, value: u32) -> u32 {
        let coded = match self {
            Self::Writing(encoder) => encoder.encode_symbol(value, symbols).ok().map(|()| value),
            Self::Reading(decoder) => decoder.decode_symbol(symbols).ok(),
            Self::Broken => None,
        };
        coded.unwrap_or_else(|| {
            *self = Self::Broken;
            0
        })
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

impl EncoderModel<PRECISION> for Symbols {
    fn left_cumulative_and_probability(&self, symbol: impl Borrow<u32>) -> Option<(u32, NonZeroU32)> {
        Some(self.interval(*symbol.borrow()))
    }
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
