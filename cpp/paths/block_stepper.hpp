#pragma once

#include "core/random.hpp"
#include "core/threads.hpp"
#include "tape/machine.hpp"

namespace driftwell {

/// Moves one block of lanes by a compiled step, all with the same length of step. Paths, ensemble members, particles
/// and sigma points all move by it.
class BlockStepper {
 public:
  /// The first results of `step` are the next state. Its draws get the variance h.
  static Tape compile(const Function& step) {
    return Tape(step, {Arg::step, Arg::inputs, Arg::swept, Arg::signals, Arg::data});
  }

  BlockStepper(const Tape& step, Index width)
      : machine(step, width, true), draws_(machine.count(Arg::draws)), cost_(step.cost + double(draws_)) {}

  Machine machine;

  double* state() { return machine.argument(Arg::state); }
  /// Roughly in nanoseconds a lane and a step.
  double cost() const { return cost_; }
  /// The steps that may pass between looks for Ctrl-C, if each costs that much more a lane.
  Index stride(double more = 0) const {
    return Index(std::clamp(5e4 / ((cost_ + more) * double(machine.width())), 1.0, double(kLongestStride)));
  }

  /// Call after changing the inputs, the swept values or the parameters.
  void forget_step() { h_ = kNaN; }
  void set_step(double h) {
    if (std::exchange(h_, h) == h) return;
    deviation_ = std::sqrt(h);
    machine.set(Arg::step, h);
    machine.prepare();
  }

  /// Sets the draws and the time of the next step. `normals` may have fewer lanes, by a whole factor.
  void feed(double time, Normals& normals) {
    if (draws_) normals.fill(machine.argument(Arg::draws), draws_ * (machine.width() / normals.width()), deviation_);
    machine.set(Arg::time, time);
  }

  /// Takes `count` steps, which are numbers `first` and on of those that began at `from`.
  void run(double from, Index first, Index count, Normals& normals);
  /// Takes that many equal steps.
  void advance(double from, double to, Index steps, Normals& normals, Pacer& pacer);
  /// For one lane: takes a step from each of `times` to the next, and writes the state at each, the first included.
  void run_through(std::span<const double> times, Normals& normals, double* states);

 private:
  static constexpr Index kLongestStride = 1024;

  Index draws_;
  double cost_, h_ = kNaN, deviation_ = 0;
  /// One lane spends more on bookkeeping than on arithmetic, so it draws ahead and keeps its loop bare.
  Buffer ahead_;
};

}  // namespace driftwell
