#include "paths/implicit_rule.hpp"

#include "paths/passage.hpp"
#include "stepping/sparse_lu.hpp"
#include "tape/enclosure.hpp"

namespace driftwell {
namespace {

/// How many states in a row a wiggle is followed through.
constexpr int kDeepestWiggle = 4;
/// A step flips a fast state, so noise alone moves it by this many deviations only very rarely.
constexpr double kWidestFlip = 10;

Exprs relaxation_rates(const std::vector<Gradient>& jacobian, Graph& graph) {
  Exprs rates(jacobian.size(), graph.zero());
  for (Index i = 0; i < std::ssize(jacobian); ++i) {
    for (const auto& [j, slope] : jacobian[i]) {
      if (j == i) rates[i] = abs(slope);
    }
  }
  return rates;
}

/// Of each state alone, under its own noise.
Exprs stationary_variances(Terms& terms, const Exprs& state, Expr time, const Exprs& relaxations) {
  Exprs variances = noise_variances(terms, state, time);
  for (std::size_t i = 0; i < variances.size(); ++i) variances[i] = guarded_product(variances[i], 0.5 / relaxations[i]);
  return variances;
}

/// Adds the wiggle that each state takes from those that drive it.
Exprs passed_on(Exprs wiggles, const std::vector<Gradient>& jacobian, const Exprs& rates) {
  for (int depth = 0; depth < std::min<int>(kDeepestWiggle, wiggles.size()); ++depth) {
    const Exprs before = wiggles;
    for (Index i = 0; i < std::ssize(wiggles); ++i) {
      for (const auto& [j, slope] : jacobian[i]) {
        if (j != i && !before[j].is_zero())
          wiggles[i] = worse(wiggles[i], abs(slope) * before[j] / max(rates[i], rates[j]));
      }
    }
  }
  return wiggles;
}

/// The force on each state that the wiggles give through the drift's curvature, and through the noise if it lasts for
/// `memory`.
Exprs rectified(Terms& terms, const Exprs& wiggles, Expr memory) {
  Enclosure enclosure(terms.graph, kInfinity);
  const Exprs x = terms.confined(terms.x);
  for (std::size_t i = 0; i < x.size(); ++i) enclosure.move(terms.x[i], {x[i]}, wiggles[i]);
  Exprs forces(x.size(), terms.graph.zero());
  const SparseEntries slopes(sparse_jacobian(terms.drift(terms.x, terms.t), terms.x));
  const SparseEntries noise(terms.diffusion(terms.x, terms.t));
  const std::vector<Range> bends = enclosure(slopes.values), swings = enclosure(noise.values);
  for (std::size_t k = 0; k < bends.size(); ++k)
    forces[slopes.places[k].first] += guarded_product(wiggles[slopes.places[k].second], 0.5 * bends[k].span());
  for (std::size_t k = 0; k < swings.size(); ++k) forces[noise.places[k].first] += swings[k].span() / sqrt(memory);
  return forces;
}

}  // namespace

Reach implicit_reach(Terms& terms, const StepSetting& setting, const Reach& plain, const Exprs& scales) {
  Graph& graph = terms.graph;
  const Index dim = terms.system.dim();
  const Expr zero = graph.zero(), one = graph.constant(1), t = terms.t, h = setting.h, horizon = setting.horizon();
  const Expr ahead = min(horizon, setting.ahead), shift = 2.0 / horizon, fineness = setting.factor * setting.factor;
  const Exprs x = terms.confined(terms.x), slope = terms.drift(x, t);
  const std::vector<Gradient> jacobian = terms.jacobian(terms.x, t);
  const std::optional<SparseLu> factors = SparseLu::of(jacobian, shift);
  if (!factors) throw TooDense();
  const auto slow_part = [&](const Exprs& move) { return factors->solve(shift * move); };
  const auto fast_part = [&](const Exprs& move) { return move - slow_part(move); };

  const Exprs whole_travel = factors->solve(2.0 * slope), probe = slow_part(plain.radii);
  Reach reach{(ahead / horizon) * whole_travel, {}, {}, {}, zero};
  const Exprs rates = rates_of(jacobian, graph), relaxations = relaxation_rates(jacobian, graph);
  const Exprs far = terms.confined(x + reach.travel + probe);
  const Exprs later_relaxations = relaxation_rates(terms.jacobian(far, t + ahead), graph);
  const Exprs variances = stationary_variances(terms, x, t, relaxations);
  const Exprs later_variances = stationary_variances(terms, far, t + ahead, later_relaxations);
  Expr fastest = zero;
  for (Index i = 0; i < dim; ++i) {
    const Expr relaxation = max(relaxations[i], later_relaxations[i]);
    const Expr squeeze = guarded_product(variances[i], abs(later_relaxations[i] - relaxations[i]) * (2.0 / relaxation));
    const Expr lag = (abs(later_variances[i] - variances[i]) + squeeze) * (0.25 * h * h * relaxation / ahead);
    reach.excess = worse(reach.excess, min(lag / (fineness * scales[i] * scales[i]), horizon * relaxation));
    // Steps that grow with the age build up a fast state's variance.
    reach.excess = worse(reach.excess, horizon * min(rates[i], 1.0 / setting.age));
    reach.wiggles.push_back(where(one < horizon * relaxations[i], sqrt(variances[i]), zero));
    reach.damping.push_back(1.0 / (0.5 * h * relaxations[i] + 1.0));
    reach.radii.push_back(max(abs(probe[i]), plain.radii[i] / sqrt(0.5 * horizon * relaxations[i] + 1.0)));
    fastest = worse(fastest, rates[i]);
  }
  reach.wiggles = passed_on(reach.wiggles, jacobian, rates);

  const Expr memory = min(setting.age + horizon, horizon * horizon * fastest);
  const Exprs harms = (memory / horizon) * factors->solve(2.0 * rectified(terms, reach.wiggles, memory));
  const Exprs ringing = fast_part(fast_part(whole_travel));
  Expr harm = zero;
  for (Index i = 0; i < dim; ++i) {
    harm = worse(harm, abs(harms[i]) / (fineness * scales[i]));
    harm = worse(harm, abs(ringing[i]) / (setting.factor * scales[i] + kWidestFlip * reach.wiggles[i]));
  }
  // A step that follows every rate does no such harm.
  reach.excess = worse(reach.excess, min(harm, horizon * fastest));
  for (const double side : {-1, 1}) {
    const Exprs move = reach.travel + side * probe;
    const Exprs rest = factors->solve(terms.drift(terms.confined(x + move), t + ahead) - slope - times(jacobian, move));
    for (Index i = 0; i < dim; ++i)
      reach.excess = worse(reach.excess, swing_excess(setting, scales, i, 2.0 * abs(rest[i])));
  }
  return reach;
}

Expr wiggle_at_stop(Terms& terms, const Function& stop, const StepSetting& setting, const Exprs& wiggles) {
  const Expr level = terms.call(stop, terms.x, terms.t)[0], zero = terms.graph.zero();
  const Exprs variances = noise_variances(terms, terms.confined(terms.x), terms.t);
  Expr reach = zero, fastest = zero;
  for (const Expr rate : rates_of(terms.jacobian(terms.x, terms.t), terms.graph)) fastest = worse(fastest, rate);
  // The bridge knows nothing of the pull that holds a fast state back.
  const Gradient slopes = sparse_jacobian({level}, terms.x)[0];
  for (const auto& [i, slope] : slopes)
    reach +=
        where(wiggles[i],
              abs(slope) * (kWidestFlip * wiggles[i] + sqrt(2 * Passage::kRemote * setting.h * variances[i])), zero);
  return where(reach, min(reach * reach / (level * level), setting.horizon() * fastest), zero);
}

}  // namespace driftwell
