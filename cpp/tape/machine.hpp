#pragma once

#include "tape/tape.hpp"

namespace driftwell {

/// Runs a tape on one number a register (width 1) or on a block of lanes. It owns the registers, so each thread needs
/// its own, on cache lines of its own. Consecutive arguments, and consecutive results, are consecutive rows of `width`
/// lanes.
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
  void run() { execute(body_[flipped_]); }
  /// Makes the carried results the arguments, by swapping the roles of their rows.
  void flip() { flipped_ ^= 1; }
  void advance() {
    run();
    flip();
  }

  /// `count` calls of `advance`, each after `feed(step)`, which must leave the carried rows alone.
  template <class Feed>
  void advance(Index count, Feed feed) {
    if (body_[0].size() > 1 || body_[0][0].call.routine) {
      for (Index k = 0; k < count; ++k) {
        feed(k);
        advance();
      }
      return;
    }
    const Code *current = body_[flipped_][0].code.data(), *other = body_[flipped_ ^ 1][0].code.data();
    double* const registers = registers_.data();
    double latest = registers[body_[flipped_][0].entry];
    for (Index k = 0; k < count; ++k, std::swap(current, other)) {
      feed(k);
      latest = current->kernel(current, registers, width_, latest);
    }
    flipped_ ^= int(count & 1);
  }

 private:
  /// A chain of kernels, then perhaps a routine.
  struct Segment {
    std::vector<Code> code;
    Tape::RoutineCall call;
    /// The call's routine, with its bound arguments filled in.
    std::shared_ptr<const Routine> routine;
    /// The register that the first kernel takes as the latest result.
    std::uint32_t entry = 0;
  };
  using Program = std::vector<Segment>;

  double* row(Index k) { return registers_.data() + k * width_; }
  Program link(const Tape& tape, const std::vector<Tape::Instruction>& instructions, bool flipped);
  void call(const Segment& segment);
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
};

}  // namespace driftwell
