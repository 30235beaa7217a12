#include "filters/mixture/noise.hpp"

#include <numbers>

#include "core/linalg.hpp"

namespace driftwell::mixture {
namespace {

/// The series has converged at a term this far below the first. So many terms reach |h| times a rate of about 1.5.
constexpr double kLastTerm = 2e-5;
constexpr Index kMostTerms = 11, kTermsForTwoNodes = 5;

/// In steps. The allowed misfit takes account of so many.
constexpr double kUsualMemory = 20;

struct Node {
  double place, weight;
};
constexpr std::array kTwoNodes{Node{0.21132486540518713, 0.5}, Node{0.7886751345948129, 0.5}};
constexpr std::array kThreeNodes{Node{0.1127016653792583, 5.0 / 18}, Node{0.5, 8.0 / 18},
                                 Node{0.8872983346207417, 5.0 / 18}};

}  // namespace

struct ProcessNoise::Parts {
  Parts(Terms& terms, bool is_flow) {
    const std::vector<Gradient> rows = terms.diffusion(terms.x, terms.t);
    std::vector<Index> rank(rows.size());
    for (Index a = 0; a < std::ssize(rows); ++a) {
      rank[a] = std::ssize(noisy);
      if (!rows[a].empty()) noisy.push_back(a);
    }
    std::map<std::pair<Index, Index>, Expr> sums;
    for (const Gradient& column : transposed(rows, terms.noises())) {
      for (const auto& [b, second] : column) {
        for (const auto& [a, first] : column) {
          if (a <= b) sums.try_emplace({rank[a], rank[b]}, terms.graph.zero()).first->second += first * second;
        }
      }
    }
    for (const auto& [place, value] : sums) {
      entries.push_back(place);
      covariance.push_back(value);
      if (place.first == place.second) variances.push_back(value);
    }
    if (!is_flow || noisy.empty()) return;
    drift = terms.drift(terms.x, terms.t);
    jacobian = SparseEntries(sparse_jacobian(drift, terms.x));
  }

  std::vector<Index> noisy;
  Places entries;
  Exprs covariance, variances, drift;
  SparseEntries jacobian{{}};
};

ProcessNoise::ProcessNoise(Terms& terms, bool is_flow) : ProcessNoise(terms, Parts(terms, is_flow)) {}

ProcessNoise::ProcessNoise(Terms& terms, const Parts& parts)
    : dim_(terms.system.dim()),
      uses_state_(!terms.is_additive()),
      noisy_(parts.noisy),
      entries_(parts.entries),
      slopes_(parts.jacobian.places),
      at_mean_(terms, join({parts.covariance, parts.jacobian.values}), kLanes),
      covariance_(terms, uses_state_ ? parts.covariance : Exprs{}, 2 * kLanes),
      probe_(terms, join({parts.drift, parts.variances}), 3 * kLanes) {}

void ProcessNoise::load(Params params) {
  for (PointMap* map : {&at_mean_, &covariance_, &probe_}) map->load(params);
}

const double* ProcessNoise::variances(double t, const double* u) {
  Matrix values(1, at_mean_.results());
  at_mean_(variances_.setZero(dim_).transpose(), t, u, values);
  for (Index k = 0; const auto& [a, b] : entries_) variances_[noisy_[a]] += (a == b) * values(k++);
  return variances_.data();
}

template <class V>
ProcessNoise::Local<V> ProcessNoise::read(const Rule& rule, Block<V> component, double t, const double* u, double h,
                                          Block<V> slopes, Scratch<V>& scratch, bool ends) {
  using std::numbers::sqrt3;
  const Index count = std::ssize(noisy_), size = std::ssize(entries_);
  const Block<V> values = scratch(1, at_mean_.results()), cov = scratch(count, count), root = scratch(count, dim_);
  V* const means = scratch(size);
  at_mean_(component.slab(0, 1).flat(), t, u, values.flat());
  for (Index k = 0; k < values.cols; ++k) values(0, k) = finite_part(values(0, k));
  std::copy_n(values.data, size, means);
  // By three points on each axis through the mean, which is exact for a covariance that is quadratic in the state.
  const auto average_along = [&](Block<V> axes, double scale) {
    const Block<V> states = scratch(2 * axes.rows, dim_), found = scratch(2 * axes.rows, size);
    for (Index a = 0; a < dim_; ++a) {
      for (Index i = 0; i < axes.rows; ++i) {
        states(2 * i, a) = component(0, a) + scale * sqrt3 * axes(i, a);
        states(2 * i + 1, a) = component(0, a) - scale * sqrt3 * axes(i, a);
      }
    }
    covariance_(states.flat(), t, u, found.flat());
    for (Index k = 0; k < size; ++k) {
      for (Index i = 0; i < axes.rows; ++i)
        means[k] += finite_part(found(2 * i, k) + found(2 * i + 1, k) - 2.0 * values(0, k)) * (1.0 / 6);
    }
    return found;
  };
  const auto factor = [&] {
    cov.fill(0.0);
    for (Index k = 0; k < size; ++k) cov(entries_[k].first, entries_[k].second) = means[k];
    cholesky(cov);
    root.fill(0.0);
    Index rank = 0;
    for (Index i = 0; i < count; ++i) {
      if (!any_lane(cov(i, i) > 0.0)) continue;
      for (Index j = i; j < count; ++j) root(rank, noisy_[j]) = cov(i, j);
      ++rank;
    }
    return root.slab(0, rank);
  };
  if (uses_state_) {
    const Block<V> found = average_along(component.slab(1, rule.cubic - 1), 1);
    slopes.fill(0.0);
    for (Index k = 0; slopes.cols && k < size; ++k) {
      const Index a = noisy_[entries_[k].first], b = noisy_[entries_[k].second];
      for (Index i = 0; i < rule.bent; ++i)
        slopes(a, i * dim_ + b) = slopes(b, i * dim_ + a) =
            finite_part(found(2 * i, k) - found(2 * i + 1, k)) * (h / (2 * sqrt3));
    }
    if (ends) average_along(factor(), std::sqrt(h));
  }
  return {factor(), values.data + size};
}

template <class V>
void ProcessNoise::apply_jacobian(const V* jacobian, Block<V> rows, V scale, Block<V> out) const {
  out.fill(0.0);
  for (const auto& [a, b] : slopes_) {
    const V slope = scale * *jacobian++;
    for (Index r = 0; r < rows.rows; ++r) out(r, a) = mul_add(slope, rows(r, b), out(r, a));
  }
}

template <class V>
std::optional<Index> ProcessNoise::carry(const Local<V>& local, double h, const V* spreads, Block<V> rows,
                                         Block<V>* ahead, V* pace) const {
  const Index rank = local.root.rows, size = rank * dim_;
  Scratch<V> scratch;
  const Block<V> series = scratch(size, kMostTerms);
  V *const scales = scratch(dim_), first = 0.0;
  const auto term = [&](Index k) { return Block<V>{series.col(k), rank, dim_}; };
  for (Index a = 0; a < dim_; ++a) {
    scales[a] = spreads[a] + 1e-150;
    for (Index r = 0; r < rank; ++r) term(0)(r, a) = std::sqrt(std::abs(h)) * local.root(r, a);
  }
  Index count = 0;
  if (pace) *pace = 0.0;
  for (bool goes_on = true; goes_on; ++count) {
    if (count == kMostTerms) return {};
    if (count > 0) apply_jacobian(local.jacobian, term(count - 1), V(std::abs(h) / double(count)), term(count));
    V largest = 0.0;
    for (Index a = 0; a < dim_; ++a) {
      V own = 0.0;
      for (Index r = 0; r < rank; ++r) own = xsimd::max(own, xsimd::abs(term(count)(r, a)));
      largest = xsimd::max(largest, own / (scales[a] = xsimd::max(scales[a], own)));
    }
    if (count == 0) first = largest;
    if (count == 2 && pace) *pace = xsimd::sqrt(2.0 * largest * inverse(first));
    goes_on = any_lane(largest > kLastTerm * first);
  }
  const auto sum_at = [&](double place, double scale, Block<V> out) {
    V* const sum = scratch(size);
    std::fill_n(sum, size, V(0.0));
    for (Index k = 0; k < count; ++k, scale *= place) add_scaled(sum, V(scale), series.col(k), size);
    out.assign({sum, rank, dim_});
  };
  if (ahead) sum_at(1, 1, *ahead = ahead->slab(0, rank));
  Index written = 0;
  const bool is_brief = count <= kTermsForTwoNodes && dim_ <= 2 * rank;
  for (const auto [place, weight] : is_brief ? std::span<const Node>(kTwoNodes) : std::span<const Node>(kThreeNodes))
    sum_at(std::copysign(place, h), std::sqrt(weight), rows.slab(std::exchange(written, written + rank), rank));
  return written;
}

template <class V>
void ProcessNoise::carry_stiffly(const Local<V>& local, double h, Block<V> rows) {
  constexpr Index width = kWidthOf<V>;
  Matrix slope = Matrix::Zero(dim_, dim_), root(local.root.rows, dim_), rate(dim_, dim_);
  rows.fill(0.0);
  for (Index lane = 0; lane < width; ++lane) {
    for (const double* entry = reinterpret_cast<const double*>(local.jacobian) + lane; const auto& [a, b] : slopes_)
      slope(a, b) = *std::exchange(entry, entry + width);
    for (Index r = 0; r < root.rows(); ++r) root.row(r) = local.root.flat().row(r * width + lane);
    multiply_transposed(root, root, rate);
    transition_.solve(slope, rate, h, Transition::cov_only, 1e-6);
    const Matrix found = transition_.cov.allFinite() ? pivoted_root(transition_.cov) : Matrix::Constant(1, dim_, kNaN);
    for (Index r = 0; r < found.rows(); ++r) rows.flat().row(r * width + lane) = found.row(r);
  }
}

template <class V>
V ProcessNoise::misfit(const Local<V>& opening, Block<V> end, Block<V> kicks, const V* spreads, V pace, double h,
                       double steps, double t, const double* u) {
  using std::numbers::sqrt3;
  const Index count = kicks.rows;
  Scratch<V> scratch;
  const Block<V> states = scratch(1 + 2 * count, dim_), found = scratch(states.rows, probe_.results());
  const Block<V> expected = scratch(count, dim_);
  V *const units = scratch(dim_), *const spans = scratch(dim_), *const shares = scratch(count);
  std::fill_n(shares, count, V(0.0));
  for (Index a = 0; a < dim_; ++a) {
    units[a] = inverse(xsimd::sqrt(spreads[a] * spreads[a] + dot(kicks.col(a), kicks.col(a), count)));
    spans[a] = h;
    states(0, a) = end(0, a);
    for (Index r = 0; r < count; ++r) {
      states(1 + 2 * r, a) = end(0, a) + sqrt3 * kicks(r, a);
      states(2 + 2 * r, a) = end(0, a) - sqrt3 * kicks(r, a);
      shares[r] = xsimd::max(shares[r], xsimd::abs(kicks(r, a)) * units[a]);
    }
  }
  // A state that relaxes quickly feels a misfit only for that long.
  for (const V* entry = opening.jacobian; const auto& [a, b] : slopes_) {
    if (a == b) spans[a] = h / xsimd::max(-h * *entry, V(1.0));
    ++entry;
  }
  probe_(states.flat(), t, u, found.flat());
  apply_jacobian(opening.jacobian, kicks, V(1.0), expected);
  V worst = 0.0;
  // The errors of successive steps add up, for as long as noise takes to renew the state's variance.
  const auto count_in = [&](Index a, V miss) {
    const V renewed = dot(kicks.col(a), kicks.col(a), count) * units[a] * units[a] + miss * miss;
    const V repeats = xsimd::max(xsimd::min(1.0 / renewed, V(steps)) * (1 / kUsualMemory), V(1.0));
    worst = xsimd::max(worst, finite_part(repeats * miss * xsimd::min(miss + pace, V(1.0))));
  };
  for (Index a = 0; a < dim_; ++a) {
    V miss = 0.0;
    for (Index r = 0; r < count; ++r) {
      const V out = found(1 + 2 * r, a) - found(0, a), back = found(2 + 2 * r, a) - found(0, a);
      miss +=
          xsimd::abs(out + back) * (1.0 / 6) + shares[r] * xsimd::abs((out - back) * (0.5 / sqrt3) - expected(r, a));
    }
    count_in(a, miss * spans[a] * units[a]);
  }
  for (Index k = dim_; const Index a : noisy_) {
    V miss = xsimd::abs(found(0, k) - dot(opening.root.col(a), opening.root.col(a), opening.root.rows));
    for (Index r = 0; r < count; ++r) miss += xsimd::abs(found(1 + 2 * r, k) - found(2 + 2 * r, k)) * (0.5 / sqrt3);
    count_in(a, 0.25 * miss * spans[a] * units[a] * units[a]);
    ++k;
  }
  V reach = 0.0;
  for (Index a = 0; a < dim_; ++a) reach += dot(kicks.col(a), kicks.col(a), count);
  return xsimd::select(reach < kInfinity, worst, V(kInfinity));
}

#define DRIFTWELL_NOISE(V)                                                                                             \
  template ProcessNoise::Local<V> ProcessNoise::read(const Rule&, Block<V>, double, const double*, double, Block<V>,   \
                                                     Scratch<V>&, bool);                                               \
  template std::optional<Index> ProcessNoise::carry(const Local<V>&, double, const V*, Block<V>, Block<V>*, V*) const; \
  template void ProcessNoise::carry_stiffly(const Local<V>&, double, Block<V>);                                        \
  template V ProcessNoise::misfit(const Local<V>&, Block<V>, Block<V>, const V*, V, double, double, double,            \
                                  const double*);
DRIFTWELL_NOISE(double)
DRIFTWELL_NOISE(Batch)
#undef DRIFTWELL_NOISE

}  // namespace driftwell::mixture
