/// The machine code behind a tape. Each kernel does one instruction over a whole block, then jumps to the next
/// kernel, so dispatch is one well-predicted jump and there is no central loop.
#pragma once

#include "tape/operations.hpp"

namespace driftwell {

inline constexpr int kMostOperands = 5;

/// `op`, where operand number `slot` may itself be the result of the arithmetic operation `inner`.
struct Opcode {
  Op op, inner = Op::constant;
  int slot = 0;

  bool fused() const { return inner != Op::constant; }
  int operands() const { return arity(op) + (fused() ? arity(inner) - 1 : 0); }
};

struct Code;
/// `latest` is the previous instruction's result, which spares one path a round trip through memory.
using Kernel = double (*)(const Code* code, double* registers, Index width, double latest);

struct Code {
  Kernel kernel;
  /// Offsets into the registers. The inner operation's operands come first.
  std::uint32_t out, in[kMostOperands];
};

Kernel block_kernel(Opcode opcode);
/// `forwarded` has a bit set for each operand that the previous instruction computed.
Kernel scalar_kernel(Opcode opcode, unsigned forwarded);
/// Ends a chain of kernels, and returns its last result.
double halt(const Code*, double*, Index, double);

/// The value of an operation on constants.
double fold(Op op, double a, double b, double c);

}  // namespace driftwell
