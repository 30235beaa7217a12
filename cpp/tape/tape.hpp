#pragma once

#include <atomic>

#include "tape/function.hpp"
#include "tape/kernels.hpp"

namespace driftwell {

class NativeTier;

/// A function flattened to instructions on numbered registers: the arguments, the results, then the rest.
///
/// Multiplications fuse into sums, arithmetic fuses in pairs, and a register is reused once its value is dead.
struct Tape {
  struct Instruction {
    Opcode opcode;
    int out;
    /// For Op::call, the first entry is a place in `calls`.
    std::array<int, kMostOperands> in;
  };
  struct RoutineCall {
    std::shared_ptr<const Routine> routine;
    /// Results that nothing needs have register -1.
    std::vector<int> in, out;
    /// The arguments that are read once, when the parameters are loaded.
    std::vector<int> bound{};
  };

  /// What runs at every step. Copies of a tape share it, with any native code that it has been given.
  struct Body {
    ~Body();

    std::vector<Instruction> instructions;
    /// Those of the setup too.
    std::vector<RoutineCall> calls;
    Index arguments, results, registers;
    /// For each register, whether it comes from constants and parameters alone.
    std::vector<bool> is_uniform;
    mutable std::atomic<NativeTier*> tiers = nullptr;
  };

  /// The `held` groups change rarely (a step size, a known input). What depends on them and on the parameters alone
  /// goes in `setup`.
  explicit Tape(const Function& function, std::initializer_list<Arg> held = {});

  /// The block width at which the registers fit in the first-level cache, or else dispatch stops mattering.
  Index block_width() const;
  /// The width for `count` lanes at once: 1, or the fewest batches that hold them, up to the block width.
  Index width_for(Index count) const;

  Layout layout;
  /// Whether `setup` needs more than the parameters.
  bool holds_more;
  /// The `idle` registers are those that only `bound` reads.
  Index arguments, results, registers, idle = 0;
  /// Roughly in nanoseconds a lane, for deciding what is worth a thread and how often to poll.
  double cost = 0;
  std::vector<std::pair<int, double>> constants;
  std::vector<Instruction> setup;
  std::shared_ptr<const Body> body;
};

}  // namespace driftwell
