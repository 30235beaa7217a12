#include "paths/step_rule.hpp"

#include <set>

#include "paths/implicit_rule.hpp"
#include "stepping/sparse_lu.hpp"
#include "tape/enclosure.hpp"

namespace driftwell {
namespace {

/// Narrower than for steps that have an error estimate of their own.
constexpr double kRuleWidth = 4;
/// The radius of the box, in deviations of the noise over the horizon. At 1.5, one path in a hundred leapt a barrier.
constexpr double kReach = 2.25;
constexpr double kMostSwing = 6;
/// What the noise's doubt may be, over the drift's, as it has mean zero. It leaves a bias of half the tolerance in
/// Heston's model.
constexpr double kRoughNoise = 10;
/// Far from the ensemble's centre, a path's errors count against this share of its distance.
constexpr double kShareOfDistance = 0.1;

/// The part of a value's doubt that its values at the box's corners do not show.
Expr hidden_part(Enclosure& enclosure, Expr value, const Range& range) {
  if (range.doubt.is_zero()) return range.doubt;
  const auto [first, last] = enclosure.ends(value);
  const Expr rest = range.span() - abs(last - first);
  return where(rest < range.doubt, abs(rest), range.doubt);
}

/// Encloses the box within the bounds. Returns whether noise may take the path to one of them.
Expr enclose_box(Terms& terms, Enclosure& enclosure, const Reach& reach) {
  Expr meets_wall = terms.graph.zero();
  for (Index i = 0; i < terms.system.dim(); ++i) {
    // A state that is kept past its bound stays there, for the model, until the drift has brought it back.
    const Expr start = terms.x[i], end = start + reach.travel[i], radius = reach.radii[i];
    if (!std::isfinite(terms.system.lower[i]) && !std::isfinite(terms.system.upper[i])) {
      enclosure.move(start, {start, end}, radius);
      continue;
    }
    const Expr least = min(start, end) - radius, most = max(start, end) + radius;
    const Expr low = terms.confined(least, i), high = terms.confined(most, i);
    enclosure.move(start, {0.5 * (low + high), 0.5 * (low + high)}, 0.5 * (high - low));
    meets_wall += guarded_product(radius, (least < low) + (high < most));
  }
  return meets_wall;
}

/// Whether each state's drift is nonlinear in that state, as it is at a barrier.
std::vector<bool> may_bar(Terms& terms, const Exprs& drift) {
  const SparseEntries slopes(sparse_jacobian(drift, terms.x));
  std::vector<bool> found(drift.size());
  const std::vector<Dependence> kinds = dependence_of_each(drift, terms.x),
                                bends = dependence_of_each(slopes.values, terms.x);
  for (std::size_t i = 0; i < drift.size(); ++i) found[i] = kinds[i] == Dependence::general;
  for (std::size_t k = 0; k < bends.size(); ++k) {
    const auto [i, j] = slopes.places[k];
    if (i == j && bends[k] != Dependence::none) found[i] = true;
  }
  return found;
}

/// How far the stop's gradient varies over the box, beside its size.
Expr bend_of_stop(Terms& terms, const Function& stop, Enclosure& enclosure, const Exprs& moves, Expr meets_wall) {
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
  const Expr too_bent = terms.graph.constant(2), excess = where(bend < change, 2.0 * bend / change, too_bent);
  return where(is_near, where(meets_wall, too_bent, where(zero < bend, excess, zero)), zero);
}

}  // namespace

Exprs noise_variances(Terms& terms, const Exprs& state, Expr time) {
  Exprs variances;
  for (const Gradient& row : terms.diffusion(state, time)) {
    Expr& variance = variances.emplace_back(terms.graph.zero());
    for (const Partial& entry : row) variance += entry.value * entry.value;
  }
  return variances;
}

// A state that has shown no spread yet has nothing to measure a swing by.
Expr swing_excess(const StepSetting& setting, const Exprs& scales, Index i, Expr swing) {
  return where(setting.spreads[i], swing / (kMostSwing * scales[i]), swing.graph->zero());
}

bool can_be_judged(const System& system) {
  constexpr Index kMostProductEntries = 20'000;
  Index entries = 0;
  for (const Call& call : system.drift.calls)
    entries += call.routine->results() * (std::ssize(call.arguments) - call.routine->bound_arguments());
  const bool is_opaque = system.drift.is_opaque() || system.noise.is_opaque();
  return system.count(Arg::signals) == 0 && !is_opaque && entries <= kMostProductEntries;
}

StepVerdict judge_step(Terms& terms, const std::optional<Function>& stop, const StepSetting& setting,
                       bool is_implicit) {
  Graph& graph = terms.graph;
  const Index dim = terms.system.dim();
  const Expr zero = graph.zero(), t = terms.t, h = setting.h, horizon = setting.horizon(), factor = setting.factor;
  const Expr ahead = min(horizon, setting.ahead), infinity = graph.constant(kInfinity);
  const Exprs x = terms.confined(terms.x), slope = terms.drift(x, t), variances = noise_variances(terms, x, t);
  Exprs scales;
  Reach reach{ahead * slope, {}, Exprs(dim, graph.constant(1)), Exprs(dim, zero), zero};
  for (Index i = 0; i < dim; ++i) {
    // A fast state would linger where its implicit steps were longer, so they must not hang on it.
    scales.push_back(setting.spreads[i] + (is_implicit ? zero : kShareOfDistance * abs(x[i] - setting.centres[i])));
    reach.radii.push_back(kReach * sqrt(variances[i] * horizon));
  }
  if (is_implicit) reach = implicit_reach(terms, setting, reach, scales);

  Enclosure enclosure(graph, kRuleWidth);
  enclosure.move(t, {t, t + ahead});
  const Expr meets_wall = enclose_box(terms, enclosure, reach);
  // The term that Stratonovich's calculus adds is 0 / 0 at a root, and G is then enclosed in its place.
  const Exprs written = has_steep_noise(terms) ? terms.call(terms.system.drift, terms.x, t) : terms.drift(terms.x, t);
  const std::vector<Range> drift = enclosure(written);
  const Exprs rates = terms.at(rates_of(sparse_jacobian(written, terms.x), graph), [&](Index j) { return x[j]; }, t);
  const std::vector<bool> is_barred = may_bar(terms, written);
  const SparseEntries entries(terms.diffusion(terms.x, t));
  const std::vector<Range> diffusion = enclosure(entries.values);
  Exprs noise_swings(dim, zero), hidden_noise(dim, zero), noise_sizes(dim, zero), moves;
  for (std::size_t k = 0; k < diffusion.size(); ++k) {
    const Index i = entries.places[k].first;
    noise_swings[i] += diffusion[k].span() - diffusion[k].doubt;
    hidden_noise[i] += hidden_part(enclosure, entries.values[k], diffusion[k]) + 1 / kRoughNoise * diffusion[k].doubt;
    noise_sizes[i] += diffusion[k].size() * diffusion[k].size();
  }

  StepVerdict verdict{reach.excess, zero, {}, reach.wiggles};
  auto& [excess, hidden, leash, wiggles] = verdict;
  Expr moved = zero, has_pole = zero;
  for (Index i = 0; i < dim; ++i) {
    const Expr floor = (factor * factor) * scales[i], damping = reach.damping[i], doubt = drift[i].doubt;
    const Expr unseen = hidden_part(enclosure, written[i], drift[i]), resolved = drift[i].span() - doubt;
    const Expr swing = (is_implicit ? zero : horizon * resolved) + damping * sqrt(horizon) * noise_swings[i];
    excess = worse(worse(excess, swing_excess(setting, scales, i, swing)), damping * h * doubt / floor);
    // A slope that is in doubt may be as steep as it likes, as a root's is at zero.
    if (!is_implicit)
      excess = worse(excess, where(doubt.is_zero() ? zero : resolved < doubt, zero, horizon * rates[i]));
    hidden = worse(hidden, damping * (h * unseen + sqrt(h) * hidden_noise[i]) / floor);
    if (is_barred[i] && !unseen.is_zero()) {
      const Expr hop = h * unseen * unseen / (4.0 * factor * factor * noise_sizes[i]);
      hidden = worse(hidden, where(noise_sizes[i] * (floor < infinity), damping * hop, zero));
    }
    if (!doubt.is_zero()) has_pole += 1.0 - (doubt < infinity);
    moves.push_back(damping * (h * abs(slope[i]) + sqrt(h * variances[i])));
    moved = worse(moved, moves[i] / floor);
    const Expr bound = 4.0 * h * max(drift[i].size(), abs(slope[i])) + (is_implicit ? scales[i] : floor);
    leash.push_back(where(bound < infinity, bound, 2.0 * h * abs(slope[i]) + floor));
  }
  for (Expr* part : {&excess, &hidden}) *part = where(has_pole, min(*part, moved), *part);
  if (stop)
    hidden = worse(hidden, min(bend_of_stop(terms, *stop, enclosure, join({moves, {h}}), meets_wall), 4.0 * moved));
  if (stop && is_implicit) excess = worse(excess, wiggle_at_stop(terms, *stop, setting, wiggles));
  excess = worse(excess, hidden);
  return verdict;
}

Expr crosses_pole(Terms& terms, const Exprs& next) {
  // Closer to a pole than the start by a hundredth of the way, a term is at least this much larger. At 0 / 0 it is not.
  constexpr double kNearly = 0.99, kLeastGrowth = 8;
  Graph& graph = terms.graph;
  const Exprs first = terms.confined(terms.x), last = terms.confined(next);
  Expr crosses = graph.zero();
  Enclosure anywhere = enclosure_of_bounds(terms);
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
      if (a.id == b.id || anywhere({factor})[0].low.constant() >= 0.0) continue;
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

Exprs lost_at_poles(Terms& terms, Exprs next) {
  const Expr crosses = crosses_pole(terms, next);
  next[0] = where(crosses, terms.graph.constant(kNaN), next[0]);
  return next;
}

}  // namespace driftwell
