#include "filters/mixture/splitting.hpp"

#include <numbers>
#include <numeric>

#include "core/linalg.hpp"

namespace driftwell::mixture {
namespace {

/// Each halves a variance along one direction, so this many resolve a peak 1e-6 of a deviation wide in three.
constexpr int kMostRounds = 150;
constexpr double kLeastInSearch = 0.02;
/// A round splits only the components within this factor of the worst, so that a short budget goes to those.
constexpr double kNearWorst = 8;
/// Within a step there may be this many budgets of components.
constexpr Index kBudgetsInStep = 4;
/// A spread this far below the mean may be rounding.
constexpr double kResolution = 1e-10;
constexpr double kNearnessShare = 0.01;
constexpr int kPowerIterations = 8;

/// Where the children of a split stand, and their shares.
struct Nodes {
  explicit Nodes(Index count) {
    Matrix jacobi = Matrix::Zero(count, count), vectors;
    for (Index k = 1; k < count; ++k) jacobi(k, k - 1) = std::sqrt(double(k));
    symmetric_eigen(jacobi, places, vectors);
    places /= std::numbers::sqrt2;
    shares = vectors.row(0).cwiseAbs2();
  }
  /// The split's own divergence is about 16^-count, and most of it lies in the tails, where a row may fall.
  static const Nodes& of(double tol, bool weighs) {
    static const std::array all{Nodes(3), Nodes(5), Nodes(7), Nodes(9), Nodes(11)};
    const Index more = std::clamp<Index>(Index(std::floor(-std::log2(tol) / 4 - 2)) / 2, 0, 3);
    return all[more + weighs];
  }
  Vector places, shares;
};

/// The direction in which the nonlinear terms r vary most: the top eigenvector of E[grad r grad r'], or a straight
/// axis.
template <class V>
void find_direction(const Rule& rule, Block<V> fit, bool log_density, V* direction) {
  const Index bent = rule.bent;
  Scratch<V> scratch;
  const Block<V> spread = scratch(bent, bent), slopes = scratch(bent, bent);
  spread.fill(0.0);
  std::fill_n(direction, rule.dim, V(0.0));
  for (Index a = 0; a < fit.cols; ++a) {
    const V *const terms = fit.col(a), weight = terms[rule.points];
    if (!any_lane(weight > 0.0)) continue;
    const auto add_gram = [&](V scale) {
      for (Index j = 0; j < bent; ++j) {
        for (Index i = 0; i < bent; ++i) spread(i, j) += scale * dot(slopes.col(i), slopes.col(j), bent);
      }
    };
    rule.unpack(terms + rule.quadratic, slopes);
    if (!log_density || a == fit.cols - 1) add_gram(4.0 * weight);
    for (Index i = 0; i < bent; ++i) {
      slopes(i, i) = std::numbers::sqrt3 * terms[rule.cubic + i];
      spread(i, i) += 4.0 * weight * terms[rule.quartic + i] * terms[rule.quartic + i];
    }
    for (Index p = 0; const auto& [i, j] : rule.planes) {
      const V odd_in_i = slopes(j, i) = terms[rule.cubic + bent + 2 * p];
      const V odd_in_j = slopes(i, j) = terms[rule.cubic + bent + 2 * p + 1], even = terms[rule.quartic + bent + p++];
      spread(i, i) += 2.0 * weight * (odd_in_j * odd_in_j + even * even);
      spread(j, j) += 2.0 * weight * (odd_in_i * odd_in_i + even * even);
      spread(i, j) = spread(j, i) += 2.0 * weight * odd_in_i * odd_in_j;
    }
    add_gram(weight);
    for (Index i = bent; i < rule.dim; ++i)
      direction[i] += 2.0 * weight * terms[rule.straight + i - bent] * terms[rule.straight + i - bent];
  }
  V best = -1.0, *const next = scratch(bent);
  for (Index j = 0; j < bent; ++j) {
    for (Index i = 0; i < bent; ++i) direction[i] = xsimd::select(spread(j, j) > best, V(i == j), direction[i]);
    best = xsimd::max(best, spread(j, j));
  }
  for (int round = 0; round < kPowerIterations && bent > 1; ++round) {
    for (Index i = 0; i < bent; ++i) next[i] = dot(spread.col(i), direction, bent);
    best = xsimd::sqrt(dot(next, next, bent));
    for (Index i = 0; i < bent; ++i) direction[i] = xsimd::select(best > 0.0, next[i] / best, direction[i]);
  }
  V axis = -1.0;
  for (Index i = bent; i < rule.dim; ++i) {
    axis = xsimd::select(direction[i] > best, V(double(i)), axis);
    best = xsimd::max(best, direction[i]);
  }
  for (Index i = 0; i < rule.dim; ++i)
    direction[i] = xsimd::select(axis < 0.0, direction[i], only(axis == V(double(i)), V(1.0)));
}

/// Halves the variance of z along a direction, by substituting z = node u + z' (I - (1 - sqrt(1/2)) u u'). `cut` has u,
/// and then the node.
template <class V>
void narrow(const Rule& rule, const V* cut, Block<V> component) {
  constexpr double kShrink = 1 - 1 / std::numbers::sqrt2;
  const Index bent = rule.bent;
  const V node = cut[rule.dim];
  Scratch<V> scratch;
  const Block<V> bend = scratch(bent, bent);
  V* const pull = scratch(bent);
  for (Index a = 0; a < rule.dim; ++a) {
    V* const linear = component.col(a) + 1;
    rule.unpack(component.col(a) + rule.quadratic, bend);
    for (Index i = 0; i < bent; ++i) pull[i] = dot(bend.col(i), cut, bent);
    const V curve = dot(pull, cut, bent);
    component(0, a) += node * dot(linear, cut, rule.dim) + (node * node - 0.5) * curve;
    add_scaled(linear, 2.0 * node, pull, bent);
    add_scaled(linear, -kShrink * dot(linear, cut, rule.dim), cut, rule.dim);
    for (Index j = 0; j < bent; ++j)
      add_scaled(bend.col(j), kShrink * (kShrink * curve * cut[j] - 2.0 * pull[j]), cut, bent);
    rule.pack(bend, component.col(a) + rule.quadratic);
  }
}

/// Each picked component becomes its first child, and the others go at the end.
void split(Components& components, Table& fits, const std::vector<Index>& picked, const Target& target,
           const Setting& setting) {
  const Rule& rule = setting.rule;
  const auto& [places, shares] = Nodes::of(setting.tol, target.weighs);
  const Index each = places.size(), before = components.count();
  Table own, directions, cuts;
  Components children;
  own.pick(fits, picked);
  directions.reset(own.count(), rule.dim, 1);
  own.for_blocks([&]<class V>(Index b) {
    find_direction(rule, own.block<V>(b), target.log_density, directions.block<V>(b).data);
  });
  std::vector<Index> parents, slots;
  cuts.reset(each * own.count(), rule.dim + 1, 1);
  for (Index k = 0, end = before; k < own.count(); ++k) {
    for (Index i = 0; setting.script && i < rule.dim; ++i) setting.script->decide(directions[k](i, 0));
    for (Index child = 0; child < each; ++child) {
      cuts[std::ssize(parents)] << directions[k], places[child];
      parents.push_back(picked[k]);
      children.weights.push_back(components.weights[picked[k]] * shares[child]);
      slots.push_back(child ? end++ : picked[k]);
    }
  }
  cuts.pad();
  children.table.pick(components.table, parents);
  children.table.for_blocks([&]<class V>(Index b) { narrow(rule, cuts.block<V>(b).data, children.table.block<V>(b)); });
  target.look(rule, children, own);

  const Index count = slots.back() + 1;
  components.table.grow(count);
  components.weights.resize(count);
  fits.grow(count);
  for (Index k = 0; k < std::ssize(slots); ++k) {
    components.table.copy(slots[k], children.table, k);
    fits.copy(slots[k], own, k);
    components.weights[slots[k]] = children.weights[k];
  }
  components.table.pad();
  fits.pad();
  if (!setting.links) return;
  Link& link = setting.links->emplace_back(Link{Link::exact, before, std::vector<Index>(count), {}, slots});
  std::iota(link.parents.begin(), link.parents.end(), 0);
  link.maps.reset(cuts.count(), 1 + rule.dim, rule.dim);
  for (Index k = 0; k < cuts.count(); ++k) {
    const Vector u = cuts[k].topRows(rule.dim);
    link.parents[slots[k]] = parents[k];
    link.maps[k] << places[k % each] * u.transpose(),
        Matrix::Identity(rule.dim, rule.dim) - (1 - 1 / std::numbers::sqrt2) * u.lazyProduct(u.transpose());
  }
}

/// How much each component matters. In an update that is the larger of its posterior weight, and a part of what that
/// would be if all predictions were equally wide, so that a wide one is searched before it is dropped.
std::vector<double> shares_of(const Components& components, const Table& fits, bool weighs) {
  const Index count = components.count();
  std::vector<double> shares(count);
  Eigen::ArrayXd logs = Eigen::ArrayXd::Zero(count), own(count);
  for (const Verdict which : {kEvidence, kNearness}) {
    for (Index k = 0; k < count; ++k) own[k] = verdict(fits, k, kKept) > 0 ? components.weights[k] : 0;
    if (weighs) {
      for (Index k = 0; k < count; ++k) logs[k] = own[k] > 0 ? std::fmax(verdict(fits, k, which), -1e300) : -1e300;
      own *= (logs - logs.maxCoeff()).exp();
    }
    const double total = own.sum();
    for (Index k = 0; total > 0 && k < count; ++k)
      shares[k] = std::max(shares[k], (which == kNearness ? kNearnessShare : 1) * own[k] / total);
    if (!weighs) break;
  }
  return shares;
}

}  // namespace

template <class V>
void assess(const Rule& rule, Block<V> values, const double* floors, bool log_density, Block<V> fit) {
  const Index outputs = values.cols, points = rule.points;
  const auto counts = [&](Index a) { return a == outputs || !floors || floors[a] < kInfinity; };
  const auto squares = [&](Index a, Index first, Index end) {
    return dot(&fit(first, a), &fit(first, a), end - first);
  };
  const auto judge = [&](Index a, double floor, bool is_log) {
    const V linear = squares(a, 1, rule.quadratic), bend = squares(a, rule.quadratic, rule.cubic);
    const V cubic = squares(a, rule.cubic, rule.quartic), quartic = squares(a, rule.quartic, rule.straight);
    const V straight = squares(a, rule.straight, points), rounding = kResolution * fit(0, a);
    const V rest = cubic + quartic + (is_log ? V(0.0) : straight);
    const V whole = (is_log ? straight : linear) + bend + rest + floor + rounding * rounding + 1e-300;
    const V weight = fit(points, a) = 1.0 / whole;
    return std::tuple(weight * (is_log ? rest : bend + rest), weight * (is_log ? quartic : rest), whole + linear);
  };
  V curved = 0.0, lost = 0.0, total = 0.0;
  const auto judge_outputs = [&] {
    rule.fit(values, fit);
    curved = lost = total = 0.0;
    for (Index a = 0; a < outputs; ++a) {
      if (!counts(a)) {
        fit(points, a) = 0.0;
        continue;
      }
      const auto [above_first, above_second, size] = judge(a, floors ? floors[a] : 0, log_density);
      curved = xsimd::max(curved, above_first);
      lost = xsimd::max(lost, above_second);
      total += size;
    }
  };
  judge_outputs();
  std::fill_n(fit.col(outputs), fit.rows, V(0.0));
  verdict(fit, kKept) = verdict(fit, kIsWhole) = 1.0;
  if (any_lane(!(total < 1e200))) {
    Scratch<V> scratch;
    const Block<V> marks = scratch(points, 1);
    marks.fill(0.0);
    for (Index a = 0; a < outputs; ++a) {
      for (Index p = 0; counts(a) && p < points; ++p)
        marks(p, 0) = xsimd::select(xsimd::abs(values(p, a)) < 1e100, marks(p, 0), V(1.0));
    }
    const V sound = double(points) - dot(marks.data, marks.data, points);
    for (Index a = 0; a < outputs; ++a) {
      V sum = 0.0;
      for (Index p = 0; p < points; ++p) sum += only(marks(p, 0) == 0.0, values(p, a));
      for (Index p = 0; p < points; ++p)
        values(p, a) = xsimd::select(marks(p, 0) == 0.0, values(p, a), sum * inverse(sound));
    }
    judge_outputs();
    rule.fit(marks, fit.part(0, outputs, points, 1));
    const auto [above_first, above_second, size] = judge(outputs, 1, false);
    curved = xsimd::max(curved, above_first);
    lost = xsimd::max(lost, above_second);
    verdict(fit, kIsWhole) = only(sound == double(points), V(1.0));
    verdict(fit, kKept) = only(sound > 0.0, xsimd::clip(1.0 - fit(0, outputs), V(1e-3), V(1.0)));
  }
  verdict(fit, kMisfit) = curved * curved + lost;
}
template void assess(const Rule&, Block<double>, const double*, bool, Block<double>);
template void assess(const Rule&, Block<Batch>, const double*, bool, Block<Batch>);

double refine(Components& components, Table& fits, const Target& target, const Setting& setting) {
  const Index more = Nodes::of(setting.tol, target.weighs).places.size() - 1;
  Index next_merge = components.count();
  std::vector<double> scores;
  std::vector<Index> live, picked;
  const auto drop_negligible = [&](std::vector<double>& shares) {
    keep(components, live, setting, &fits);
    for (std::size_t k = 0; k < live.size(); ++k) shares[k] = shares[live[k]];
    shares.resize(live.size());
  };
  for (int round = 0;; ++round) {
    std::vector<double> shares;
    const auto weigh = [&] {
      shares = shares_of(components, fits, target.weighs);
      stress_outliers(components.table, shares);
      live.clear();
      for (Index k = 0; k < components.count(); ++k) {
        // What is left of a light component that has lost points is no fit to build on.
        if (shares[k] > (verdict(fits, k, kIsWhole) > 0 ? kNegligibleShare : 1) * setting.tol) live.push_back(k);
      }
      return !(live = setting.decide(std::move(live))).empty();
    };
    if (!weigh()) return kInfinity;
    if (target.weighs && round > 1 && std::ssize(live) > next_merge) {
      // A deep search makes near duplicates. Only those may merge, however light, or the search would undo itself.
      drop_negligible(shares);
      for (double& share : shares) share = std::max(share, kLeastInSearch);
      if (merge(components, shares, setting.tol / 10, components.count(), setting))
        target.look(setting.rule, components, fits);
      next_merge = components.count() + components.count() / 3;
      if (!weigh()) return kInfinity;
    }
    scores.assign(components.count(), 0.0);
    for (const Index k : live) scores[k] = shares[k] * verdict(fits, k, kMisfit);
    const double bar = std::max(setting.tol / std::sqrt(double(live.size())), std::ranges::max(scores) / kNearWorst);
    const Index most = setting.budget > 1 ? kBudgetsInStep * setting.budget : 1;
    const Index room = round < kMostRounds ? std::max<Index>(most - std::ssize(live), 0) / more : 0;
    picked.clear();
    std::ranges::copy_if(live, std::back_inserter(picked), [&](Index k) { return scores[k] > bar; });
    if (std::ssize(picked) > room) {
      std::ranges::stable_sort(picked, std::greater(), [&](Index k) { return scores[k]; });
      picked.resize(room);
    }
    if ((picked = setting.decide(std::move(picked))).empty()) {
      drop_negligible(shares);
      break;
    }
    split(components, fits, picked, target, setting);
  }
  for (Index k = 0; k < components.count(); ++k) components.weights[k] *= verdict(fits, k, kKept);
  return std::reduce(scores.begin(), scores.end());
}

}  // namespace driftwell::mixture
