/// Python holds expressions as arrays of node ids beside their graph.
#pragma once

#include <span>

#include "bindings/common.hpp"
#include "tape/arguments.hpp"

namespace driftwell {

using Ids = ArrayOf<NodeId>;

inline Expr to_expr(Graph& graph, NodeId id) {
  if (id < 0 || id >= std::ssize(graph.nodes) || graph.nodes[id].op == Op::call)
    throw std::invalid_argument("A traced value belongs to another trace.");
  return graph.at(id);
}

inline Exprs to_exprs(Graph& graph, const Ids& ids) {
  Exprs values;
  values.reserve(ids.size());
  for (const NodeId id : std::span(ids.data(), ids.size())) values.push_back(to_expr(graph, id));
  return values;
}

inline Arg group_named(py::handle name) { return named<Arg>(name.cast<std::string_view>(), kGroupNames); }

inline Arguments to_arguments(Graph& graph, const py::kwargs& groups) {
  Arguments arguments;
  for (const auto& [name, ids] : groups)
    arguments.*Arguments::kMembers[int(group_named(name))] = to_exprs(graph, ids.cast<Ids>());
  return arguments;
}

inline Ids to_ids(const Exprs& values) {
  Ids ids(std::ssize(values));
  std::transform(values.begin(), values.end(), ids.mutable_data(), [](Expr value) { return value.id; });
  return ids;
}

}  // namespace driftwell
