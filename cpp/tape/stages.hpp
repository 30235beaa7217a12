/// A tape's body, rearranged for native code.
///
/// Native code does the operations that IEEE 754 defines exactly, so it matches the interpreter bit for bit. The others
/// stay with their kernels and routines. So the body is cut into stages: a native function, and then whichever of those
/// are ready. Like kernels of a stage lie in adjacent rows and run as one, which gives one path SIMD too.
#pragma once

#include "tape/tape.hpp"

namespace driftwell {

/// Whether native code does that operation itself.
bool is_native(Op op);

struct Stages {
  Stages(const Tape::Body& body, Index width);

  /// An instruction's result, a routine's, or a register that the body only reads.
  struct Value {
    /// `Op::variable` for such a register, and `Op::result` for what a routine gives.
    Opcode opcode;
    std::vector<int> in{};
    /// The register that it is read from, or else the routine that gives it.
    int source = -1;
    int stage = 0, last_use = 0;
    /// Where it is kept for later stages, if it is.
    Index row = -1;
    /// The registers that it is a result in, and the scratch rows in which a kernel or a routine takes it.
    std::vector<int> results{};
    std::vector<std::pair<int, Index>> handed{};
  };
  /// A kernel on `rows` adjacent rows of each operand, or else a routine. It counts in scratch rows.
  struct Call {
    Op op;
    int routine;
    Index in, out, rows;
  };
  struct Stage {
    /// What the native function computes, and what it only stores.
    std::vector<int> computed, stored;
    std::vector<Call> calls;
  };

  std::vector<Value> values;
  std::vector<Stage> stages;
  Index rows = 0;
};

}  // namespace driftwell
