#pragma once

#include "model/system.hpp"
#include "model/timeline.hpp"
#include "tape/machine.hpp"

namespace driftwell {

/// Expressions of (x, t, u) at one point, evaluated again only when something that they use has changed.
class Coefficients {
 public:
  Coefficients(const Terms& terms, const Exprs& values) : Coefficients(terms.function(values), terms.system.dim()) {}

  /// Returns whether the values are new. `x` may be null if they do not depend on it.
  bool refresh(const double* x, double t, const double* u) {
    bool stale = !known_ || uses_x_ || (uses_t_ && *machine_.argument(dim_) != t);
    for (const Index k : used_) stale |= *machine_.argument(dim_ + 1 + k) != u[k];
    if (!stale) return false;
    if (uses_x_) machine_.set(0, x, dim_);
    machine_.set(dim_, t);
    for (const Index k : used_) machine_.set(dim_ + 1 + k, u[k]);
    machine_.run();
    return known_ = true;
  }

  const double* values() { return machine_.result(0); }
  /// For values listed row by row, this is the transpose.
  Eigen::Map<const Matrix> matrix(Index rows, Index columns) { return {values(), rows, columns}; }

 private:
  Coefficients(const Function& function, Index dim)
      : machine_(Tape(function), 1), dim_(dim), uses_x_(function.uses(0, dim)), uses_t_(function.uses(dim)) {
    for (const Node& node : function.nodes) {
      if (node.op == Op::variable && node.in[0] > dim) used_.push_back(node.in[0] - dim - 1);
    }
    machine_.prepare();
  }

  Machine machine_;
  Index dim_;
  bool uses_x_, uses_t_, known_ = false;
  std::vector<Index> used_;
};

/// The entries of a sparse matrix, and where they go.
struct SparseEntries {
  explicit SparseEntries(const std::vector<Gradient>& matrix) {
    for (Index row = 0; row < std::ssize(matrix); ++row) {
      for (const auto& [column, value] : matrix[row]) {
        values.push_back(value);
        places.emplace_back(row, column);
      }
    }
  }

  Exprs values;
  std::vector<std::pair<Index, Index>> places;
};

/// Expressions of (x, t, u) at many points, one a row of a matrix.
class PointMap {
 public:
  PointMap(const Terms& terms, const Exprs& values, Index points, const Exprs& more = {})
      : PointMap(Tape(terms.function(values, more)), terms.system.dim(), terms.system.held(), points) {}

  Index results() const { return results_; }
  double cost() const { return cost_; }
  Machine& machine() { return machine_; }

  void operator()(ConstMatrixRef points, double t, const double* u, MatrixRef values) {
    const Index width = machine_.width();
    machine_.set(dim_, t);
    machine_.set(dim_ + 1, u, held_);
    for (Index first = 0; first < points.rows(); first += width) {
      const Index live = std::min(width, points.rows() - first);
      Eigen::Map<Matrix> in(machine_.argument(0), width, dim_);
      in.topRows(live) = points.middleRows(first, live);
      if (live < width) in.bottomRows(width - live).rowwise() = points.row(first);
      machine_.set_live(live);
      machine_.run();
      values.middleRows(first, live) = Eigen::Map<Matrix>(machine_.result(0), width, results_).topRows(live);
    }
  }

 private:
  PointMap(const Tape& tape, Index dim, Index held, Index points)
      : machine_(tape, tape.width_for(points)), dim_(dim), held_(held), results_(tape.results), cost_(tape.cost) {
    machine_.prepare();
  }

  Machine machine_;
  Index dim_, held_, results_;
  double cost_;
};

}  // namespace driftwell
