/// Explicit Runge-Kutta pairs and step control, for any rate of change of a vector.
#pragma once

#include <numeric>

#include "density/grid.hpp"
#include "stepping/stall.hpp"

namespace driftwell::density {

struct Tableau {
  int stages;
  /// The power of the step in the error estimate.
  int error_order;
  /// Row k gives the point of stage k + 1, and the last row that is used gives the result.
  double a[7][7];
  double error[7];

  /// The share of the step at which a stage lies.
  double node(int stage) const { return std::min(1.0, std::accumulate(a[stage - 1], a[stage - 1] + stage, 0.0)); }
};

/// Dormand and Prince's 5(4) pair.
extern const Tableau kDormandPrince;
/// Shu and Osher's third-order method, which keeps every bound that an Euler step keeps, beside Heun's.
extern const Tableau kShuOsher;

/// Vectors of one size, made on demand and shared by the schemes.
class Workspace {
 public:
  explicit Workspace(Index size) : size(size) {}
  Buffer& operator[](std::size_t k) {
    vectors_[k].resize(size);
    return vectors_[k];
  }
  /// Gives back the vectors from `first` on.
  void release(std::size_t first) {
    for (; first < vectors_.size(); ++first) vectors_[first] = {};
  }
  const Index size;

 private:
  std::array<Buffer, 9> vectors_;
};

/// rate(t, y, out)
using Rate = std::function<void(double, const double*, double*)>;

/// Leaves the result in work[0] and its error in work[1].
void runge_kutta_step(Team& team, const Tableau& tableau, const Rate& rate, double t, double h, const double* y,
                      Workspace& work);

/// The factor on a step whose error, of that order, was `ratio` times what is allowed.
inline double step_factor(double ratio, int order) {
  return std::isnan(ratio) ? 0.2 : std::clamp(0.85 * std::pow(ratio, -1.0 / order), 0.2, 5.0);
}

/// Splits a tolerance among the steps of a run. Half goes by their length and half by their number, so that a short,
/// violent start does not need a more than proportionate accuracy.
struct Budget {
  double tol, span;
  double spent = 0;

  double allowed(double h) const {
    return std::max(1e-15, 0.5 * tol * (h / span + 20 / ((spent + 21) * (spent + 21))));
  }
};

/// Cuts the way to one time into steps, and refuses a march that would never get there.
class Clock {
 public:
  Clock(double start, double end) : end_(end), stall_(start, 1000, 1e10) {}

  /// The first of the equal steps of at most `longest` that reach the end.
  double next_step(double t, double longest);

 private:
  double end_;
  StallDetector stall_;
};

}  // namespace driftwell::density
