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

#[inline(always)]
pub fn add(a: Lanes, b: Lanes) -> Lanes {
    from_fn(|i| a[i] + b[i])
}

#[inline(always)]
pub fn mul(a: Lanes, b: Lanes) -> Lanes {
    from_fn(|i| a[i] * b[i])
}

/// a b + c
#[inline(always)]
pub fn fma(a: Lanes, b: Lanes, c: Lanes) -> Lanes {
    from_fn(|i| a[i].mul_add(b[i], c[i]))
}

#[inline(always)]
pub fn reduce(a: Lanes, join: impl Fn(f32, f32) -> f32) -> f32 {
    let a: [f32; 8] = from_fn(|i| join(a[i], a[i + 8]));
    let a: [f32; 4] = from_fn(|i| join(a[i], a[i + 4]));
    join(join(a[0], a[2]), join(a[1], a[3]))
}

#[inline(always)]
pub fn total(a: Lanes) -> f32 {
    reduce(a, |a, b| a + b)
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
pub fn exp(x: f32) -> f32 {
    let rounded = x.mul_add(std::f32::consts::LOG2_E, ROUND);
    let rest = (rounded - ROUND).mul_add(-std::f32::consts::LN_2, x);
    let mut series = 1.0 / 720.0_f32;
    for term in [1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0] {
        series = series.mul_add(rest, term);
    }
    if x < -87.0 { 0.0 } else { f32::from_bits(series.to_bits().wrapping_add(rounded.to_bits() << 23)) }
}

#[cfg(test)]
mod tests {
    #[test]
    fn exp_is_the_librarys() {
        assert!((0..8600).map(|i| i as f32 / -100.0).all(|x| (super::exp(x) / x.exp() - 1.0).abs() < 3e-6));
        assert_eq!([0.0, -100.0, f32::NEG_INFINITY].map(super::exp), [1.0, 0.0, 0.0]);
    }
}
