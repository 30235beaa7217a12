#include "paths/methods.hpp"

namespace driftwell {

Exprs euler(const StepContext& step) {
  const auto& [terms, x, t, h, normals] = step;
  return x + step.noise(x, t, normals) + h * step.drift(x, t);
}

// With the Stratonovich drift, the double integrals sum to half the derivative of G dW along G dW.
Exprs milstein(const StepContext& step) {
  const auto& [terms, x, t, h, normals] = step;
  const Exprs kick = step.noise(x, t, normals), at = terms.graph.variables(std::ssize(x));
  const Exprs along = terms.graph.variables(std::ssize(x)), w = terms.graph.variables(terms.noises());
  const Function bend(join({at, along, w, {terms.t}, terms.u}),
                      directional_derivative(terms.noise(at, terms.t, w), at, along));
  return x + kick + h * step.drift(x, t, Calculus::stratonovich) +
         0.5 * bend(join({terms.confined(x), kick, normals, {t}, terms.u}));
}

Exprs heun(const StepContext& step) {
  const auto& [terms, x, t, h, normals] = step;
  const auto change = [&step](const Exprs& state, Expr time) {
    return step.noise(state, time, step.normals) + step.h * step.drift(state, time, Calculus::stratonovich);
  };
  const Exprs first = change(x, t);
  return x + 0.5 * (first + change(x + first, t + h));
}

Exprs rk4(const StepContext& step) {
  const auto& [terms, x, t, h, normals] = step;
  const auto slope = [&step](const Exprs& state, Expr time) {
    return step.drift(state, time, Calculus::stratonovich) + step.noise(state, time, 1.0 / step.h * step.normals);
  };
  const Expr half = 0.5 * h;
  const Exprs a = slope(x, t), b = slope(x + half * a, t + half), c = slope(x + half * b, t + half);
  const Exprs d = slope(x + h * c, t + h);
  return x + (1.0 / 6 * h) * (a + 2.0 * (b + c) + d);
}

}  // namespace driftwell
