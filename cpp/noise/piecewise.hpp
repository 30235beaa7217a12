#pragma once

#include "noise/source.hpp"

namespace driftwell {

/// Smooth noise, as a polynomial on each of the equal cells of a grid that starts at `origin`.
///
/// The polynomials match the noise to rounding, or to a solver's tolerance. They let every lane read its noise at a
/// time of its own by Horner's rule, with no gathers, so that each path can choose its own steps.
class Piecewise : public Process {
 public:
  Piecewise(double origin, double cell, Index terms, Index components, Index width);

  void restart(StreamKey key, std::span<const std::uint64_t> paths) final;
  void advance(double time, double h, double* means, double* values) final;

  /// Moves to the cell that holds `time`. Returns where that cell ends, or `limit` if that is earlier or barely later.
  double enter(double time, double limit);

  /// The polynomials' variable, which runs from -1 to 1 across the present cell, and its rate of change.
  double position(double time) const { return (time - start_) * rate() - 1; }
  double rate() const { return 2 / cell_; }

  Index terms() const { return terms_; }
  /// One row a power, from 0 up.
  const double* coefficients(Index component) const { return &coefficients_[component * terms_ * width_]; }

 protected:
  virtual void begin(StreamKey key, std::span<const std::uint64_t> paths) = 0;
  /// Writes the coefficients of that cell. A batch more may be written after them.
  virtual void fill(std::int64_t number, double* coefficients) = 0;

  const double origin_, cell_;
  const Index terms_, components_, width_;

 private:
  void add_mean(double from, double to, double share, double* rows) const;

  Buffer coefficients_;
  std::int64_t number_ = 0;
  double start_ = 0, end_ = 0;
};

}  // namespace driftwell
