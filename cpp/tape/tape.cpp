#include "tape/tape.hpp"

#include <algorithm>

#include "core/errors.hpp"

namespace driftwell {
namespace {

enum class Stage : std::uint8_t { constant, setup, body };

/// A node as it will be computed, after it has absorbed those of its operands that nothing else uses.
struct Fused {
  Opcode opcode;
  std::array<NodeId, kMostOperands> in{};
};

class Compiler {
 public:
  Compiler(const Function& function, std::initializer_list<Arg> held, Tape& tape, Tape::Body& body)
      : function_(function), tape_(tape), body_(body) {
    const auto is_held = [&](Index argument) {
      const auto holds = [&](Arg group) { return function.layout.holds(group, argument); };
      return holds(Arg::params) || std::ranges::any_of(held, holds);
    };
    for (const NodeId output : function.outputs) ++uses_[output];
    for (NodeId id = 0; id < count_; ++id) {
      const Node& node = function.nodes[id];
      fused_[id] = {{node.op}, {node.in[0], node.in[1], node.in[2]}};
      if (node.op == Op::variable) stage_[id] = is_held(node.in[0]) ? Stage::setup : Stage::body;
      if (node.op == Op::variable) varies_[id] = !function.layout.holds(Arg::params, node.in[0]);
      if (node.op == Op::call) {
        stage_[id] = Stage::setup;
        varies_[id] = true;
      }
      function.for_operands(id, [&](NodeId operand) {
        ++uses_[operand];
        if (varies_[operand]) varies_[id] = true;
        stage_[id] = std::max({stage_[id], stage_[operand], Stage::setup});
      });
      if (node.op == Op::result) results_of_[node.in[0]].push_back(id);
    }
    for (NodeId id = 0; id < count_; ++id) contract(id);
    for (NodeId id = 0; id < count_; ++id) pair_up(id);
    allocate(schedule());
  }

 private:
  bool absorbable(NodeId operand, NodeId user) const { return uses_[operand] == 1 && stage_[operand] == stage_[user]; }

  /// a b + c and its two signed forms become one operation.
  void contract(NodeId id) {
    const auto [opcode, in] = fused_[id];
    if (opcode.op != Op::add && opcode.op != Op::subtract) return;
    for (const int side : {1, 0}) {
      const Fused& product = fused_[in[side]];
      if (product.opcode.op != Op::multiply || !absorbable(in[side], id)) continue;
      const Op op = opcode.op == Op::add ? Op::mul_add : side == 0 ? Op::mul_sub : Op::neg_mul_add;
      fused_[id] = {{op}, {product.in[0], product.in[1], in[1 - side]}};
      absorbed_[in[side]] = true;
      return;
    }
  }

  void pair_up(NodeId id) {
    const Fused outer = fused_[id];
    if (absorbed_[id] || int(outer.opcode.op) >= kFusable) return;
    for (int slot = arity(outer.opcode.op) - 1; slot >= 0; --slot) {
      const Fused& inner = fused_[outer.in[slot]];
      if (int(inner.opcode.op) >= kFusable || inner.opcode.fused() || !absorbable(outer.in[slot], id)) continue;
      fused_[id] = {{outer.opcode.op, inner.opcode.op, slot == 1 && outer.opcode.op != Op::subtract ? 0 : slot},
                    inner.in};
      for (int k = 0, next = arity(inner.opcode.op); k < arity(outer.opcode.op); ++k) {
        if (k != slot) fused_[id].in[next++] = outer.in[k];
      }
      absorbed_[outer.in[slot]] = true;
      return;
    }
  }

  template <class Visit>
  void for_operands(NodeId id, Visit visit) const {
    if (fused_[id].opcode.op == Op::call) return function_.for_operands(id, visit);
    for (int k = 0; k < fused_[id].opcode.operands(); ++k) visit(fused_[id].in[k]);
  }

  /// Depth first from each result, so that few values are alive at once even if the user wrote whole-array code.
  std::vector<NodeId> schedule() const {
    std::vector<NodeId> order, stack(function_.outputs.rbegin(), function_.outputs.rend());
    std::vector<std::uint8_t> visits(count_);
    while (!stack.empty()) {
      const NodeId id = stack.back();
      if (visits[id] == 0) {
        visits[id] = 1;
        const auto first = std::ssize(stack);
        for_operands(id, [&](NodeId operand) {
          if (visits[operand] == 0) stack.push_back(operand);
        });
        std::sort(stack.begin() + first, stack.end(), std::greater());
      } else {
        stack.pop_back();
        if (visits[id] == 1) order.push_back(id);
        visits[id] = 2;
      }
    }
    return order;
  }

  /// Constants and setup values must outlive every run of the body, so they never share a register.
  int place(NodeId id) {
    if (register_[id] >= 0) return register_[id];
    if (stage_[id] != Stage::body || free_.empty()) return register_[id] = int(tape_.registers++);
    register_[id] = free_.back();
    free_.pop_back();
    return register_[id];
  }

  void release_operands(NodeId id) {
    for_operands(id, [&](NodeId operand) {
      const bool temporary = stage_[operand] == Stage::body && register_[operand] >= tape_.arguments + tape_.results;
      if (--uses_[operand] == 0 && temporary) free_.push_back(register_[operand]);
    });
  }

  void emit(NodeId id) {
    const auto& [opcode, in] = fused_[id];
    if (opcode.op == Op::variable || opcode.op == Op::result) return;
    if (opcode.op == Op::constant) return void(tape_.constants.emplace_back(place(id), function_.nodes[id].value()));
    Tape::Instruction instruction{opcode, 0, {}};
    double cost = opcode.op <= Op::where ? 0.25 : 3;
    release_operands(id);
    if (opcode.op == Op::call) {
      Tape::RoutineCall call{function_.calls[in[0]].routine, {}, {}};
      for_operands(id, [&](NodeId operand) {
        const bool is_bound = std::ssize(call.bound) < call.routine->bound_arguments();
        const Node& node = function_.nodes[operand];
        const bool is_parameter = node.op == Op::variable && tape_.layout.holds(Arg::params, node.in[0]);
        expect(!is_bound || is_parameter || node.op == Op::constant, "a matrix of parameters");
        tape_.idle += is_bound && uses_[operand] == 0;
        (is_bound ? call.bound : call.in).push_back(register_[operand]);
      });
      call.out.assign(call.routine->results(), -1);
      for (const NodeId result : results_of_[id]) call.out[function_.nodes[result].in[1]] = place(result);
      cost = call.routine->cost() / 4;
      instruction.in[0] = int(body_.calls.size());
      body_.calls.push_back(std::move(call));
    } else {
      for (int k = 0; k < opcode.operands(); ++k) instruction.in[k] = register_[in[k]];
      instruction.out = place(id);
    }
    if (stage_[id] == Stage::body) tape_.cost += cost;
    (stage_[id] == Stage::body ? body_.instructions : tape_.setup).push_back(instruction);
  }

  void allocate(const std::vector<NodeId>& order) {
    for (const NodeId id : order) {
      if (function_.nodes[id].op == Op::variable) register_[id] = function_.nodes[id].in[0];
    }
    const auto result_register = [&](Index k) { return int(tape_.arguments + k); };
    for (Index k = 0; k < tape_.results; ++k) {
      const NodeId id = function_.outputs[k];
      if (stage_[id] == Stage::body && register_[id] < 0) register_[id] = result_register(k);
    }
    for (const NodeId id : order) emit(id);
    for (Index k = 0; k < tape_.results; ++k) {
      const int from = register_[function_.outputs[k]];
      if (from != result_register(k)) body_.instructions.push_back({{Op::positive}, result_register(k), {from}});
    }
    body_.arguments = tape_.arguments;
    body_.results = tape_.results;
    body_.is_uniform.resize(body_.registers = tape_.registers);
    for (const NodeId id : order) {
      if (!varies_[id]) body_.is_uniform[register_[id]] = true;
    }
  }

  const Function& function_;
  Tape& tape_;
  Tape::Body& body_;
  const NodeId count_ = NodeId(function_.nodes.size());
  std::vector<Fused> fused_ = std::vector<Fused>(count_);
  std::vector<Stage> stage_ = std::vector<Stage>(count_);
  std::vector<int> uses_ = std::vector<int>(count_), register_ = std::vector<int>(count_, -1), free_;
  std::vector<bool> absorbed_ = std::vector<bool>(count_), varies_ = absorbed_;
  std::unordered_map<NodeId, std::vector<NodeId>> results_of_;
};

}  // namespace

Tape::Tape(const Function& function, std::initializer_list<Arg> held)
    : layout(function.layout),
      holds_more(held.size() > 0),
      arguments(layout.size()),
      results(function.results()),
      registers(arguments + results),
      cost(0.25) {
  auto made = std::make_shared<Body>();
  Compiler(function, held, *this, *made);
  body = std::move(made);
}

Index Tape::block_width() const {
  constexpr Index kCacheDoubles = 3072, kNarrowest = 32, kWidest = 128, kMostDoubles = Index(1) << 24;
  if (registers * kNarrowest > kMostDoubles) return kLanes;
  // A call into Python costs as much as thousands of lanes.
  constexpr Index kWidestForCallbacks = 4096;
  if (std::ranges::any_of(body->calls, [](const RoutineCall& call) { return call.routine->is_hidden(); }))
    return std::clamp(kMostDoubles / 16 / registers / 16 * 16, kNarrowest, kWidestForCallbacks);
  return std::clamp(kCacheDoubles / std::max<Index>(registers - idle, 1) / 16 * 16, kNarrowest, kWidest);
}

Index Tape::width_for(Index count) const { return count <= 1 ? 1 : std::min(round_up(count, kLanes), block_width()); }

}  // namespace driftwell
