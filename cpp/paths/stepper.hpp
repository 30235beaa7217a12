/// What the ensemble driver asks of a way of stepping.
#pragma once

#include <memory>
#include <span>

#include "core/threads.hpp"
#include "model/timeline.hpp"
#include "tape/tape.hpp"

namespace driftwell {

/// The shortest steps that the rule for own steps refused: for any reason, and for what they might hide.
struct Refused {
  double any = kInfinity, hiding = kInfinity;
};

class EventPlan;
class Firing;

struct Fired {
  /// Among all the paths of a run.
  Index path, event;
  double time;
};

/// The paths that share one block of lanes, and how each has ended so far.
struct Block {
  Block(Index dim, Index width, Index swept, Index signal_count)
      : width(width),
        paths(width),
        swept(swept * width),
        signals(signal_count * width),
        running(width),
        end_time(width),
        failed(width),
        last(dim * width) {}

  const Index width;
  /// Lanes from here on are padding, and repeat the last path.
  Index live = 0;
  /// Each lane's index, which keys its random streams.
  std::vector<std::uint64_t> paths;
  /// One row a swept value.
  Buffer swept;
  /// One row a coloured signal, as of the last knot.
  Buffer signals;
  /// Whether the outputs need those. If so, the stepper keeps them up to date even when no lane is running.
  bool shows_signals = false;

  /// 1 for a live lane that has neither stopped nor failed, else 0. Other lanes may hold anything.
  Buffer running;
  Index remaining = 0;
  std::vector<double> end_time;
  std::vector<bool> failed;
  /// One row a state: where each ended lane stays.
  Buffer last;

  /// Over all the live lanes, rejected ones included.
  double steps = 0, implicit_steps = 0, events = 0;
  Refused refused;

  /// Null unless the scheme has events.
  Firing* firing = nullptr;
  /// If events are counted: the first lane's counts since the last row, and the distance from one lane's to the next.
  std::int64_t* counts = nullptr;
  Index counts_apart = 0;
  /// If they are listed: the list, and the number of the first lane's path in it.
  std::vector<Fired>* fired = nullptr;
  Index first_path = 0;

  void record(Index lane, Index event, double time) {
    ++events;
    if (counts) ++counts[lane * counts_apart + event];
    if (fired) fired->push_back({first_path + lane, event, time});
  }

  /// A null `state` means that the path failed.
  void end(Index lane, double time, const double* state) {
    running[lane] = 0;
    end_time[lane] = time;
    failed[lane] = !state;
    --remaining;
    for (Index k = 0; k * width < std::ssize(last); ++k) last[k * width + lane] = state ? state[k] : kNaN;
  }

  /// Fails the running lanes whose state is not finite.
  void check(const double* states, double time) {
    if (width > 1) return check_lanes(states, time);
    double zero = 0;
    for (std::size_t k = 0; k < last.size(); ++k) zero += 0 * states[k];
    if (zero != 0 && remaining) end(0, time, nullptr);
  }

 private:
  void check_lanes(const double* states, double time);
};

/// Each worker has one, for blocks of one width.
class Stepper {
 public:
  virtual ~Stepper() = default;

  /// One row a state.
  virtual double* state() = 0;
  /// Begins a block at the first knot, once the first rows of `state()` hold the model's starts.
  virtual void restart(Block& block) = 0;
  /// Moves the running lanes from one knot to the next, ending those that stop. It ticks `pacer` with its cost.
  virtual void advance(Index knot, Block& block, Pacer& pacer, double share) = 0;
  /// One path that takes one step a knot would spend more on `advance` than on its steps. This may take it through
  /// many knots at once, and returns its state at each.
  virtual std::span<const double> run_ahead(Index, Block&, Pacer&, double) { return {}; }
};

struct Scheme {
  Index dim;
  /// The best block width.
  Index width;
  /// Roughly in nanoseconds a whole path.
  double cost;
  std::function<std::unique_ptr<Stepper>(Index width)> make;
  Index narrowest = 1;
  /// If there is one, it gives the state to save from one that may lie past a bound.
  const Tape* showing = nullptr;
  const EventPlan* events = nullptr;
  /// How many of the last states are not saved, and how many copies of the model's state the first ones are.
  Index hidden = 0, copies = 1;

  Index saved() const { return dim - hidden; }
};

}  // namespace driftwell
