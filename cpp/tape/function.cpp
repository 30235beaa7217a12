#include "tape/function.hpp"

#include <algorithm>
#include <stdexcept>

namespace driftwell {

Function::Function(const Arguments& arguments, const Exprs& results) : layout(arguments.layout()) {
  std::vector<NodeId> ids;
  for (const Expr result : results) ids.push_back(result.id);
  if (!results.empty()) extract(*results[0].graph, arguments.ids(), ids);
}

Function Function::part(const std::vector<NodeId>& results, Arg group, const std::vector<NodeId>& freed) const {
  std::vector<NodeId> arguments(layout.size(), -1);
  for (NodeId id = 0; id < std::ssize(nodes); ++id) {
    if (nodes[id].op == Op::variable) arguments[nodes[id].in[0]] = id;
  }
  // A freed variable is then numbered by its later place.
  arguments.insert(arguments.begin() + layout.first(group), freed.begin(), freed.end());
  Function made;
  made.layout = layout.with(group, count(group) + std::ssize(freed));
  made.extract(*this, arguments, results);
  return made;
}

void Function::extract(const NodeList& source, const std::vector<NodeId>& arguments,
                       const std::vector<NodeId>& results) {
  const NodeId end = results.empty() ? 0 : std::ranges::max(results) + 1;
  std::vector<NodeId> place(end, -1);
  for (NodeId k = 0; k < std::ssize(arguments); ++k) {
    if (arguments[k] >= 0 && arguments[k] < end) place[arguments[k]] = k;
  }
  std::vector<char> needed(end);
  for (const NodeId id : results) needed[id] = true;
  for (NodeId id = end - 1; id >= 0; --id) {
    if (needed[id] && place[id] < 0) source.for_operands(id, [&](NodeId operand) { needed[operand] = true; });
  }
  for (NodeId id = 0; id < end; ++id) {
    if (!needed[id]) continue;
    Node node = place[id] < 0 ? source.nodes[id] : Node{Op::variable, {place[id], 0, 0}};
    if (node.op == Op::variable && place[id] < 0)
      throw std::logic_error("A function's results depend on a variable that is not an argument.");
    for (int k = 0; k < arity(node.op); ++k) node.in[k] = place[node.in[k]];
    if (node.op == Op::call) {
      calls.push_back(source.calls[node.in[0]]);
      for (NodeId& argument : calls.back().arguments) argument = place[argument];
      node.in[0] = NodeId(calls.size() - 1);
    }
    place[id] = NodeId(nodes.size());
    nodes.push_back(node);
  }
  for (const NodeId id : results) outputs.push_back(place[id]);
}

Exprs Function::operator()(Graph& graph, const Arguments& arguments) const {
  if (arguments.layout() != layout) throw std::logic_error("A function got the wrong number of arguments in a group.");
  const std::vector<NodeId> values = arguments.ids();
  std::vector<NodeId> copy(nodes.size());
  std::vector<Exprs> called(calls.size());
  for (NodeId id = 0; id < std::ssize(nodes); ++id) {
    const auto& [op, in] = nodes[id];
    if (op == Op::constant) {
      copy[id] = graph.constant(nodes[id].value()).id;
    } else if (op == Op::variable) {
      copy[id] = values[in[0]];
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

std::vector<Index> Function::used(Arg group) const {
  std::vector<Index> entries;
  for (const auto& [op, in] : nodes) {
    if (op == Op::variable && layout.holds(group, in[0])) entries.push_back(in[0] - layout.first(group));
  }
  return entries;
}

bool Function::uses(Arg group) const {
  return std::ranges::any_of(
      nodes, [&](const Node& node) { return node.op == Op::variable && layout.holds(group, node.in[0]); });
}

bool Function::is_opaque() const {
  return std::any_of(calls.begin(), calls.end(), [](const Call& call) { return call.routine->is_hidden(); });
}

}  // namespace driftwell
