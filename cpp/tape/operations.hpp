/// Every operation of the tape: its code, its arity and its value. The names are NumPy's where NumPy has one.
#pragma once

#include "core/functions.hpp"

// clang-format off
#define DRIFTWELL_OPERATIONS(X)                                                                          \
  X(add, 2) X(subtract, 2) X(multiply, 2) X(mul_add, 3) X(mul_sub, 3) X(neg_mul_add, 3)                  \
  X(divide, 2) X(guarded_multiply, 2) X(negative, 1) X(positive, 1)                                      \
  X(absolute, 1) X(sign, 1) X(floor, 1) X(ceil, 1) X(rint, 1) X(remainder, 2)                            \
  X(minimum, 2) X(maximum, 2) X(less, 2) X(less_equal, 2) X(equal, 2) X(not_equal, 2) X(where, 3)        \
  X(sqrt, 1) X(cbrt, 1) X(power, 2) X(hypot, 2) X(exp, 1) X(expm1, 1) X(log, 1) X(log1p, 1)              \
  X(sin, 1) X(cos, 1) X(tan, 1) X(arcsin, 1) X(arccos, 1) X(arctan, 1) X(arctan2, 2)                     \
  X(sinh, 1) X(cosh, 1) X(tanh, 1) X(arcsinh, 1) X(arccosh, 1) X(arctanh, 1)                             \
  X(erf, 1) X(erfc, 1) X(gammaln, 1) X(polygamma, 2)
// clang-format on

namespace driftwell {

enum class Op : std::int32_t {
#define DRIFTWELL_CODE(name, arity) name,
  DRIFTWELL_OPERATIONS(DRIFTWELL_CODE)
#undef DRIFTWELL_CODE
  // The rest only give a graph its structure.
  constant,
  variable,
  call,
  result,
};

inline constexpr int kOperations = int(Op::constant);
/// The first codes are the arithmetic ones that the tape fuses in pairs.
inline constexpr int kFusable = int(Op::divide);

constexpr int arity(Op op) {
#define DRIFTWELL_ARITY(name, arity) arity,
  constexpr int table[] = {DRIFTWELL_OPERATIONS(DRIFTWELL_ARITY) 0, 0, 0, 1};
#undef DRIFTWELL_ARITY
  return table[int(op)];
}

/// `guarded_multiply` is zero where the product is not finite and a factor is below this. Derivatives use it where a
/// function is flat and its argument has overflowed, or it is infinitely steep and its argument does not move.
inline constexpr double kFlat = 1e-150;

namespace detail {

/// With AVX-512, xsimd subtracts from zero instead, which loses the sign of a zero.
DRIFTWELL_INLINE Batch negated(Batch a) { return a ^ Batch(-0.0); }
DRIFTWELL_INLINE double negated(double a) { return -a; }

// xsimd's result on a range where it is accurate, and the C library's elsewhere.
#define DRIFTWELL_GUARDED(fast, valid, exact) \
  guarded(fast, valid, []([[maybe_unused]] double x, [[maybe_unused]] double y) -> double { return exact; }, a, b)

template <Op op>
DRIFTWELL_INLINE Batch on_batch(Batch a, Batch b, Batch c) {
  using namespace xsimd;
  using enum Op;
  const auto truth = [](Mask mask) { return select(mask, Batch(1.0), Batch(0.0)); };
  const Batch size = abs(a);
  const auto moderate = [](Batch x) { return (abs(x) > 1e-140) & (abs(x) < 1e140); };
  const Mask nowhere(false);
  // clang-format off
  if constexpr (op == guarded_multiply)
    return select(~(abs(a * b) < kInfinity) & ((size < kFlat) | (abs(b) < kFlat)), Batch(0.0), a * b);
  else if constexpr (op == absolute) return size;
  else if constexpr (op == sign) return select(a != a, a, truth(a > 0.0) - truth(a < 0.0));
  else if constexpr (op == floor) return xsimd::floor(a);
  else if constexpr (op == ceil) return xsimd::ceil(a);
  else if constexpr (op == rint) return nearbyint(a);
  else if constexpr (op == remainder) {
    const Batch r = DRIFTWELL_GUARDED(a, size < abs(b), std::fmod(x, y));
    return select((r != 0.0) & ((r < 0.0) ^ (b < 0.0)), r + b, r);
  }
  else if constexpr (op == minimum) return select((a < b) | (a != a), a, b);
  else if constexpr (op == maximum) return select((a > b) | (a != a), a, b);
  else if constexpr (op == less) return truth(a < b);
  else if constexpr (op == less_equal) return truth(a <= b);
  else if constexpr (op == equal) return truth(a == b);
  else if constexpr (op == not_equal) return truth(~(a == b));
  else if constexpr (op == where) return select(a == 0.0, c, b);
  else if constexpr (op == sqrt) return xsimd::sqrt(a);
  else if constexpr (op == cbrt) return DRIFTWELL_GUARDED(xsimd::cbrt(a), moderate(a), std::cbrt(x));
  else if constexpr (op == power) {
    const Batch exponent = b * normal_log(a);  // exp multiplies its rounding error by its size
    return DRIFTWELL_GUARDED(normal_exp(exponent), is_positive_normal(a) & (abs(exponent) < 32.0), std::pow(x, y));
  }
  else if constexpr (op == hypot)
    return DRIFTWELL_GUARDED(xsimd::sqrt(a * a + b * b), moderate(size + abs(b)), std::hypot(x, y));
  else if constexpr (op == exp) return safe_exp(a);
  else if constexpr (op == expm1) return DRIFTWELL_GUARDED(normal_expm1(select(a < -40.0, Batch(-40.0), a)), a < 708.0, std::expm1(x));
  else if constexpr (op == log) return safe_log(a);
  else if constexpr (op == log1p) return DRIFTWELL_GUARDED(xsimd::log1p(a), (a > -1.0) & (a < 1e140), std::log1p(x));
  else if constexpr (op == sin) return DRIFTWELL_GUARDED(driftwell::sincos(a).sine, size < kLargestAngle, std::sin(x));
  else if constexpr (op == cos) return DRIFTWELL_GUARDED(driftwell::sincos(a).cosine, size < kLargestAngle, std::cos(x));
  else if constexpr (op == tan) {
    const auto [sine, cosine] = driftwell::sincos(a);
    return DRIFTWELL_GUARDED(sine / cosine, size < kLargestAngle, std::tan(x));
  }
  else if constexpr (op == arcsin) return DRIFTWELL_GUARDED(asin(a), size <= 1.0, std::asin(x));
  else if constexpr (op == arccos) return DRIFTWELL_GUARDED(acos(a), size <= 1.0, std::acos(x));
  else if constexpr (op == arctan) return DRIFTWELL_GUARDED(atan(a), size < 1e140, std::atan(x));
  else if constexpr (op == arctan2) return DRIFTWELL_GUARDED(atan2(a, b), moderate(a) & moderate(b), std::atan2(x, y));
  else if constexpr (op == sinh) {
    const Batch grown = normal_expm1(size);
    return DRIFTWELL_GUARDED(copysign(0.5 * (grown + grown / (grown + 1.0)), a), size < 700.0, std::sinh(x));
  }
  else if constexpr (op == cosh) {
    const Batch grown = normal_exp(size);
    return DRIFTWELL_GUARDED(0.5 * grown + 0.5 / grown, size < 700.0, std::cosh(x));
  }
  else if constexpr (op == tanh) return safe_tanh(a);
  else if constexpr (op == arcsinh) return DRIFTWELL_GUARDED(asinh(a), size < 1e140, std::asinh(x));
  else if constexpr (op == arccosh) return DRIFTWELL_GUARDED(acosh(a), (a >= 1.0) & (a < 1e140), std::acosh(x));
  else if constexpr (op == arctanh) return DRIFTWELL_GUARDED(atanh(a), size < 1.0, std::atanh(x));
  else if constexpr (op == erf) return select(size > 6.0, copysign(Batch(1.0), a), xsimd::erf(a));
  else if constexpr (op == erfc) return DRIFTWELL_GUARDED(a, nowhere, std::erfc(x));
  else if constexpr (op == gammaln) return DRIFTWELL_GUARDED(a, nowhere, log_gamma(x));
  else if constexpr (op == polygamma) return DRIFTWELL_GUARDED(a, nowhere, driftwell::polygamma(x, y));
  // clang-format on
}

#undef DRIFTWELL_GUARDED

}  // namespace detail

/// The value of `op` on doubles or on batches. The two agree bit for bit.
template <Op op, class V>
DRIFTWELL_INLINE V evaluate(V a, V b, V c) {
  // clang-format off
  if constexpr (op == Op::add) return a + b;
  else if constexpr (op == Op::subtract) return a - b;
  else if constexpr (op == Op::multiply) return a * b;
  else if constexpr (op == Op::mul_add) return mul_add(a, b, c);
  else if constexpr (op == Op::mul_sub) return mul_add(a, b, detail::negated(c));
  else if constexpr (op == Op::neg_mul_add) return mul_add(detail::negated(a), b, c);
  else if constexpr (op == Op::divide) return a / b;
  else if constexpr (op == Op::negative) return detail::negated(a);
  else if constexpr (op == Op::positive) return a;
  else if constexpr (std::is_same_v<V, double>) return detail::on_batch<op>(a, b, c).first();
  else return detail::on_batch<op>(a, b, c);
  // clang-format on
}

}  // namespace driftwell
