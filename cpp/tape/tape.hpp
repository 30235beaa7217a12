#pragma once

#include "tape/function.hpp"
#include "tape/kernels.hpp"

namespace driftwell {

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
  };

  /// The last `held` arguments change rarely (a step size, a known input). What depends on them alone goes in `setup`.
  explicit Tape(const Function& function, Index held = 0);

  /// The block width at which the registers fit in the first-level cache, or else dispatch stops mattering.
  Index block_width() const;
  /// The width for `count` lanes at once: 1, or the fewest batches that hold them, up to the block width.
  Index width_for(Index count) const;

  Index arguments, results, registers;
  /// Roughly in nanoseconds a lane, for deciding what is worth a thread and how often to poll.
  double cost = 0;
  std::vector<std::pair<int, double>> constants;
  std::vector<Instruction> setup, body;
  std::vector<RoutineCall> calls;
};

}  // namespace driftwell
