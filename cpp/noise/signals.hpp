#pragma once

#include "noise/source.hpp"

namespace driftwell {

/// Rows of coloured signals. A row is the sum of the terms that cover it.
struct NoiseSources {
  struct Term {
    std::shared_ptr<const Source> source;
    Index first, count;
    /// Terms with different numbers are independent.
    std::uint64_t stream;
  };
  std::vector<Term> terms;

  Index rows() const;
  /// Roughly in nanoseconds a path, over that span in that many steps.
  double cost(double span, double steps) const;
  /// How many numbers a path keeps.
  Index memory() const;
  /// The widest block up to `width` whose signals still fit in the outer caches.
  Index narrowed(Index width) const;
};

/// The signals for one block of paths.
class Signals {
 public:
  Signals(const NoiseSources& sources, Index width);

  Process& process(std::size_t term) { return *processes_[term]; }

  /// Writes the values at `time`. `paths` must outlive the run.
  void restart(StreamKey key, std::span<const std::uint64_t> paths, double time, double* values);
  /// Writes the means over the interval of length `h` from `time`, unless `means` is null, and the values at its end.
  void advance(double time, double h, double* means, double* values);

 private:
  const NoiseSources& sources_;
  Index width_, size_;
  std::vector<std::unique_ptr<Process>> processes_;
};

}  // namespace driftwell
