#include "tape/function.hpp"

#include <algorithm>
#include <stdexcept>

namespace driftwell {

Function::Function(const Exprs& variables, const Exprs& results) : arguments(std::ssize(variables)) {
  if (results.empty()) return;
  const Graph& graph = *results[0].graph;
  std::vector<NodeId> place(graph.nodes.size(), -1);
  for (NodeId k = 0; k < arguments; ++k) place[variables[k].id] = k;
  for (const NodeId id : graph.needed_by(results)) {
    Node node = graph.nodes[id];
    for (int k = 0; k < arity(node.op); ++k) node.in[k] = place[node.in[k]];
    if (node.op == Op::variable) {
      if (place[id] < 0) throw std::logic_error("A function's results depend on a variable that is not an argument.");
      node.in[0] = place[id];
    } else if (node.op == Op::call) {
      calls.push_back(graph.calls[node.in[0]]);
      for (NodeId& argument : calls.back().arguments) argument = place[argument];
      node.in[0] = NodeId(calls.size() - 1);
    }
    place[id] = NodeId(nodes.size());
    nodes.push_back(node);
  }
  for (const Expr result : results) outputs.push_back(place[result.id]);
}

Exprs Function::operator()(Graph& graph, const Exprs& values) const {
  if (std::ssize(values) != arguments) throw std::logic_error("A function got the wrong number of arguments.");
  std::vector<NodeId> copy(nodes.size());
  std::vector<Exprs> called(calls.size());
  for (NodeId id = 0; id < std::ssize(nodes); ++id) {
    const auto& [op, in] = nodes[id];
    if (op == Op::constant) {
      copy[id] = graph.constant(nodes[id].value()).id;
    } else if (op == Op::variable) {
      copy[id] = values[in[0]].id;
    } else if (op == Op::call) {
      Exprs operands;
      for_operands(id, [&](NodeId operand) { operands.push_back(graph.at(copy[operand])); });
      called[in[0]] = calls[in[0]].routine->apply(operands);
    } else if (op == Op::result) {
      copy[id] = called[nodes[in[0]].in[0]][in[1]].id;
    } else {
      const auto operand = [&](int k) { return k < arity(nodes[id].op) ? copy[nodes[id].in[k]] : 0; };
      copy[id] = graph.apply(op, operand(0), operand(1), operand(2)).id;
    }
  }
  Exprs results;
  for (const NodeId id : outputs) results.push_back(graph.at(copy[id]));
  return results;
}

bool Function::uses(Index first, Index count) const {
  return std::any_of(nodes.begin(), nodes.end(), [&](const Node& node) {
    return node.op == Op::variable && node.in[0] >= first && node.in[0] < first + count;
  });
}

bool Function::is_opaque() const {
  return std::any_of(calls.begin(), calls.end(), [](const Call& call) { return !call.routine->is_linear(); });
}

}  // namespace driftwell
