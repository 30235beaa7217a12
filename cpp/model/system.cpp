#include "model/system.hpp"

#include <algorithm>

namespace driftwell {

bool System::is_bounded() const {
  const auto finite = [](double bound) { return std::isfinite(bound); };
  return std::ranges::any_of(lower, finite) || std::ranges::any_of(upper, finite);
}

Terms::Terms(const System& system)
    : system(system),
      arguments(Arguments::variables(graph, system.drift.layout)),
      active_(system.noise.used(Arg::draws)) {
  std::ranges::sort(active_);
}

Exprs Terms::call(const Function& function, const Exprs& state, Expr time, Arguments more) {
  more.state = state;
  more.time = {time};
  return function(graph, arguments.with(more));
}

Exprs Terms::drift(const Exprs& state, Expr time, Calculus calculus) {
  const Exprs written = call(system.drift, state, time);
  if (is_additive() || system.stratonovich == (calculus == Calculus::stratonovich)) return written;
  if (!correction_) {
    // (1/2) sum_jk G_jk dG_ik/dx_j
    const std::vector<Gradient> rows = diffusion(x, t);
    Exprs entries, sums(x.size(), graph.zero());
    for (const Gradient& row : rows) {
      for (const Partial& entry : row) entries.push_back(entry.value);
    }
    const std::vector<Gradient> slopes = sparse_jacobian(entries, x);
    for (std::size_t i = 0, next = 0; i < rows.size(); ++i) {
      for (const Partial& entry : rows[i]) {
        for (const auto& [j, slope] : slopes[next++]) {
          const auto partner = std::ranges::lower_bound(rows[j], entry.column, {}, &Partial::column);
          if (partner != rows[j].end() && partner->column == entry.column) sums[i] += partner->value * slope;
        }
      }
    }
    correction_ = function(0.5 * sums);
  }
  const Exprs correction = call(*correction_, state, time);
  return system.stratonovich ? written + correction : written - correction;
}

Exprs Terms::noise(const Exprs& state, Expr time, const Exprs& increments) {
  Exprs all(system.noises(), graph.zero());
  for (Index k = 0; k < noises(); ++k) all[active_[k]] = increments[k];
  return call(system.noise, state, time, {.draws = all});
}

std::vector<Gradient> Terms::diffusion(const Exprs& state, Expr time) {
  const Exprs w = graph.variables(noises());
  return sparse_jacobian(noise(state, time, w), w);
}

Exprs Terms::confined(const Exprs& state) {
  Exprs inside = state;
  for (Index i = 0; i < system.dim(); ++i) {
    if (std::isfinite(system.lower[i])) inside[i] = max(inside[i], graph.constant(system.lower[i]));
    if (std::isfinite(system.upper[i])) inside[i] = min(inside[i], graph.constant(system.upper[i]));
  }
  return inside;
}

}  // namespace driftwell
