#include "filters/mixture/extension.hpp"

#include <numeric>

namespace driftwell::mixture {
namespace {

/// With more nonlinear states than this, a bend costs too much.
constexpr Index kMostBent = 20;
/// A mirrored drift that points into a wall jumps there, and points would chatter on it. So it fades within this share
/// of the length variance / drift, which moves a belief by about a hundredth of its deviation.
constexpr double kLayer = 0.03;

/// Whether any slope, the noise or the likelihood changes with each state.
std::vector<bool> nonlinear_states(const System& model) {
  Terms terms(model);
  const auto call = [&](const Function& function) {
    return terms.call(function, terms.x, terms.t,
                      {.draws = terms.graph.variables(function.count(Arg::draws)),
                       .data = terms.graph.variables(function.count(Arg::data))});
  };
  Exprs mapped = join({call(model.drift), call(model.observe)});
  if (model.jumps.step) mapped = join({mapped, call(*model.jumps.step)});
  for (const Event& event : model.jumps.events) mapped = join({mapped, call(event.reset)});
  std::vector<bool> found(model.dim());
  const SparseEntries slopes(sparse_jacobian(mapped, terms.x));
  Exprs varying = join({slopes.values, call(model.noise)});
  if (model.log_likelihood) varying = join({varying, call(*model.log_likelihood)});
  // A jump has no slope.
  const std::vector<Dependence> kinds = dependence_of_each(mapped, terms.x);
  for (std::size_t k = 0; k < mapped.size(); ++k) {
    if (kinds[k] == Dependence::general) varying.push_back(mapped[k]);
  }
  const std::vector<NodeId> needed = terms.graph.needed_by(varying);
  for (Index k = 0; k < model.dim(); ++k)
    found[k] = std::ranges::binary_search(needed, terms.x[k].id) || std::isfinite(model.lower[k]) ||
               std::isfinite(model.upper[k]);
  return found;
}

/// A state as mirrored into its bounds, and the sign of its slope there.
struct Fold {
  Expr state, sign;
  /// What to add to its drift.
  Expr softening;
};

Fold fold(Terms& terms, Exprs state, Index k) {
  Graph& graph = terms.graph;
  const double lower = terms.system.lower[k], upper = terms.system.upper[k];
  const Expr zero = graph.zero();
  Expr x = state[k], sign = graph.constant(1), softening = zero;
  if (!std::isfinite(lower) && !std::isfinite(upper)) return {x, sign, softening};
  state = terms.confined(state);
  const auto variance_at = [&](double bound) {
    Expr variance = zero;
    if (!std::isfinite(bound) || terms.system.jumps.step) return variance;
    state[k] = graph.constant(bound);
    const std::vector<Gradient> rows = terms.diffusion(state, terms.t);
    for (const Partial& entry : rows[k]) variance += entry.value * entry.value;
    return variance;
  };
  const std::array variances{variance_at(lower), variance_at(upper)};
  const Expr below = zero < variances[0], above = zero < variances[1];
  if (!below.is_zero() && !above.is_zero())
    x = where(below * above, apply(Op::remainder, x - lower, graph.constant(2 * (upper - lower))) + lower, x);
  const auto mirror = [&](Expr is_past, double bound) {
    if (is_past.is_zero()) return;
    sign = where(is_past, -sign, sign);
    x = where(is_past, 2 * bound - x, x);
  };
  mirror(below * (x < graph.constant(lower)), lower);
  mirror(above * (graph.constant(upper) < x), upper);
  for (const int side : {0, 1}) {
    if (variances[side].is_zero()) continue;
    const double bound = side ? upper : lower, outward = side ? 1 : -1;
    state[k] = graph.constant(bound);
    const Expr push = max(outward * terms.drift(state, terms.t)[k], zero);
    const Expr depth = push * abs(x - bound) / (kLayer * variances[side]);
    softening -= where(side ? above : below, outward * push * max(1.0 - depth, zero), zero);
  }
  return {x, sign, softening};
}

}  // namespace

Extension::Extension(const System& model) : system(model), order(model.dim()), bent(model.dim()) {
  const Index dim = model.dim();
  std::iota(order.begin(), order.end(), 0);
  if (dim > kAllBent) {
    const std::vector<bool> is_nonlinear = nonlinear_states(model);
    bent = std::ranges::stable_partition(order, [&](Index k) { return is_nonlinear[k]; }).begin() - order.begin();
    if (bent > kMostBent) bent = 0;
  }
  Terms terms(model);
  Graph& graph = terms.graph;
  Exprs own(dim), mirrored(dim), signs(dim), softenings(dim);
  for (Index k = 0; k < dim; ++k) own[order[k]] = terms.x[k];
  for (Index k = 0; k < dim; ++k) {
    const Fold found = fold(terms, own, k);
    std::tie(mirrored[k], signs[k], softenings[k]) = std::tie(found.state, found.sign, found.softening);
  }
  const Exprs inside = terms.confined(mirrored);
  folded = terms.function(inside);

  enum Results { outputs, states, changes };
  const auto arranged = [&](const Exprs& values, Results kind) {
    if (kind == outputs) return values;
    Exprs results;
    for (const Index k : order) results.push_back(kind == changes ? signs[k] * values[k] : values[k]);
    return results;
  };
  const auto extend = [&](Function& function, Results kind) {
    const Arguments more{.draws = graph.variables(function.count(Arg::draws)),
                         .data = graph.variables(function.count(Arg::data))};
    function = terms.function(arranged(terms.call(function, inside, terms.t, more), kind), more);
  };
  Exprs drift = terms.drift(inside, terms.t) + softenings;
  for (Index k = 0; k < dim; ++k) {
    if (std::isfinite(model.lower[k]))
      drift[k] = where(mirrored[k] < graph.constant(model.lower[k]), max(drift[k], graph.zero()), drift[k]);
    if (std::isfinite(model.upper[k]))
      drift[k] = where(graph.constant(model.upper[k]) < mirrored[k], min(drift[k], graph.zero()), drift[k]);
  }
  system.drift = terms.function(arranged(drift, changes));
  system.stratonovich = false;
  extend(system.noise, changes);
  extend(system.observe, outputs);
  extend(system.obs_noise, outputs);
  if (system.log_likelihood) extend(*system.log_likelihood, outputs);
  if (system.jumps.step) extend(*system.jumps.step, states);
  for (Event& event : system.jumps.events) extend(event.reset, states);
  for (Index& total : system.jumps.totals) total = std::ranges::find(order, total) - order.begin();
  system.draw_row.reset();
  system.lower.assign(dim, -kInfinity);
  system.upper.assign(dim, kInfinity);
}

}  // namespace driftwell::mixture
