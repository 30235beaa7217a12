#pragma once

#include "model/system.hpp"
#include "model/timeline.hpp"
#include "tape/machine.hpp"

namespace driftwell {

/// Expressions of a system's arguments at one point, evaluated again only when something that they use has changed.
class Coefficients {
 public:
  Coefficients(const Terms& terms, const Exprs& values) : Coefficients(terms.function(values)) {}

  void load(Params params) {
    machine_.load(params);
    known_ = false;
  }

  /// Returns whether the values are new. `x` may be null if they do not depend on it.
  bool refresh(const double* x, double t, const double* u) {
    if (known_ && is_fixed_) return false;
    double *const time = machine_.argument(Arg::time), *const inputs = machine_.argument(Arg::inputs);
    bool stale = !known_ || uses_x_ || (uses_t_ && *time != t);
    for (const Index k : used_) stale |= inputs[k] != u[k];
    if (!stale) return false;
    if (uses_x_) machine_.set(Arg::state, x);
    *time = t;
    for (const Index k : used_) inputs[k] = u[k];
    machine_.run();
    return known_ = true;
  }

  const double* values() { return machine_.result(0); }
  /// For values listed row by row, this is the transpose.
  Eigen::Map<const Matrix> matrix(Index rows, Index columns) { return {values(), rows, columns}; }

 private:
  explicit Coefficients(const Function& function)
      : machine_(Tape(function), 1),
        uses_x_(function.uses(Arg::state)),
        uses_t_(function.uses(Arg::time)),
        used_(function.used(Arg::inputs)),
        is_fixed_(!uses_x_ && !uses_t_ && used_.empty()) {}

  Machine machine_;
  bool uses_x_, uses_t_, known_ = false;
  std::vector<Index> used_;
  bool is_fixed_;
};

/// Expressions of a system's arguments at many points, one a row of a matrix.
class PointMap {
 public:
  PointMap(const Terms& terms, const Exprs& values, Index points, const Exprs& data = {})
      : PointMap(Tape(terms.function(values, {.data = data})), points) {}
  PointMap(const Tape& tape, Index points)
      : machine_(tape, tape.width_for(points)), results_(tape.results), cost_(tape.cost) {}

  Index results() const { return results_; }
  double cost() const { return cost_; }
  void load(Params params) { machine_.load(params); }
  void set_data(const double* row) { machine_.set(Arg::data, row); }

  void operator()(ConstMatrixRef points, double t, const double* u, MatrixRef values) {
    const Index width = machine_.width();
    machine_.set(Arg::time, t);
    machine_.set(Arg::inputs, u);
    for (Index first = 0; first < points.rows(); first += width) {
      const Index live = std::min(width, points.rows() - first);
      for (Index k = 0; k < points.cols(); ++k) {
        double* const row = machine_.argument(Arg::state, k);
        const double* const given = points.data() + k * points.outerStride() + first;
        if (live < width) fill_row(row, width, *given);
        copy_row(given, live, row);
      }
      machine_.set_live(live);
      machine_.run();
      for (Index k = 0; k < results_; ++k) copy_row(machine_.result(k), live, &values(first, k));
    }
  }

 private:
  /// For a few numbers, a call to memmove would cost more than the copy.
  static void copy_row(const double* from, Index count, double* to) {
    if (count < kLanes) {
      for (Index i = 0; i < count; ++i) *static_cast<volatile double*>(to + i) = from[i];
      return;
    }
    for (Index i = 0; i < count; i += kLanes)
      store(to + std::min(i, count - kLanes), driftwell::load(from + std::min(i, count - kLanes)));
  }

  Machine machine_;
  Index results_;
  double cost_;
};

}  // namespace driftwell
