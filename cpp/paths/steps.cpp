#include "paths/steps.hpp"

#include "core/random.hpp"
#include "tape/machine.hpp"

namespace driftwell {
namespace {

/// What becomes of a step past a bound depends on the bound. Noise that is alive there reflects. Where it vanishes and
/// the drift points back in, the overshoot is kept as a debt for the drift to repay, since dropping it would add mass
/// to a square-root diffusion at every touch. Otherwise the path sticks.
Exprs settle_at_bounds(Terms& terms, const Exprs& next, Expr time) {
  const Exprs inside = terms.confined(next), mirrored = terms.confined(inside + (inside - next));
  const Exprs drift = terms.drift(inside, time);
  const std::vector<Gradient> rows = terms.diffusion(inside, time);
  Exprs settled = next;
  for (std::size_t i = 0; i < next.size(); ++i) {
    if (inside[i].id == next[i].id) continue;
    Expr noisy = terms.graph.zero();
    for (const Partial& entry : rows[i]) noisy += abs(entry.value);
    const Expr owed = rows[i].empty() ? noisy : terms.graph.zero() < drift[i] * (inside[i] - next[i]);
    settled[i] = where(noisy, mirrored[i], where(owed, next[i], inside[i]));
  }
  return settled;
}

/// For each normal, -1 if its noise was reflected at a bound in that step, and otherwise 1.
Exprs reflections(Terms& terms, Method method, const Exprs& x, Expr t, Expr h, const Exprs& normals) {
  Exprs signs(normals.size(), terms.graph.constant(1));
  if (!terms.system.is_bounded()) return signs;
  const Exprs next = free_step(terms, method, x, t, h, normals), inside = terms.confined(next);
  const std::vector<Gradient> rows = terms.diffusion(inside, t + h);
  for (std::size_t i = 0; i < next.size(); ++i) {
    if (rows[i].size() != 1 || inside[i].id == next[i].id) continue;
    const Expr sign =
        where((inside[i] - next[i]) * rows[i][0].value, terms.graph.constant(-1), terms.graph.constant(1));
    for (Index k = rows[i][0].column; k < std::ssize(signs); k += terms.noises()) signs[k] = sign;
  }
  return signs;
}

}  // namespace

bool noises_commute(Terms& terms, const ModelPoint& near) {
  constexpr int kTrials = 4;
  // Any value will do for a signal, but zero or one, at which terms may cancel.
  constexpr double kSignal = 0.7;
  const Exprs v = terms.graph.variables(terms.noises()), w = terms.graph.variables(terms.noises());
  const Exprs first = terms.noise(terms.x, terms.t, v), second = terms.noise(terms.x, terms.t, w);
  const Exprs both =
      join({directional_derivative(first, terms.x, second), directional_derivative(second, terms.x, first)});
  Machine machine(Tape(terms.function(both, {.draws = join({v, w})})), 1);
  machine.load(near.params);
  machine.set(Arg::time, near.time);
  machine.set(Arg::inputs, near.inputs);
  machine.set(Arg::swept, near.swept);
  std::fill_n(machine.argument(Arg::signals), machine.count(Arg::signals), kSignal);
  const Index dim = terms.system.dim();
  for (int trial = 0; trial < kTrials; ++trial) {
    const auto draw = [&](Index k) { return uniform({0, Purpose::pilot}, trial, k); };
    for (Index i = 0; i < dim; ++i) {
      const double centre = near.state[i], size = centre == 0 ? 1 : std::abs(centre);
      const double low = std::max(terms.system.lower[i], centre - size);
      *machine.argument(Arg::state, i) = low + draw(i) * (std::min(terms.system.upper[i], centre + size) - low);
    }
    for (Index k = 0; k < machine.count(Arg::draws); ++k) *machine.argument(Arg::draws, k) = draw(dim + k);
    machine.run();
    const double* const values = machine.result(0);
    for (Index i = 0; i < dim; ++i) {
      if (std::abs(values[i] - values[dim + i]) > 1e-6 * (std::abs(values[i]) + std::abs(values[dim + i])))
        return false;
    }
  }
  return true;
}

NoiseStructure noise_structure(Terms& terms) {
  if (terms.is_additive()) return NoiseStructure::additive;
  return terms.noises() == 1 || is_diagonal(terms) ? NoiseStructure::separate : NoiseStructure::general;
}

Exprs joined_normals(Terms& terms, Method method, const Exprs& x, Expr h, const Exprs& early, Exprs late) {
  const Exprs signs = reflections(terms, method, x, terms.t, 0.5 * h, std::sqrt(0.5) * early);
  for (std::size_t k = 0; k < late.size(); ++k) late[k] = signs[k] * late[k];
  Exprs whole = std::sqrt(0.5) * (early + late);
  for (Index k = terms.noises(); k < std::ssize(whole); ++k) {
    whole[k] = 0.5 * whole[k] + std::sqrt(0.375) * (early[k - terms.noises()] - late[k - terms.noises()]);
  }
  return whole;
}

Exprs free_step(Terms& terms, Method method, const Exprs& x, Expr t, Expr h, const Exprs& normals) {
  return method.build({terms, x, t, h, normals, method.tableau});
}

Exprs step(Terms& terms, Method method, const Exprs& x, Expr t, Expr h, const Exprs& normals) {
  const Exprs next = free_step(terms, method, x, t, h, normals);
  if (!terms.system.is_bounded()) return next;
  return normals.empty() ? terms.confined(next) : settle_at_bounds(terms, next, t + h);
}

Function step_function(Terms& terms, Method method) {
  const Exprs normals = terms.graph.variables(normals_per_step(terms, method));
  const Expr h = terms.graph.variable();
  return terms.function(step(terms, method, terms.x, terms.t, h, normals), {.step = {h}, .draws = normals});
}

}  // namespace driftwell
