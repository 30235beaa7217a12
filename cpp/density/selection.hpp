/// The growth rate of each trait, a(x) = E_z f(x, z, t), with z drawn from the normalised density.
#pragma once

#include "density/field.hpp"
#include "model/system.hpp"

namespace driftwell::density {

class Selection {
 public:
  /// `fitness` takes z as its data.
  Selection(const Grid& grid, const System& system, const Function& fitness, Params params);

  bool is_local() const { return !kernel_ && products_.empty(); }
  bool depends_on_time() const { return timed_; }
  /// Of one call of `rates`, roughly in nanoseconds.
  double cost() const { return double(grid_.span) * (kernel_ ? double(grid_.span) : 1); }
  /// Lets a local fitness be minus infinity, which only selection without mutation can take.
  void allow_lethal() { local_->allow_minus_infinity(); }

  /// a(x) in every cell, for masses of any positive sum. It is valid until the next call.
  const double* rates(Team& team, double t, const double* inputs, const double* masses);

 private:
  /// A fitness that is not a short sum of products costs a pass over the grid for every cell.
  struct Kernel {
    Tape tape;
    std::vector<Field> centres;
    /// Kept if it fits and time does not change it, for the inputs that it was made with.
    Buffer matrix;
    std::vector<double> inputs;
  };
  void apply_kernel(Team& team, double t, const double* inputs, const double* masses, double scale);

  const Grid& grid_;
  std::vector<double> params_;
  bool timed_;
  std::optional<Field> local_;
  /// The factors in x and in z of each term.
  std::vector<std::array<Field, 2>> products_;
  std::optional<Kernel> kernel_;
  Buffer rates_;
};

}  // namespace driftwell::density
