#include "paths/methods.hpp"

#include <algorithm>

#include "core/errors.hpp"
#include "model/noise_jumps.hpp"
#include "stepping/symbolic.hpp"
#include "tape/kinks.hpp"

namespace driftwell {

Enclosure enclosure_of_bounds(Terms& terms) {
  Enclosure anywhere(terms.graph, kInfinity);
  const auto clipped = [&](double bound) { return terms.graph.constant(std::clamp(bound, -1e100, 1e100)); };
  for (Index i = 0; i < terms.system.dim(); ++i) {
    const Expr low = clipped(terms.system.lower[i]), high = clipped(terms.system.upper[i]);
    anywhere.move(terms.x[i], {0.5 * (low + high)}, 0.5 * (high - low));
  }
  return anywhere;
}

bool has_steep_noise(Terms& terms) {
  if (terms.is_additive()) return false;
  if (noise_may_jump(terms)) return true;
  Graph& graph = terms.graph;
  Enclosure anywhere = enclosure_of_bounds(terms);
  for (const NodeId id : graph.needed_by(SparseEntries(terms.diffusion(terms.x, terms.t)).values)) {
    const auto [op, in] = graph.nodes[id];
    if (!is_steep(op)) continue;
    const Range range = anywhere({graph.at(in[0])})[0];
    if (range.low.id != range.high.id && !(range.low.constant() > 0.0)) return true;
  }
  return false;
}

Exprs euler(const StepContext& step) {
  const auto& [terms, x, t, h, normals, tableau, signs, leash, are_frozen, returned] = step;
  return x + step.noise(x, t, normals) + h * step.drift(x, t);
}

// With the Stratonovich drift, the double integrals sum to half the derivative of G dW along G dW.
Exprs milstein(const StepContext& step) {
  const auto& [terms, x, t, h, normals, tableau, signs, leash, are_frozen, returned] = step;
  if (has_steep_noise(terms)) return x + derivative_free_noise(step, {}) + h * step.drift(x, t);
  const Exprs kick = step.noise(x, t, normals), at = terms.graph.variables(std::ssize(x));
  const Exprs along = terms.graph.variables(std::ssize(x)), w = terms.graph.variables(terms.noises());
  const Function bend = terms.function(directional_derivative(terms.noise(at, terms.t, w), at, along),
                                       {.state = at, .draws = w, .data = along});
  return x + kick + h * step.drift(x, t, Calculus::stratonovich) +
         0.5 * terms.call(bend, terms.confined(x), t, {.draws = normals, .data = kick});
}

Exprs runge_kutta(const StepContext& step) {
  const auto& [terms, x, t, h, normals, tableau, signs, leash, are_frozen, returned] = step;
  const Expr one = terms.graph.constant(1), scale = normals.empty() ? h : one, share = normals.empty() ? one : h;
  const Exprs kick = has_steep_noise(terms) ? derivative_free_noise(step, {}) : Exprs{};
  const auto slope = [&step, &kick, share](const Exprs& state, Expr time) {
    if (!kick.empty()) return kick + share * step.drift(state, time);
    return step.noise(state, time, step.normals) + share * step.drift(state, time, Calculus::stratonovich);
  };
  return SymbolicStep(*tableau, x, t, h, scale, slope).result();
}

const std::vector<Method>& white_methods() {
  static const std::vector<Method> methods = [] {
    std::vector<Method> all{{"euler", euler},
                            {"milstein", milstein},
                            {"srk", srk, nullptr, true},
                            {"ri6", ri6, nullptr, false, true},
                            {"implicit_ri6", implicit_ri6, nullptr, false, true, true}};
    for (const Tableau& tableau : kTableaus) {
      if (tableau.for_paths && tableau.error_order == 0) all.push_back({tableau.name, runge_kutta, &tableau});
    }
    return all;
  }();
  return methods;
}

Method method_named(std::string_view name) {
  const auto found = std::ranges::find(white_methods(), name, &Method::name);
  expect(found != white_methods().end(), "a known method");
  return *found;
}

}  // namespace driftwell
