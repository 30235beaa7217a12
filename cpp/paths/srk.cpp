#include "paths/methods.hpp"

namespace driftwell {

bool is_diagonal(Terms& terms) {
  std::vector<bool> taken(terms.noises());
  Exprs entries;
  for (const Gradient& row : terms.diffusion(terms.x, terms.t)) {
    if (row.size() > 1 || (!row.empty() && taken[row[0].column])) return false;
    if (!row.empty()) taken[row[0].column] = true;
    entries.push_back(row.empty() ? terms.graph.zero() : row[0].value);
  }
  Index state = 0;
  for (const Gradient& slopes : sparse_jacobian(entries, terms.x)) {
    if (slopes.size() > 1 || (!slopes.empty() && slopes[0].column != state)) return false;
    ++state;
  }
  return true;
}

Exprs srk(const StepContext& step) {
  const auto& [terms, x, t, h, normals, tableau, signs, leash, are_frozen, returned] = step;
  const Index count = terms.noises();
  const Exprs w = slice(normals, 0, count);
  // The integral of W over the step, divided by h.
  const Exprs area = 0.5 * w + 0.5 / std::sqrt(3.0) * slice(normals, count, count);
  const Exprs slope = step.drift(x, t);
  const Exprs probe = x + (0.75 * h) * slope + step.noise(x, t, 1.5 * area);
  Exprs next = x + (1.0 / 3 * h) * (slope + 2.0 * step.drift(probe, t + 0.75 * h));
  if (terms.is_additive() && !terms.system.noise.uses(Arg::time)) return next + step.noise(x, t, w);

  // Each noise has three stages of its own. Noises that cannot affect each other share them.
  const Index group = terms.is_additive() || is_diagonal(terms) ? count : 1;
  constexpr double weights[4][4] = {
      {-1, -1, 2, -2}, {4. / 3, 4. / 3, -4. / 3, 5. / 3}, {2. / 3, -1. / 3, -2. / 3, -2. / 3}, {0, 0, 0, 1}};
  const Expr times[] = {t, t + 0.25 * h, t + h, t + 0.25 * h};
  for (Index first = 0; first < count; first += group) {
    Exprs units(count, terms.graph.zero());
    std::fill_n(units.begin() + first, group, sqrt(h));
    const Exprs reach = step.noise(x, t, units);
    Exprs stages[4] = {x, x + (0.25 * h) * slope + 0.5 * reach, x + h * slope - reach, {}};
    stages[3] = x + (0.25 * h) * slope - 5.0 * reach + 3.0 * step.noise(stages[1], times[1], units) +
                0.5 * step.noise(stages[2], times[2], units);
    for (int stage = 0; stage < 4; ++stage) {
      const double* b = weights[stage];
      for (Index k = first; k < first + group; ++k) {
        const Expr square = w[k] * w[k];
        const Expr twice = (square - h) * (0.5 / sqrt(h)), thrice = w[k] * (square - 3.0 * h) * (1.0 / 6 / h);
        units[k] = b[0] * w[k] + b[1] * twice + b[2] * area[k] + b[3] * thrice;
      }
      next = next + step.noise(stages[stage], times[stage], units);
    }
  }
  return next;
}

}  // namespace driftwell
