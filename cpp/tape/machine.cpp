#include "tape/machine.hpp"

#include <algorithm>

#include "core/errors.hpp"
#include "core/threads.hpp"

namespace driftwell {
namespace {

/// Bounds the stack in builds that do not turn a kernel's last call into a jump.
constexpr std::size_t kLongestChain = 256;
/// The nanoseconds that native code would have saved between two looks at whether to compile.
constexpr double kSavedBetweenLooks = 1e6;

}  // namespace

Machine::Machine(const Tape& tape, Index width, bool carries)
    : layout_(tape.layout),
      width_(width),
      live_(width),
      carried_(carries ? count(Arg::state) : 0),
      holds_more_(tape.holds_more),
      registers_(tape.registers * width),
      tally_(tape.body, NativeTier::of(*tape.body, width, carried_)) {
  std::fill_n(argument(Arg::params), count(Arg::params) * width, kNaN);
  for (const auto& [place, value] : tape.constants) fill_row(row(place), width, value);
  for (const Tape::RoutineCall& call : tape.body->calls) {
    routines_.push_back(call.routine);
    scratch_.resize(std::max<std::size_t>(scratch_.size(), (call.in.size() + call.out.size()) * width + kLanes));
  }
  setup_ = link(tape, tape.setup, false);
  body_[0] = link(tape, tape.body->instructions, false);
  if (carries) body_[1] = link(tape, tape.body->instructions, true);
}

void Machine::load(Params params) {
  expect(std::ssize(params) == count(Arg::params), "a value for each parameter");
  set(Arg::params, params.data());
  for (std::size_t k = 0; k < routines_.size(); ++k) {
    const Tape::RoutineCall& call = tally_.body->calls[k];
    std::vector<double> values;
    for (const int place : call.bound) values.push_back(*row(place));
    if (!values.empty()) routines_[k] = call.routine->with(values);
  }
  if (!holds_more_) prepare();
}

Machine::Program Machine::link(const Tape& tape, const std::vector<Tape::Instruction>& instructions, bool flipped) {
  const Index arguments = layout_.size();
  const auto moved = [&](int k) {
    if (!flipped || k < 0) return k;
    return int(k < carried_ ? k + arguments : k >= arguments && k < arguments + carried_ ? k - arguments : k);
  };
  Program program(instructions.empty() ? 0 : 1);
  for (const auto& [opcode, out, in] : instructions) {
    if (program.back().call.routine || program.back().code.size() == kLongestChain) program.emplace_back();
    Segment& segment = program.back();
    if (opcode.op == Op::call) {
      segment.call = tape.body->calls[segment.number = in[0]];
      for (auto* places : {&segment.call.in, &segment.call.out})
        std::ranges::transform(*places, places->begin(), moved);
      continue;
    }
    Code code{nullptr, std::uint32_t(moved(out) * width_), {}};
    // A step's last result, if it is carried, is the next step's latest.
    const int last = instructions.back().out - int(arguments);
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

void Machine::reconsider() {
  NativeTier& tier = *tally_.tier;
  const NativePolicy policy = native_policy;
  const bool is_wanted = policy == NativePolicy::always || (policy == NativePolicy::when_repaid && tier.saving > 0);
  tally_.due =
      is_wanted && tier.saving > 0 ? Index(kSavedBetweenLooks / tier.saving) : std::numeric_limits<Index>::max();
  if (!is_wanted) return;
  // The work to come is taken to be to the work since the last look as the call's progress says.
  const double saved = double(std::exchange(tally_.runs, 0)) * tier.saving, progress = watched_progress();
  const double gained = progress - std::exchange(tally_.progress, progress);
  tier.consider(saved, policy == NativePolicy::always ? kInfinity : gained > 0 ? saved * (1 - progress) / gained : 0);
  if ((native_ = tier.code())) scratch_.resize(std::max<std::size_t>(scratch_.size(), native_->scratch));
}

void Machine::run_native() {
  double *const state = argument(Arg::state), *const next = result(0), *const scratch = scratch_.data();
  for (const auto& [function, calls] : native_->stages) {
    if (function) function(registers_.data(), state, next, scratch);
    for (const auto& [code, width, routine] : calls) {
      if (code[0].kernel) {
        code[0].kernel(code.data(), scratch, width, 0);
      } else {
        routines_[routine]->run(scratch + code[0].in[0], scratch + code[0].out, width_, live_);
      }
    }
  }
}

void Machine::call(const Segment& segment) {
  const Tape::RoutineCall& call = segment.call;
  double *const in = scratch_.data(), *const out = in + call.in.size() * width_;
  const auto copy_row = [&](const double* from, double* to) {
    if (width_ == 1) return store(to, *from);
    for (Index i = 0; i < width_; i += kLanes) store(to + i, driftwell::load(from + i));
  };
  for (std::size_t k = 0; k < call.in.size(); ++k) copy_row(row(call.in[k]), in + k * width_);
  routines_[segment.number]->run(in, out, width_, live_);
  for (std::size_t k = 0; k < call.out.size(); ++k) {
    if (call.out[k] >= 0) copy_row(out + k * width_, row(call.out[k]));
  }
}

}  // namespace driftwell
