#include "tape/calculus.hpp"

#include <algorithm>
#include <numeric>
#include <stdexcept>

#include "tape/kinks.hpp"
#include "tape/sampler.hpp"

namespace driftwell {
namespace {

/// (a b)'. Where one factor is zero, an infinite slope of the other does not count, as in x sqrt(x). If both are steep,
/// only a limit could tell.
Expr product_rule(Expr a, Expr b, Expr da, Expr db) {
  if (!a.graph->minds_steep_slopes) return da * b + a * db;
  const bool steep_a = !da.is_zero() && a.graph->may_be_steep(a), steep_b = !db.is_zero() && b.graph->may_be_steep(b);
  if (steep_a == steep_b) return da * b + a * db;
  return steep_a ? guarded_product(da, b) + a * db : da * b + guarded_product(a, db);
}

Expr slope_of_unary(Op op, Expr x, Expr y) {
  const auto bell = [&] { return 2 * std::numbers::inv_sqrtpi * apply(Op::exp, -(x * x)); };
  // clang-format off
  switch (op) {
    case Op::exp: return y;
    case Op::expm1: return apply(Op::exp, x);
    case Op::sin: return apply(Op::cos, x);
    case Op::cos: return -apply(Op::sin, x);
    case Op::tan: return y * y + 1.0;
    case Op::arcsin: return 1.0 / sqrt((1.0 - x) * (x + 1.0));
    case Op::arccos: return -1.0 / sqrt((1.0 - x) * (x + 1.0));
    case Op::arctan: return 1.0 / (x * x + 1.0);
    case Op::sinh: return apply(Op::cosh, x);
    case Op::cosh: return apply(Op::sinh, x);
    case Op::tanh: return 1.0 - y * y;
    case Op::arcsinh: return 1.0 / sqrt(x * x + 1.0);
    case Op::arccosh: return 1.0 / sqrt((x - 1.0) * (x + 1.0));
    case Op::arctanh: return 1.0 / ((1.0 - x) * (x + 1.0));
    case Op::erf: return bell();
    case Op::erfc: return -bell();
    case Op::gammaln: return apply(Op::polygamma, x.graph->zero(), x);
    default: throw std::logic_error("An operation has no derivative rule.");
  }
  // clang-format on
}

/// Carries one `Value` a node from the variables to `values`. `operation` and `call` make a node's from its operands'.
template <class Value, class Seed, class Operation, class Called>
std::vector<Value> sweep(const Exprs& values, const Exprs& variables, Value nothing, Seed seed, Operation operation,
                         Called call) {
  if (values.empty()) return {};
  Graph& graph = *values[0].graph;
  const std::vector<NodeId> order = graph.needed_by(values);
  std::unordered_map<NodeId, Value> known;
  std::unordered_map<NodeId, std::vector<Value>> called;
  for (Index k = 0; k < std::ssize(variables); ++k) known[variables[k].id] = seed(k);
  const auto of = [&](NodeId id) -> const Value& {
    const auto place = known.find(id);
    return place == known.end() ? nothing : place->second;
  };
  for (const NodeId id : order) {
    const Node node = graph.nodes[id];
    bool reached = false;
    graph.for_operands(id, [&](NodeId operand) { reached = reached || known.contains(operand); });
    if (node.op == Op::result) {
      if (called.contains(node.in[0])) known[id] = called[node.in[0]][node.in[1]];
    } else if (reached && node.op == Op::call) {
      std::vector<Value> operands;
      graph.for_operands(id, [&](NodeId operand) { operands.push_back(of(operand)); });
      const auto routine = graph.calls[node.in[0]].routine;
      called[id] = call(*routine, graph.arguments_of(id), operands);
    } else if (reached) {
      known[id] = operation(graph.at(id), of(node.in[0]), of(node.in[1]), of(node.in[2]));
    }
  }
  std::vector<Value> results;
  for (const Expr value : values) results.push_back(of(value.id));
  return results;
}

/// Walks several gradients together, giving each column in which any of them has an entry.
template <class Visit>
void for_columns(const std::vector<const Gradient*>& gradients, Expr zero, Visit visit) {
  constexpr Index kNone = std::numeric_limits<Index>::max();
  std::vector<std::size_t> next(gradients.size());
  Exprs entries(gradients.size());
  const auto upcoming = [&](std::size_t k) {
    return next[k] < gradients[k]->size() ? (*gradients[k])[next[k]].column : kNone;
  };
  for (;;) {
    Index column = kNone;
    for (std::size_t k = 0; k < gradients.size(); ++k) column = std::min(column, upcoming(k));
    if (column == kNone) return;
    for (std::size_t k = 0; k < gradients.size(); ++k) {
      entries[k] = upcoming(k) == column ? (*gradients[k])[next[k]++].value : zero;
    }
    visit(column, entries);
  }
}

}  // namespace

Expr chain_rule(Expr y, Expr da, Expr db, Expr dc) {
  Graph& graph = *y.graph;
  if (da.is_zero() && db.is_zero() && dc.is_zero()) return graph.zero();
  const Node node = graph.nodes[y.id];
  const Expr a = graph.at(node.in[0]), b = graph.at(node.in[1]);
  // clang-format off
  switch (node.op) {
    case Op::add: return da + db;
    case Op::subtract: return da - db;
    case Op::negative: return -da;
    case Op::multiply: return a.id == b.id ? 2.0 * (a * da) : product_rule(a, b, da, db);
    case Op::guarded_multiply: return guarded_product(da, b) + guarded_product(a, db);
    case Op::divide: return (da - guarded_product(y, db)) / b;
    case Op::absolute: return apply(Op::sign, a) * da;
    case Op::sign: case Op::floor: case Op::ceil: case Op::rint:
    case Op::less: case Op::less_equal: case Op::equal: case Op::not_equal: return graph.zero();
    case Op::remainder: return da - apply(Op::rint, (a - y) / b) * db;
    case Op::minimum: return where(a < b, da, db);
    case Op::maximum: return where(b < a, da, db);
    case Op::where: return where(a, db, dc);
    case Op::sqrt: return guarded_product(0.5 / y, da);
    case Op::cbrt: return guarded_product((1.0 / 3) / (y * y), da);
    case Op::power:
      return guarded_product(guarded_product(b, apply(Op::power, a, b - 1.0)), da) +
             (db.is_zero() ? db : guarded_product(guarded_product(y, apply(Op::log, a)), db));
    case Op::hypot: return guarded_product(1.0 / y, a * da + b * db);
    case Op::log: return da / a;
    case Op::log1p: return da / (a + 1.0);
    case Op::arctan2: return guarded_product(1.0 / (a * a + b * b), b * da - a * db);
    case Op::polygamma: return apply(Op::polygamma, a + 1.0, b) * db;
    default:
      const Expr slope = slope_of_unary(node.op, a, y);
      return is_steep(node.op) || has_flat_tail(node.op) ? guarded_product(slope, da) : slope * da;
  }
  // clang-format on
}

Exprs directional_derivative(const Exprs& values, const Exprs& variables, const Exprs& direction) {
  if (values.empty()) return {};
  Exprs moving, speeds;
  for (std::size_t k = 0; k < variables.size(); ++k) {
    if (!direction[k].is_zero()) {
      moving.push_back(variables[k]);
      speeds.push_back(direction[k]);
    }
  }
  return sweep(
      values, moving, values[0].graph->zero(), [&](Index k) { return speeds[k]; }, chain_rule,
      [](const Routine& routine, const Exprs& arguments, const Exprs& along) {
        return routine.tangent(arguments, along);
      });
}

std::vector<Gradient> sparse_jacobian(const Exprs& values, const Exprs& variables) {
  if (values.empty()) return {};
  Graph& graph = *values[0].graph;
  const auto append = [](Gradient& gradient, Index column, Expr value) {
    if (!value.is_zero()) gradient.push_back({column, value});
  };
  return sweep(
      values, variables, Gradient{}, [&](Index k) { return Gradient{{k, graph.constant(1)}}; },
      [&](Expr node, const Gradient& a, const Gradient& b, const Gradient& c) {
        Gradient gradient;
        for_columns({&a, &b, &c}, graph.zero(), [&](Index column, const Exprs& d) {
          append(gradient, column, chain_rule(node, d[0], d[1], d[2]));
        });
        return gradient;
      },
      [&](const Routine& routine, const Exprs& arguments, const std::vector<Gradient>& operands) {
        std::vector<const Gradient*> inputs;
        for (const Gradient& operand : operands) inputs.push_back(&operand);
        std::vector<Gradient> gradients(routine.results());
        for_columns(inputs, graph.zero(), [&](Index column, const Exprs& along) {
          const Exprs slopes = routine.tangent(arguments, along);
          for (std::size_t i = 0; i < slopes.size(); ++i) append(gradients[i], column, slopes[i]);
        });
        return gradients;
      });
}

std::vector<Gradient> transposed(const std::vector<Gradient>& rows, Index columns) {
  std::vector<Gradient> turned(columns);
  for (Index row = 0; row < std::ssize(rows); ++row) {
    for (const auto& [column, value] : rows[row]) turned[column].push_back({row, value});
  }
  return turned;
}

Exprs times(const std::vector<Gradient>& rows, const Exprs& vector) {
  Exprs sums(rows.size(), vector[0].graph->zero());
  for (std::size_t row = 0; row < rows.size(); ++row) {
    for (const auto& [column, value] : rows[row]) sums[row] += value * vector[column];
  }
  return sums;
}

Exprs replaced(const Exprs& values, const std::function<std::optional<Expr>(Expr)>& change) {
  if (values.empty()) return {};
  Graph& graph = *values[0].graph;
  std::map<NodeId, std::optional<Expr>> copies;
  for (Exprs open = values; !open.empty();) {
    const Expr value = open.back();
    open.pop_back();
    const auto [place, is_new] = copies.try_emplace(value.id);
    if (!is_new || (place->second = change(value))) continue;
    graph.for_operands(value.id, [&](NodeId operand) { open.push_back(graph.at(operand)); });
  }
  std::unordered_map<NodeId, Exprs> called;
  for (auto& [id, copy] : copies) {
    if (copy) continue;
    const auto [op, in] = graph.nodes[id];
    Exprs operands;
    if (op != Op::result) graph.for_operands(id, [&](NodeId operand) { operands.push_back(*copies.at(operand)); });
    if (op == Op::call) {
      const auto routine = graph.calls[in[0]].routine;
      called[id] = routine->apply(operands);
    } else if (op == Op::result) {
      copy = called.at(in[0])[in[1]];
    } else {
      operands.resize(3, graph.zero());
      copy = arity(op) == 0 ? graph.at(id) : graph.apply(op, operands[0].id, operands[1].id, operands[2].id);
    }
  }
  Exprs results;
  for (const Expr value : values) results.push_back(*copies.at(value.id));
  return results;
}

Exprs jacobian(const Exprs& values, const Exprs& variables) {
  Exprs entries;
  for (const Gradient& row : sparse_jacobian(values, variables)) {
    const std::size_t start = entries.size();
    entries.resize(start + variables.size(), values[0].graph->zero());
    for (const auto& [column, value] : row) entries[start + column] = value;
  }
  return entries;
}

std::vector<Dependence> dependence_of_each(const Exprs& values, const Exprs& variables) {
  using enum Dependence;
  return sweep(
      values, variables, none, [](Index) { return affine; },
      [](Expr node, Dependence a, Dependence b, Dependence c) {
        const Op op = node.graph->nodes[node.id].op;
        const bool is_product = op == Op::multiply || op == Op::guarded_multiply;
        const bool linear = op == Op::add || op == Op::subtract || op == Op::negative ||
                            (is_product && (a == none || b == none)) || (op == Op::divide && b == none) ||
                            (op == Op::where && a == none);
        return std::max({a, b, c, linear ? none : is_piecewise_linear(op) ? general : smooth});
      },
      [](const Routine& routine, const Exprs&, const std::vector<Dependence>& operands) {
        return std::vector(routine.results(), routine.is_linear() ? std::ranges::max(operands) : general);
      });
}

Dependence dependence(const Exprs& values, const Exprs& variables) {
  return values.empty() ? Dependence::none : std::ranges::max(dependence_of_each(values, variables));
}

std::vector<std::vector<Index>> variables_of_each(const Exprs& values, const Exprs& variables) {
  using Set = std::vector<Index>;
  const auto united = [](const Set& a, const Set& b) {
    Set both;
    std::ranges::set_union(a, b, std::back_inserter(both));
    return both;
  };
  return sweep(
      values, variables, Set(), [](Index k) { return Set{k}; },
      [&](Expr, const Set& a, const Set& b, const Set& c) { return united(united(a, b), c); },
      [&](const Routine& routine, const Exprs&, const std::vector<Set>& operands) {
        return std::vector(routine.results(), std::accumulate(operands.begin(), operands.end(), Set(), united));
      });
}

bool may_jump(const Exprs& values, const Exprs& variables) {
  enum Course { fixed, moves, jumps };
  const std::vector<Course> courses = sweep(
      values, variables, fixed, [](Index) { return moves; },
      [](Expr node, Course a, Course b, Course c) {
        const auto [op, in] = node.graph->nodes[node.id];
        const auto is_nan = [&](NodeId id) { return std::isnan(node.graph->at(id).constant().value_or(0)); };
        // A choice of NaN only guards a domain.
        if (op == Op::where && (is_nan(in[1]) || is_nan(in[2]))) return std::max(b, c);
        const auto [seam, is_jump] = kink_of(op);
        return std::max({a, b, c, (is_jump && seam != Seam::elsewhere) || op == Op::arctan2 ? jumps : fixed});
      },
      [](const Routine& routine, const Exprs&, const std::vector<Course>& operands) {
        return std::vector(routine.results(),
                           dynamic_cast<const Sampler*>(&routine) ? jumps : std::ranges::max(operands));
      });
  return std::ranges::count(courses, jumps) > 0;
}

}  // namespace driftwell
