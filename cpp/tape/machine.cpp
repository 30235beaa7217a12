#include "tape/machine.hpp"

#include <algorithm>

namespace driftwell {
namespace {

/// Bounds the stack in builds that do not turn a kernel's last call into a jump.
constexpr std::size_t kLongestChain = 256;

}  // namespace

Machine::Machine(const Tape& tape, Index width, Index carried)
    : width_(width), live_(width), arguments_(tape.arguments), carried_(carried), registers_(tape.registers * width) {
  for (const auto& [place, value] : tape.constants) fill_row(row(place), width, value);
  for (const Tape::RoutineCall& call : tape.calls) {
    scratch_.resize(std::max<std::size_t>(scratch_.size(), (call.in.size() + call.out.size()) * width + kLanes));
  }
  setup_ = link(tape, tape.setup, false);
  body_[0] = link(tape, tape.body, false);
  if (carried > 0) body_[1] = link(tape, tape.body, true);
}

Machine::Program Machine::link(const Tape& tape, const std::vector<Tape::Instruction>& instructions, bool flipped) {
  const auto moved = [&](int k) {
    if (!flipped || k < 0) return k;
    return int(k < carried_ ? k + arguments_ : k >= arguments_ && k < arguments_ + carried_ ? k - arguments_ : k);
  };
  Program program(instructions.empty() ? 0 : 1);
  for (const auto& [opcode, out, in] : instructions) {
    if (program.back().call.routine || program.back().code.size() == kLongestChain) program.emplace_back();
    Segment& segment = program.back();
    if (opcode.op == Op::call) {
      segment.call = tape.calls[in[0]];
      for (auto* places : {&segment.call.in, &segment.call.out})
        std::ranges::transform(*places, places->begin(), moved);
      continue;
    }
    Code code{nullptr, std::uint32_t(moved(out) * width_), {}};
    // A step's last result, if it is carried, is the next step's latest.
    const int last = instructions.back().out - int(arguments_);
    const bool looped =
        segment.code.empty() && instructions.back().opcode.op != Op::call && last >= 0 && last < carried_;
    if (looped) segment.entry = std::uint32_t(moved(last) * width_);
    unsigned forwarded = 0;
    for (int k = 0; k < opcode.operands(); ++k) {
      code.in[k] = std::uint32_t(moved(in[k]) * width_);
      forwarded |= unsigned(segment.code.empty() ? looped && in[k] == last : code.in[k] == segment.code.back().out)
                   << k;
    }
    code.kernel = width_ == 1 ? scalar_kernel(opcode, forwarded) : block_kernel(opcode);
    segment.code.push_back(code);
  }
  for (Segment& segment : program) segment.code.push_back({halt, 0, {}});
  return program;
}

void Machine::call(const Tape::RoutineCall& call) {
  double *const in = scratch_.data(), *const out = in + call.in.size() * width_;
  const auto copy_row = [&](const double* from, double* to) {
    if (width_ == 1) return store(to, *from);
    for (Index i = 0; i < width_; i += kLanes) store(to + i, load(from + i));
  };
  for (std::size_t k = 0; k < call.in.size(); ++k) copy_row(row(call.in[k]), in + k * width_);
  call.routine->run(in, out, width_, live_);
  for (std::size_t k = 0; k < call.out.size(); ++k) {
    if (call.out[k] >= 0) copy_row(out + k * width_, row(call.out[k]));
  }
}

void evaluate_rows(const Function& function, const double* points, Index count, double* values) {
  const Tape tape(function);
  Machine machine(tape, tape.width_for(count));
  machine.prepare();
  for (Index first = 0; first < count; first += machine.width()) {
    const Index live = std::min(machine.width(), count - first);
    machine.set_live(live);
    for (Index k = 0; k < tape.arguments; ++k) {
      double* row = machine.argument(k);
      for (Index i = 0; i < machine.width(); ++i) row[i] = points[(first + std::min(i, live - 1)) * tape.arguments + k];
    }
    machine.run();
    for (Index k = 0; k < tape.results; ++k) {
      for (Index i = 0; i < live; ++i) values[(first + i) * tape.results + k] = machine.result(k)[i];
    }
  }
}

}  // namespace driftwell
