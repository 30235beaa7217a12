#include "paths/methods.hpp"

#include <algorithm>

#include "core/errors.hpp"
#include "stepping/symbolic.hpp"

namespace driftwell {

Exprs euler(const StepContext& step) {
  const auto& [terms, x, t, h, normals, tableau] = step;
  return x + step.noise(x, t, normals) + h * step.drift(x, t);
}

// With the Stratonovich drift, the double integrals sum to half the derivative of G dW along G dW.
Exprs milstein(const StepContext& step) {
  const auto& [terms, x, t, h, normals, tableau] = step;
  const Exprs kick = step.noise(x, t, normals), at = terms.graph.variables(std::ssize(x));
  const Exprs along = terms.graph.variables(std::ssize(x)), w = terms.graph.variables(terms.noises());
  const Function bend = terms.function(directional_derivative(terms.noise(at, terms.t, w), at, along),
                                       {.state = at, .draws = w, .data = along});
  return x + kick + h * step.drift(x, t, Calculus::stratonovich) +
         0.5 * terms.call(bend, terms.confined(x), t, {.draws = normals, .data = kick});
}

Exprs runge_kutta(const StepContext& step) {
  const auto& [terms, x, t, h, normals, tableau] = step;
  const Expr one = terms.graph.constant(1), scale = normals.empty() ? h : one, share = normals.empty() ? one : h;
  const auto slope = [&step, share](const Exprs& state, Expr time) {
    return step.noise(state, time, step.normals) + share * step.drift(state, time, Calculus::stratonovich);
  };
  return SymbolicStep(*tableau, x, t, h, scale, slope).result();
}

const std::vector<Method>& fixed_step_methods() {
  static const std::vector<Method> methods = [] {
    std::vector<Method> all{{"euler", euler}, {"milstein", milstein}, {"srk", srk, nullptr, 2}};
    for (const Tableau& tableau : kTableaus) {
      if (tableau.for_paths && tableau.error_order == 0) all.push_back({tableau.name, runge_kutta, &tableau});
    }
    return all;
  }();
  return methods;
}

Method method_named(std::string_view name) {
  const auto found = std::ranges::find(fixed_step_methods(), name, &Method::name);
  expect(found != fixed_step_methods().end(), "a known method");
  return *found;
}

}  // namespace driftwell
