"""WGSL functions that kernels share.

WGSL lets a compiler assume that there are no infinities or NaNs, so these look at the bits. Its
built-in functions may also lose all relative accuracy near 0, where series take over. Its
division and square root may be a few ulps off, so that a whole result can fall short of its floor.
"""

from __future__ import annotations

import re

_SOURCE = """
fn from_bits(bits: u32) -> f32 { var held = bits; return bitcast<f32>(held); }

fn infinity() -> f32 { return from_bits(0x7f800000u); }

fn not_a_number() -> f32 { return from_bits(0x7fc00000u); }

fn is_nan(x: f32) -> bool { return (bitcast<u32>(x) & 0x7fffffffu) > 0x7f800000u; }

fn is_infinite(x: f32) -> bool { return (bitcast<u32>(x) & 0x7fffffffu) == 0x7f800000u; }

fn is_negative(x: f32) -> bool { return bitcast<i32>(x) < 0; }

fn with_sign(x: f32, like: f32) -> f32 {
  return bitcast<f32>((bitcast<u32>(x) & 0x7fffffffu) | (bitcast<u32>(like) & 0x80000000u));
}

fn larger(a: f32, b: f32) -> f32 { return select(b, a, a > b || is_nan(a)); }

fn smaller(a: f32, b: f32) -> f32 { return select(b, a, a < b || is_nan(a)); }

fn rank_of(x: f32) -> i32 { let n = bitcast<i32>(x); return n ^ ((n >> 31u) & 0x7fffffff); }

// For reductions, which start from an infinity.
fn highest(a: f32, b: f32) -> f32 {
  let is_first = (rank_of(a) > rank_of(b) && !is_nan(b)) || is_nan(a);
  return bitcast<f32>(select(bitcast<u32>(b), bitcast<u32>(a), is_first));
}

fn lowest(a: f32, b: f32) -> f32 {
  let is_first = (rank_of(a) < rank_of(b) && !is_nan(b)) || is_nan(a);
  return bitcast<f32>(select(bitcast<u32>(b), bitcast<u32>(a), is_first));
}

fn bounded(x: f32, low: f32, high: f32) -> f32 {
  return select(select(x, low, x < low), high, x > high);
}

fn exponent_of(x: f32) -> i32 { return i32((bitcast<u32>(x) >> 23u) & 255u); }

fn digits_of(x: f32) -> i32 { return (bitcast<i32>(x) & 0x7fffff) | 0x800000; }

fn is_normal(x: f32) -> bool { return exponent_of(x) != 0 && exponent_of(x) != 255; }

// Correctly rounded. A guess at the digits leaves a small remainder, which is exact in 32 bits.
fn quotient(a: f32, b: f32) -> f32 {
  let bottom = digits_of(b);
  let shift = u32(digits_of(a) < bottom);
  let top = digits_of(a) << shift;
  let guess = i32(f32(top) / f32(bottom) * 8388608.0);
  let near = guess + i32(round(f32((top << 23u) - guess * bottom) / f32(bottom)));
  let left = 2 * ((top << 23u) - near * bottom);
  let digits = near + i32(left > bottom) - i32(left < -bottom);
  let exponent = exponent_of(a) - exponent_of(b) - i32(shift) + 127;
  let size = bitcast<f32>(((exponent - 1) << 23u) + digits);
  let exact = with_sign(size, bitcast<f32>(bitcast<u32>(a) ^ bitcast<u32>(b)));
  return select(a / b, exact, is_normal(a) && is_normal(b) && exponent > 0 && exponent < 255);
}

// Correctly rounded, in the same way.
fn square_root(x: f32) -> f32 {
  let square = digits_of(x) << u32(1 - (exponent_of(x) & 1));
  let guess = i32(sqrt(f32(square) * 8388608.0));
  let near = guess + i32(round(f32((square << 23u) - guess * guess) / f32(2 * guess)));
  let left = (square << 23u) - near * near;
  let digits = near + i32(left > near) - i32(left <= -near);
  let exact = bitcast<f32>((((exponent_of(x) + 125) >> 1u) << 23u) + digits);
  return select(sqrt(x), exact, is_normal(x) && x > 0.0);
}

fn to_half(x: f32) -> f32 {
  let bits = bitcast<u32>(x);
  let normal = bitcast<f32>((bits + 0xfffu + ((bits >> 13u) & 1u)) & 0xffffe000u);
  let tiny = with_sign(round(x * 16777216.0) * 5.9604644775390625e-8, x);
  let rounded = select(normal, tiny, abs(x) < 6.103515625e-5);
  return select(select(rounded, with_sign(infinity(), x), abs(x) >= 65520.0), x, is_nan(x));
}

fn exp_nonpositive(x: f32) -> f32 { return select(exp(x), 0.0, x < -104.0); }

fn exp_minus_one(x: f32) -> f32 {
  let series = x * (1.0 + x * (0.5 + x * (0.16666667 + x * (0.041666667 + x * (0.008333333
    + x * 0.0013888889)))));
  return select(exp(x) - 1.0, series, abs(x) < 0.25);
}

fn log_one_plus(x: f32) -> f32 {
  let z = x / (2.0 + x);
  let s = z * z;
  let series = 2.0 * z * (1.0 + s * (0.33333333 + s * (0.2 + s * (0.14285714 + s * 0.11111111))));
  return select(log(1.0 + x), series, abs(x) < 0.35);
}

fn logarithm(x: f32) -> f32 { return select(log(x), log_one_plus(x - 1.0), abs(x - 1.0) < 0.3); }

fn logistic(x: f32) -> f32 { let e = exp(-abs(x)); return select(1.0, e, x < 0.0) / (1.0 + e); }

fn hyperbolic_tangent(x: f32) -> f32 {
  let e = exp_minus_one(2.0 * bounded(abs(x), 0.0, 10.0));
  return with_sign(e / (e + 2.0), x);
}

fn half_exp(x: f32) -> f32 { return select(0.5 * exp(x), 1.35914091 * exp(x - 1.0), x > 88.0); }

fn hyperbolic_sine(x: f32) -> f32 {
  let near = 0.5 * (exp_minus_one(x) - exp_minus_one(-x));
  return select(near, with_sign(half_exp(abs(x)), x), abs(x) > 10.0);
}

fn high_product(a: u32, b: u32) -> u32 {
  let middle = (a >> 16u) * (b & 0xffffu) + (((a & 0xffffu) * (b & 0xffffu)) >> 16u);
  let other = (a & 0xffffu) * (b >> 16u) + (middle & 0xffffu);
  return (a >> 16u) * (b >> 16u) + (middle >> 16u) + (other >> 16u);
}

// The sine and the cosine. WGSL's own hold only up to pi, and only to 11 bits.
// Payne and Hanek's reduction: of the bits of 2 / pi, 96 decide the quadrant and the rest.
fn sine_and_cosine(x: f32) -> vec2f {
  var bits = array(0u, 0xa2f9836eu, 0x4e441529u, 0xfc2757d1u, 0xf534ddc0u, 0xdb629599u,
    0x3c439041u, 0xfe5163abu);
  let first = u32(max(exponent_of(x) - 120, 0));
  let i = first >> 5u;
  let w = (vec3(bits[i], bits[i + 1u], bits[i + 2u]) << vec3(first & 31u))
    | ((vec3(bits[i + 1u], bits[i + 2u], bits[i + 3u]) >> vec3(1u)) >> vec3(31u - (first & 31u)));
  let m = u32(digits_of(x));
  let low = m * w.y + high_product(m, w.z);
  let high = m * w.x + high_product(m, w.y) + u32(low < m * w.y);
  let rest = float_of_long(vec2(low << 2u, (high << 2u) | (low >> 30u))) * 8.51530395e-20;
  let is_small = abs(x) < 0.75;
  let r = select(rest, abs(x), is_small);
  let quadrant = select((high + 0x20000000u) >> 30u, 0u, is_small);
  let s = r * r;
  var pair = vec2(
    r * (1.0 - s * (0.16666667 - s * (8.3333333e-3 - s * (1.984127e-4 - s * 2.7557319e-6)))),
    1.0 - s * (0.5 - s * (0.041666667 - s * (1.3888889e-3 - s * (2.4801587e-5 - s * 2.7557e-7)))));
  pair = select(pair, vec2(pair.y, -pair.x), (quadrant & 1u) != 0u);
  pair = select(pair, -pair, quadrant >= 2u);
  pair.x = select(pair.x, -pair.x, is_negative(x));
  return select(pair, vec2(not_a_number()), exponent_of(x) == 255);
}

fn tangent(x: f32) -> f32 { let pair = sine_and_cosine(x); return pair.x / pair.y; }

fn area_sine(x: f32) -> f32 {
  let a = abs(x);
  let near = log_one_plus(a + a * a / (1.0 + sqrt(1.0 + a * a)));
  return with_sign(select(near, log(a) + 0.69314718, a > 1e4), x);
}

fn area_cosine(x: f32) -> f32 {
  let near = log_one_plus(x - 1.0 + sqrt(x - 1.0) * sqrt(x + 1.0));
  return select(near, log(x) + 0.69314718, x > 1e4);
}

// The angle of the point (x, y), for x >= 0. Halving it twice lets a short series do.
fn angle(y: f32, x: f32) -> f32 {
  let is_steep = abs(y) > x;
  var t = select(abs(y) / x, x / abs(y), is_steep);
  t /= 1.0 + sqrt(1.0 + t * t);
  t /= 1.0 + sqrt(1.0 + t * t);
  let s = t * t;
  let flat = 4.0 * t * (1.0 - s * (0.33333333 - s * (0.2 - s * (0.14285714 - s * 0.11111111))));
  return with_sign(select(flat, 1.57079633 - flat, is_steep), y);
}

// Abramowitz and Stegun's 7.1.26, for x >= 0.
fn error_tail(x: f32) -> f32 {
  let t = 1.0 / (1.0 + 0.3275911 * x);
  return exp(-x * x) * t * (0.254829592 + t * (-0.284496736 + t * (1.421413741
    + t * (-1.453152027 + t * 1.061405429))));
}

fn error_function(x: f32) -> f32 {
  let s = x * x;
  let series = x * (1.12837917 + s * (-0.37612639 + s * (0.11283792 + s * (-0.02686617
    + s * 0.00522398))));
  return select(with_sign(1.0 - error_tail(abs(x)), x), series, s < 0.16);
}

fn complementary_error_function(x: f32) -> f32 {
  let tail = error_tail(abs(x));
  return select(tail, 2.0 - tail, x < 0.0);
}

fn power(x: f32, y: f32) -> f32 {
  let is_whole = floor(y) == y;
  if (is_whole && abs(y) <= 64.0) {
    var result = 1.0;
    var square = select(x, quotient(1.0, x), y < 0.0);
    for (var n = u32(abs(y)); n != 0u; n >>= 1u) {
      result = select(result, result * square, (n & 1u) != 0u);
      square *= square;
    }
    return result;
  }
  if (is_nan(x) || (is_nan(y) && x != 1.0)) { return not_a_number(); }
  let size = select(exp(y * logarithm(abs(x))), 1.0, abs(x) == 1.0);
  if (x < 0.0 && !is_whole && !is_infinite(x)) { return not_a_number(); }
  // Mesa 25 on LLVM 15 miscompiles a choice between `size` and `with_sign(size, x)`.
  return select(size, -size, is_negative(x) && is_whole && floor(y * 0.5) != y * 0.5);
}

// Exact, by long division: `%` is not.
fn truncated_remainder(a: f32, b: f32) -> f32 {
  if (is_nan(a) || is_nan(b) || is_infinite(a) || b == 0.0) { return not_a_number(); }
  let digits = bitcast<u32>(b) & 0x7fffffu;
  var left = abs(a);
  for (var i = 0; i < 280 && left >= abs(b); i++) {
    let part = bitcast<f32>((bitcast<u32>(left) & 0x7f800000u) | digits);
    left -= select(part, 0.5 * part, part > left);
  }
  return with_sign(left, a);
}

fn floored_remainder(a: f32, b: f32) -> f32 {
  let left = truncated_remainder(a, b);
  if (left == 0.0) { return with_sign(0.0, b); }
  return select(left, left + b, is_negative(left) != is_negative(b));
}

fn integer_quotient(a: i32, b: i32) -> i32 { return select(a / b, 0, b == 0); }

fn integer_remainder(a: i32, b: i32, floored: bool) -> i32 {
  let left = select(a - a / b * b, 0, b == 0);
  return select(left, left + b, floored && left != 0 && (left < 0) != (b < 0));
}

fn long_of_integer(x: i32) -> vec2u { return vec2u(u32(x), u32(x >> 31u)); }

fn long_negated(x: vec2u) -> vec2u { return vec2u(0u - x.x, ~x.y + u32(x.x == 0u)); }

fn long_of_float(x: f32) -> vec2u {
  let high = floor(abs(x) * 2.3283064365386963e-10);
  let size = vec2u(u32(abs(x) - high * 4294967296.0), u32(high));
  return select(size, long_negated(size), x < 0.0);
}

// Rounded once: what is shifted out leaves a 1 in the last place.
fn float_of_long(x: vec2u) -> f32 {
  let size = select(x, long_negated(x), i32(x.y) < 0);
  let zeros = countLeadingZeros(size.y) & 31u;
  let top = (size.y << zeros) | ((size.x >> 1u) >> (31u - zeros)) | u32((size.x << zeros) != 0u);
  let large = f32(top) * bitcast<f32>((159u - zeros) << 23u);
  return select(1.0, -1.0, i32(x.y) < 0) * select(large, f32(size.x), size.y == 0u);
}

fn long_less(a: vec2u, b: vec2u) -> bool {
  return select(i32(a.y) < i32(b.y), a.x < b.x, a.y == b.y);
}

fn long_size(x: vec2u) -> vec2u { return select(x, long_negated(x), i32(x.y) < 0); }

fn long_sum(a: vec2u, b: vec2u) -> vec2u { return a + b + vec2u(0u, u32(a.x + b.x < a.x)); }

fn long_product(a: vec2u, b: vec2u) -> vec2u {
  return vec2u(a.x * b.x, high_product(a.x, b.x) + a.x * b.y + a.y * b.x);
}

fn long_shifted_left(x: vec2u, count: vec2u) -> vec2u {
  let n = count.x & 31u;
  let near = vec2u(x.x << n, (x.y << n) | ((x.x >> 1u) >> (31u - n)));
  return select(vec2u(), select(near, vec2u(0u, near.x), count.x > 31u), all(count < vec2u(64, 1)));
}

fn long_shifted_right(x: vec2u, count: vec2u) -> vec2u {
  let n = count.x & 31u;
  let sign = u32(i32(x.y) >> 31u);
  let near = vec2u((x.x >> n) | ((x.y << 1u) << (31u - n)), u32(i32(x.y) >> n));
  let far = vec2u(near.y, sign);
  return select(vec2u(sign), select(near, far, count.x > 31u), all(count < vec2u(64, 1)));
}

fn long_quotient(a: vec2u, b: vec2u) -> vec2u {
  var top = long_size(a);
  let bottom = long_size(b);
  if (all(bottom == vec2u())) { return vec2u(); }
  if ((top.y | bottom.y) == 0u) {
    top.x /= bottom.x;
  } else {
    var left = vec2u();
    for (var i = 0; i < 64; i++) {
      left = vec2u((left.x << 1u) | (top.y >> 31u), (left.y << 1u) | (left.x >> 31u));
      top = long_sum(top, top);
      if (select(left.y > bottom.y, left.x >= bottom.x, left.y == bottom.y)) {
        left = long_sum(left, long_negated(bottom));
        top.x |= 1u;
      }
    }
  }
  return select(top, long_negated(top), i32(a.y ^ b.y) < 0);
}

fn long_remainder(a: vec2u, b: vec2u, floored: bool) -> vec2u {
  if (all(b == vec2u())) { return b; }
  let left = long_sum(a, long_negated(long_product(long_quotient(a, b), b)));
  return select(left, long_sum(left, b), floored && any(left != vec2u()) && i32(left.y ^ b.y) < 0);
}

fn long_power(x: vec2u, y: vec2u) -> vec2u {
  var result = vec2u(1u, 0u);
  var square = x;
  for (var n = long_size(y); any(n != vec2u()); n = vec2u((n.x >> 1u) | (n.y << 31u), n.y >> 1u)) {
    result = select(result, long_product(result, square), (n.x & 1u) != 0u);
    square = long_product(square, square);
  }
  return select(result, vec2u(), i32(y.y) < 0 && any(long_size(x) != vec2u(1u, 0u)));
}

// A wide float has the 31 digits after the leading one, and then an exponent above three flags:
// infinite, zero and negative. NaN has the first two. So two zero words are 1.
fn wide_of_float(x: f32) -> vec2u {
  let size = bitcast<u32>(x) & 0x7fffffffu;
  let digits = select(size, u32(digits_of(x)), size >= 0x800000u);
  let zeros = countLeadingZeros(digits) & 31u;
  let exponent = max(exponent_of(x), 1) - 119 - i32(zeros);
  let flags = 4u * u32(size >= 0x7f800000u) + 2u * u32(size == 0u || is_nan(x));
  return vec2u((digits << zeros) & 0x7fffffffu, u32(exponent << 3u) | flags | u32(is_negative(x)));
}

fn wide_product(a: vec2u, b: vec2u) -> vec2u {
  let high = high_product(a.x | 0x80000000u, b.x | 0x80000000u);
  let low = (a.x | 0x80000000u) * (b.x | 0x80000000u);
  let carry = high >> 31u;
  let digits = select((high << 1u) | (low >> 31u), high, carry == 1u);
  let exponent = clamp((i32(a.y) >> 3u) + (i32(b.y) >> 3u) + i32(carry), -(1 << 27), 1 << 27);
  return vec2u(digits & 0x7fffffffu, u32(exponent << 3u) | ((a.y | b.y) & 6u) | ((a.y ^ b.y) & 1u));
}

fn float_of_wide(x: vec2u) -> f32 {
  let exponent = clamp((i32(x.y) >> 3u) + 127, 0, 255);
  let rounded = (u32(exponent) << 23u) + ((x.x + 0x7fu + ((x.x >> 8u) & 1u)) >> 8u);
  var sizes = array(select(min(rounded, 0x7f800000u), 0u, exponent == 0), 0u, 0x7f800000u,
    0x7fc00000u);
  return bitcast<f32>(sizes[(x.y >> 1u) & 3u] | (x.y << 31u));
}

// To the range from -1 to the largest i32.
fn narrowed(x: vec2u) -> i32 {
  return select(i32(select(min(x.x, 0x7fffffffu), 0x7fffffffu, x.y != 0u)), -1, i32(x.y) < 0);
}

// The low 16 bits. WGSL's own conversions are undefined for what is not finite.
fn from_half(bits: u32) -> f32 {
  let odd = bitcast<f32>(((bits & 0x8000u) << 16u) | 0x7f800000u | ((bits & 0x3ffu) << 13u));
  let is_odd = (bits & 0x7c00u) == 0x7c00u;
  return select(unpack2x16float(select(bits & 0xffffu, 0u, is_odd)).x, odd, is_odd);
}

// Of a number that a float16 holds exactly.
fn half_bits(x: f32) -> u32 {
  let size = bitcast<u32>(x) & 0x7fffffffu;
  let finite = select((size >> 13u) - 0x1c000u, u32(abs(x) * 16777216.0), size < 0x38800000u);
  let odd = select(0x7c00u, 0x7e00u, is_nan(x));
  return select(finite, odd, size >= 0x7f800000u) | ((bitcast<u32>(x) >> 16u) & 0x8000u);
}

fn from_halves(w: vec2u) -> vec4<f32> {
  return vec4(from_half(w.x), from_half(w.x >> 16u), from_half(w.y), from_half(w.y >> 16u));
}

fn halves_of(x: vec4<f32>) -> vec2u {
  return vec2(half_bits(x.x), half_bits(x.z)) | (vec2(half_bits(x.y), half_bits(x.w)) << vec2(16u));
}

// Of finite numbers.
fn halves(words: vec2u) -> vec4<f32> {
  return vec4(unpack2x16float(words.x), unpack2x16float(words.y));
}

fn upper_halves(words: vec2u) -> vec4<f32> {
  return bitcast<vec4f>((words.xxyy << vec4u(16, 0, 16, 0)) & vec4u(0xffff0000u));
}
"""

_FUNCTIONS = {re.findall(r"fn (\w+)", text)[0]: text for text in _SOURCE.strip().split("\n\n")}


def with_library(code: str) -> str:
    """`code`, followed by the functions that it calls."""
    needed: dict[str, str] = {}
    pending = [code]
    while pending:
        for name in re.findall(r"(\w+)\(", pending.pop()):
            if name in _FUNCTIONS and name not in needed:
                pending.append(needed.setdefault(name, _FUNCTIONS[name]))
    return "\n".join([code, *needed.values()])
