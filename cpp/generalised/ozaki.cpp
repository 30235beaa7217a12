#include "generalised/ozaki.hpp"

#include <algorithm>

#include "core/errors.hpp"
#include "core/linalg.hpp"
#include "tape/machine.hpp"

namespace driftwell {

void ozaki_step(ConstMatrixRef jacobian, ConstVectorRef flow, double h, VectorRef x) {
  const Index n = flow.size();
  const double size = flow.lpNorm<1>();
  if (size == 0) return;
  // The last column enters linearly, so it is scaled down to cost no extra squarings.
  Matrix augmented(n + 1, n + 1);
  augmented.topLeftCorner(n, n) = h * jacobian;
  augmented.col(n).head(n) = flow / (4 * size);
  augmented.row(n).setZero();
  x += 4 * size * h * exponential(std::move(augmented)).col(n).head(n);
}

Index ozaki_path(const Function& field, ConstVectorRef start, const Timeline& timeline, Index controlled,
                 double tolerance, double* path, Monitor& monitor) {
  const Index n = start.size(), inputs = timeline.inputs.cols();
  Machine machine(Tape(field, inputs), 1);
  Pacer pacer(monitor);
  // Time is a last state.
  Matrix jacobian = Matrix::Zero(n + 1, n + 1);
  Vector flow = Vector::Ones(n + 1), x(n + 1), whole, halves, size = start.head(controlled).cwiseAbs();
  x << start, timeline.knots[0];
  const auto linearise = [&](const Vector& at) {
    machine.set(0, at.data(), n + 1);
    machine.run();
    flow.head(n) = ConstVectorMap(machine.result(0), n);
    jacobian.topRows(n) = ConstRowMatrixMap(machine.result(n), n, n + 1);
  };

  Index steps = 0;
  double proposal = timeline.span();
  for (Index knot = 0; knot < timeline.size(); ++knot) {
    const double length = knot == 0 ? 0 : timeline.knots[knot] - timeline.knots[knot - 1];
    for (double left = length; left > 0;) {
      const double h = left / std::ceil(left / proposal);
      linearise(whole = halves = x);
      ozaki_step(jacobian, flow, h, whole);
      ozaki_step(jacobian, flow, h / 2, halves);
      linearise(halves);
      ozaki_step(jacobian, flow, h / 2, halves);
      double error = whole.allFinite() && halves.allFinite() ? 0 : kInfinity;
      for (Index i = 0; i < controlled; ++i) {
        const double allowed = tolerance * std::max(size[i], std::abs(halves[i]));
        if (halves[i] != whole[i]) error = std::max(error, std::abs(halves[i] - whole[i]) / (3 * allowed));
      }
      // A component that starts from rest has no size yet, so the shortest steps pass if they are finite.
      const bool shortest = h < 1e-12 * length, accepted = error <= 1 || (shortest && steps == 0 && error < kInfinity);
      if (accepted) {
        x = halves + (halves - whole) / 3;
        size = size.cwiseMax(x.head(controlled).cwiseAbs());
        left -= h;
        ++steps;
      } else if (shortest) {
        throw NumericalError(x[n], "the path diverged, or the drift is not finite there.");
      }
      const double factor = std::clamp(0.85 / std::cbrt(error), 0.1, 4.0);
      proposal = accepted && factor > 1 ? std::max(proposal, h * factor) : h * factor;
      pacer.tick(10.0 * double(n * n * n) + 2000, accepted ? h / timeline.span() : 0);
    }
    x[n] = timeline.knots[knot];
    if (timeline.rows[knot] >= 0) VectorMap(path + timeline.rows[knot] * n, n) = x.head(n);
    machine.set(n + 1, timeline.inputs_at(knot), inputs);
    machine.prepare();
  }
  return steps;
}

}  // namespace driftwell
