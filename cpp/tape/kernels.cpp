#include "tape/kernels.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

namespace driftwell {
namespace {

// With so many kernels in one unit, the compiler's budget for inlining would run out.
template <class V, Op op, Op inner, int slot, unsigned forwarded>
[[gnu::flatten]] double kernel(const Code* code, double* registers, Index width, double latest) {
  constexpr bool scalar = std::is_same_v<V, double>;
  constexpr int skip = arity(inner), count = arity(op) + (skip ? skip - 1 : 0);
  const Code at = *code;
  Index i = 0;
  do {
    const auto operand = [&]<int k>() -> V {
      if constexpr (k >= count) {
        return V(0.0);
      } else if constexpr (forwarded >> k & 1) {
        return V(latest);
      } else {
        return load<V>(registers + at.in[k] + i);
      }
    };
    const V a = operand.template operator()<0>(), b = operand.template operator()<1>();
    const V c = operand.template operator()<2>();
    V value;
    if constexpr (skip == 0) {
      value = evaluate<op>(a, b, c);
    } else {
      const V first = evaluate<inner>(a, b, c);
      const V d = operand.template operator()<skip>(), e = operand.template operator()<skip + 1>();
      value = evaluate<op>(slot == 0 ? first : d, slot == 0 ? d : slot == 1 ? first : e, slot == 2 ? first : e);
    }
    store(registers + at.out + i, value);
    if constexpr (scalar) latest = value;
  } while (!scalar && (i += kLanes) < width);
  return code[1].kernel(code + 1, registers, width, latest);
}

// Kernels are numbered: single operations, then pairs by (outer, slot, inner).
constexpr int kKernels = kOperations + kFusable * 3 * kFusable;

int number_of(Opcode opcode) {
  return opcode.fused() ? kOperations + (int(opcode.op) * 3 + opcode.slot) * kFusable + int(opcode.inner)
                        : int(opcode.op);
}

/// Forwarding more than two operands, or into a slow operation, is not worth a kernel.
constexpr std::array<unsigned, 16> kForwardings{0, 1, 2, 3, 4, 5, 6, 8, 9, 10, 12, 16, 17, 18, 20, 24};

template <class V, int number, unsigned forwarded>
constexpr Kernel numbered() {
  constexpr int pair = number - kOperations;
  constexpr Op op = Op(pair < 0 ? number : pair / kFusable / 3), inner = pair < 0 ? Op::constant : Op(pair % kFusable);
  constexpr int slot = pair < 0 ? 0 : pair / kFusable % 3, operands = arity(op) + (pair < 0 ? 0 : arity(inner) - 1);
  // Sums and products commute in their first two operands, so the tape always puts an inner operation first.
  if constexpr (slot >= arity(op) || (slot == 1 && op != Op::subtract)) {
    return nullptr;
  } else {
    return kernel < V, op, inner, slot, op <= Op::negative ? forwarded % (1u << operands) : 0 > ;
  }
}

template <class V, unsigned forwarded>
constexpr auto kTable = []<int... number>(std::integer_sequence<int, number...>) {
  return std::array<Kernel, kKernels>{numbered<V, number, forwarded>()...};
}(std::make_integer_sequence<int, kKernels>{});

constexpr auto kScalarTables = []<int... k>(std::integer_sequence<int, k...>) {
  return std::array{kTable<double, kForwardings[k]>...};
}(std::make_integer_sequence<int, kForwardings.size()>{});

}  // namespace

double halt(const Code*, double*, Index, double latest) { return latest; }

Kernel block_kernel(Opcode opcode) { return kTable<Batch, 0>[number_of(opcode)]; }

Kernel scalar_kernel(Opcode opcode, unsigned forwarded) {
  while (std::popcount(forwarded) > 2) forwarded &= forwarded - 1;
  return kScalarTables[std::ranges::find(kForwardings, forwarded) - kForwardings.begin()][number_of(opcode)];
}

double fold(Op op, double a, double b, double c) {
  double registers[] = {a, b, c};
  const Code code[] = {{scalar_kernel({op}, 0), 0, {0, 1, 2}}, {halt, 0, {}}};
  return code->kernel(code, registers, 1, 0);
}

}  // namespace driftwell
