#include "filters/mixture/rule.hpp"

#include <numbers>

namespace driftwell::mixture {
namespace {

using std::numbers::sqrt2, std::numbers::sqrt3;
/// The 5-point nodes are the roots of 5 -+ sqrt(10).
constexpr double kInner = 1.3556261799742657, kOuter = 2.8569700138728056;
/// What is left of a state, relative to its deviation and to its mean, that can only be rounding.
constexpr double kRoundingOfSpread = 1e-13, kRoundingOfMean = 1e-15;
/// The least share of a direction's variance that is not bend, which keeps the linear part regular.
constexpr double kLeastLinear = 1e-12;
/// A bend that holds less of every direction's variance has settled after one round.
constexpr double kSlightBend = 0.01;
/// An axis with less than this share of its variance from before a step says too little of the slope.
constexpr double kLeastOld = 0.05;

}  // namespace

Rule::Rule(Index dim, Index bent) : dim(dim), bent(bent) {
  for (Index j = 0; j < bent; ++j) {
    for (Index i = 0; i < j; ++i) planes.emplace_back(i, j);
  }
  const Index count = std::ssize(planes);
  quadratic = 1 + dim;
  cubic = quadratic + bent + count;
  quartic = cubic + bent + 2 * count;
  straight = quartic + bent + count;
  points = straight + dim - bent;
}

template <class V>
void Rule::expand(Block<V> component, Block<V> states) const {
  for (Index a = 0; a < component.cols; ++a) {
    const V *const linear = component.col(a) + 1, *const squares = component.col(a) + quadratic;
    V centre = component(0, a), *out = states.col(a);
    for (Index i = 0; i < bent; ++i) centre -= squares[i] * (1 / sqrt2);
    *out++ = centre;
    const auto both_ways = [&](V even, V odd) {
      *out++ = even + odd;
      *out++ = even - odd;
    };
    for (Index i = 0; i < bent; ++i) {
      both_ways(centre + squares[i] * (kInner * kInner / sqrt2), kInner * linear[i]);
      both_ways(centre + squares[i] * (kOuter * kOuter / sqrt2), kOuter * linear[i]);
    }
    for (const V* cross = squares + bent; const auto& [i, j] : planes) {
      const V even = centre + (squares[i] + squares[j]) * (3 / sqrt2), twist = 3.0 * *cross++;
      both_ways(even + twist, sqrt3 * (linear[i] + linear[j]));
      both_ways(even - twist, sqrt3 * (linear[i] - linear[j]));
    }
    for (Index i = bent; i < dim; ++i) both_ways(centre, sqrt3 * linear[i]);
  }
}

template <class V>
void Rule::evaluate(Block<V> component, Block<V> z, Block<V> states) const {
  Scratch<V> scratch;
  V* const basis = scratch(z.rows);
  const auto add = [&](Index row, const V* values) {
    for (Index a = 0; a < states.cols; ++a) add_scaled(states.col(a), component(row, a), values, z.rows);
  };
  states.fill(0.0);
  for (Index i = 0; i < dim; ++i) add(1 + i, z.col(i));
  for (Index i = 0; i < bent; ++i) {
    for (Index p = 0; p < z.rows; ++p) basis[p] = (z(p, i) * z(p, i) - 1.0) * (1 / sqrt2);
    add(quadratic + i, basis);
  }
  for (Index row = quadratic + bent; const auto& [i, j] : planes) {
    for (Index p = 0; p < z.rows; ++p) basis[p] = z(p, i) * z(p, j);
    add(row++, basis);
  }
  for (Index a = 0; a < states.cols; ++a) {
    const V mean = component(0, a);
    for (Index p = 0; p < z.rows; ++p) states(p, a) += mean;
  }
}

// Each axis gives a quartic through the centre, and each plane what is left at its corners.
template <class V>
void Rule::fit(Block<V> values, Block<V> coefficients) const {
  constexpr double inner = kInner * kInner, outer = kOuter * kOuter;
  Scratch<V> scratch;
  V *const evens = scratch(2 * bent), *const odds = evens + bent;
  for (Index a = 0; a < values.cols; ++a) {
    const V* in = values.col(a);
    const V centre = *in++;
    V *const out = coefficients.col(a), *const linear = out + 1, *const squares = out + quadratic, shift = 0.0;
    const auto parts = [&] {
      in += 2;
      return std::pair((in[-2] - centre) + (in[-1] - centre), in[-2] - in[-1]);
    };
    for (Index i = 0; i < bent; ++i) {
      const auto [near_even, near_odd] = parts();
      const auto [far_even, far_odd] = parts();
      const V third = (far_odd * (0.5 / kOuter) - near_odd * (0.5 / kInner)) * (1 / (outer - inner));
      const V fourth = (far_even * (0.5 / outer) - near_even * (0.5 / inner)) * (1 / (outer - inner));
      const V second = near_even * (0.5 / inner) - inner * fourth;
      linear[i] = near_odd * (0.5 / kInner) + (3 - inner) * third;
      odds[i] = sqrt3 * linear[i];
      evens[i] = 3.0 * second + 9.0 * fourth;
      shift += second + 3.0 * fourth;
      squares[i] = sqrt2 * (second + 6.0 * fourth);
      out[cubic + i] = sqrt2 * sqrt3 * third;
      out[quartic + i] = 2 * sqrt2 * sqrt3 * fourth;
    }
    for (Index p = 0; const auto& [i, j] : planes) {
      const auto [along_even, along_odd] = parts();
      const auto [across_even, across_odd] = parts();
      const V odd_in_i = (0.25 * (along_odd + across_odd) - odds[i]) * (1 / (3 * sqrt3));
      const V odd_in_j = (0.25 * (along_odd - across_odd) - odds[j]) * (1 / (3 * sqrt3));
      const V even = (0.25 * (along_even + across_even) - evens[i] - evens[j]) * (1.0 / 9);
      shift += even;
      linear[i] += odd_in_i;
      linear[j] += odd_in_j;
      squares[i] += sqrt2 * even;
      squares[j] += sqrt2 * even;
      squares[bent + p] = (along_even - across_even) * (1.0 / 12);
      out[cubic + bent + 2 * p] = sqrt2 * odd_in_i;
      out[cubic + bent + 2 * p + 1] = sqrt2 * odd_in_j;
      out[quartic + bent + p++] = 2.0 * even;
    }
    for (Index i = bent; i < dim; ++i) {
      const auto [even, odd] = parts();
      linear[i] = odd * (0.5 / sqrt3);
      shift += even * (1.0 / 6);
      out[straight + i - bent] = even * (sqrt2 / 6);
    }
    out[0] = centre + shift;
  }
}

template <class V>
void Rule::unpack(const V* rows, Block<V> bend) const {
  for (Index i = 0; i < bent; ++i) bend(i, i) = *rows++ * (1 / sqrt2);
  for (const auto& [i, j] : planes) bend(i, j) = bend(j, i) = 0.5 * *rows++;
}

template <class V>
void Rule::pack(Block<V> bend, V* rows) const {
  for (Index i = 0; i < bent; ++i) *rows++ = sqrt2 * bend(i, i);
  for (const auto& [i, j] : planes) *rows++ = bend(i, j) + bend(j, i);
}

// In coordinates that whiten the whole covariance, the new linear part is U = chol(I - 2 B:B), the covariance of the
// old z with the new is C = L U^-1, and the new bend is C' B C. These depend on each other, so they are iterated.
template <class V>
void Rule::settle(Block<V> terms, Block<V> slopes, Block<V> component, Block<V> link) const {
  Scratch<V> scratch;
  const Block<V> sources = terms.slab(1, terms.rows - 1), root = scratch(dim, dim);
  const Block<V> linear = component.slab(1, dim), bend = component.slab(quadratic, bends());
  V* const floors = scratch(dim);
  for (Index a = 0; a < dim; ++a) {
    const V mean = kRoundingOfMean * (component(0, a) = terms(0, a));
    floors[a] = kRoundingOfSpread * kRoundingOfSpread * dot(sources.col(a), sources.col(a), sources.rows) + mean * mean;
  }
  orthonormalise(sources, root, floors);
  bend.assign(terms.slab(quadratic, bends()));

  // Row i + bent b of column a is the whitened derivative along axis i of the covariance of states a and b.
  const Block<V> tilts = scratch(slopes.cols ? bent * bent : 0, dim);
  for (Index i = 0; slopes.cols && i < bent; ++i) {
    const Block<V> slope = slopes.part(0, i * dim, dim, bent);
    divide_upper(slope, root);
    for (Index a = 0; a < dim; ++a) {
      for (Index b = 0; b < bent; ++b) tilts(i + bent * b, a) = 0.5 * slope(a, b);
    }
  }
  if (slopes.cols) divide_upper(tilts, root);

  const auto regress = [&](Block<V> shared) {
    shared.assign(sources);
    divide_upper(shared, linear);
    for (Index j = 0; j < shared.cols; ++j) {
      const V square = dot(shared.col(j), shared.col(j), shared.rows);
      if (!any_lane(square > 1 + 1e-9)) continue;
      const V scale = 1.0 / xsimd::sqrt(xsimd::max(square, V(1.0)));
      for (Index i = 0; i < shared.rows; ++i) shared(i, j) *= scale;
    }
  };
  const Block<V> shared = scratch(bent, bent), old = scratch(bent, bent), half = scratch(bent, bent);
  complement(bend, linear, kLeastLinear);
  for (int round = 0; round < 2 && bent > 0; ++round) {
    regress(shared);
    for (Index a = 0; a < dim; ++a) {
      unpack(terms.col(a) + quadratic, old);
      for (Index j = 0; j < bent; ++j) {
        for (Index i = 0; i < bent; ++i) half(i, j) = dot(old.col(i), shared.col(j), bent);
      }
      if (slopes.cols) {
        old.assign({tilts.col(a), bent, bent});
        divide_upper(old, linear);
        // The noise also acts on what it has itself added, so the variance that counts is that half way.
        for (Index i = 0; i < bent; ++i) {
          const V growth = 0.5 + 0.5 / xsimd::max(shared(i, i) * shared(i, i), V(kLeastOld));
          for (Index j = 0; j < bent; ++j) half(i, j) += growth * old(i, j);
        }
      }
      for (Index j = 0; j < bent; ++j) {
        for (Index i = 0; i < bent; ++i) old(i, j) = dot(shared.col(i), half.col(j), bent);
      }
      pack(old, bend.col(a));
    }
    V least = 1.0;
    for (Index a = 0; a < dim; ++a) least = xsimd::min(least, linear(a, a));
    complement(bend, linear, kLeastLinear);
    if (!any_lane(least * least < 1 - kSlightBend)) break;
  }
  if (link.cols) {
    const Block<V> whole = scratch(dim, dim);
    regress(whole);
    for (Index i = 0; i < dim; ++i) {
      link(0, i) = 0.0;
      for (Index j = 0; j < dim; ++j) link(1 + j, i) = whole(i, j);
    }
  }
  multiply_upper(component.slab(1, cubic - 1), root);
}

#define DRIFTWELL_RULE(V)                                           \
  template void Rule::expand(Block<V>, Block<V>) const;             \
  template void Rule::evaluate(Block<V>, Block<V>, Block<V>) const; \
  template void Rule::fit(Block<V>, Block<V>) const;                \
  template void Rule::unpack(const V*, Block<V>) const;             \
  template void Rule::pack(Block<V>, V*) const;                     \
  template void Rule::settle(Block<V>, Block<V>, Block<V>, Block<V>) const;
DRIFTWELL_RULE(double)
DRIFTWELL_RULE(Batch)
#undef DRIFTWELL_RULE

}  // namespace driftwell::mixture
