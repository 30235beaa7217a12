#pragma once

#include "model/start.hpp"
#include "model/system.hpp"
#include "noise/signals.hpp"
#include "paths/moments.hpp"
#include "paths/stepper.hpp"
#include "tape/tape.hpp"

namespace driftwell {

/// Paths `first` to `first + paths - 1`, at each row of `swept`. A path's noise is the same at every row.
struct Ensemble {
  Timeline timeline;
  Start start;
  std::uint64_t seed = 0;
  Index first = 0, paths = 1;
  RowMatrix swept;
  std::vector<double> params;
  /// The system's signals, and those that stand in for the independent errors of the observations.
  NoiseSources signals, errors;
  /// Of the progress of the whole call.
  double share = 1;
  bool is_antithetic = false;

  StreamKey key(Purpose purpose) const { return {seed, purpose, is_antithetic}; }
};

/// Arrays with one entry for each (row of swept, path).
struct PathArrays {
  /// Each entry is (times, dim) and (times, outputs). `y` may be null, and otherwise needs `Observer::tape`.
  double *x, *y;
  const Tape* observation;
  double* stop_time;
  bool* failed;
  /// Each entry is (times, events), and must start as zeros. It gets the events since the row before.
  std::int64_t* counts = nullptr;
  /// Gets every event, in no order between paths.
  std::vector<Fired>* fired = nullptr;
};

/// What befell the paths of a run.
struct Tally {
  Index failures = 0;
  double first_failure = kInfinity, steps = 0, implicit_steps = 0;
  Refused refused = {};
  double events = 0;

  void add(const Tally& other) {
    failures += other.failures;
    first_failure = std::min(first_failure, other.first_failure);
    refused = {std::min(refused.any, other.refused.any), std::min(refused.hiding, other.refused.hiding)};
    steps += other.steps;
    events += other.events;
    implicit_steps += other.implicit_steps;
  }
};

/// Stores whole paths. A failed path is NaN from when its failure was seen.
Tally run_paths(const System& system, const Scheme& scheme, const Ensemble& ensemble, const PathArrays& arrays,
                Index threads, Monitor& monitor);

/// A leaf of the moments' tree never holds more paths than this power of two.
inline constexpr Index kLeafPaths = 128;

/// The moments of the paths that never fail, for each row of `swept`.
Tally run_moments(const System& system, const Scheme& scheme, const Ensemble& ensemble, bool full,
                  std::vector<Moments>& moments, Index threads, Monitor& monitor);

}  // namespace driftwell
