#include "filters/checked_steps.hpp"

#include "paths/field.hpp"
#include "paths/step_rule.hpp"
#include "stepping/sparse_lu.hpp"
#include "stepping/symbolic.hpp"

namespace driftwell {
namespace {

constexpr double kRuleFactor = 0.2;
/// A state is fast if it relaxes within this share of the interval. Whole and half implicit steps then differ in it by
/// up to that many of its deviations, which does no harm.
constexpr double kFastShare = 0.02, kFlipsApart = 10;

Exprs with_slopes(Terms& terms, Expr h, const Exprs& next, const Exprs& rough) {
  if (!is_watched(terms.system)) return join({next, rough});
  return join({next, rough, h * terms.drift(terms.confined(terms.x), terms.t), h * terms.drift(next, terms.t + h)});
}

/// Dormand and Prince's pair takes seven slopes where whole and half steps take eleven, but it can miss a kink.
Function embedded_step(Terms& terms) {
  const Expr h = terms.graph.variable();
  const SymbolicStep step(kTableaus[kDormandPrince], terms.x, terms.t, h, h,
                          [&](const Exprs& state, Expr time) { return terms.drift(state, time); });
  // Tripled, its estimate leaves about the margin that halving does.
  const Exprs next = step.result();
  return terms.function(with_slopes(terms, h, next, next + 3.0 * step.error()), {.step = {h}});
}

Function halved_step(Terms& terms, Method method) {
  Graph& graph = terms.graph;
  const Index dim = terms.system.dim(), normals = normals_per_step(terms, method);
  const Exprs early = graph.variables(normals), late = graph.variables(normals);
  const Expr t = terms.t, h = graph.variable(), half = 0.5 * h;
  const Exprs middle = step(terms, method, terms.x, t, half, std::sqrt(0.5) * early);
  Exprs halves = step(terms, method, middle, t + half, half, std::sqrt(0.5) * late);
  const Exprs whole = step(terms, method, terms.x, t, h, joined_normals(terms, method, terms.x, h, early, late));
  Arguments more{.step = {h}, .draws = join({early, late})};
  if (normals == 0) return terms.function(with_slopes(terms, h, halves, whole), more);
  // The whole step is kept, as it is by the points that follow these, so that its instability shows.
  if (!method.is_implicit && !(terms.system.may_hide() && can_be_judged(terms.system)))
    return terms.function(join({whole, halves}), more);

  const Exprs& data = more.data = graph.variables(2 + 2 * dim);
  StepSetting setting{h, data[0], data[1], graph.constant(kRuleFactor), slice(data, 2, dim), slice(data, 2 + dim, dim)};
  const StepVerdict verdict = judge_step(terms, std::nullopt, setting, method.is_implicit);
  if (!method.is_implicit) return terms.function(join({whole, halves, {verdict.hidden, verdict.hidden}}), more);
  setting.h = max(h, kRuleFactor * kFastShare * (setting.ahead + setting.age));
  const Exprs wiggles = judge_step(terms, std::nullopt, setting, true).wiggles;
  for (Index i = 0; i < dim; ++i)
    halves[i] = halves[i] - min(max(halves[i] - whole[i], -kFlipsApart * wiggles[i]), kFlipsApart * wiggles[i]);
  return terms.function(join({whole, halves, {verdict.excess, verdict.hidden}}), more);
}

}  // namespace

bool is_watched(const System& system) {
  return !system.noise.uses(Arg::draws) && system.may_hide() && !system.drift.is_opaque();
}

Function checked_step(const System& system, std::optional<Method> method) {
  Terms terms(system);
  if (!method && !system.is_bounded() &&
      dependence(terms.drift(terms.x, terms.t), join({terms.x, {terms.t}})) <= Dependence::smooth)
    return embedded_step(terms);
  return halved_step(terms, method.value_or(method_named("rk4")));
}

std::optional<Function> checked_implicit_step(const System& system) {
  if (!can_be_judged(system)) return {};
  Terms terms(system);
  if (terms.noises() > 0) {
    try {
      return halved_step(terms, method_named("implicit_ri6"));
    } catch (const TooDense&) {
      return {};
    }
  }
  const std::optional<Function> rosenbrock = implicit_function(system);
  if (!rosenbrock) return {};
  const Index dim = system.dim();
  const Arguments more{.step = terms.graph.variables(1)};
  const Exprs results = terms.call(*rosenbrock, terms.x, terms.t, more), next = terms.confined(slice(results, 0, dim));
  return terms.function(join({next, next + slice(results, dim, dim), slice(results, 2 * dim, 2 * dim)}), more);
}

}  // namespace driftwell
