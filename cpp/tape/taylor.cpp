#include "tape/taylor.hpp"

#include <stdexcept>

#include "tape/calculus.hpp"
#include "tape/kinks.hpp"

namespace driftwell {
namespace {

/// The derivative of `y` in its first or second operand.
Expr slope(Expr y, int operand) {
  Graph& graph = *y.graph;
  const Node node = graph.nodes[y.id];
  const Expr a = graph.at(node.in[0]), b = graph.at(node.in[1]), zero = graph.zero(), one = graph.constant(1);
  // In terms of y itself, or else each order would bring in a new power, and a guard would hide the higher terms.
  if (node.op == Op::power) return operand == 0 ? b * (y / a) : y * apply(Op::log, a);
  if (node.op == Op::hypot) return (operand == 0 ? a : b) / y;
  return chain_rule(y, operand == 0 ? one : zero, operand == 0 ? zero : one, zero);
}

/// Zero in place of a coefficient that is not finite because the argument of a flat function has overflowed.
Expr flattened(Expr coefficient, Expr slope) {
  const Expr is_finite = abs(coefficient) < slope.graph->constant(kInfinity);
  return where(is_finite, coefficient, guarded_product(slope, coefficient));
}

}  // namespace

Taylor::Taylor(const Exprs& values, const Exprs& variables) : values_(values), variables_(variables) {
  if (!values.empty()) nodes_ = values[0].graph->needed_by(values);
}

Exprs Taylor::next(const Exprs& coefficients) {
  ++order_;
  for (std::size_t i = 0; i < variables_.size(); ++i) series_[variables_[i].id].push_back(coefficients.at(i));
  // In order of evaluation, so that only the shallow slopes are reached by recursion.
  for (const NodeId id : nodes_) {
    const Expr node = values_[0].graph->at(id);
    node.graph->nodes[id].op == Op::call ? extend_call(id) : void(coefficient(node, order_));
  }
  Exprs results;
  for (const Expr value : values_) results.push_back(coefficient(value, order_));
  return results;
}

Expr Taylor::coefficient(Expr node, Index k) {
  if (k == 0) return node;
  Exprs& known = series_[node.id];
  while (std::ssize(known) < k) known.push_back(compute(node, std::ssize(known) + 1));
  return known[k - 1];
}

Expr Taylor::compute(Expr y, Index k) {
  Graph& graph = *y.graph;
  const auto [op, in] = graph.nodes[y.id];
  if (op == Op::constant || op == Op::variable) return graph.zero();
  if (op == Op::result) return called_[in[0]][in[1]];
  const Expr a = graph.at(in[0]), b = graph.at(in[1]), c = graph.at(in[2]);
  if (k == 1 || is_piecewise_linear(op)) return chain_rule(y, coefficient(a, k), coefficient(b, k), coefficient(c, k));
  if (op == Op::multiply) return product(a, b, k);
  if (op == Op::guarded_multiply) {
    Expr sum = graph.zero();
    for (Index j = 0; j <= k; ++j) sum += guarded_product(coefficient(a, j), coefficient(b, k - j));
    return sum;
  }
  if (op != Op::divide) return through_slopes(y, k);
  Expr rest = coefficient(a, k);
  for (Index j = 1; j <= k; ++j) rest -= coefficient(b, j) * coefficient(y, k - j);
  return all_zero(series_[b.id]) ? rest / b : flattened(rest / b, y);
}

Expr Taylor::product(Expr a, Expr b, Index k) {
  const bool square = a.id == b.id;
  Expr sum = a.graph->zero();
  for (Index j = 0; j <= (square ? (k - 1) / 2 : k); ++j) sum += coefficient(a, j) * coefficient(b, k - j);
  if (!square) return sum;
  return k % 2 ? 2.0 * sum : 2.0 * sum + coefficient(a, k / 2) * coefficient(a, k / 2);
}

Expr Taylor::through_slopes(Expr y, Index k) {
  Graph& graph = *y.graph;
  const auto [op, in] = graph.nodes[y.id];
  Expr sum = graph.zero(), moving = graph.zero();
  for (int operand = 0; operand < arity(op); ++operand) {
    for (Index j = 1; j <= k; ++j) {
      const Expr change = coefficient(graph.at(in[operand]), j);
      if (change.is_zero()) continue;
      sum += (double(j) * change) * coefficient(slope(y, operand), k - j);
      if (is_steep(op)) moving += abs(change);
    }
  }
  sum = 1.0 / double(k) * sum;
  if (has_flat_tail(op) && !sum.is_zero()) sum = flattened(sum, op == Op::power ? y : slope(y, 0));
  // Where nothing moves the result is constant, even if the slope is infinite, as for sqrt(max(x, 0)) below zero.
  return is_steep(op) ? where(moving, sum, graph.zero()) : sum;
}

void Taylor::extend_call(NodeId call) {
  Graph& graph = *values_[0].graph;
  const auto routine = graph.calls[graph.nodes[call].in[0]].routine;
  const Exprs arguments = graph.arguments_of(call);
  Exprs direction;
  bool moving = false;
  for (const Expr argument : arguments) {
    direction.push_back(coefficient(argument, order_));
    moving = moving || !all_zero(series_[argument.id]);
  }
  if (moving && order_ > 1 && routine->is_hidden()) {
    throw std::invalid_argument(
        "The exact flow needs higher derivatives of a function that is wrapped in dw.callback, which hides them. Write "
        "it with NumPy's functions so that it can be traced, or use flow=\"local\".");
  }
  called_[call] = moving ? routine->tangent(arguments, direction) : Exprs(routine->results(), graph.zero());
}

}  // namespace driftwell
