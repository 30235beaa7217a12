#pragma once

#include "paths/schedule.hpp"
#include "tape/machine.hpp"

namespace driftwell {

/// Cuts a prediction in which the model does something by the clock, such as give a dose or go through a cycle, that
/// step control could pass over. It looks at one interval at a time, so a stream and a batch cut alike.
class Stops {
 public:
  explicit Stops(const Schedule& schedule);

  /// The times to stop at, ending with `to`: just either side of each switch, and along any cycles.
  const std::vector<double>& between(double from, double to, const double* u);

 private:
  Stops(const Tape& tape, Index switches);
  void look(double from, double to, Index looks);
  void pin_switch(double low, double high);

  Machine machine_;
  Index known_, switches_;
  /// One row a look.
  Matrix values_;
  Vector times_;
  std::vector<double> stops_;
};

}  // namespace driftwell
