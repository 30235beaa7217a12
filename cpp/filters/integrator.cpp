#include "filters/integrator.hpp"

#include "model/timeline.hpp"
#include "stepping/symbolic.hpp"

namespace driftwell {
namespace {

/// Dormand and Prince's pair takes seven slopes where whole and half steps take eleven, but it can miss a kink.
Function embedded_step(Terms& terms) {
  const Expr h = terms.graph.variable();
  const SymbolicStep step(kTableaus[kDormandPrince], terms.x, terms.t, h, h,
                          [&](const Exprs& state, Expr time) { return terms.drift(state, time); });
  // Tripled, its estimate leaves about the margin that halving does.
  const Exprs next = step.result(), rough = next + 3.0 * step.error();
  return terms.function(join({next, rough}), {.step = {h}});
}

/// The next state, and if `checked`, a rougher one.
Function checked_step(const System& system, std::optional<Method> given, bool checked) {
  Terms terms(system);
  if (checked && !given && !system.is_bounded() &&
      dependence(terms.drift(terms.x, terms.t), join({terms.x, {terms.t}})) <= Dependence::smooth)
    return embedded_step(terms);
  const Method method = given.value_or(method_named("rk4"));
  if (!checked) return step_function(terms, method);
  const Index normals = normals_per_step(terms, method);
  const Exprs early = terms.graph.variables(normals), late = terms.graph.variables(normals);
  const Expr t = terms.t, h = terms.graph.variable(), half = 0.5 * h;
  const Exprs middle = step(terms, method, terms.x, t, half, std::sqrt(0.5) * early);
  const Exprs halves = step(terms, method, middle, t + half, half, std::sqrt(0.5) * late);
  const Exprs whole = step(terms, method, terms.x, t, h, joined_normals(terms, method, terms.x, h, early, late));
  return terms.function(join({halves, whole}), {.step = {h}, .draws = join({early, late})});
}

}  // namespace

Integrator::Integrator(const System& system, std::optional<Method> method, Index points, double tolerance,
                       double largest, bool tangents)
    : stepper_(BlockStepper::compile(checked_step(system, method, tolerance > 0)), round_up(points, kLanes)),
      normals_(stepper_.machine.width()),
      points_(points),
      dim_(system.dim()),
      draws_(stepper_.machine.count(Arg::draws)),
      tolerance_(tolerance),
      largest_(largest),
      cost_(stepper_.cost() * double(stepper_.machine.width()) + 50),
      tangents_(tangents),
      starts_(dim_),
      scales_(dim_) {
  stepper_.machine.set_live(points);
  normals_.restart({0, Purpose::pilot}, 0);
}

double Integrator::spread(const double* states, Index k) const {
  const auto column = [&](Index at) { return ConstVectorMap(states + at * stepper_.machine.width(), points_); };
  const double centre = column(k)[0];
  // A state with no spread is measured against how far it travels, never against an origin that may lie far off.
  const double least = 1e-5 * std::abs(centre - starts_[k]) + 64 * kEpsilon * std::abs(centre) / tolerance_;
  if (tangents_) return column(k % (dim_ / 2) + dim_ / 2).norm() + least;
  return (column(k).maxCoeff() - column(k).minCoeff()) / 2 + least;
}

double Integrator::error(double share) {
  double worst = 0;
  for (Index k = 0; k < dim_; ++k) {
    const Eigen::Map<const Eigen::ArrayXd> fine(stepper_.machine.result(k), points_),
        coarse(stepper_.machine.result(dim_ + k), points_);
    if (!std::isfinite((fine - coarse).sum())) return kInfinity;
    const double scale = std::max(scales_[k], spread(stepper_.machine.result(0), k));
    double size = (fine - coarse).abs().maxCoeff();
    if (draws_ && share < 1) {
      const double bias = (fine - coarse).mean(), noise = (fine - coarse - bias).matrix().norm() / double(points_);
      size = std::max(size, (std::abs(bias) - 5 * noise - 1e-14 * fine.abs().maxCoeff()) / share);
    }
    worst = std::max(worst, size / (tolerance_ * scale + 1e-300));
  }
  return worst;
}

bool Integrator::replace_lost_points() {
  const Eigen::Map<Matrix> results(stepper_.machine.result(dim_), stepper_.machine.width(), dim_);
  Index sound = 0;
  while (sound < points_ && !results.row(sound).allFinite()) ++sound;
  bool replaced = false;
  for (Index i = 0; sound < points_ && i < points_; ++i) {
    if (!results.row(i).allFinite()) {
      points().row(i) = points().row(sound);
      replaced = true;
    }
  }
  return replaced;
}

void Integrator::run(double from, double to, const double* u, Pacer& pacer, std::vector<double>* ends) {
  const auto lost = [&](double time) {
    return NumericalError(
        time,
        "the prediction left the finite numbers. The model may explode or leave its domain within the "
        "belief's spread: give it bounds, a tighter prior or a smaller dt.");
  };
  Machine& machine = stepper_.machine;
  machine.set(Arg::inputs, u);
  stepper_.forget_step();
  for (Index k = 0; k < dim_; ++k) {
    double* const row = machine.argument(Arg::state, k);
    std::fill(row + points_, row + machine.width(), *row);
    starts_[k] = *row;
    if (tolerance_ > 0) scales_[k] = spread(stepper_.state(), k);
  }
  if (tolerance_ == 0) {
    stepper_.advance(from, to, step_count(to - from, largest_), normals_, pacer);
    if (!points().allFinite()) throw lost(to);
    return;
  }
  // Under noise, or at a jump in the drift, the error may not fall with the step. The shortest one then stands.
  const StepLimits limits{
      .shortest = std::max((to - from) * 1e-12, 8 * kEpsilon * std::abs(to)),
      .longest = largest_,
      .window = 50'000,
      .most_left = std::max(5e6, 2 * (to - from) / largest_),
      .complaint = "one prediction needs over 5 million steps",
      .remedy = "The model is exploding or too stiff, or a kernel is so narrow that White noise should stand for it."};
  const auto attempt_step = [&](const Step& step) {
    stepper_.set_step(step.h);
    stepper_.feed(step.from, normals_);
    machine.run();
    pacer.tick(cost_);
    const double excess = error(std::max(2 * step.h / (to - from), 0.01));
    // Points that only choose the steps may be lost. The filter then deals with its own.
    if (excess == kInfinity && step.is_shortest && !(ends && replace_lost_points())) throw lost(step.from);
    // Under noise the error along a path falls by a power between 3/2 and 2.
    return StepError<double>{excess, draws_ ? 5.0 / 3 : 5};
  };
  integrate(controller_, from, to, limits, attempt_step, [&](const Step& step) {
    machine.flip();
    if (ends) ends->push_back(step.to);
  });
}

}  // namespace driftwell
