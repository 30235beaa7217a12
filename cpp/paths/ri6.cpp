#include "paths/methods.hpp"
#include "stepping/sparse_lu.hpp"

namespace driftwell {
namespace {

/// Where a stage of the drift is wild or not finite, as beside a pole, the step does without it.
Exprs tamed(const StepContext& step, Exprs correction) {
  for (std::size_t i = 0; i < step.leash.size(); ++i)
    correction[i] = where(abs(correction[i]) < step.leash[i], correction[i], step.terms.graph.zero());
  return correction;
}

}  // namespace

// Each column of G is evaluated at two points along itself and two along the others. Their differences stand for the
// derivatives in Milstein's terms, and their sums for the terms of weak order 2.
Exprs derivative_free_noise(const StepContext& step, const Exprs& signs) {
  Terms& terms = step.terms;
  const Expr t = step.t, h = step.h, root = sqrt(h), zero = terms.graph.zero();
  const Exprs w = slice(step.normals, 0, terms.noises());
  Exprs kick = step.noise(step.x, t, w);
  if (terms.is_additive())
    return terms.system.noise.uses(Arg::time) ? 0.5 * (kick + step.noise(step.x, t + h, w)) : kick;

  const Exprs slope = step.drift(step.x, t);
  const std::vector<Gradient> rows = terms.diffusion(terms.confined(step.x), t);
  const std::vector<Gradient> columns = transposed(terms.diffusion(terms.x, terms.t), terms.noises());
  for (Index k = 0; k < terms.noises(); ++k) {
    Exprs entries;
    for (const Partial& entry : columns[k]) entries.push_back(entry.value);
    const auto own_shift = [&](Index j) {
      const auto entry = std::ranges::lower_bound(rows[j], k, {}, &Partial::column);
      return entry != rows[j].end() && entry->column == k ? root * entry->value : zero;
    };
    const auto cross_shift = [&](Index j) {
      Expr sum = zero;
      for (const auto& [l, value] : rows[j]) {
        const Expr area = signs.empty() ? zero : l < k ? signs[l] : -signs[k];
        if (l != k) sum += value * (w[l] * w[k] + area);
      }
      return (0.5 / root) * sum;
    };
    const Exprs here = terms.at(entries, [&](Index j) { return terms.confined(step.x[j], j); }, t);
    Exprs own[2], cross[2];
    for (const int side : {0, 1}) {
      const double sign = 2 * side - 1;
      own[side] = terms.at(
          entries, [&](Index j) { return terms.confined(step.x[j] + h * slope[j] + sign * own_shift(j), j); }, t + h);
      cross[side] = terms.at(entries, [&](Index j) { return terms.confined(step.x[j] + sign * cross_shift(j), j); }, t);
    }
    const auto unless_frozen = [&](Expr weight) {
      return step.are_frozen.empty() ? weight : where(step.are_frozen[k], zero, weight);
    };
    const Expr twice = unless_frozen((w[k] * w[k] - h) * (0.25 / root)), quarter = unless_frozen(0.25 * w[k]);
    for (std::size_t e = 0; e < entries.size(); ++e) {
      const auto add = [&](const Exprs* sides, Expr odd_weight) {
        Expr& sum = kick[columns[k][e].column];
        if (sides[0][e].id != sides[1][e].id) sum += (sides[1][e] - sides[0][e]) * odd_weight;
        if (sides[0][e].id != here[e].id || sides[1][e].id != here[e].id)
          sum += (sides[0][e] + sides[1][e] - 2.0 * here[e]) * quarter;
      };
      add(own, twice);
      add(cross, unless_frozen(0.5 * root));
    }
  }
  return kick;
}

Exprs ri6(const StepContext& step) {
  const Exprs slope = step.drift(step.x, step.t);
  const Exprs predicted = step.x + (derivative_free_noise(step, step.signs) + tamed(step, step.h * slope));
  const Exprs later = step.drift(step.returned(predicted), step.t + step.h);
  Exprs next = predicted + tamed(step, (0.5 * step.h) * (later - slope));
  // A path may start on a pole. One whose drift is finite at neither stage has exploded or left its domain.
  const Expr infinity = step.terms.graph.constant(kInfinity);
  for (std::size_t i = 0; i < step.leash.size(); ++i)
    next[i] = where((abs(slope[i]) < infinity) + (abs(later[i]) < infinity), next[i], slope[i]);
  return next;
}

Exprs implicit_ri6(const StepContext& step) {
  Terms& terms = step.terms;
  const Expr h = step.h, shift = 2.0 / h;
  const Exprs slope = step.drift(step.x, step.t);
  const std::vector<Gradient> jacobian = terms.jacobian(step.x, step.t);
  const std::optional<SparseLu> factors = SparseLu::of(jacobian, shift);
  if (!factors) throw TooDense();
  const Exprs move = factors->solve(shift * derivative_free_noise(step, step.signs) + 2.0 * slope);
  const Exprs rest = step.drift(step.returned(step.x + move), step.t + h) - slope - times(jacobian, move);
  return step.x + move + tamed(step, factors->solve(rest));
}

}  // namespace driftwell
