/// The Fokker-Planck operator in flux form, with D = G G' / 2 and the Ito drift a:
///   dp/dt = -sum_k d/dx_k F_k,   F_k = a_k p - sum_m d/dx_m (D_km p).
/// Lengths are counted in cells, so each coefficient is a rate.
#pragma once

#include "density/plan.hpp"

namespace driftwell::density {

/// Where a sweep puts the rate r of a state x: out = factor r + of_state x + of_out out, which is one turn of a
/// three-term recurrence. Then sum += weight out + state_weight x, unless `sum` is null.
struct Target {
  double* out;
  double factor = 1, of_state = 0, of_out = 0;
  double* sum = nullptr;
  double weight = 0, state_weight = 0;

  bool recurs() const { return of_state != 0 || of_out != 0; }
  Target from(Index i) const {
    Target later = *this;
    later.out += i;
    later.sum += sum ? i : 0;
    return later;
  }

  /// Takes factor r for the entries at i.
  template <bool recurs, bool sums, class V>
  DRIFTWELL_INLINE void take(Index i, V value, const double* state) const {
    const V x = recurs || sums ? load<V>(state + i) : V(0.0), total = sums ? load<V>(sum + i) : V(0.0);
    if constexpr (recurs) value = mul_add(V(of_state), x, mul_add(V(of_out), load<V>(out + i), value));
    if constexpr (std::is_same_v<V, Batch>) value = flushed(value);
    store(out + i, value);
    if constexpr (sums) store(sum + i, mul_add(V(weight), value, mul_add(V(state_weight), x, total)));
  }
  template <class V>
  DRIFTWELL_INLINE void take(Index i, V value, const double* state) const {
    if (recurs()) return sum ? take<true, true>(i, value, state) : take<true, false>(i, value, state);
    sum ? take<false, true>(i, value, state) : take<false, false>(i, value, state);
  }
};

/// A step in the potential within one cell that the differences can follow.
inline constexpr double kHighestStep = 4;

/// How the fluxes are formed.
enum class Flux {
  /// Eighth order and linear, for a density that the grid resolves.
  central,
  /// Limited upwind drift and three-point diffusion, which do not ring at a jump.
  monotone,
  /// The transpose of `central`, which carries likelihoods back in time.
  adjoint,
};

/// The half-axes of the half-ellipse that a time scheme's stability region holds.
struct Region {
  double real, imaginary;
  /// Whether the fluxes lose order towards a wall, as the central ones do.
  bool tapers = true;
  bool operator==(const Region&) const = default;
};

/// A polygon around the eigenvalues x + i y, with -decay <= x <= 0 and |y| + slant x <= limit for each side.
struct Outline {
  struct Side {
    double slant, limit;
  };
  double decay;
  std::vector<Side> sides;
};

class FokkerPlanckOperator {
 public:
  FokkerPlanckOperator(const Plan& plan, Params params);

  bool is_zero() const;
  bool depends_on_time() const;
  void update(Team& team, double t, const double* inputs);

  /// The rate of change of a state, atoms included. Every array needs a batch to spare after its cells.
  void apply(Team& team, const double* state, Flux flux, const Target& target);
  /// The longest stable step, with the coefficients frozen in the worst cell.
  double stable_step(Region region);
  const Outline& outline();

  const Grid& grid;
  /// How often it has been applied, and how often its coefficients have changed.
  Index sweeps = 0, changes = 0;
  /// Those of a drift that never changes. Their cells hold its mean, which puts a jump in its place to second order.
  std::array<std::vector<Feature>, kMostAxes> averaged;
  const Field& drift(int k) const { return fields_[k]; }
  const Field& diffusion(int k, int m) const { return fields_[grid.dim + (k > m ? triangle(k) + m : triangle(m) + k)]; }

 private:
  static int triangle(int k) { return k * (k + 1) / 2; }
  void apply_adjoint(Team& team, const double* state, const Target& target);

  /// Central differences that end at a wall let a sawtooth grow, unless something diffuses it. So where drift far
  /// outweighs diffusion, the last few faces get a little of their own.
  struct Damper {
    Index below, above;
    /// For a batch of neighbouring faces.
    std::array<double, kLanes> rates;
  };
  void damp(const double* state, const Target& target) const;

  void average_drift(int k, Monitor& monitor, const double* inputs);

  const Plan& plan_;
  std::vector<double> params_;
  std::vector<Field> fields_;
  std::vector<Damper> dampers_;
  std::vector<std::pair<Region, double>> stable_steps_;
  std::optional<Outline> outline_;
  std::vector<Buffer> scratch_;
  /// The adjoint's weights for each axis, and its scratch.
  std::vector<Buffer> transposed_;
  Buffer adjoint_rates_, by_current_;
  /// The last axis's face and cell weights, one row for each distance, so that each lane can have its own.
  /// The one-sided slopes in the first and last cell are left out.
  Buffer lane_weights_;

  friend class Sweep;
};

}  // namespace driftwell::density
