#include "paths/field.hpp"

#include "paths/sliding.hpp"
#include "stepping/rosenbrock.hpp"

namespace driftwell {

Function field_function(const System& system, bool slides, double tolerance, double span) {
  Terms terms(system);
  Graph& graph = terms.graph;
  const Exprs inside = terms.confined(terms.x);
  const Exprs sizes = graph.variables(slides ? system.dim() : 0);
  Exprs slopes =
      slides ? sliding_drift(terms, inside, sizes, tolerance, span) : terms.call(system.drift, inside, terms.t);
  for (Index i = 0; i < system.dim(); ++i) {
    Expr& slope = slopes[i];
    const Expr x = terms.x[i], lower = graph.constant(system.lower[i]), upper = graph.constant(system.upper[i]);
    if (std::isfinite(system.lower[i])) slope = where(lower < x, slope, max(slope, graph.zero()));
    if (std::isfinite(system.upper[i])) slope = where(x < upper, slope, min(slope, graph.zero()));
  }
  return terms.function(slopes, {.data = sizes});
}

std::optional<Function> implicit_function(const System& system) {
  const Function field = field_function(system, false, 0, 0);
  Terms terms(system);
  const Index count = system.count(Arg::signals), nodes = std::ssize(RosenbrockStep::kNodes);
  const Exprs signals = join({terms.arguments.signals, terms.graph.variables(nodes * count)});
  const Expr h = terms.graph.variable();
  const auto drift = [&](const Exprs& state, int node) {
    return terms.call(field, state, terms.t + RosenbrockStep::kNodes[node] * h,
                      {.signals = slice(signals, node * count, count)});
  };
  const Exprs change = directional_derivative(drift(terms.x, 0), join({{terms.t}, terms.arguments.signals}),
                                              join({{terms.graph.constant(1)}, slice(signals, nodes * count, count)}));
  const auto step = rosenbrock_step(terms.x, h, drift, change);
  if (!step) return {};
  return terms.function(join({step->next, step->error, step->first_slope, step->last_slope, {step->rate}}),
                        {.step = {h}, .signals = signals});
}

// A running error bound: each operation adds its own size to its operands' errors, as its slopes carry them.
Tape rounding_tape(const System& system) {
  Terms terms(system);
  Graph& graph = terms.graph;
  const Exprs slopes = terms.call(system.drift, terms.confined(terms.x), terms.t);
  const Expr zero = graph.zero();
  Exprs sizes(graph.nodes.size(), zero);
  std::unordered_map<NodeId, Exprs> carried;
  for (const NodeId id : graph.needed_by(slopes)) {
    const auto [op, in] = graph.nodes[id];
    const Expr node = graph.at(id);
    if (op == Op::constant) continue;
    if (op == Op::call) {
      const auto routine = graph.calls[in[0]].routine;
      Exprs errors;
      graph.for_operands(id, [&](NodeId operand) { errors.push_back(sizes[operand]); });
      carried[id] =
          routine->is_hidden() ? Exprs(routine->results(), zero) : routine->tangent(graph.arguments_of(id), errors);
      continue;
    }
    sizes[id] = op == Op::result ? abs(node) + abs(carried[in[0]][in[1]]) : abs(node);
    for (int k = 0; op != Op::result && k < arity(op); ++k) {
      const auto only = [&](int operand) { return operand == k ? sizes[in[k]] : zero; };
      sizes[id] += abs(chain_rule(node, only(0), only(1), only(2)));
    }
  }
  Exprs results;
  for (const Expr slope : slopes) results.push_back(sizes[slope.id]);
  return Tape(terms.function(results));
}

}  // namespace driftwell
