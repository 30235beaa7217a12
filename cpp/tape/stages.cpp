#include "tape/stages.hpp"

#include <algorithm>
#include <numeric>

namespace driftwell {
namespace {

/// LLVM's time grows faster than the length of a function.
constexpr std::size_t kLongestStage = 1200;

using Value = Stages::Value;

bool is_computed(const Value& value) { return value.opcode.op < Op::constant && is_native(value.opcode.op); }
bool is_called(const Value& value) { return value.opcode.op != Op::variable && !is_computed(value); }

/// Gives each write of a register a value of its own. A routine is one value, followed by its results.
std::vector<Value> single_assignments(const Tape::Body& body) {
  std::vector<Value> values;
  std::vector<int> held(body.registers, -1);
  const auto read = [&](int place) {
    if (held[place] < 0) {
      held[place] = int(values.size());
      values.push_back({.opcode = {Op::variable}, .source = place});
    }
    return held[place];
  };
  for (const auto& [opcode, out, in] : body.instructions) {
    const Tape::RoutineCall* const call = opcode.op == Op::call ? &body.calls[in[0]] : nullptr;
    Value value{.opcode = opcode, .source = call ? in[0] : -1};
    for (const int place : call ? std::span(call->in) : std::span(in).first(opcode.operands()))
      value.in.push_back(read(place));
    const int id = int(values.size());
    values.push_back(value);
    if (!call) held[out] = id;
    for (std::size_t k = 0; call && k < call->out.size(); ++k) {
      if (call->out[k] >= 0) held[call->out[k]] = int(values.size());
      values.push_back({.opcode = {Op::result}, .in = {id}});
    }
  }
  for (Index k = body.arguments; k < body.arguments + body.results; ++k) values[held[k]].results.push_back(int(k));
  return values;
}

/// Kernels run as early as they can, so that many go together. Arithmetic waits until it is needed, so that few values
/// have to be kept. Returns the number of levels.
int assign_levels(std::vector<Value>& values) {
  int levels = 1;
  for (Value& value : values) {
    for (const int operand : value.in)
      value.stage =
          std::max(value.stage, values[operand].stage + (is_called(values[operand]) && value.opcode.op != Op::result));
    levels = std::max(levels, value.stage + 1 + (is_called(value) && !value.results.empty()));
  }
  std::vector<int> needed(values.size(), levels - 1);
  for (Index id = std::ssize(values) - 1; id >= 0; --id) {
    if (is_computed(values[id])) values[id].stage = needed[id];
    for (const int operand : values[id].in) needed[operand] = std::min(needed[operand], values[id].stage);
  }
  return levels;
}

/// Hands out runs of rows that are free again after a stage.
class RowPool {
 public:
  Index take(Index count, int stage, int until) {
    if (std::exchange(stage_, stage) != stage) first_ = 0;
    Index free = 0;
    for (; free < count; ++first_) {
      if (first_ == size()) busy_until_.push_back(-1);
      free = busy_until_[first_] < stage ? free + 1 : 0;
    }
    std::fill_n(busy_until_.begin() + first_ - count, count, until);
    return first_ - count;
  }
  void keep(Index row, int until) { busy_until_[row] = std::max(busy_until_[row], until); }
  Index size() const { return std::ssize(busy_until_); }

 private:
  std::vector<int> busy_until_;
  Index first_ = 0;
  int stage_ = -1;
};

}  // namespace

bool is_native(Op op) {
  // Without SSE4, both sides would round by a routine of their own.
  if (op == Op::floor || op == Op::ceil || op == Op::rint) return kFusesMultiplyAdd;
  return op <= Op::sqrt && op != Op::remainder;
}

Stages::Stages(const Tape::Body& body, Index width) : values(single_assignments(body)) {
  std::vector<std::vector<int>> levels(assign_levels(values));
  for (int id = 0; id < std::ssize(values); ++id) {
    if (values[id].opcode.op != Op::variable) levels[values[id].stage].push_back(id);
  }
  // By the operation, or by the value of a routine.
  std::vector<std::map<int, std::vector<int>>> groups;
  for (const std::vector<int>& level : levels) {
    stages.emplace_back();
    for (const int id : level) {
      if (!is_computed(values[id])) continue;
      if (stages.back().computed.size() == kLongestStage) stages.emplace_back();
      stages.back().computed.push_back(id);
      values[id].stage = int(stages.size()) - 1;
    }
    groups.resize(stages.size());
    for (const int id : level) {
      if (!is_called(values[id])) continue;
      const Op op = values[id].opcode.op;
      values[id].stage = int(stages.size()) - 1;
      if (op != Op::result) groups.back()[op == Op::call ? kOperations + id : int(op)].push_back(id);
    }
  }
  for (Value& value : values) {
    for (const int operand : value.in) values[operand].last_use = std::max(values[operand].last_use, value.stage);
    if (!value.results.empty()) value.last_use = std::max(value.last_use, value.stage + is_called(value));
  }

  RowPool pool;
  for (int now = 0; now < std::ssize(stages); ++now) {
    Stage& stage = stages[now];
    for (const int id : stage.computed) {
      if (values[id].last_use > now) values[id].row = pool.take(1, now, values[id].last_use);
    }
    const auto hand = [&](int id, Index row) {
      if (values[id].handed.empty() || values[id].handed.back().first != now) stage.stored.push_back(id);
      values[id].handed.emplace_back(now, row);
    };
    const auto place = [&](int id, Index row) { pool.keep(values[id].row = row, values[id].last_use); };
    for (const auto& [key, members] : groups[now]) {
      const Value& first = values[members[0]];
      const Index operands = std::ssize(first.in), count = std::ssize(members);
      if (first.opcode.op == Op::call) {
        const Index results = std::ssize(body.calls[first.source].out),
                    in = pool.take(operands + results + (width == 1) * kLanes + 1, now, now);
        for (Index k = 0; k < operands; ++k) hand(first.in[k], in + k);
        for (int k = 0; k < results; ++k) place(members[0] + 1 + k, in + operands + k);
        stage.calls.push_back({Op::call, first.source, in, in + operands, 1});
        continue;
      }
      // One path fills a whole batch, with copies if need be.
      const Index padded = width == 1 && count > 1 ? round_up(count, kLanes) : count;
      const Index in = pool.take(operands * padded, now, now), out = pool.take(padded, now, now);
      for (Index j = 0; j < padded; ++j) {
        for (Index k = 0; k < operands; ++k) hand(values[members[std::min(j, count - 1)]].in[k], in + k * padded + j);
        if (j < count) place(members[j], out + j);
      }
      stage.calls.push_back({first.opcode.op, -1, in, out, padded});
    }
  }
  for (int id = 0; id < std::ssize(values); ++id) {
    if (is_called(values[id]) && !values[id].results.empty()) stages[values[id].stage + 1].stored.push_back(id);
  }
  rows = pool.size();
}

}  // namespace driftwell
