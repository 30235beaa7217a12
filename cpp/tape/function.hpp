#pragma once

#include "tape/graph.hpp"

namespace driftwell {

/// An immutable map from numbers to numbers, cut out of a graph without its dead code. This is all that a solver sees
/// of a model: it calls the function on its own expressions, builds its step around it, and compiles the whole.
struct Function : NodeList {
  /// A variable node's number is its place among the arguments.
  Index arguments = 0;
  std::vector<NodeId> outputs;

  Function() = default;
  Function(const Exprs& arguments, const Exprs& results);

  Index results() const { return std::ssize(outputs); }
  Exprs operator()(Graph& graph, const Exprs& arguments) const;
  Exprs operator()(const Exprs& values) const { return (*this)(*values.at(0).graph, values); }

  /// Whether any result depends on one of `count` arguments from `first`.
  bool uses(Index first, Index count = 1) const;
  /// Whether it calls code that is hidden from the graph.
  bool is_opaque() const;
};

}  // namespace driftwell
