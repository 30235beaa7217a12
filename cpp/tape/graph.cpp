#include "tape/graph.hpp"

#include <algorithm>
#include <stdexcept>

#include "core/threads.hpp"
#include "tape/kernels.hpp"
#include "tape/kinks.hpp"

namespace driftwell {

std::vector<NodeId> NodeList::needed_by(const Exprs& roots) const {
  std::vector<bool> seen(nodes.size());
  std::vector<NodeId> found;
  const auto visit = [&](NodeId id) {
    if (!seen[id]) found.push_back(id);
    seen[id] = true;
  };
  for (const Expr root : roots) visit(root.id);
  for (std::size_t next = 0; next < found.size(); ++next) for_operands(found[next], visit);
  if (16 * found.size() < nodes.size()) return std::ranges::sort(found), found;
  found.clear();
  for (NodeId id = 0; id < std::ssize(nodes); ++id) {
    if (seen[id]) found.push_back(id);
  }
  return found;
}

NodeId& Graph::place_of(const Node& node) {
  std::uint64_t hash = std::uint64_t(node.op);
  for (const NodeId operand : node.in) hash = (std::rotl(hash, 21) ^ std::uint32_t(operand)) * 0x9e3779b97f4a7c15;
  for (hash >>= 32;; ++hash) {
    NodeId& id = known_[hash & (known_.size() - 1)];
    if (id < 0 || nodes[id] == node) return id;
  }
}

Graph::Graph() { intern({Op::constant, {}}); }

Expr Graph::intern(Node node) {
  if (nodes.size() >= kMostNodes) {
    throw std::invalid_argument(
        "The computation needs more than 20 million operations a step. Use fewer states, a lower order or a simpler "
        "method.");
  }
  if (++lookups_ % 65536 == 0) poll_this_thread();
  if (2 * nodes.size() >= known_.size()) {
    known_.assign(4 * known_.size(), -1);
    for (NodeId id = 0; id < std::ssize(nodes); ++id) place_of(nodes[id]) = id;
  }
  NodeId& id = place_of(node);
  if (id < 0) {
    id = NodeId(nodes.size());
    nodes.push_back(node);
    bool steep = is_steep(node.op);
    for_operands(id, [&](NodeId operand) { steep |= steep_[operand]; });
    steep_.push_back(steep);
  }
  return at(id);
}

Expr Graph::constant(double value) {
  if (value == 0) return zero();
  const auto bits = std::bit_cast<std::array<NodeId, 2>>(value);
  return intern({Op::constant, {bits[0], bits[1], 0}});
}

Expr Graph::variable() { return intern({Op::variable, {variables_++, 0, 0}}); }

Exprs Graph::variables(Index count, bool parameters) {
  Exprs made(count);
  std::generate(made.begin(), made.end(), [&] { return intern({Op::variable, {variables_++, parameters, 0}}); });
  return made;
}

std::optional<Expr> Graph::simplify_power(Expr base, double exponent) {
  if (exponent == 0) return constant(1);
  if (exponent == 1) return base;
  if (exponent == 0.5) return sqrt(base);
  if (std::abs(exponent) > 16 || 2 * exponent != std::floor(2 * exponent)) return {};
  if (exponent < 0) return 1.0 / *simplify_power(base, -exponent);
  if (exponent != std::floor(exponent)) return *simplify_power(base, exponent - 0.5) * sqrt(base);
  const Expr half = *simplify_power(base, std::floor(exponent / 2));
  return int(exponent) % 2 ? half * half * base : half * half;
}

// Signs move outwards, where a sum absorbs them.
std::optional<Expr> Graph::simplify(Op op, Expr a, Expr b, Expr c) {
  const auto negated = [&](Expr x) { return nodes[x.id].op == Op::negative; };
  const auto inner = [&](Expr x) { return at(nodes[x.id].in[0]); };
  switch (op) {
    case Op::positive:
      return a;
    case Op::negative:
      if (negated(a)) return inner(a);
      break;
    case Op::add:
      for (const auto& [x, y] : {std::pair(a, b), std::pair(b, a)}) {
        if (y.is_zero()) return x;
        if (negated(y)) return x - inner(y);
      }
      break;
    case Op::subtract:
      if (b.is_zero()) return a;
      if (a.is_zero()) return -b;
      if (negated(b)) return a + inner(b);
      if (negated(a)) return -(inner(a) + b);
      break;
    case Op::multiply:
      for (const auto& [x, y] : {std::pair(a, b), std::pair(b, a)}) {
        if (y.constant() == 1.0) return x;
        if (y.constant() == -1.0) return -x;
        if (negated(x) && y.constant()) return apply(op, inner(x).id, (-y).id);
        if (negated(x)) return -apply(op, inner(x).id, y.id);
      }
      break;
    case Op::guarded_multiply:
      for (const auto factor : {a.constant(), b.constant()}) {
        if (factor && std::abs(*factor) >= kFlat && std::isfinite(*factor)) return a * b;
      }
      break;
    case Op::divide:
      if (int exponent; b.constant() && std::frexp(std::abs(*b.constant()), &exponent) == 0.5 && exponent > -1000) {
        return 1 / *b.constant() * a;
      }
      if (negated(a)) return -apply(op, inner(a).id, b.id);
      break;
    case Op::power:
      if (b.constant()) return simplify_power(a, *b.constant());
      break;
    case Op::where:
      if (a.constant()) return a.is_zero() ? c : b;
      if (b.id == c.id) return b;
      break;
    default:
      break;
  }
  return {};
}

Expr Graph::apply(Op op, NodeId a, NodeId b, NodeId c) {
  const auto x = at(a).constant(), y = at(b).constant(), z = at(c).constant();
  if (x && y && z) return constant(op == Op::power ? std::pow(*x, *y) : fold(op, *x, *y, *z));
  if (const auto simpler = simplify(op, at(a), at(b), at(c))) return *simpler;
  if ((op == Op::add || op == Op::multiply) && a > b) std::swap(a, b);
  return intern({op, {a, b, c}});
}

Exprs Graph::call(std::shared_ptr<const Routine> routine, const Exprs& arguments) {
  std::vector<NodeId> ids;
  for (const Expr argument : arguments) ids.push_back(argument.id);
  const auto [place, is_new] = known_calls_.try_emplace({routine.get(), ids}, NodeId(calls.size()));
  if (is_new) calls.push_back({routine, std::move(ids)});
  const NodeId node = intern({Op::call, {place->second, 0, 0}}).id;
  Exprs results;
  for (NodeId k = 0; k < routine->results(); ++k) results.push_back(intern({Op::result, {node, k, 0}}));
  return results;
}

Exprs Graph::arguments_of(NodeId call) {
  Exprs arguments;
  for_operands(call, [&](NodeId id) { arguments.push_back(at(id)); });
  return arguments;
}

Exprs operator+(const Exprs& a, const Exprs& b) {
  Exprs sum = a;
  for (std::size_t i = 0; i < a.size(); ++i) sum[i] += b[i];
  return sum;
}

Exprs operator-(const Exprs& a, const Exprs& b) { return a + -1.0 * b; }

Exprs operator*(Expr scale, const Exprs& a) {
  Exprs scaled;
  for (const Expr entry : a) scaled.push_back(scale * entry);
  return scaled;
}

Exprs operator*(double scale, const Exprs& a) { return a.empty() ? a : a[0].graph->constant(scale) * a; }

Exprs join(std::initializer_list<Exprs> parts) {
  Exprs all;
  for (const Exprs& part : parts) all.insert(all.end(), part.begin(), part.end());
  return all;
}

bool all_zero(const Exprs& values) {
  return std::all_of(values.begin(), values.end(), [](Expr value) { return value.is_zero(); });
}

}  // namespace driftwell
