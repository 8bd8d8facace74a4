//! Writes or reads values through a range coder.
//!
//! Each method takes a value and returns one. Writing returns what it was given, and reading ignores it.
//! So one description of the layout serves both, and they cannot drift apart.

use std::borrow::Borrow;
use std::num::NonZeroU16;

use constriction::backends::Cursor;
use constriction::stream::model::{DecoderModel, EncoderModel, EntropyModel};
use constriction::stream::queue::{RangeDecoder, RangeEncoder};
use constriction::stream::{Decode, Encode};

use super::predictor::{Contexts, Kind, PRECISION, Predictor};
use crate::Result;
use crate::base::error::require;
use crate::base::float::exponent;

/// A section may hold this many values, and [`VALUES_PER_BYTE`] more for each byte. That bounds the time
/// and memory that a forged file can take. The rare section that compresses better is padded.
const FREE_VALUES: usize = 1 << 22;
const VALUES_PER_BYTE: usize = 512;
const MANTISSA_BITS: u32 = 52;

enum Stream {
    Writing(RangeEncoder<u16, u64>),
    Reading(RangeDecoder<u16, u64, Cursor<u16, Vec<u16>>>),
    /// The bytes read were no output of a range coder.
    Broken,
}

pub(super) struct Coder<'a> {
    stream: Stream,
    predictor: Predictor,
    /// A section's [blocks](Self::block): those written so far, and those still to be read.
    written: Vec<u8>,
    unread: &'a [u8],
    spent: usize,
    allowed: usize,
}

impl<'a> Coder<'a> {
    fn new(stream: Stream) -> Self {
        Self {
            stream,
            predictor: Predictor::new(0),
            written: vec![],
            unread: &[],
            spent: 0,
            allowed: usize::MAX,
        }
    }

    pub fn writer() -> Self {
        Self::new(Stream::Writing(RangeEncoder::new()))
    }

    /// Reads what [`Self::into_block`] gave.
    pub fn block_reader(bytes: &[u8]) -> Self {
        let word = |pair: &[u8]| u16::from_be_bytes([pair[0], pair.get(1).copied().unwrap_or(0)]);
        let words: Vec<u16> = bytes.chunks(2).map(word).collect();
        Self::new(RangeDecoder::from_compressed(words).map_or(Stream::Broken, Stream::Reading))
    }

    /// Reads what [`Self::into_section`] gave.
    pub fn section_reader(bytes: &'a [u8]) -> Self {
        let Ok((unread, stream)) = postcard::take_from_bytes(bytes) else { return Self::new(Stream::Broken) };
        let allowed = bytes.len().saturating_mul(VALUES_PER_BYTE).saturating_add(FREE_VALUES);
        Self { unread, allowed, ..Self::block_reader(stream) }
    }

    /// The stream alone. A reader takes zeros to follow it.
    pub fn into_block(self) -> Vec<u8> {
        let Stream::Writing(encoder) = self.stream else { return vec![] };
        let Ok(words) = encoder.into_compressed();
        let mut bytes: Vec<u8> = words.into_iter().flat_map(u16::to_be_bytes).collect();
        bytes.truncate(bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1));
        bytes
    }

    /// The blocks, the stream, and any padding.
    pub fn into_section(self) -> Vec<u8> {
        let least = self.spent.saturating_sub(FREE_VALUES).div_ceil(VALUES_PER_BYTE);
        let mut bytes = postcard::to_stdvec(&self.written).expect("bytes can be written to memory");
        bytes.extend(self.into_block());
        bytes.resize(bytes.len().max(least), 0);
        bytes
    }

    /// Starts to learn afresh, for about this many values.
    pub fn forget(&mut self, values: usize) {
        self.predictor = Predictor::new(values);
    }

    /// Announces work on `rows` × `columns` values, before any of it is done.
    pub fn spend(&mut self, rows: usize, columns: usize) -> Result<()> {
        self.spent = self.spent.saturating_add(rows.saturating_mul(columns));
        require(self.spent <= self.allowed, "its model is larger than its bytes can hold")?;
        require(!matches!(self.stream, Stream::Broken), "its model cannot be decoded")
    }

    /// Bytes that lie beside the stream, so that a reader can put off decoding them.
    pub fn block(&mut self, bytes: &[u8]) -> Result<Vec<u8>> {
        let length = self.number(Contexts::plain(Kind::Cell), bytes.len() as u64);
        if matches!(self.stream, Stream::Writing(_)) {
            self.written.extend(bytes);
            return Ok(bytes.to_vec());
        }
        require(length <= self.unread.len() as u64, "a margin is cut short")?;
        Ok(self.unread.split_off(..length as usize).unwrap_or_default().to_vec())
    }

    /// One of a value's decisions; see [`Predictor::decide`].
    #[inline(always)]
    pub fn decide(&mut self, contexts: Contexts, step: u32, prior: f32, value: bool) -> bool {
        self.predictor
            .decide(contexts, step, prior, |yes| self.stream.code(Symbols::YesNo(yes), value.into()) == 1)
    }

    pub fn flag(&mut self, contexts: Contexts, value: bool) -> bool {
        self.decide(contexts, 0, 0.0, value)
    }

    /// The lowest `count` bits, which nothing predicts.
    #[inline]
    pub fn bits(&mut self, count: u32, value: u64) -> u64 {
        (0..count).step_by(PRECISION).fold(0, |bits, shift| {
            let width = (count - shift).min(PRECISION as u32);
            let part = (value >> shift) & ((1 << width) - 1);
            bits | u64::from(self.stream.code(Symbols::Bits(width), part as u16)) << shift
        })
    }

    /// Elias's gamma code: the number's length in unary, then its bits, of which the first few are learned.
    pub fn number(&mut self, contexts: Contexts, value: u64) -> u64 {
        let longer = |&length: &u32| self.decide(contexts, length, 0.5, value >> length != 0);
        let Some(mut left) = ((0..u64::BITS).take_while(longer).count() as u32).checked_sub(1) else {
            return 0;
        };
        let (contexts, mut number) = (contexts.part(-i64::from(left) - 2), 1);
        for _ in 0..if left <= 5 { left } else { 3 } {
            left -= 1;
            number =
                number << 1 | u64::from(self.decide(contexts, number as u32, 0.0, value >> left & 1 == 1));
        }
        number << left | self.bits(left, value)
    }

    pub fn signed(&mut self, contexts: Contexts, value: i64) -> i64 {
        if self.flag(contexts, value < 0) {
            !(self.number(contexts.part(1), !value as u64) as i64)
        } else {
            self.number(contexts.part(2), value as u64) as i64
        }
    }

    /// A part of the layout: a size or an index, below `bound`.
    pub fn index(&mut self, value: usize, bound: usize) -> Result<usize> {
        let index = self.number(Contexts::plain(Kind::Structure).part(bound as i64), value as u64);
        require(index < bound as u64, "a size in its model is out of range").map(|()| index as usize)
    }

    /// How many things follow, each worth `values` values.
    pub fn length(&mut self, length: usize, values: usize) -> Result<usize> {
        let length = self.index(length, u32::MAX as usize)?;
        self.spend(length, values).map(|()| length)
    }

    /// Here and elsewhere, `given` is what to write, and `None` when reading.
    pub fn list<T, U>(
        &mut self,
        given: Option<&[T]>,
        mut item: impl FnMut(&mut Self, Option<&T>) -> Result<U>,
    ) -> Result<Vec<U>> {
        let length =
            self.number(Contexts::plain(Kind::Structure).part(-1), given.map_or(0, <[T]>::len) as u64);
        let length = usize::try_from(length).unwrap_or(usize::MAX);
        self.spend(length, 16)?;
        (0..length).map(|at| item(self, given.map(|items| &items[at]))).collect()
    }

    pub fn choice(&mut self, value: bool) -> bool {
        self.flag(Contexts::plain(Kind::Structure), value)
    }

    /// A finite float, bit for bit. It is cheap if its exponent is near `usual`, and its mantissa short.
    /// The mantissa's length is learned for each exponent of the value times 2 to the power `size`.
    pub fn float(&mut self, contexts: Contexts, [usual, size]: [i64; 2], value: f64) -> Result<f64> {
        let bits = value.to_bits();
        if !self.flag(contexts, bits != 0) {
            return Ok(0.0);
        }
        let sign = u64::from(self.decide(contexts, 1, -1.0, value.is_sign_negative()));
        let exponent = usual.wrapping_sub(self.signed(contexts.part(0), usual - exponent(value)));
        require((-1023..1024).contains(&exponent), "a number in its model is not finite")?;

        // Most mantissas are short or else nearly full, and those are counted from their far end.
        let contexts = Contexts::new(
            Kind::Precision,
            [&[exponent + size], &[exponent + size], &[(exponent + size) >> 2]],
        );
        let length = MANTISSA_BITS.saturating_sub(bits.trailing_zeros());
        let is_long = self.flag(contexts.part(0), length > 44);
        let counted = self.number(
            contexts.part(1 + i64::from(is_long)),
            if is_long { MANTISSA_BITS - length } else { length }.into(),
        );
        require(counted <= MANTISSA_BITS.into(), "a number in its model is too long")?;
        let length = if is_long { MANTISSA_BITS - counted as u32 } else { counted as u32 };
        // The last bit of the mantissa is a one.
        let zeros = MANTISSA_BITS - length;
        let mantissa =
            (self.bits(length.saturating_sub(1), bits >> (zeros + 1)) << 1 | u64::from(length > 0)) << zeros;
        Ok(f64::from_bits(sign << 63 | ((exponent + 1023) as u64) << MANTISSA_BITS | mantissa))
    }

    pub fn plain_float(&mut self, value: f64) -> Result<f64> {
        self.float(Contexts::plain(Kind::Float), [0, 0], value)
    }
}

impl Stream {
    #[inline(always)]
    fn code(&mut self, symbols: Symbols, value: u16) -> u16 {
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
    YesNo(u16),
    /// Any number of this many bits, from 1 to [`PRECISION`].
    Bits(u32),
}

impl Symbols {
    #[inline(always)]
    fn interval(self, symbol: u16) -> (u16, NonZeroU16) {
        let (start, width) = match self {
            Self::YesNo(yes) => {
                if symbol == 1 {
                    (0, yes)
                } else {
                    (yes, yes.wrapping_neg())
                }
            }
            Self::Bits(count) => (symbol << (PRECISION as u32 - count), 1 << (PRECISION as u32 - count)),
        };
        (start, NonZeroU16::new(width).expect("no probability is 0 or 1"))
    }
}

impl EntropyModel<PRECISION> for Symbols {
    type Symbol = u16;
    type Probability = u16;
}

impl EncoderModel<PRECISION> for Symbols {
    #[inline(always)]
    fn left_cumulative_and_probability(&self, symbol: impl Borrow<u16>) -> Option<(u16, NonZeroU16)> {
        Some(self.interval(*symbol.borrow()))
    }
}

impl DecoderModel<PRECISION> for Symbols {
    #[inline(always)]
    fn quantile_function(&self, quantile: u16) -> (u16, u16, NonZeroU16) {
        let symbol = match *self {
            Self::YesNo(yes) => u16::from(quantile < yes),
            Self::Bits(count) => quantile >> (PRECISION as u32 - count),
        };
        let (start, width) = self.interval(symbol);
        (symbol, start, width)
    }
}
