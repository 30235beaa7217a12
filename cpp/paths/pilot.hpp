#pragma once

#include "paths/bias.hpp"
#include "paths/ensemble.hpp"

namespace driftwell {

/// A few paths that stand for a whole ensemble: at some of its times, from a mix of its starts, and at swept values
/// that span its own. They have a random stream of their own, so a step does not hang on the seed.
class Pilot {
 public:
  /// `most_checks` bounds the times that are saved.
  Pilot(const System& system, const Ensemble& whole, Index most_checks, Index threads, Monitor& monitor);
  Pilot(const Pilot&) = delete;

  Ensemble ensemble;

  struct Run {
    Tally tally;
    /// One for each swept row. They point into `states`.
    std::vector<Sample> samples;
    std::vector<double> states;
    /// Roughly in nanoseconds.
    double cost;
    /// How long a path ran for, on average and at most.
    double lived = 0, longest_lived = 0;
  };
  using MakeScheme = std::function<Scheme(const Ensemble&)>;
  Run run(Index paths, const MakeScheme& make);

  /// Takes one paired path at each swept value, and keeps those at which its copies differ most. A resonance can lie
  /// anywhere in a sweep. Returns false if no value had been left out.
  bool take_hardest_values(const MakeScheme& make);

 private:
  const System& system_;
  const Ensemble& whole_;
  const Index threads_;
  Monitor& monitor_;
};

}  // namespace driftwell
