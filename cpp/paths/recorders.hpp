#pragma once

#include "paths/ensemble.hpp"
#include "tape/machine.hpp"

namespace driftwell {

/// Gives a machine a knot's inputs, and a block's swept values and signals.
inline void hold(Machine& machine, const Timeline& timeline, Index knot, const Block& block) {
  machine.set(Arg::inputs, timeline.inputs_at(knot));
  if (!block.swept.empty()) std::ranges::copy(block.swept, machine.argument(Arg::swept));
  if (!block.signals.empty()) std::ranges::copy(block.signals, machine.argument(Arg::signals));
}

/// Turns a block's rows, time by time, into (paths, times, size). It gathers several times before it transposes them,
/// so that each path gets whole cache lines.
class PathWriter {
 public:
  PathWriter(Index size, Index times, Index width);

  void restart(double* paths, Index live) {
    paths_ = paths;
    live_ = live;
    written_ = gathered_ = 0;
  }
  void append(const double* rows) {
    if (width_ > 1) return gather(rows);
    for (Index k = 0; k < size_; ++k) paths_[written_++] = rows[k];
  }

 private:
  void gather(const double* rows);

  Index size_, length_, width_, live_ = 0, written_ = 0, gathered_ = 0;
  Buffer tile_;
  double* paths_ = nullptr;
};

/// Simulates and stores the observations of a block.
class Observer {
 public:
  /// It takes the errors as its draws, and their scale as its step.
  static Tape tape(const System& system);

  Observer(const System& system, const Tape& tape, const Ensemble& ensemble, Index width);

  void restart(const Block& block, double* paths);
  void observe(Index knot, const double* states);

 private:
  const System& system_;
  const Ensemble& ensemble_;
  const Block* block_ = nullptr;
  Machine machine_;
  Normals normals_;
  Uniforms uniforms_;
  Signals errors_;
  PathWriter writer_;
  double previous_ = 0;
};

}  // namespace driftwell
