#include "density/plan.hpp"

#include <Eigen/LU>
#include <numbers>

#include "density/stencils.hpp"

namespace driftwell::density {
namespace {

/// For the first few cells from a wall, in which the drift is `power` and the diffusion is the distance: the diffusion
/// at which no face carries any flux, if the cells hold the exact integrals of the density x^(power - 1). Each comes as
/// a share of its centre's own.
Exprs fitted_to_power_law(Expr power, Index cells) {
  Graph& graph = *power.graph;
  const auto raised = [&](double base, Expr exponent) { return apply(Op::power, graph.constant(base), exponent); };
  Exprs masses;
  for (Index i = 0; i < cells + kReach; ++i) {
    const double x = double(i);
    masses.push_back(i < cells ? (raised(x + 1, power) - raised(x, power)) / power : raised(x + 0.5, power - 1.0));
  }
  // The later cells hold their centres' values, and this is what those leave out (Euler and Maclaurin).
  masses[cells - 1] += 1. / 24 * (1.0 - power) * raised(double(cells), power - 2.0);
  Matrix values = Matrix::Zero(cells, cells + kReach), slopes = values;
  for (Index face = 1; face <= cells; ++face) {
    for (Index j = 0, reach = std::min<Index>(face, kReach); j < reach; ++j) {
      values(face - 1, face + j) = values(face - 1, face - 1 - j) = kFaceValue[reach][j];
      slopes(face - 1, face - 1 - j) = -(slopes(face - 1, face + j) = kFaceSlope[reach][j]);
    }
  }
  const Matrix inverse = slopes.leftCols(cells).inverse(), of_drift = inverse * values, of_spread = inverse * slopes;
  Exprs shares;
  for (Index i = 0; i < cells; ++i) {
    Expr spread = graph.zero();
    for (Index j = 0; j < cells + kReach; ++j)
      spread += (of_drift(i, j) * power - (j < cells ? 0 : of_spread(i, j) * (double(j) + 0.5))) * masses[j];
    shares.push_back(spread / ((double(i) + 0.5) * masses[i]));
  }
  return shares;
}

/// Where the noise dies at a reflecting wall, the density may be infinite there, and no difference resolves it at any
/// spacing. So the cells beside such a wall get the diffusion that makes the differences exact.
Expr with_degenerate_walls(Terms& terms, const Grid& grid, int k, Expr drift, Expr diffusion) {
  constexpr Index kMostFitted = 6;
  constexpr double kLeastPower = 1e-9;
  const Axis& axis = grid.axes[k];
  const Index fitted = std::clamp<Index>(axis.cells / 2 - kReach, 1, kMostFitted);
  if (!std::ranges::count(terms.function({diffusion}).used(Arg::state), k)) return diffusion;
  Graph& graph = terms.graph;
  Expr changed = diffusion;
  for (const int side : {0, 1}) {
    if (axis.walls[side] != Wall::reflecting) continue;
    const double wall = side ? axis.upper : axis.lower, inward = side ? -1 : 1;
    const auto at = [&](Expr value, double cells) {
      const Expr place = graph.constant(wall + inward * cells * axis.spacing());
      return terms.at({value}, [&](Index m) { return m == k ? place : terms.x[m]; }, terms.t)[0];
    };
    // A diffusion that goes as the distance trebles from the first centre to the second.
    const Expr first = at(diffusion, 0.5), second = at(diffusion, 1.5), power = inward / 2 * at(drift, 0) / first;
    const Expr is_singular =
        (at(diffusion, 0) < 1e-9 * first) * (2 * first < second) * (second < 4.5 * first) * (power < graph.constant(1));
    if (is_singular.is_zero()) continue;
    const Expr depth = inward / axis.spacing() * (terms.x[k] - wall);
    const Exprs shares = fitted_to_power_law(max(power, graph.constant(kLeastPower)), fitted);
    for (Index i = fitted; i-- > 0;)
      changed = where(is_singular * (depth < graph.constant(double(i + 1))), shares[i] * diffusion, changed);
  }
  return changed;
}

/// Stratonovich's correction to the drift along axis k is the sum over m of D_km d(log D_kk) / 2 dx_m. This is the part
/// of that slope, per cell of axis m, which jumps give. Spread over a few cells it is resolved, and its integral, which
/// sets the ratio of the densities on the two sides, is exact.
Expr interface_slope(Terms& terms, const Axis& axis, int m, Expr diffusion) {
  constexpr int kSpread = 7;
  constexpr double kDeviation = 1.5;
  Graph& graph = terms.graph;
  const Expr level = 0.5 * apply(Op::log, diffusion);
  const Expr slope = axis.spacing() * jacobian({level}, {terms.x[m]})[0];
  if (!std::ranges::count(terms.function({level}).used(Arg::state), m)) return graph.zero();
  const auto shifted = [&](int cells) {
    Expr x = terms.x[m] + cells * axis.spacing();
    x = axis.is_periodic() ? apply(Op::remainder, x - axis.lower, graph.constant(axis.upper - axis.lower)) + axis.lower
                           : min(max(x, graph.constant(axis.centre(0))), graph.constant(axis.centre(axis.cells - 1)));
    return terms.at({level, slope}, [&](Index k) { return k == m ? x : terms.x[k]; }, terms.t);
  };
  Expr sum = graph.zero();
  for (int j = -kSpread; j < kSpread; ++j) {
    const Exprs below = shifted(j), above = shifted(j + 1);
    const Expr smooth = 0.5 * (below[1] + above[1]), jump = above[0] - below[0] - smooth;
    const Expr is_jump = (abs(smooth) < abs(jump)) * (abs(jump) < graph.constant(kInfinity));
    const double z = (j + 0.5) / kDeviation;
    sum += std::exp(-z * z / 2) / (kDeviation * std::sqrt(2 * std::numbers::pi)) * where(is_jump, jump, graph.zero());
  }
  return sum;
}

}  // namespace

Exprs drift_and_diffusion(Terms& terms, const Exprs& state) {
  const Exprs x = terms.confined(state);
  Exprs found = terms.drift(x, terms.t);
  const std::vector<Gradient> noise = terms.diffusion(x, terms.t);
  for (std::size_t k = 0; k < noise.size(); ++k) {
    for (std::size_t m = 0; m < noise.size(); ++m) {
      Expr sum = terms.graph.zero();
      for (const Partial& a : noise[std::max(k, m)]) {
        for (const Partial& b : noise[std::min(k, m)]) {
          if (a.column == b.column) sum += (0.5 * a.value) * b.value;
        }
      }
      found.push_back(sum);
    }
  }
  return found;
}

Plan::Plan(Grid cells, System model, std::optional<Function> given, bool jumps)
    : grid(std::move(cells)), system(std::move(model)), fitness(std::move(given)), has_interface(jumps) {
  Terms terms(system);
  Graph& graph = terms.graph;
  const int dim = grid.dim;
  const Exprs physical = drift_and_diffusion(terms, terms.x);
  const auto diffusion = [&](int k, int m) {
    return 1 / grid.axes[k].spacing() * (1 / grid.axes[m].spacing() * physical[dim + k * dim + m]);
  };
  Exprs drift;
  for (int k = 0; k < dim; ++k) drift.push_back(1 / grid.axes[k].spacing() * physical[k]);

  for (int k = 0; k < dim; ++k) {
    Expr whole = drift[k];
    for (int m = 0; m < dim && has_interface; ++m)
      whole += diffusion(k, m) * interface_slope(terms, grid.axes[m], m, diffusion(k, k));
    coefficients.emplace_back(terms.function({whole}), "The drift", true);
  }
  for (int k = 0; k < dim; ++k) {
    for (int m = 0; m <= k; ++m) {
      const bool may_die = m == k && !system.noise.is_opaque();
      const Expr value = may_die ? with_degenerate_walls(terms, grid, k, drift[k], diffusion(k, k)) : diffusion(k, m);
      coefficients.emplace_back(terms.function({value}), "The diffusion", true);
    }
  }

  // Any partner shows what the fitness hides in the trait itself.
  Exprs partner;
  for (const Axis& axis : grid.axes) partner.push_back(graph.constant(axis.centre(axis.cells / 2)));
  Expr growth = fitness ? terms.call(*fitness, terms.x, terms.t, {.data = partner})[0] : graph.zero();
  for (const Event& event : system.jumps.events) {
    const std::string name = "events[" + std::to_string(resets.size()) + "]";
    if (event.trigger == Event::rate) {
      const Expr rate = max(terms.call(*event.value, terms.confined(terms.x), terms.t)[0], graph.zero());
      intensities.emplace_back(std::ssize(resets), Formula(terms.function({rate}), "The rate of " + name));
      growth -= rate;
    }
    resets.emplace_back(system, event.reset, "The reset of " + name);
  }
  if (!system.jumps.totals.empty()) {
    Exprs cleared = terms.x;
    for (const Index total : system.jumps.totals) cleared[total] = graph.zero();
    resets.emplace_back(system, terms.function(cleared), "The totals");
  }

  for (int k = 0; k < dim; ++k) probes.emplace_back(terms.function({drift[k], diffusion(k, k) + 0.5 * abs(drift[k])}));
  for (int k = 0; k < dim; ++k) probes.emplace_back(terms.function({diffusion(k, k), diffusion(k, k)}));
  probes.emplace_back(terms.function({growth, graph.zero()}));
}

}  // namespace driftwell::density
