/// Sample paths of coloured noise, a block of lanes at a time.
#pragma once

#include <memory>
#include <span>

#include "core/matrix.hpp"
#include "core/random.hpp"

namespace driftwell {

/// Independent components of one noise, with a lane for each path. Time only moves forward.
class Process {
 public:
  virtual ~Process() = default;

  /// Lane i follows the random stream `paths[i]`.
  virtual void restart(StreamKey key, std::span<const std::uint64_t> paths) = 0;
  /// Moves over the interval of length `h` from `time`. Adds to `means` the mean over it, unless that is null, and to
  /// `values` the value at its end. Each has a row a component.
  virtual void advance(double time, double h, double* means, double* values) = 0;
};

/// The description of a noise, from which each worker makes its own process.
class Source {
 public:
  virtual ~Source() = default;

  virtual std::unique_ptr<Process> make(Index components, Index width) const = 0;
  /// The length of a smooth noise's cells; infinite for a rough one.
  virtual double cell() const { return kInfinity; }
  /// Roughly in nanoseconds, for one component over one cell, or over one step if there are no cells.
  virtual double cost() const = 0;
  /// The variance of its changes per unit time, which is zero if it has a derivative.
  virtual double roughness() const { return 0; }
  /// How many numbers a component keeps.
  virtual Index memory() const = 0;
};

/// row += scale * other.
DRIFTWELL_INLINE void add_row(double* row, double scale, const double* other, Index width) {
  if (width == 1) return store(row, mul_add(scale, *other, *row));
  for (Index i = 0; i < width; i += kLanes) store(row + i, mul_add(Batch(scale), load(other + i), load(row + i)));
}

}  // namespace driftwell
