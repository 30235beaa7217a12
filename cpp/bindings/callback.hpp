#pragma once

#include "bindings/common.hpp"
#include "tape/graph.hpp"

namespace driftwell {

/// Python code as a routine. It gets a whole block at once, as an array (lanes, arguments), and returns one row a lane.
class Callback : public Routine {
 public:
  Callback(py::object function, Index arguments, Index results)
      : function_(std::move(function)), arguments_(arguments), results_(results) {
    expect(arguments > 0 && results >= 0, "a callback with an argument");
  }
  ~Callback() override {
    const GilHeld gil;
    function_ = py::object();
  }

  const py::object& function() const { return function_; }
  Index results() const override { return results_; }
  bool is_linear() const override { return false; }
  bool is_hidden() const override { return true; }
  double cost() const override { return 2e4; }

  void run(const double* in, double* out, Index width, Index live) const override {
    const GilHeld gil;
    Array points({live, arguments_});
    RowMatrixMap(points.mutable_data(), live, arguments_) =
        ConstRowMatrixMap(in, arguments_, width).leftCols(live).transpose();
    const Array values = call_python(function_, points);
    RowMatrixMap rows(out, results_, width);
    rows.leftCols(live) = ConstRowMatrixMap(input(values, live * results_), live, results_).transpose();
    rows.rightCols(width - live).setZero();
  }

  Exprs apply(const Exprs& arguments) const override { return arguments[0].graph->call(shared_from_this(), arguments); }

  /// A central difference, whose step is relative to the arguments that move, or to the others where those are tiny.
  Exprs tangent(const Exprs& arguments, const Exprs& direction) const override {
    Graph& graph = *arguments[0].graph;
    if (all_zero(direction)) return Exprs(results_, graph.zero());
    Expr largest = graph.zero(), rate = graph.zero();
    for (const Expr argument : arguments) largest = max(largest, abs(argument));
    const Expr least = where(largest, 1e-3 * largest, graph.constant(1));
    for (std::size_t k = 0; k < arguments.size(); ++k) rate += abs(direction[k]) / max(abs(arguments[k]), least);
    const Expr step = where(rate, std::cbrt(kEpsilon) / rate, graph.constant(1));
    return (0.5 / step) * (apply(arguments + step * direction) - apply(arguments - step * direction));
  }

 private:
  py::object function_;
  Index arguments_, results_;
};

}  // namespace driftwell
