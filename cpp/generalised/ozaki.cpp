#include "generalised/ozaki.hpp"

#include <algorithm>

#include "core/transition.hpp"
#include "stepping/integrate.hpp"
#include "tape/machine.hpp"

namespace driftwell {

Index ozaki_path(const Function& field, Params params, ConstVectorRef start, const Timeline& timeline, Index controlled,
                 double tolerance, double* path, Monitor& monitor) {
  const Index n = start.size();
  Machine machine(Tape(field, {Arg::inputs}), 1);
  machine.load(params);
  Pacer pacer(monitor);
  // Time is a last state.
  Matrix jacobian = Matrix::Zero(n + 1, n + 1);
  Vector flow = Vector::Ones(n + 1), x(n + 1), whole, halves, size = start.head(controlled).cwiseAbs();
  x << start, timeline.knots[0];
  const auto linearise = [&](const Vector& at) {
    machine.set(Arg::state, at.data());
    machine.set(Arg::time, at[n]);
    machine.run();
    flow.head(n) = ConstVectorMap(machine.result(0), n);
    jacobian.topRows(n) = ConstRowMatrixMap(machine.result(n), n, n + 1);
  };

  Transition transition;
  Matrix augmented = Matrix::Zero(n + 2, n + 2);
  // h phi1(h J) f is a column of one larger exponential. That column enters linearly, so it is scaled down to cost no
  // extra doublings.
  const auto change_over = [&](double h) -> Vector {
    const double scale = 4 * h * flow.lpNorm<1>();
    augmented.topRows(n + 1) << jacobian, flow / scale;
    transition.solve(augmented, Matrix(), h, Transition::with_change);
    return scale * transition.change.col(n + 1).head(n + 1);
  };

  Index steps = 0;
  const auto attempt = [&](const Step& step) {
    linearise(x);
    const Vector half = change_over(step.h / 2);
    halves = x + half;
    whole = halves + half + transition.change.topLeftCorner(n + 1, n + 1) * half;
    linearise(halves);
    halves += change_over(step.h / 2);
    double error = whole.allFinite() && halves.allFinite() ? 0 : kInfinity;
    for (Index i = 0; i < controlled; ++i) {
      const double allowed = tolerance * std::max(size[i], std::abs(halves[i]));
      if (halves[i] != whole[i]) error = std::max(error, std::abs(halves[i] - whole[i]) / (3 * allowed));
    }
    // A component that starts from rest has no size yet, so the first of the shortest steps passes if it is finite.
    if (step.is_shortest && error > 1 && (steps > 0 || error == kInfinity))
      throw NumericalError(x[n], "the path diverged, or the drift is not finite there.");
    pacer.tick(10.0 * double(n * n * n) + 2000);
    return StepError<double>{error, 3};
  };
  const auto accept = [&](const Step& step) {
    x = halves + (halves - whole) / 3;
    size = size.cwiseMax(x.head(controlled).cwiseAbs());
    ++steps;
    pacer.tick(0, step.h / timeline.span());
  };

  Controller<double> controller;
  for (Index knot = 0; knot < timeline.size(); ++knot) {
    const double from = timeline.knots[knot - (knot > 0)], to = timeline.knots[knot];
    integrate(controller, from, to, {.shortest = 1e-12 * (to - from)}, attempt, accept);
    x[n] = timeline.knots[knot];
    if (timeline.rows[knot] >= 0) VectorMap(path + timeline.rows[knot] * n, n) = x.head(n);
    machine.set(Arg::inputs, timeline.inputs_at(knot));
    machine.prepare();
  }
  return steps;
}

}  // namespace driftwell
