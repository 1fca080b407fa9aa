//! Products in bf16 with f32 sums, on AVX-512. The gemm crate lacks them, and libtorch's cost too
//! much for each call to serve matrices that fit in the first cache.

use std::arch::x86_64::{
    __m512, __m512bh, __m512i, _mm512_add_ps, _mm512_cvtne2ps_pbh, _mm512_dpbf16_ps, _mm512_loadu_ps,
    _mm512_mask_storeu_ps, _mm512_maskz_loadu_ps, _mm512_max_ps, _mm512_permutexvar_epi16, _mm512_set1_epi32,
    _mm512_set1_ps, _mm512_setzero_ps,
};
use std::mem::transmute;

/// A tile's sums take 24 of the 32 registers.
const TILE_ROWS: usize = 6;
const PANEL_COLUMNS: usize = 64;
/// The rows that meet a panel while it is in the first cache.
const BLOCK_ROWS: usize = 8 * TILE_ROWS;

/// Two rows of 64 weights, as a pair of bf16 for each column.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Pairs([u32; PANEL_COLUMNS]);

/// Weights in panels of 64 columns. One exists only where the processor can multiply it.
pub struct Panels {
    pairs: Vec<Pairs>,
    /// Pairs of inputs.
    depth: usize,
    columns: usize,
}

fn is_supported() -> bool {
    is_x86_feature_detected!("avx512f")
        && is_x86_feature_detected!("avx512bw")
        && is_x86_feature_detected!("avx512bf16")
}

impl Panels {
    /// `values` has an even number of rows, one for each input.
    pub fn new(values: &[f32], columns: usize) -> Option<Self> {
        // SAFETY: the instructions are there.
        (is_supported() && values.len().is_multiple_of(2 * columns)).then(|| unsafe { Self::pack(values, columns) })
    }

    /// `values` has an even number of columns, one for each input.
    pub fn transposed(values: &[f32], inputs: usize) -> Option<Self> {
        if !is_supported() || !inputs.is_multiple_of(2) {
            return None;
        }
        let (depth, columns, mut words) = (inputs / 2, values.len() / inputs, vec![0; values.len() / 2]);
        // SAFETY: the instructions are there.
        unsafe { narrow(values, &mut words) };
        let mut pairs = vec![Pairs([0; PANEL_COLUMNS]); columns.div_ceil(PANEL_COLUMNS) * depth];
        for (panel, words) in pairs.chunks_exact_mut(depth).zip(words.chunks(PANEL_COLUMNS * depth)) {
            for (group, words) in words.chunks(16 * depth).enumerate() {
                for (k, pairs) in panel.iter_mut().enumerate() {
                    let column = words.chunks_exact(depth).map(|row| row[k]);
                    pairs.0[16 * group..].iter_mut().zip(column).for_each(|(pair, word)| *pair = word);
                }
            }
        }
        Some(Self { pairs, depth, columns })
    }

    /// An odd row is paired with zeros.
    #[target_feature(enable = "avx512f,avx512bw,avx512bf16")]
    fn pack(values: &[f32], columns: usize) -> Self {
        let depth = values.len().div_ceil(2 * columns);
        let interleaving: [u16; 32] = std::array::from_fn(|i| (i / 2 + i % 2 * 16) as u16);
        let mut pairs = Vec::with_capacity(columns.div_ceil(PANEL_COLUMNS) * depth);
        for first in (0..columns).step_by(PANEL_COLUMNS) {
            for rows in values.chunks(2 * columns) {
                let (even, odd) = rows.split_at(columns);
                let (even, odd) = (load(&even[first..]), load(odd.get(first..).unwrap_or_default()));
                let mut vectors = [_mm512_set1_epi32(0); 4];
                // SAFETY: any bits are a valid vector.
                unsafe {
                    for part in 0..4 {
                        let halves = transmute::<__m512bh, __m512i>(_mm512_cvtne2ps_pbh(odd[part], even[part]));
                        vectors[part] = _mm512_permutexvar_epi16(transmute::<[u16; 32], __m512i>(interleaving), halves);
                    }
                    pairs.push(transmute::<[__m512i; 4], Pairs>(vectors));
                }
            }
        }
        Self { pairs, depth, columns }
    }

    /// As [`super::Packed::apply`]. `step` is even.
    pub fn apply(&self, input: &[f32], rows: usize, step: usize, output: &mut [f32], words: &mut Vec<u32>) {
        assert!(rows * self.columns <= output.len());
        // SAFETY: `new` has found the instructions, and there is room.
        unsafe { self.multiply(input, rows, step, (&[], f32::NEG_INFINITY), output.as_mut_ptr(), words) };
    }

    /// As [`super::Packed::affine`].
    pub fn affine(&self, input: &[f32], bias: &[f32], floor: f32) -> Vec<f32> {
        let (rows, step) = (input.len() / (2 * self.depth), 2 * self.depth);
        let mut output = Vec::with_capacity(rows * self.columns);
        // SAFETY: `new` has found the instructions, and every element is written.
        unsafe {
            self.multiply(input, rows, step, (bias, floor), output.as_mut_ptr(), &mut Vec::new());
            output.set_len(rows * self.columns);
        }
        output
    }

    /// Writes `rows` rows to `output`, which must have room for them.
    #[target_feature(enable = "avx512f,avx512bf16")]
    unsafe fn multiply(
        &self,
        input: &[f32],
        rows: usize,
        step: usize,
        (bias, floor): (&[f32], f32),
        output: *mut f32,
        words: &mut Vec<u32>,
    ) {
        assert!(step.is_multiple_of(2));
        // The rows that fill the last tile hold whatever was there, and their products go unread.
        words.resize(words.len().max(BLOCK_ROWS * step / 2 + self.depth), 0);
        for top in (0..rows).step_by(BLOCK_ROWS) {
            let count = BLOCK_ROWS.min(rows - top);
            narrow(&input[top * step..][..(count - 1) * step + 2 * self.depth], words);
            for (panel, first) in self.pairs.chunks_exact(self.depth).zip((0..).step_by(PANEL_COLUMNS)) {
                let (bias, used) = (bias.get(first..).unwrap_or_default(), self.columns - first);
                for row in (0..count).step_by(TILE_ROWS) {
                    let tile = tile::<TILE_ROWS>(&words[row * step / 2..], [step / 2, 1], panel, load(bias));
                    for (nth, sums) in tile.into_iter().enumerate() {
                        if row + nth < count {
                            let sums = [0, 1, 2, 3].map(|part| _mm512_max_ps(_mm512_set1_ps(floor), sums[part]));
                            // SAFETY: this is one of the rows.
                            unsafe { store(output.add((top + row + nth) * self.columns + first), used, sums) };
                        }
                    }
                }
            }
        }
    }
}

/// As [`super::add_transposed_product`]. Returns whether the processor could.
pub fn add_transposed_product(sums: &mut [f32], a: &[f32], b: &[f32], widths: [usize; 2]) -> bool {
    #[target_feature(enable = "avx512f,avx512bw,avx512bf16")]
    fn add(sums: &mut [f32], a: &[f32], b: &[f32], [rows, columns]: [usize; 2]) {
        /// It divides a panel's columns, which here are rows.
        const ROWS: usize = 4;
        let (a, b) = (Panels::pack(a, rows), Panels::pack(b, columns));
        for (own, sums) in a.pairs.chunks_exact(a.depth).zip(sums.chunks_mut(PANEL_COLUMNS * columns)) {
            // SAFETY: `Pairs` is only these words.
            let words = unsafe { std::slice::from_raw_parts(own.as_ptr().cast::<u32>(), own.len() * PANEL_COLUMNS) };
            for (panel, first) in b.pairs.chunks_exact(b.depth).zip((0..).step_by(PANEL_COLUMNS)) {
                for (nth, sums) in sums.chunks_mut(ROWS * columns).enumerate() {
                    let tile = tile::<ROWS>(&words[nth * ROWS..], [1, PANEL_COLUMNS], panel, [_mm512_setzero_ps(); 4]);
                    for (row, products) in tile.into_iter().enumerate() {
                        let Some(sums) = sums.get_mut(row * columns + first..(row + 1) * columns) else { break };
                        let before = load(sums);
                        let after = [0, 1, 2, 3].map(|part| _mm512_add_ps(before[part], products[part]));
                        // SAFETY: that many are there.
                        unsafe { store(sums.as_mut_ptr(), sums.len(), after) };
                    }
                }
            }
        }
    }
    // SAFETY: the instructions are there.
    is_supported().then(|| unsafe { add(sums, a, b, widths) }).is_some()
}

/// The lanes of one of a panel's four vectors that are among its first `count` columns.
fn mask(count: usize, part: usize) -> u16 {
    ((1_u32 << count.saturating_sub(16 * part).min(16)) - 1) as u16
}

/// The first 64 values, and zeros where there are fewer.
#[inline]
#[target_feature(enable = "avx512f")]
fn load(values: &[f32]) -> [__m512; 4] {
    let mut vectors = [_mm512_setzero_ps(); 4];
    // A load that is all masked still costs hundreds of cycles where there is no page, as for an empty slice.
    for (part, vector) in vectors.iter_mut().enumerate().filter(|(part, _)| 16 * part < values.len()) {
        // SAFETY: masked lanes are not read.
        *vector = unsafe { _mm512_maskz_loadu_ps(mask(values.len(), part), values.as_ptr().wrapping_add(16 * part)) };
    }
    vectors
}

/// Writes up to `count` values, for which there must be room.
#[inline]
#[target_feature(enable = "avx512f")]
unsafe fn store(to: *mut f32, count: usize, vectors: [__m512; 4]) {
    for (part, vector) in vectors.into_iter().enumerate() {
        // SAFETY: masked lanes are not written.
        unsafe { _mm512_mask_storeu_ps(to.wrapping_add(16 * part), mask(count, part), vector) };
    }
}

#[target_feature(enable = "avx512f,avx512bf16")]
fn narrow(input: &[f32], words: &mut [u32]) {
    // SAFETY: any bits are a valid vector.
    let pairs = |low, high| unsafe { transmute::<__m512bh, [u32; 16]>(_mm512_cvtne2ps_pbh(high, low)) };
    let (blocks, rest) = input.as_chunks::<32>();
    for (block, words) in blocks.iter().zip(words.as_chunks_mut::<16>().0) {
        // SAFETY: a block holds two vectors.
        *words = unsafe { pairs(_mm512_loadu_ps(block.as_ptr()), _mm512_loadu_ps(block[16..].as_ptr())) };
    }
    let [low, high, ..] = load(rest);
    words[blocks.len() * 16..][..rest.len() / 2].copy_from_slice(&pairs(low, high)[..rest.len() / 2]);
}

/// `start` plus the products of some rows with a panel. `steps` lead from a word to the next row's, and to its own row's next.
#[inline]
#[target_feature(enable = "avx512f,avx512bf16")]
fn tile<const ROWS: usize>(
    words: &[u32],
    steps: [usize; 2],
    panel: &[Pairs],
    start: [__m512; 4],
) -> [[__m512; 4]; ROWS] {
    assert!((ROWS - 1) * steps[0] + (panel.len() - 1) * steps[1] < words.len());
    let mut sums = [start; ROWS];
    // SAFETY: the assertion bounds every read, and any bits are a valid vector.
    unsafe {
        for (k, pairs) in panel.iter().enumerate() {
            let weights = transmute::<Pairs, [__m512bh; 4]>(*pairs);
            for (row, sums) in sums.iter_mut().enumerate() {
                let word = *words.get_unchecked(row * steps[0] + k * steps[1]);
                let inputs = transmute::<__m512i, __m512bh>(_mm512_set1_epi32(word as i32));
                for (sum, weights) in sums.iter_mut().zip(weights) {
                    *sum = _mm512_dpbf16_ps(*sum, inputs, weights);
                }
            }
        }
    }
    sums
}
