#include "tape/kinks.hpp"

#include <algorithm>

#include "tape/table.hpp"

namespace driftwell {
namespace {

/// The table of which `y` is the value or the slope, if any.
const Table* table_of(Expr y) {
  const Graph& graph = *y.graph;
  const auto [op, in] = graph.nodes[y.id];
  if (op != Op::result || in[1] > Table::slope) return nullptr;
  return dynamic_cast<const Table*>(graph.calls[graph.nodes[in[0]].in[0]].routine.get());
}

/// Another result of the same look-up.
std::optional<Expr> of_table(Expr y, Table::Result wanted) {
  const Table* const table = table_of(y);
  return table ? std::optional(table->apply(y.graph->arguments_of(y.graph->nodes[y.id].in[0]))[wanted]) : std::nullopt;
}

}  // namespace

bool may_jump(Expr y) {
  const Table* const table = table_of(y);
  return table ? std::ranges::adjacent_find(table->knots) != table->knots.end()
               : kink_of(y.graph->nodes[y.id].op).jumps;
}

std::optional<Expr> piece_of(Expr y) {
  const auto [op, in] = y.graph->nodes[y.id];
  const auto [seam, jumps] = kink_of(op);
  if (seam == Seam::none || seam == Seam::elsewhere) return of_table(y, Table::piece);
  const Expr a = y.graph->at(in[0]), b = y.graph->at(in[1]);
  if (seam == Seam::multiple) return apply(Op::floor, a / b);
  return jumps ? y : seam == Seam::zero ? apply(Op::sign, a) : a < b;
}

Exprs switches(const Exprs& values) {
  if (values.empty()) return {};
  Graph& graph = *values[0].graph;
  Exprs found;
  for (const NodeId id : graph.needed_by(values)) {
    const auto [op, in] = graph.nodes[id];
    const Expr a = graph.at(in[0]), b = graph.at(in[1]);
    if (const Table* const table = table_of(graph.at(id))) {
      found.push_back(*of_table(graph.at(id), Table::from_nearest_knot));
      for (std::size_t k = 1; k < table->knots.size(); ++k) {
        if (table->knots[k] == table->knots[k - 1]) found.push_back(graph.arguments_of(in[0])[0] - table->knots[k]);
      }
    }
    // clang-format off
    switch (kink_of(op).seam) {
      case Seam::zero: found.push_back(a); break;
      case Seam::tie: found.push_back(a - b); break;
      case Seam::whole: found.push_back(a - apply(Op::rint, a)); break;
      case Seam::half: found.push_back(a - apply(Op::floor, a) - 0.5); break;
      case Seam::multiple: found.push_back(a - apply(Op::rint, a / b) * b); break;
      case Seam::none: case Seam::elsewhere: break;
    }
    // clang-format on
  }
  return found;
}

}  // namespace driftwell
