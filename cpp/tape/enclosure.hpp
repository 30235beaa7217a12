/// Interval arithmetic on a graph, which finds what a step may pass over.
///
/// An error estimate sees a model only at the stages of a step. An enclosure covers all that lies between, but is too
/// wide to compare with them. So it asks instead whether each operation is *resolved*, and whether that matters:
///
///   sums and products            always
///   exp, tanh, sin and the like  while the range of the argument is under `width`
///   divisors, logs and powers    while the size of the argument varies by under exp(width / max(|power|, 2))
///   kinks and jumps              while the range holds none
///
/// The *doubt* of an unresolved node is its whole range. Other nodes pass on that of their operands, and never more
/// than their own range, so the far tail of a bump raises no alarm. Rounding is not directed, so this is no proof.
#pragma once

#include "tape/graph.hpp"

namespace driftwell {

struct Range {
  Expr low, high, doubt;

  /// Zero if either end is NaN.
  Expr span() const { return where(low < high, high - low, low.graph->zero()); }
  Expr size() const { return max(-low, high); }
  /// The least size.
  Expr clearance() const { return max(max(low, -high), low.graph->zero()); }
};

class Enclosure {
 public:
  Enclosure(Graph& graph, double width, bool watches_branches = true)
      : graph_(graph), width_(width), watches_branches_(watches_branches), unresolved_(graph.zero()) {}

  /// Lets a variable lie within `radius` of the hull of some points, of which every variable must have as many. Affine
  /// terms are evaluated at those points, which makes x - y exact while the two move together.
  void move(Expr variable, const Exprs& points, Expr radius);
  void move(Expr variable, const Exprs& points) { move(variable, points, graph_.zero()); }
  /// Takes a value to keep its first value wherever `condition`, which is not enclosed, holds.
  void pin(Expr value, Expr condition) { pins_.emplace(value.id, condition); }

  std::vector<Range> operator()(const Exprs& values);
  /// Of a value that was enclosed: its values at the first point and at the last.
  std::array<Expr, 2> ends(Expr value) { return entry(value).ends; }
  /// Nonzero if any operation of those values is unresolved. It is far cheaper than their doubts.
  Expr unresolved() const { return unresolved_; }

 private:
  struct Entry {
    Range range;
    std::array<Expr, 2> ends;
    bool moves;
    /// Only of an affine term.
    Exprs points = {};
    Expr radius = {};
  };

  const Entry& entry(Expr value);
  Entry affine(Exprs points, Expr radius, std::array<Expr, 2> ends) const;
  std::optional<Entry> affine_operation(Op op, const Entry& a, const Entry& b, std::array<Expr, 2> ends) const;
  std::vector<Entry> call(NodeId id);
  std::vector<Entry> product(const Routine& routine, const Exprs& arguments);

  Range operation(Expr y, const std::array<Expr, 2>& ends);
  Range quotient(const Entry& a, const Entry& b, const std::array<Expr, 2>& ends);
  Range branch(Expr y);
  Range function(Op op, const Range& a, Expr exponent);
  /// A range with its doubt, which is all of it where `is_unresolved`, and otherwise `passed_on`.
  Range judged(Expr low, Expr high, Expr passed_on, Expr is_unresolved);

  Graph& graph_;
  const double width_;
  const bool watches_branches_;
  Expr unresolved_;
  std::size_t point_count_ = 0;
  std::unordered_map<NodeId, Entry> entries_;
  std::unordered_map<NodeId, Expr> pins_;
  std::unordered_map<NodeId, std::vector<Entry>> calls_;
};

}  // namespace driftwell
