#include "tape/native.hpp"

#include <algorithm>

namespace driftwell {
namespace {

/// In nanoseconds: loading LLVM, starting on a module, and compiling an instruction.
constexpr double kLoading = 1e8, kModuleCost = 3e6, kInstructionCost = 8e4;
/// Compiling cannot be interrupted, so it is kept to a few seconds.
constexpr std::size_t kMostInstructions = 40'000;

double saving_of(const Tape::Body& body, Index width) {
  // In nanoseconds: an instruction's dispatch, its loads and stores for each batch, a kernel on one number, and a
  // stage.
  constexpr double kDispatch = 0.6, kMemory = 0.3, kKernel = 4, kStage = 6;
  if (body.instructions.size() > kMostInstructions) return 0;
  const double batches = double(width / kLanes);
  double saved = 0;
  // For each register, how many kernels in a row it waits for.
  std::vector<int> depths(body.registers);
  int deepest = 0;
  for (const auto& [opcode, out, in] : body.instructions) {
    if (opcode.op == Op::call) {
      saved -= kStage;
      continue;
    }
    int depth = 0;
    for (int k = 0; k < opcode.operands(); ++k) depth = std::max(depth, depths[in[k]]);
    deepest = std::max(deepest, depths[out] = depth + !is_native(opcode.op));
    saved += is_native(opcode.op) ? kDispatch + kMemory * batches : width == 1 ? kKernel : -kMemory * batches;
  }
  return saved - deepest * (kStage + (width == 1) * kKernel);
}

}  // namespace

Tape::Body::~Body() {
  for (NativeTier* tier = tiers; tier;) delete std::exchange(tier, tier->next_);
}

NativeTier& NativeTier::of(const Tape::Body& body, Index width, Index carried) {
  for (NativeTier* first = body.tiers;;) {
    for (NativeTier* tier = first; tier; tier = tier->next_) {
      if (tier->width_ == width && tier->carried_ == carried) return *tier;
    }
    std::unique_ptr<NativeTier> made(new NativeTier(body, width, carried));
    made->next_ = first;
    if (body.tiers.compare_exchange_strong(first, made.get())) return *made.release();
  }
}

NativeTier::NativeTier(const Tape::Body& body, Index width, Index carried)
    : saving(saving_of(body, width)), body_(body), width_(width), carried_(carried) {}

double NativeTier::cost() const {
  return (native_count == 0) * kLoading + kModuleCost + kInstructionCost * double(body_.instructions.size());
}

void NativeTier::consider(double saved, double to_come) {
  count(saved);
  if (!(is_repaid() || to_come > cost()) || body_.instructions.size() > kMostInstructions || is_taken_.exchange(true))
    return;
  try {
    compile();
  } catch (...) {
    is_taken_ = false;  // as after Ctrl-C
    throw;
  }
}

void NativeTier::compile() {
  const Stages plan(body_, width_);
  const auto [addresses, owner] = compile_module(to_llvm(body_, plan, width_, carried_), std::ssize(plan.stages));
  code_ = {{}, plan.rows * width_, owner};
  for (std::size_t k = 0; k < plan.stages.size(); ++k) {
    const Stages::Stage& stage = plan.stages[k];
    const bool is_empty = stage.computed.empty() && stage.stored.empty();
    code_.stages.push_back({is_empty ? nullptr : reinterpret_cast<NativeFunction>(addresses[k]), {}});
    for (const auto& [op, routine, in, out, rows] : stage.calls) {
      const auto at = [&](Index row) { return std::uint32_t(row * width_); };
      const Kernel kernel = op == Op::call ? nullptr : rows * width_ == 1 ? scalar_kernel({op}, 0) : block_kernel({op});
      const Code code{kernel, at(out), {at(in), at(in + rows)}};
      code_.stages.back().calls.push_back({{code, {halt, 0, {}}}, rows * width_, routine});
    }
  }
  ++native_count;
  ready_.store(&code_, std::memory_order_release);
}

}  // namespace driftwell
