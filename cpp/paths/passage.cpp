#include "paths/passage.hpp"

#include <bit>

#include "core/functions.hpp"
#include "core/random.hpp"

namespace driftwell {
namespace {

/// G' grad s: how each noise moves s.
Exprs exposure(Terms& terms, Expr level) {
  const std::vector<Gradient> rows = terms.diffusion(terms.confined(terms.x), terms.t);
  const Gradient slopes = sparse_jacobian({level}, terms.x)[0];
  Exprs sums(terms.noises(), terms.graph.zero());
  for (const auto& [state, slope] : slopes) {
    for (const auto& [noise, coefficient] : rows[state]) sums[noise] += slope * coefficient;
  }
  return sums;
}

Expr squared_norm(Graph& graph, const Exprs& vector) {
  Expr sum = graph.zero();
  for (const Expr entry : vector) sum += entry * entry;
  return sum;
}

/// The variance of s per unit time on the way to the boundary. Noise that fades there, as it does at an extinction,
/// makes the way longer, and the mean of the deviations at its two ends is exact for a square root.
Expr variance_rate(Terms& terms, Expr level) {
  const Expr here = squared_norm(terms.graph, exposure(terms, level));
  if (terms.is_additive()) return here;
  const Expr there = terms.call(terms.function({here}), Passage::projected(terms, level), terms.t)[0];
  const Expr mean = 0.5 * (sqrt(here) + sqrt(there));
  return where(there < 4.0 * here, mean * mean, here);
}

}  // namespace

Exprs Passage::projected(Terms& terms, Expr level) {
  const Exprs pull = exposure(terms, level);
  const Expr rate = squared_norm(terms.graph, pull);
  const Expr reach = where(terms.graph.zero() < rate, level / rate, terms.graph.zero());
  return terms.x - reach * terms.noise(terms.confined(terms.x), terms.t, pull);
}

Exprs Passage::rows(Terms& terms, const Function& stop, const Exprs& next, const Exprs& touched, Expr h,
                    const Exprs& signals_before, const Exprs& signals_after, const Exprs& roughness) {
  const Expr level = terms.call(stop, terms.x, terms.t)[0];
  const auto after = [&](const Exprs& state) {
    return terms.call(stop, state, terms.t + h, {.signals = signals_after})[0];
  };
  Expr rate = variance_rate(terms, level);
  const Gradient slopes = sparse_jacobian({level}, terms.arguments.signals)[0];
  for (const auto& [signal, slope] : slopes) rate += slope * slope * roughness[signal];
  const Expr highest = terms.system.is_bounded() ? max(after(next), after(touched)) : after(next);
  return {terms.call(stop, terms.x, terms.t, {.signals = signals_before})[0], highest, h * rate};
}

Tape Passage::landing(Terms& terms, const Function& stop) {
  const Expr level = terms.call(stop, terms.x, terms.t)[0];
  return Tape(terms.function(join({{level}, projected(terms, level)})));
}

Passage::Passage(const Tape& landing, const Ensemble& ensemble, Index width)
    : timeline_(ensemble.timeline),
      seed_(ensemble.seed),
      dim_(landing.results - 1),
      landing_(landing, 1),
      margin_(round_up(width, kLanes)) {
  landing_.load(ensemble.params);
}

double Passage::land(const Block& block, Index lane, Index knot, double time) {
  landing_.set(Arg::time, time);
  landing_.set(Arg::inputs, timeline_.inputs_at(knot));
  for (Index k = 0; k < landing_.count(Arg::swept); ++k)
    *landing_.argument(Arg::swept, k) = block.swept[k * block.width + lane];
  for (Index k = 0; k < landing_.count(Arg::signals); ++k)
    *landing_.argument(Arg::signals, k) = block.signals[k * block.width + lane];
  landing_.run();
  return *landing_.result(0);
}

void Passage::restart(Block& block, const double* states) {
  for (Index i = 0; i < block.live; ++i) {
    margin_[i] = 1 / uniform({seed_, Purpose::crossing}, block.paths[i]);
    for (Index k = 0; k < dim_; ++k) *landing_.argument(Arg::state, k) = states[k * block.width + i];
    if (land(block, i, 0, timeline_.knots[0]) == 0) block.end(i, timeline_.knots[0], landing_.argument(Arg::state));
  }
}

// The time before the crossing over the time after it is inverse Gaussian, drawn as by Michael, Schucany and Haas.
double Passage::crossing_fraction(double before, double after, double variance, const std::array<double, 3>& uniforms) {
  // A level that is undefined just past its zero has been crossed, somewhere within the step.
  if (std::isnan(after)) return 0;
  if (after == 0 || !(variance > 0)) return before / (before + after);
  const double normal = std::sqrt(-2 * std::log(uniforms[0])) * std::cos(2 * std::numbers::pi * uniforms[1]);
  const double q = normal * normal * variance / (2 * before * after);
  const double root = 1 + q + std::sqrt(q * (2 + q));
  return 1 / (1 + after / before * (uniforms[2] * (1 + root) <= root ? root : 1 / root));
}

void Passage::cross(Block& block, Index knot, Index first, Mask close, Batch time, Batch h, const double* before,
                    const double* after, const std::array<Batch, kRows>& rows) {
  const Index width = block.width;
  const auto [s0, s1, variance] = rows;
  const Batch spared = xsimd::select(s1 < 0.0, -normal_expm1(-2.0 * s0 * s1 / variance), Batch(0.0));
  const Batch margin = load(&margin_[first]) * xsimd::select(close, spared, Batch(1.0));
  store(&margin_[first], margin);
  for (auto ends = (close & ~(margin > 1.0)).mask() & (width == 1 ? 1 : ~0u); ends; ends &= ends - 1) {
    const Index lane = std::countr_zero(ends), i = first + lane;
    const auto draw = [&](int position) { return uniform({seed_, Purpose::crossing}, block.paths[i], position); };
    const double fraction =
        crossing_fraction(-s0.get(lane), std::abs(s1.get(lane)), variance.get(lane), {draw(1), draw(2), draw(3)});
    const double when = time.get(lane) + fraction * h.get(lane);
    double* const state = landing_.argument(Arg::state);
    for (Index k = 0; k < dim_; ++k)
      state[k] = before[k * width + i] + fraction * (after[k * width + i] - before[k * width + i]);
    for (int iteration = 0; iteration < 3; ++iteration) {
      land(block, i, knot, when);
      landing_.set(Arg::state, landing_.result(1));
    }
    block.end(i, when, ConstVectorMap(state, dim_).allFinite() ? state : nullptr);
  }
}

}  // namespace driftwell
