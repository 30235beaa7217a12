#include "density/separation.hpp"

#include <algorithm>

#include "tape/calculus.hpp"

namespace driftwell::density {
namespace {

using Sum = std::vector<Separated>;
constexpr std::size_t kMostTerms = 32;

void add(Sum& sum, Separated term) {
  const auto same_other = std::ranges::find(sum, term.other.id, [](const Separated& s) { return s.other.id; });
  const auto same_own = std::ranges::find(sum, term.own.id, [](const Separated& s) { return s.own.id; });
  if (same_other != sum.end()) {
    same_other->own += term.own;
  } else if (same_own != sum.end()) {
    same_own->other += term.other;
  } else {
    sum.push_back(term);
  }
}

std::optional<Sum> combine(Op op, const Sum& a, const Sum& b) {
  Sum sum;
  if (op == Op::add || op == Op::subtract) {
    sum = a;
    for (const auto& [own, other] : b) add(sum, {op == Op::add ? own : -own, other});
  } else if (op == Op::negative) {
    for (const auto& [own, other] : a) sum.push_back({-own, other});
  } else if (op == Op::multiply || (op == Op::divide && b.size() == 1)) {
    for (const Separated& p : a) {
      for (const Separated& q : b) add(sum, {apply(op, p.own, q.own), apply(op, p.other, q.other)});
    }
  } else {
    return {};
  }
  return sum.size() <= kMostTerms ? std::optional(sum) : std::nullopt;
}

}  // namespace

std::optional<Sum> separate(Expr f, const Exprs& x, const Exprs& z) {
  Graph& graph = *f.graph;
  const Expr one = graph.constant(1);
  const auto free_of = [](Expr value, const Exprs& variables) {
    return dependence({value}, variables) == Dependence::none;
  };
  Exprs nodes;
  for (const NodeId id : graph.needed_by({f})) {
    if (graph.nodes[id].op != Op::call) nodes.push_back(graph.at(id));
  }
  const std::vector<Dependence> on_x = dependence_of_each(nodes, x), on_z = dependence_of_each(nodes, z);

  std::map<NodeId, Sum> sums;
  for (std::size_t k = 0; k < nodes.size(); ++k) {
    const Node node = graph.nodes[nodes[k].id];
    Sum& sum = sums[nodes[k].id];
    if (on_z[k] == Dependence::none) {
      sum = {{nodes[k], one}};
    } else if (on_x[k] == Dependence::none) {
      sum = {{one, nodes[k]}};
    } else if (node.op == Op::sin || node.op == Op::cos) {
      Expr own = graph.zero(), other = graph.zero();
      for (const Separated& term : sums[node.in[0]]) {
        if (!free_of(term.own, x) && !free_of(term.other, z)) return {};
        (free_of(term.other, z) ? own : other) += term.own * term.other;
      }
      const Expr sine = apply(Op::sin, own), cosine = apply(Op::cos, own);
      sum = {{node.op == Op::sin ? sine : cosine, apply(Op::cos, other)},
             {node.op == Op::sin ? cosine : -sine, apply(Op::sin, other)}};
    } else if (node.op == Op::result) {
      return {};
    } else if (const auto expanded = combine(node.op, sums[node.in[0]], sums[node.in[arity(node.op) > 1]])) {
      sum = *expanded;
    } else {
      return {};
    }
  }
  return sums[f.id];
}

}  // namespace driftwell::density
