/// Elementary functions on batches, where xsimd's own are not enough. Each is right over the whole range of doubles,
/// and no lane's result depends on its neighbours, so a path is the same alone as in a block.
#pragma once

#include <array>
#include <numbers>

#include "core/simd.hpp"

namespace driftwell {

/// c[K] + c[K + 1] x + ..., by Horner's rule in x^2, which halves the latency.
template <std::size_t K = 0, std::size_t N>
DRIFTWELL_INLINE Batch polynomial(Batch x, const std::array<double, N>& c) {
  if constexpr (K + 1 == N) {
    return c[K];
  } else if constexpr (K + 2 == N) {
    return mul_add(c[K + 1], x, c[K]);
  } else {
    return mul_add(polynomial<K + 2>(x, c), x * x, mul_add(c[K + 1], x, c[K]));
  }
}

/// `fast` in the lanes where it is `valid`, and `exact(a, b)` in the others.
Batch repair(Batch fast, Mask valid, double (*exact)(double, double), Batch a, Batch b);

DRIFTWELL_INLINE Batch guarded(Batch fast, Mask valid, double (*exact)(double, double), Batch a, Batch b = 0.0) {
  if (xsimd::all(valid)) [[likely]]
    return fast;
  return repair(fast, valid, exact, a, b);
}

struct SineCosine {
  Batch sine, cosine;
};

/// For |x| <= pi/4, by Chebyshev fits with errors below 3e-17.
DRIFTWELL_INLINE SineCosine small_sincos(Batch x) {
  constexpr std::array odd{-0.16666666666666666,   0.008333333333330936,    -0.00019841269836740532,
                           2.7557316093198404e-06, -2.5051129896450185e-08, 1.5917988979397435e-10};
  constexpr std::array even{0.041666666666666664,   -0.0013888888888887389, 2.48015872987544e-05,
                            -2.755731726587808e-07, 2.087614504941318e-09,  -1.138254464534925e-11};
  const Batch z = x * x;
  return {mul_add(x * z, polynomial(z, odd), x), mul_add(z * z, polynomial(z, even), mul_add(z, -0.5, 1.0))};
}

/// For |x| < kLargestAngle. xsimd picks its range reduction from the whole batch, which ties the lanes together.
inline constexpr double kLargestAngle = 1e6;
DRIFTWELL_INLINE SineCosine sincos(Batch x) {
  constexpr double rounder = 0x1.8p52;
  const Batch shifted = mul_add(x, 2 / std::numbers::pi, rounder), turns = shifted - rounder;
  for (const double piece : {0x1.921fb544p+0, 0x1.0b4611a6p-34, 0x1.3198a2e037073p-69}) x = mul_add(turns, -piece, x);
  const auto [s, c] = small_sincos(x);
  const Bits quadrant = to_bits(shifted);
  const Mask odd = from_bits((quadrant << 63) | to_bits(1.0)) < 0.0;
  return {xsimd::select(odd, c, s) ^ from_bits((quadrant >> 1) << 63),
          xsimd::select(odd, s, c) ^ from_bits(((quadrant + 1) >> 1) << 63)};
}

/// For positive, finite, normal x, as 2 artanh((m - 1) / (m + 1)) of a mantissa m within sqrt(2) of 1.
DRIFTWELL_INLINE Batch normal_log(Batch x) {
  constexpr std::array series{0.666666666666667,   0.39999999999899505, 0.28571428625975487, 0.2222221113479508,
                              0.18182889125261723, 0.15331721600556042, 0.14616449685043406};
  constexpr std::uint64_t one = 0x3ff0000000000000, root_half = 0x3fe6a09e667f3bcd;
  const Bits bits = to_bits(x) + (one - root_half);
  const Batch exponent = from_bits((bits >> 52) | to_bits(0x1p52)) - (0x1p52 + 1023);
  const Batch mantissa = from_bits((bits & Bits(0x000fffffffffffff)) + root_half);
  const Batch s = (mantissa - 1.0) / (mantissa + 1.0), z = s * s;
  return mul_add(exponent, std::numbers::ln2, mul_add(s * z, polynomial(z, series), s + s));
}

DRIFTWELL_INLINE Mask is_positive_normal(Batch x) {
  return (x >= std::numeric_limits<double>::min()) & (x < kInfinity);
}

DRIFTWELL_INLINE Batch safe_log(Batch x) {
  return guarded(normal_log(x), is_positive_normal(x), [](double a, double) { return std::log(a); }, x);
}

/// exp(x) = scale (1 + excess), for |x| < 708. Unlike xsimd's, it needs no division and no conversion to integers.
struct Exponential {
  Batch scale, excess;

  DRIFTWELL_INLINE explicit Exponential(Batch x) {
    constexpr std::array series{0.5000000000000001,     0.16666666666666669,    0.04166666666662413,
                                0.008333333333330062,   0.0013888888917213717,  0.00019841269863053618,
                                2.4801521295954376e-05, 2.7557268459997064e-06, 2.7620088445409746e-07,
                                2.510038549551032e-08};
    constexpr double rounder = 0x1.8p52 + 1023;
    const Batch shifted = mul_add(x, std::numbers::log2e, rounder), doublings = shifted - rounder;
    for (const double piece : {0x1.62e42feep-1, 0x1.a39ef35793c76p-33}) x = mul_add(doublings, -piece, x);
    scale = from_bits(to_bits(shifted) << 52);
    excess = mul_add(x * x, polynomial(x, series), x);
  }
};

DRIFTWELL_INLINE Batch normal_exp(Batch x) {
  const Exponential parts(x);
  return (1.0 + parts.excess) * parts.scale;
}

DRIFTWELL_INLINE Batch normal_expm1(Batch x) {
  const Exponential parts(x);
  return mul_add(parts.excess, parts.scale, parts.scale - 1.0);
}

DRIFTWELL_INLINE Batch safe_tanh(Batch x) {
  const Batch size = xsimd::abs(x), grown = normal_expm1(xsimd::select(size > 20.0, Batch(40.0), size + size));
  return xsimd::copysign(grown / (grown + 2.0), x);
}

/// Weights often lie far below the subnormals, so that range is quick too.
DRIFTWELL_INLINE Batch safe_exp(Batch x) {
  const Mask vanishes = x < -746.0;
  return guarded(
      xsimd::select(vanishes, Batch(0.0), normal_exp(x)), (xsimd::abs(x) < 708.0) | vanishes,
      [](double a, double) { return std::exp(a); }, x);
}

double log_gamma(double x);

/// The derivative of that `order` of the digamma function.
double polygamma(double order, double x);

}  // namespace driftwell
