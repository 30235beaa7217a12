#pragma once

#include <bit>
#include <map>
#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "tape/operations.hpp"

namespace driftwell {

class Graph;
using NodeId = std::int32_t;
inline constexpr std::size_t kMostNodes = 20'000'000;

/// A value in a graph. Ids rise from operands to results, so id order is an order of evaluation.
struct Expr {
  Graph* graph = nullptr;
  NodeId id = 0;

  bool is_zero() const { return id == 0; }
  std::optional<double> constant() const;
  bool is_parameter() const;
};
using Exprs = std::vector<Expr>;

/// An operation on many values at once: a matrix product, a table, a random draw, or a function that could not be
/// traced.
class Routine : public std::enable_shared_from_this<Routine> {
 public:
  virtual ~Routine() = default;
  virtual Index results() const = 0;
  virtual bool is_linear() const = 0;
  /// Whether it is code that the graph knows nothing of.
  virtual bool is_hidden() const { return false; }
  /// Roughly in arithmetic operations a lane.
  virtual double cost() const = 0;
  /// `in` and `out` hold one row of `width` lanes a value. Only the first `live` lanes matter.
  virtual void run(const double* in, double* out, Index width, Index live) const = 0;
  /// Adds a call to the arguments' graph, or something simpler with the same value.
  virtual Exprs apply(const Exprs& arguments) const = 0;
  /// How many of its first arguments are constants or parameters. `with` takes those, and gives the routine to run.
  virtual Index bound_arguments() const { return 0; }
  virtual std::shared_ptr<const Routine> with(const std::vector<double>&) const { return shared_from_this(); }
  /// The derivative along `direction`.
  virtual Exprs tangent(const Exprs& arguments, const Exprs& direction) const = 0;
};

struct Call {
  std::shared_ptr<const Routine> routine;
  std::vector<NodeId> arguments;
};

/// `in` holds the operands. A constant keeps its bits there instead, a variable its number and whether it is a
/// parameter, a call its place among the calls, and a result its call's node and its own number.
struct Node {
  Op op;
  std::array<NodeId, 3> in;

  double value() const { return std::bit_cast<double>(std::array{in[0], in[1]}); }
  bool operator==(const Node&) const = default;
};

/// Nodes in an order of evaluation.
struct NodeList {
  std::vector<Node> nodes;
  std::vector<Call> calls;

  template <class Visit>
  void for_operands(NodeId id, Visit visit) const {
    const Node& node = nodes[id];
    if (node.op == Op::call) {
      for (const NodeId argument : calls[node.in[0]].arguments) visit(argument);
    }
    for (int k = 0; k < arity(node.op); ++k) visit(node.in[k]);
  }

  /// The nodes that `roots` need, in rising order.
  std::vector<NodeId> needed_by(const Exprs& roots) const;
};

/// An expression graph. Equal expressions are one node, and constants fold as they are built. Node 0 is zero.
class Graph : public NodeList {
 public:
  Graph();
  Graph(const Graph&) = delete;

  Expr at(NodeId id) { return {this, id}; }
  Expr zero() { return at(0); }
  Expr constant(double value);
  Expr variable();
  /// Parameters keep one value in every lane and throughout a run, so a matrix of them can be a Product.
  Exprs variables(Index count, bool parameters = false);

  /// Simplifies only in ways that keep NumPy's value, infinities and NaNs included: 0 x is not dropped.
  Expr apply(Op op, NodeId a, NodeId b = 0, NodeId c = 0);
  Exprs call(std::shared_ptr<const Routine> routine, const Exprs& arguments);
  Exprs arguments_of(NodeId call);

  /// Whether a value can have an infinite slope where it is finite, as a root has at zero.
  bool may_be_steep(Expr value) const { return steep_[value.id]; }
  /// Whether derivatives of products allow for that, at some cost.
  bool minds_steep_slopes = true;

 private:
  /// Where that node's id is in `known_`, or the empty place where it belongs.
  NodeId& place_of(const Node& node);
  Expr intern(Node node);
  std::optional<Expr> simplify(Op op, Expr a, Expr b, Expr c);
  std::optional<Expr> simplify_power(Expr base, double exponent);

  /// An open hash table of ids, with -1 for none. A map's allocations would be most of the cost of building a graph.
  std::vector<NodeId> known_ = std::vector<NodeId>(64, -1);
  std::map<std::pair<const Routine*, std::vector<NodeId>>, NodeId> known_calls_;
  std::vector<bool> steep_;
  NodeId variables_ = 0;
  std::size_t lookups_ = 0;
};

inline std::optional<double> Expr::constant() const {
  const Node& node = graph->nodes[id];
  return node.op == Op::constant ? std::optional(node.value()) : std::nullopt;
}

inline bool Expr::is_parameter() const {
  const Node& node = graph->nodes[id];
  return node.op == Op::variable && node.in[1];
}

// The library's own algebra. Unlike a user's, it drops products with a zero, which keeps derivatives sparse.
inline Expr apply(Op op, Expr a) { return a.graph->apply(op, a.id); }
inline Expr apply(Op op, Expr a, Expr b) { return a.graph->apply(op, a.id, b.id); }
inline Expr where(Expr condition, Expr a, Expr b) { return a.graph->apply(Op::where, condition.id, a.id, b.id); }
inline Expr operator-(Expr a) { return a.is_zero() ? a : apply(Op::negative, a); }
inline Expr operator+(Expr a, Expr b) { return apply(Op::add, a, b); }
inline Expr operator-(Expr a, Expr b) { return apply(Op::subtract, a, b); }
inline Expr operator*(Expr a, Expr b) { return a.is_zero() ? a : b.is_zero() ? b : apply(Op::multiply, a, b); }
inline Expr guarded_product(Expr a, Expr b) {
  return a.is_zero() ? a : b.is_zero() ? b : apply(Op::guarded_multiply, a, b);
}
inline Expr operator/(Expr a, Expr b) { return a.is_zero() ? a : apply(Op::divide, a, b); }
inline Expr operator<(Expr a, Expr b) { return apply(Op::less, a, b); }
inline Expr operator+(Expr a, double b) { return a + a.graph->constant(b); }
inline Expr operator-(Expr a, double b) { return a - a.graph->constant(b); }
inline Expr operator-(double a, Expr b) { return b.graph->constant(a) - b; }
inline Expr operator*(double a, Expr b) { return b.graph->constant(a) * b; }
inline Expr operator/(double a, Expr b) { return b.graph->constant(a) / b; }
inline Expr& operator+=(Expr& a, Expr b) { return a = a + b; }
inline Expr& operator-=(Expr& a, Expr b) { return a = a - b; }
inline Expr sqrt(Expr a) { return apply(Op::sqrt, a); }
inline Expr abs(Expr a) { return apply(Op::absolute, a); }
inline Expr max(Expr a, Expr b) { return apply(Op::maximum, a, b); }
inline Expr min(Expr a, Expr b) { return apply(Op::minimum, a, b); }

Exprs operator+(const Exprs& a, const Exprs& b);
Exprs operator-(const Exprs& a, const Exprs& b);
Exprs operator*(Expr scale, const Exprs& a);
Exprs operator*(double scale, const Exprs& a);
Exprs join(std::initializer_list<Exprs> parts);
inline Exprs slice(const Exprs& all, Index first, Index count) {
  return {all.begin() + first, all.begin() + first + count};
}
bool all_zero(const Exprs& values);

}  // namespace driftwell
