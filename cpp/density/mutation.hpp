/// The Fokker-Planck operator in flux form, with D = G G' / 2 and the Ito drift a:
///   dp/dt = -sum_k d/dx_k F_k,   F_k = a_k p - sum_m d/dx_m (D_km p).
/// Lengths are counted in cells, so each coefficient is a rate.
#pragma once

#include "density/field.hpp"
#include "model/system.hpp"

namespace driftwell::density {

/// Where a sweep puts the rate r that it finds: out = factor r, then sum += weight out unless `sum` is null.
struct Target {
  double* out;
  double factor = 1;
  double* sum = nullptr;
  double weight = 0;
};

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

class Mutation {
 public:
  Mutation(const Grid& grid, const System& system);

  bool is_zero() const;
  bool depends_on_time() const;
  void update(Team& team, double t, const double* held);

  /// The rate of change of a state, atoms included.
  void apply(Team& team, const double* state, Flux flux, const Target& target);
  /// The longest stable step, with the coefficients frozen in the worst cell.
  double stable_step(Region region);

  const Grid& grid;
  const Field& drift(int k) const { return fields_[k]; }
  const Field& diffusion(int k, int m) const { return fields_[grid.dim + (k > m ? triangle(k) + m : triangle(m) + k)]; }

 private:
  static int triangle(int k) { return k * (k + 1) / 2; }
  void apply_adjoint(const double* state, const Target& target);

  /// Central differences that end at a wall let a sawtooth grow, unless something diffuses it. So where drift far
  /// outweighs diffusion, the last few faces get a little of their own.
  struct Damper {
    Index below, above;
    double rate;
  };
  void damp(const double* state, const Target& target) const;

  std::vector<Field> fields_;
  std::vector<Damper> dampers_;
  std::vector<std::pair<Region, double>> stable_steps_;
  std::vector<Buffer> scratch_;
  /// The last axis's face and cell weights, one row for each distance, so that each lane can have its own.
  /// The one-sided slopes in the first and last cell are left out.
  Buffer lane_weights_;

  friend class Sweep;
};

}  // namespace driftwell::density
