#pragma once

#include "tape/arguments.hpp"

namespace driftwell {

/// An immutable map from numbers to numbers, cut out of a graph without its dead code. This is all that a solver sees
/// of a model: it calls the function on its own expressions, builds its step around it, and compiles the whole.
struct Function : NodeList {
  /// A variable node's number is its place among the arguments.
  Layout layout;
  std::vector<NodeId> outputs;

  Function() = default;
  Function(const Arguments& arguments, const Exprs& results);

  Index count(Arg group) const { return layout.count(group); }
  Index results() const { return std::ssize(outputs); }
  Exprs operator()(Graph& graph, const Arguments& arguments) const;

  /// The entries of a group that any result depends on.
  std::vector<Index> used(Arg group) const;
  bool uses(Arg group) const;
  /// Whether it calls code that is hidden from the graph.
  bool is_opaque() const;

  /// The function that gives those of its nodes. The `freed` nodes become the arguments of `group`, which was empty.
  Function part(const std::vector<NodeId>& results, Arg group = Arg::data, const std::vector<NodeId>& freed = {}) const;

 private:
  /// An argument is any node of `source`, or -1 if it has none.
  void extract(const NodeList& source, const std::vector<NodeId>& arguments, const std::vector<NodeId>& results);
};

}  // namespace driftwell
