#pragma once

#include <vector>

#include "core/errors.hpp"
#include "core/simd.hpp"

namespace driftwell {

/// The discrete decisions of one run of an adaptive filter. Its likelihood jumps where one of them changes, so a run at
/// nearby parameters replays them, and the difference is smooth.
struct Script {
  static constexpr const char* kLost = "the parameters are too far from those whose decisions were to be replayed.";

  std::vector<double> values;
  bool replays = false;
  std::size_t place = 0;

  /// Records a choice, or replaces it by the recorded one.
  template <class T>
  void decide(T& choice) {
    if (!replays) return values.push_back(double(choice));
    if (place == values.size()) throw NumericalError(kLost);
    choice = T(values[place++]);
  }
  void decide(std::vector<Index>& choices) {
    std::size_t count = choices.size();
    decide(count);
    choices.resize(count);
    for (Index& choice : choices) decide(choice);
  }
};

}  // namespace driftwell
