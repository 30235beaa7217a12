#include "paths/step_rule.hpp"

#include <set>

#include "stepping/sparse_lu.hpp"
#include "tape/enclosure.hpp"

namespace driftwell {
namespace {

/// Narrower than for steps that have an error estimate of their own.
constexpr double kRuleWidth = 4;
/// The radius of the box, in deviations of the noise over the horizon.
constexpr double kReach = 1.5;
constexpr double kMostSwing = 4;
/// Far from the ensemble's centre, a path's errors count against this share of its distance.
constexpr double kShareOfDistance = 0.1;
/// How many fast states in a row noise is followed through.
constexpr int kDeepestShaking = 4;

/// The larger, unless `more` is NaN.
Expr worse(Expr so_far, Expr more) { return where(so_far < more, more, so_far); }

/// The implicit step gives a fast, noisy state the right variance but the wrong memory. That is harmless only if the
/// state enters the drift with constant coefficients and stays out of the noise, and halving the step does not show the
/// harm. So for any other state, this gives the rate at which noise shakes it, which the step must follow.
Exprs unsafe_rates(Terms& terms, const std::vector<Gradient>& jacobian, const std::vector<Gradient>& noise,
                   const Exprs& rates) {
  const Expr zero = terms.graph.zero();
  Exprs shaken(rates.size(), zero), unsafe = shaken;
  for (std::size_t i = 0; i < rates.size(); ++i) {
    if (!noise[i].empty()) shaken[i] = rates[i];
  }
  for (int depth = 0; depth < kDeepestShaking; ++depth) {
    for (std::size_t i = 0; i < rates.size(); ++i) {
      for (const Partial& source : jacobian[i]) {
        if (noise[i].empty() && !shaken[source.column].is_zero())
          shaken[i] = max(shaken[i], min(rates[i], shaken[source.column]));
      }
    }
  }
  const SparseEntries entries(jacobian);
  const std::vector<Dependence> kinds = dependence_of_each(entries.values, terms.x);
  for (std::size_t k = 0; k < kinds.size(); ++k) {
    if (kinds[k] != Dependence::none) unsafe[entries.places[k].second] = shaken[entries.places[k].second];
  }
  for (const Index j : terms.system.noise.used(Arg::state)) unsafe[j] = shaken[j];
  return unsafe;
}

/// How far the stop's gradient varies over the box, beside its size.
Expr bend_of_stop(Terms& terms, const Function& stop, Enclosure& enclosure, const Exprs& moves) {
  const Expr level = terms.call(stop, terms.x, terms.t)[0], zero = terms.graph.zero();
  const Range range = enclosure({level})[0];
  const SparseEntries slopes(sparse_jacobian({level}, join({terms.x, {terms.t}})));
  const std::vector<Range> ranges = enclosure(slopes.values);
  Expr bend = range.doubt, change = zero;
  for (std::size_t k = 0; k < ranges.size(); ++k) {
    bend += guarded_product(ranges[k].span(), moves[slopes.places[k].second]);
    change += guarded_product(ranges[k].size(), moves[slopes.places[k].second]);
  }
  const Expr is_near = (range.low < zero) * (1.0 - (range.high < zero));
  return where(is_near * (zero < bend), where(bend < change, 2.0 * bend / change, terms.graph.constant(2)), zero);
}

}  // namespace

StepVerdict judge_step(Terms& terms, const std::optional<Function>& stop, const StepSetting& setting,
                       bool is_implicit) {
  Graph& graph = terms.graph;
  const Index dim = terms.system.dim();
  const Expr zero = graph.zero(), t = terms.t, h = setting.h, horizon = h / setting.factor,
             ahead = min(horizon, setting.ahead);
  const Exprs x = terms.confined(terms.x), slope = terms.drift(x, t);
  const std::vector<Gradient> noise = terms.diffusion(x, t), jacobian = terms.jacobian(terms.x, t);
  const Exprs rates = rates_of(jacobian, graph);
  Exprs scales, floors, radii, travel = ahead * slope, damping(dim, graph.constant(1));
  for (Index i = 0; i < dim; ++i) {
    scales.push_back(setting.spreads[i] + kShareOfDistance * abs(x[i] - setting.centres[i]));
    floors.push_back((setting.factor * setting.factor) * scales[i]);
    Expr variance = zero;
    for (const Partial& entry : noise[i]) variance += entry.value * entry.value;
    // Noise that moves a state by less than its floor is left out, or paths would stall at poles and roots.
    radii.push_back(where(floors[i] * floors[i] < variance * h, kReach * sqrt(variance * horizon), zero));
  }

  StepVerdict verdict{zero, {}, Exprs(dim, zero)};
  Expr& excess = verdict.excess;
  Exprs followed = rates, residuals(dim, zero);
  if (is_implicit) {
    const std::optional<SparseLu> factors = SparseLu::of(jacobian, 2.0 / horizon);
    if (!factors) throw TooDense();
    const Exprs unsafe = unsafe_rates(terms, jacobian, noise, rates);
    const Exprs probe = factors->solve((2.0 / horizon) * radii);
    travel = (ahead / horizon) * factors->solve(2.0 * slope);
    for (const double side : {-1, 1}) {
      const Exprs move = travel + side * probe;
      const Exprs rest =
          factors->solve(terms.drift(terms.confined(x + move), t + ahead) - slope - times(jacobian, move));
      for (Index i = 0; i < dim; ++i) residuals[i] = worse(residuals[i], 2.0 * abs(rest[i]));
    }
    for (Index i = 0; i < dim; ++i) {
      // Steps that grow with the age remove a fast state's transient, and build up its variance.
      followed[i] = max(min(rates[i], 1.0 / setting.age), unsafe[i]);
      damping[i] = 1.0 / (0.5 * h * rates[i] + 1.0);
      radii[i] = max(abs(probe[i]), radii[i] / sqrt(0.5 * horizon * rates[i] + 1.0));
      verdict.is_fast[i] = graph.constant(1) < h * rates[i];
    }
  }

  Enclosure enclosure(graph, kRuleWidth);
  enclosure.move(t, {t, t + ahead});
  for (Index i = 0; i < dim; ++i) {
    const Expr end = x[i] + travel[i];
    if (!std::isfinite(terms.system.lower[i]) && !std::isfinite(terms.system.upper[i])) {
      enclosure.move(terms.x[i], {x[i], end}, radii[i]);
      continue;
    }
    const Expr low = terms.confined(min(x[i], end) - radii[i], i), high = terms.confined(max(x[i], end) + radii[i], i);
    enclosure.move(terms.x[i], {0.5 * (low + high), 0.5 * (low + high)}, 0.5 * (high - low));
  }
  const std::vector<Range> drift = enclosure(terms.drift(terms.x, t));
  const SparseEntries entries(terms.diffusion(terms.x, t));
  const std::vector<Range> diffusion = enclosure(entries.values);
  Exprs noise_swings(dim, zero), noise_doubts(dim, zero), noise_sizes(dim, zero), moves;
  for (std::size_t k = 0; k < diffusion.size(); ++k) {
    const Index i = entries.places[k].first;
    noise_swings[i] += diffusion[k].span() - diffusion[k].doubt;
    noise_doubts[i] += diffusion[k].doubt;
    noise_sizes[i] += diffusion[k].size() * diffusion[k].size();
  }
  Expr moved = zero;
  for (Index i = 0; i < dim; ++i) {
    const Expr unseen = damping[i] * (h * drift[i].doubt + sqrt(h) * noise_doubts[i]);
    const Expr swing = (is_implicit ? residuals[i] : horizon * (drift[i].span() - drift[i].doubt)) +
                       damping[i] * sqrt(horizon) * noise_swings[i];
    // A state that has shown no spread yet has nothing to measure a swing by.
    excess = worse(excess, where(setting.spreads[i], swing / (kMostSwing * scales[i]), zero));
    excess = worse(worse(excess, unseen / floors[i]), horizon * followed[i]);
    moves.push_back(is_implicit ? abs(travel[i]) + radii[i] : h * drift[i].size() + sqrt(h * noise_sizes[i]));
    moved = worse(moved, moves[i] / floors[i]);
    const Expr bound = is_implicit ? scales[i] : 4.0 * h * drift[i].span() + floors[i];
    verdict.leash.push_back(where(bound < graph.constant(kInfinity), bound, scales[i]));
  }
  if (stop) excess = worse(excess, min(bend_of_stop(terms, *stop, enclosure, join({moves, {h}})), 4.0 * moved));
  return verdict;
}

Expr crosses_pole(Terms& terms, const Exprs& next) {
  // Closer to a pole than the start by a hundredth of the way, a term is at least this much larger. At 0 / 0 it is not.
  constexpr double kNearly = 0.99, kLeastGrowth = 8;
  Graph& graph = terms.graph;
  const Exprs first = terms.confined(terms.x), last = terms.confined(next);
  Expr crosses = graph.zero();
  const auto watch = [&](Expr term, Expr divisor) {
    std::vector<Expr> factors{divisor};
    for (std::set<NodeId> seen; !factors.empty();) {
      const Expr factor = factors.back();
      factors.pop_back();
      const auto [op, in] = graph.nodes[factor.id];
      if (!seen.insert(factor.id).second || op == Op::constant) continue;
      if (op == Op::multiply || op == Op::negative || op == Op::absolute || op == Op::power || op == Op::sqrt) {
        factors.insert(factors.end(), {graph.at(in[0]), graph.at(op == Op::multiply ? in[1] : 0)});
        continue;
      }
      const Expr a = terms.at({factor}, [&](Index j) { return first[j]; }, terms.t)[0];
      const Expr b = terms.at({factor}, [&](Index j) { return last[j]; }, terms.t)[0];
      if (a.id == b.id) continue;
      const Expr share = kNearly * a / (a - b),
                 before = terms.at({term}, [&](Index j) { return first[j]; }, terms.t)[0];
      const Expr near = terms.at({term}, [&](Index j) { return first[j] + share * (last[j] - first[j]); }, terms.t)[0];
      crosses += (a * b < graph.zero()) * (kLeastGrowth * abs(before) < abs(near));
    }
  };
  // Only terms that reach the drift through arithmetic are unbounded in it: tanh(1 / x) has no pole.
  std::set<NodeId> seen;
  for (Exprs open = terms.call(terms.system.drift, terms.x, terms.t); !open.empty();) {
    const Expr term = open.back();
    open.pop_back();
    const auto [op, in] = graph.nodes[term.id];
    if (!seen.insert(term.id).second) continue;
    if (op == Op::divide || op == Op::power) watch(term, graph.at(in[op == Op::divide]));
    if (op == Op::tan) watch(term, apply(Op::cos, graph.at(in[0])));
    if (op == Op::add || op == Op::subtract || op == Op::multiply) open.push_back(graph.at(in[1]));
    if (op <= Op::absolute || op == Op::power) open.push_back(graph.at(in[0]));
    if (op == Op::where) open.insert(open.end(), {graph.at(in[1]), graph.at(in[2])});
  }
  return crosses;
}

}  // namespace driftwell
