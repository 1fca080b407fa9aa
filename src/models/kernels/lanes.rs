//! Sixteen numbers at a time. Within [`super::vectorized`], each of these is an instruction or a few.

use std::array::from_fn;

pub const LANES: usize = 16;
pub type Lanes = [f32; LANES];
/// Adding this leaves a number's nearest whole number in the low bits.
pub const ROUND: f32 = 12_582_912.0;

pub fn lanes<T>(values: &[T]) -> &[[T; LANES]] {
    values.as_chunks().0
}

pub fn lanes_mut<T>(values: &mut [T]) -> &mut [[T; LANES]] {
    values.as_chunks_mut().0
}

#[inline(always)]
pub fn splat(value: f32) -> Lanes {
    [value; LANES]
}

/// Keeps the compiler from vectorising the loop around it. It would do so by gathers, at a fifth of the speed.
#[inline(always)]
pub fn as_written() {
    // SAFETY: it is no instruction.
    unsafe { std::arch::asm!("", options(nomem, nostack, preserves_flags)) };
}

#[inline(always)]
pub fn each(lane: impl Fn(usize) -> f32) -> Lanes {
    as_written();
    let mut all = [0.0; LANES];
    for (i, own) in all.iter_mut().enumerate() {
        *own = lane(i);
    }
    all
}

#[inline(always)]
pub fn add(a: Lanes, b: Lanes) -> Lanes {
    each(|i| a[i] + b[i])
}

#[inline(always)]
pub fn mul(a: Lanes, b: Lanes) -> Lanes {
    each(|i| a[i] * b[i])
}

/// a b + c
#[inline(always)]
pub fn fma(a: Lanes, b: Lanes, c: Lanes) -> Lanes {
    each(|i| a[i].mul_add(b[i], c[i]))
}

#[inline(always)]
pub fn total(a: Lanes) -> f32 {
    // Or the compiler computes the lanes as they are added: two at a time.
    let a = std::hint::black_box(a);
    let a: [f32; 8] = from_fn(|i| a[i] + a[i + 8]);
    let a: [f32; 4] = from_fn(|i| a[i] + a[i + 4]);
    (a[0] + a[2]) + (a[1] + a[3])
}

/// Of slices whose length is a multiple of [`LANES`].
#[inline(always)]
pub fn dot(a: &[f32], b: &[f32]) -> f32 {
    let mut sums = splat(0.0);
    for (a, b) in lanes(a).iter().zip(lanes(b)) {
        sums = fma(*a, *b, sums);
    }
    total(sums)
}

/// eˣ for x ≤ 0, within 3 in a million. It is 1 at 0, and 0 below −87.
#[inline(always)]
pub fn exp(x: Lanes) -> Lanes {
    let rounded = fma(x, splat(std::f32::consts::LOG2_E), splat(ROUND));
    let rest = fma(add(rounded, splat(-ROUND)), splat(-std::f32::consts::LN_2), x);
    let mut series = splat(1.0 / 720.0);
    for term in [1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0] {
        series = fma(series, rest, splat(term));
    }
    let kept = |i: usize| u32::from(x[i] < -87.0).wrapping_sub(1);
    each(|i| f32::from_bits(series[i].to_bits().wrapping_add(rounded[i].to_bits() << 23) & kept(i)))
}

#[cfg(test)]
mod tests {
    #[test]
    fn exp_is_the_librarys() {
        let exp = |x| super::exp(super::splat(x))[7];
        assert!((0..8600).map(|i| i as f32 / -100.0).all(|x| (exp(x) / x.exp() - 1.0).abs() < 3e-6));
        assert_eq!([0.0, -100.0, f32::NEG_INFINITY].map(exp), [1.0, 0.0, 0.0]);
    }
}
