#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <type_traits>
#include <vector>
#include <xsimd/xsimd.hpp>

#if defined(_MSC_VER)
#define DRIFTWELL_INLINE __forceinline
#else
#define DRIFTWELL_INLINE inline __attribute__((always_inline))
#endif

namespace driftwell {

using Index = std::ptrdiff_t;
using Batch = xsimd::batch<double>;
using Mask = Batch::batch_bool_type;
using Bits = xsimd::batch<std::uint64_t>;

inline constexpr Index kLanes = Batch::size;
/// Of any instruction set. A layout that decides random draws is padded to this.
inline constexpr Index kMostLanes = 8;
static_assert(kMostLanes % kLanes == 0);
inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
inline constexpr double kEpsilon = std::numeric_limits<double>::epsilon();

template <class T>
using Aligned = std::vector<T, xsimd::aligned_allocator<T, 64>>;
using Buffer = Aligned<double>;

constexpr Index ceil_div(Index count, Index unit) { return (count + unit - 1) / unit; }
constexpr Index round_up(Index count, Index unit) { return ceil_div(count, unit) * unit; }

/// How many doubles the value type `V` (double or Batch) holds.
template <class V>
inline constexpr Index kWidthOf = sizeof(V) / sizeof(double);

template <class V = Batch>
DRIFTWELL_INLINE V load(const double* from) {
  if constexpr (std::is_same_v<V, double>) {
    return *from;
  } else {
    return Batch::load_unaligned(from);
  }
}
DRIFTWELL_INLINE void store(double* to, double value) { *to = value; }
DRIFTWELL_INLINE void store(double* to, Batch value) { value.store_unaligned(to); }

/// The batch itself, or its first lane.
template <class V>
DRIFTWELL_INLINE V narrowed(Batch value) {
  if constexpr (std::is_same_v<V, double>) {
    return value.first();
  } else {
    return value;
  }
}

DRIFTWELL_INLINE Bits to_bits(Batch x) { return xsimd::bitwise_cast<std::uint64_t>(x); }
DRIFTWELL_INLINE Batch from_bits(Bits x) { return xsimd::bitwise_cast<double>(x); }

#if XSIMD_WITH_FMA3_AVX2 || XSIMD_WITH_AVX512F || (XSIMD_WITH_NEON64 && defined(__ARM_FEATURE_FMA))
inline constexpr bool kFusesMultiplyAdd = true;
#else
inline constexpr bool kFusesMultiplyAdd = false;
#endif

/// a b + c, rounded the same way for one number as for a batch.
DRIFTWELL_INLINE Batch mul_add(Batch a, Batch b, Batch c) { return xsimd::fma(a, b, c); }
DRIFTWELL_INLINE double mul_add(double a, double b, double c) {
  return kFusesMultiplyAdd ? std::fma(a, b, c) : a * b + c;
}

/// The difference of two angles, or of two plain numbers if `period` is zero.
template <class V>
V wrapped(V difference, double period) {
  return period > 0 ? difference - period * xsimd::nearbyint(difference / period) : difference;
}

/// Sets a row of a block, whose width is 1 or a whole number of batches.
DRIFTWELL_INLINE void fill_row(double* row, Index width, double value) {
  if (width == 1) return store(row, value);
  for (Index i = 0; i < width; i += kLanes) store(row + i, Batch(value));
}

}  // namespace driftwell
