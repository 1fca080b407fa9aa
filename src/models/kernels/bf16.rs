//! Products in bf16 with f32 sums, on AVX-512. The gemm crate lacks them, and libtorch's cost too
//! much for each call to serve matrices that fit in the first cache.

use std::arch::x86_64::{
    __m512, __m512bh, __m512i, _mm512_cvtne2ps_pbh, _mm512_dpbf16_ps, _mm512_loadu_ps, _mm512_set1_epi32,
    _mm512_setzero_ps, _mm512_storeu_ps,
};
use std::mem::transmute;

/// A tile's sums take 24 of the 32 registers.
const TILE_ROWS: usize = 6;
const PANEL_COLUMNS: usize = 64;

/// Two rows of 64 weights, as a pair of bf16 for each column.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Pairs([u32; PANEL_COLUMNS]);

/// Weights in panels of 64 columns. One exists only where the processor can multiply it.
pub struct Panels {
    pairs: Vec<Pairs>,
    /// Pairs of inputs.
    depth: usize,
}

/// Rounded to the nearest, and to even on a tie.
fn to_bf16(value: f32) -> u32 {
    let bits = value.to_bits();
    bits.wrapping_add(0x7fff + (bits >> 16 & 1)) >> 16
}

impl Panels {
    pub fn new(values: &[f32], columns: usize) -> Option<Self> {
        let depth = values.len() / columns / 2;
        if !(is_x86_feature_detected!("avx512f") && is_x86_feature_detected!("avx512bf16"))
            || depth * 2 * columns != values.len()
        {
            return None;
        }
        let pair = |k: usize, column: usize| match column < columns {
            true => to_bf16(values[2 * k * columns + column]) | to_bf16(values[(2 * k + 1) * columns + column]) << 16,
            false => 0,
        };
        let panel =
            |first: usize| (0..depth).map(move |k| Pairs(std::array::from_fn(|column| pair(k, first + column))));
        Some(Self { pairs: (0..columns).step_by(PANEL_COLUMNS).flat_map(panel).collect(), depth })
    }

    /// As [`super::Packed::apply`]. `step` is even.
    pub fn apply(&self, input: &[f32], rows: usize, step: usize, output: &mut Vec<f32>, words: &mut Vec<u32>) -> usize {
        assert!(step.is_multiple_of(2));
        let (tiled, stride) = (rows.next_multiple_of(TILE_ROWS), self.pairs.len() / self.depth * PANEL_COLUMNS);
        let input = &input[..(rows - 1) * step + 2 * self.depth];
        // The rows that fill the last tile hold whatever was there, and their products go unread.
        words.resize(words.len().max(tiled * step / 2 + self.depth), 0);
        output.resize(output.len().max(tiled * stride), 0.0);
        // SAFETY: `new` has found the instructions.
        unsafe { narrow(input, words) };
        for (index, panel) in self.pairs.chunks_exact(self.depth).enumerate() {
            for row in (0..tiled).step_by(TILE_ROWS) {
                // SAFETY: as above.
                unsafe {
                    tile(
                        &words[row * step / 2..],
                        step / 2,
                        panel,
                        &mut output[row * stride + index * PANEL_COLUMNS..],
                        stride,
                    )
                };
            }
        }
        stride
    }
}

#[target_feature(enable = "avx512f,avx512bf16")]
fn narrow(input: &[f32], words: &mut [u32]) {
    let (blocks, rest) = input.as_chunks::<32>();
    for (block, words) in blocks.iter().zip(words.as_chunks_mut::<16>().0) {
        // SAFETY: a block holds two vectors, and the result has the size of `words`.
        *words = unsafe {
            transmute::<__m512bh, [u32; 16]>(_mm512_cvtne2ps_pbh(
                _mm512_loadu_ps(block[16..].as_ptr()),
                _mm512_loadu_ps(block.as_ptr()),
            ))
        };
    }
    for (pair, word) in rest.chunks_exact(2).zip(&mut words[blocks.len() * 16..]) {
        *word = to_bf16(pair[0]) | to_bf16(pair[1]) << 16;
    }
}

#[target_feature(enable = "avx512f,avx512bf16")]
fn tile(words: &[u32], step: usize, panel: &[Pairs], output: &mut [f32], stride: usize) {
    assert!(
        (TILE_ROWS - 1) * step + panel.len() <= words.len() && (TILE_ROWS - 1) * stride + PANEL_COLUMNS <= output.len()
    );
    let mut sums: [[__m512; 4]; TILE_ROWS] = [[_mm512_setzero_ps(); 4]; TILE_ROWS];
    // SAFETY: the assertion bounds every read and write, and any bits are a valid vector.
    unsafe {
        for (k, pairs) in panel.iter().enumerate() {
            let weights = transmute::<Pairs, [__m512bh; 4]>(*pairs);
            for (row, sums) in sums.iter_mut().enumerate() {
                let inputs =
                    transmute::<__m512i, __m512bh>(_mm512_set1_epi32(*words.get_unchecked(row * step + k) as i32));
                for (sum, weights) in sums.iter_mut().zip(weights) {
                    *sum = _mm512_dpbf16_ps(*sum, inputs, weights);
                }
            }
        }
        for (row, sums) in sums.into_iter().enumerate() {
            for (part, sum) in sums.into_iter().enumerate() {
                _mm512_storeu_ps(output.as_mut_ptr().add(row * stride + 16 * part), sum);
            }
        }
    }
}
