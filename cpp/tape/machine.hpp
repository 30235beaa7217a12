#pragma once

#include "tape/native.hpp"

namespace driftwell {

/// Runs a tape on one number a register (width 1) or on a block of lanes. It owns the registers, so each thread needs
/// its own, on cache lines of its own. Consecutive arguments, and consecutive results, are consecutive rows of `width`
/// lanes. It interprets the tape until that has native code, which gives the same bits.
class alignas(64) Machine {
 public:
  /// If it `carries`, the first results of `advance` become the state, as they do from step to step. Call `load` before
  /// it runs.
  Machine(const Tape& tape, Index width, bool carries = false);

  Index width() const { return width_; }
  Index count(Arg group) const { return layout_.count(group); }
  double* argument(Arg group, Index k = 0) {
    return row(k + (group == Arg::state && flipped_ ? layout_.size() : layout_.first(group)));
  }
  /// After `advance`, the carried results hold the state from before it.
  double* result(Index k) { return row(k < carried_ && flipped_ ? k : layout_.size() + k); }

  /// Gives every lane the same values of a group.
  void set(Arg group, const double* values) {
    double* const rows = argument(group);
    for (Index k = 0, size = count(group); k < size; ++k) fill_row(rows + k * width_, width_, values[k]);
  }
  void set(Arg group, double value) { fill_row(argument(group), width_, value); }
  /// Sets the parameters. Unless the tape holds other groups too, it is then prepared.
  void load(Params params);
  /// Lanes from `count` on are padding, for which hidden code is not called.
  void set_live(Index count) { live_ = count; }

  /// Call after changing a held argument.
  void prepare() { execute(setup_); }
  void run() {
    if (!native_ && ++tally_.runs > tally_.due) reconsider();
    native_ ? run_native() : execute(body_[flipped_]);
  }
  /// Makes the carried results the arguments, by swapping the roles of their rows.
  void flip() { flipped_ ^= 1; }
  void advance() {
    run();
    flip();
  }

  /// `count` calls of `advance`, each after `feed(step)`, which must leave the carried rows alone.
  template <class Feed>
  void advance(Index count, Feed feed) {
    if (!native_ && (tally_.runs += count) > tally_.due) reconsider();
    if (native_ && native_->stages.size() == 1 && native_->stages[0].calls.empty()) {
      const NativeFunction function = native_->stages[0].function;
      double *state = argument(Arg::state), *next = result(0);
      for (Index k = 0; k < count; ++k, std::swap(state, next)) {
        feed(k);
        function(registers_.data(), state, next, nullptr);
      }
    } else if (native_ || body_[0].size() > 1 || body_[0][0].call.routine) {
      for (Index k = 0; k < count; ++k) {
        feed(k);
        native_ ? run_native() : execute(body_[flipped_]);
        flip();
      }
      return;
    } else {
      const Code *current = body_[flipped_][0].code.data(), *other = body_[flipped_ ^ 1][0].code.data();
      double* const registers = registers_.data();
      double latest = registers[body_[flipped_][0].entry];
      for (Index k = 0; k < count; ++k, std::swap(current, other)) {
        feed(k);
        latest = current->kernel(current, registers, width_, latest);
      }
    }
    flipped_ ^= int(count & 1);
  }

 private:
  /// A chain of kernels, then perhaps a routine.
  struct Segment {
    std::vector<Code> code;
    Tape::RoutineCall call;
    /// Its place among the tape's calls.
    int number = 0;
    /// The register that the first kernel takes as the latest result.
    std::uint32_t entry = 0;
  };
  using Program = std::vector<Segment>;
  /// The interpreted runs that the tier has not been told of. A copy starts afresh.
  struct Tally {
    Tally(std::shared_ptr<const Tape::Body> body, NativeTier& tier) : body(std::move(body)), tier(&tier) {}
    Tally(const Tally& other) : body(other.body), tier(other.tier) {}
    Tally& operator=(Tally other) {
      body.swap(other.body);
      std::swap(tier, other.tier);
      std::swap(runs, other.runs);
      due = 0;
      return *this;
    }
    ~Tally() { tier->count(double(runs) * tier->saving); }

    std::shared_ptr<const Tape::Body> body;
    NativeTier* tier;
    /// The tier is told once the runs are more than `due`.
    Index runs = 0, due = 0;
    /// The share of the call that was done then.
    double progress = kNaN;
  };

  double* row(Index k) { return registers_.data() + k * width_; }
  Program link(const Tape& tape, const std::vector<Tape::Instruction>& instructions, bool flipped);
  void call(const Segment& segment);
  void reconsider();
  void run_native();
  void execute(const Program& program) {
    for (const Segment& segment : program) {
      segment.code[0].kernel(segment.code.data(), registers_.data(), width_, registers_[segment.entry]);
      if (segment.call.routine) call(segment);
    }
  }

  Layout layout_;
  Index width_, live_, carried_;
  bool holds_more_;
  int flipped_ = 0;
  Buffer registers_, scratch_;
  Program setup_, body_[2];
  /// Those of the tape's calls, with their bound arguments filled in.
  std::vector<std::shared_ptr<const Routine>> routines_;
  Tally tally_;
  const NativeCode* native_ = nullptr;
};

}  // namespace driftwell
