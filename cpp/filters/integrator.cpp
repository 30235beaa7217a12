#include "filters/integrator.hpp"

#include "filters/checked_steps.hpp"
#include "model/timeline.hpp"

namespace driftwell {
namespace {

/// Fewer explicit attempts cost less than compiling the implicit step, and fewer an interval leave nothing to gain.
constexpr double kFirstPatience = 500, kFewestAnInterval = 40, kFewestUnderNoise = 300;
/// Enough implicit attempts to get past the transient that an update leaves.
constexpr double kImplicitTrial = 300;
/// An error of this much halves a step of order 5.
constexpr double kHalving = 14;
constexpr double kFarShorter = 8;

struct AllLost {
  double time;
};

Function first_step(const System& system, std::optional<Method> method, bool checked) {
  if (checked) return checked_step(system, method);
  Terms terms(system);
  return step_function(terms, method.value_or(method_named("rk4")));
}

/// From the first time that a point came near a feature to the last, no step may be as long as one that hid it.
void divide(std::vector<Integrator::Taken>& steps, double from, std::vector<Step> hiding) {
  constexpr double kNearby = 16, kMostParts = 1e6;
  const double shortest = std::ranges::min(hiding, {}, &Step::h).h;
  std::erase_if(hiding, [&](const Step& step) { return step.h > kNearby * shortest; });
  const double first = hiding.front().from, last = hiding.back().to;
  for (Integrator::Taken& step : steps) {
    if (step.end > first && from < last)
      step.parts = step_count(step.end - from, std::max(0.5 * shortest, (last - first) / kMostParts));
    from = step.end;
  }
}

}  // namespace

Integrator::Integrator(const System& system, std::optional<Method> method, Index points, double tolerance,
                       double largest, bool tangents)
    : stepper_(BlockStepper::compile(first_step(system, method, tolerance > 0)), round_up(points, kLanes)),
      implicit_([system] {
        const std::optional<Function> step = checked_implicit_step(system);
        return step ? std::optional(BlockStepper::compile(*step)) : std::nullopt;
      }),
      normals_(stepper_.machine.width()),
      points_(points),
      dim_(system.dim()),
      is_noisy_(stepper_.machine.count(Arg::draws) > 0),
      tangents_(tangents),
      tolerance_(tolerance),
      largest_(largest),
      starts_(dim_),
      scales_(dim_),
      allowed_(dim_),
      patience_(kFirstPatience) {
  stepper_.machine.set_live(points);
  if (tolerance == 0 || !is_watched(system)) return;
  if (const WatchPlan plan(system, std::nullopt); plan.watches) watch_.emplace(plan, stepper_.machine.width());
}

void Integrator::load(Params params) {
  params_.assign(params.begin(), params.end());
  stepper_.machine.load(params);
  if (other_) other_->machine.load(params);
  if (watch_) watch_->load(params);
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
    allowed_[k] = tolerance_ * std::max(scales_[k], spread(stepper_.machine.result(0), k)) + 1e-300;
    double size = (fine - coarse).abs().maxCoeff();
    if (is_noisy_ && share < 1) {
      const double bias = (fine - coarse).mean(), noise = (fine - coarse - bias).matrix().norm() / double(points_);
      size = std::max(size, (std::abs(bias) - 5 * noise - 1e-14 * fine.abs().maxCoeff()) / share);
    }
    worst = std::max(worst, size / allowed_[k]);
  }
  if (stepper_.machine.count(Arg::data) == 0) return worst;
  // A step that the rule refuses has lost no point, so its error is finite.
  return std::max(worst, std::min(ConstVectorMap(stepper_.machine.result(2 * dim_), points_).maxCoeff(), 1e100));
}

void Integrator::describe(double gone, double left) {
  Machine& machine = stepper_.machine;
  if (machine.count(Arg::data) == 0) return;
  const auto set = [&](Index row, double value) {
    std::fill_n(machine.argument(Arg::data, row), machine.width(), value);
  };
  set(0, left);
  set(1, gone);
  for (Index k = 0; k < dim_; ++k) {
    // The points reach about two deviations out.
    set(2 + k, 0.5 * std::max(scales_[k], spread(stepper_.state(), k)));
    set(2 + dim_ + k, points().col(k).mean());
  }
  stepper_.forget_step();
}

bool Integrator::hides(const Step& step) {
  Machine &glance = watch_->glance, &machine = stepper_.machine;
  const Index size = dim_ * machine.width();
  glance.set(Arg::time, step.from);
  glance.set(Arg::step, step.h);
  std::copy_n(stepper_.state(), size, glance.argument(Arg::state));
  std::copy_n(machine.result(0), size, glance.argument(Arg::data));
  std::copy_n(machine.result(2 * dim_), 2 * size, glance.argument(Arg::data, dim_));
  const double* const doubts = watch_->look(points_);
  for (Index k = 0; doubts && k < dim_; ++k) {
    if ((ConstVectorMap(doubts + k * machine.width(), points_).array() > allowed_[k]).any()) return true;
  }
  return false;
}

void Integrator::review(double interval, const double* u) {
  if (attempts_ < (is_implicit_ ? kImplicitTrial : patience_)) return;
  const double step = std::exchange(covered_, 0) / std::exchange(attempts_, 0), pace = step / stepper_.cost();
  const bool are_many = interval > (is_noisy_ ? kFewestUnderNoise : kFewestAnInterval) * step && step < 0.25 * largest_;
  if (is_implicit_ ? pace > explicit_pace_ : !(are_many && *implicit_)) return;
  if (is_implicit_) patience_ *= 4;
  if (!is_implicit_) explicit_pace_ = pace;
  change_kind();
  stepper_.machine.set(Arg::inputs, u);
  stepper_.forget_step();
}

void Integrator::change_kind() {
  if (!other_) other_.emplace(**implicit_, stepper_.machine.width()).machine.load(params_);
  std::copy_n(stepper_.state(), dim_ * stepper_.machine.width(), other_->state());
  std::swap(stepper_, *other_);
  is_implicit_ = !is_implicit_;
}

void Integrator::transfer(Archive archive) {
  bool is_implicit = is_implicit_;
  archive("is_implicit", is_implicit);
  if (is_implicit != is_implicit_ && *implicit_) change_kind();
  archive("step", controller_.proposal);
  archive("runs", runs_);
  archive("attempts", attempts_);
  archive("patience", patience_);
  archive("covered", covered_);
  archive("explicit_pace", explicit_pace_);
}

bool Integrator::replace_lost_points(bool strict) {
  const Eigen::Map<Matrix> results(stepper_.machine.result(0), stepper_.machine.width(), dim_);
  const Eigen::Map<Matrix> others(stepper_.machine.result(dim_), stepper_.machine.width(), dim_);
  const auto is_sound = [&](Index i) {
    const auto errors = (results.row(i) - others.row(i)).transpose().array();
    return errors.allFinite() && (!strict || (errors.abs() <= allowed_.array()).all());
  };
  Index sound = 0;
  while (sound < points_ && !is_sound(sound)) ++sound;
  const std::size_t before = lost_.size();
  for (Index i = 0; sound < points_ && i < points_; ++i) {
    if (is_sound(i)) continue;
    points().row(i) = points().row(sound);
    lost_.push_back(i);
  }
  return lost_.size() > before;
}

void Integrator::run(double from, double to, const double* u, Pacer& pacer, std::vector<Taken>* taken) {
  const auto lost = [&](double time) {
    return NumericalError(
        time,
        "the prediction left the finite numbers. The model may explode or leave its domain within the "
        "belief's spread: give it bounds, a tighter prior or a smaller dt.");
  };
  Machine& machine = stepper_.machine;
  if (is_noisy_) normals_.restart_lightly({derived_seed(0, runs_++), Purpose::pilot}, 0);
  machine.set(Arg::inputs, u);
  if (watch_) watch_->glance.set(Arg::inputs, u);
  stepper_.forget_step();
  for (Index k = 0; k < dim_; ++k) {
    double* const row = machine.argument(Arg::state, k);
    std::fill(row + points_, row + machine.width(), *row);
    starts_[k] = *row;
    if (tolerance_ > 0) scales_[k] = std::max(spread(stepper_.state(), k), cloud_spreads ? (*cloud_spreads)[k] : 0);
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
  std::vector<Step> hiding;
  double longest = 0;
  run_attempts_ = 0;
  const auto attempt_step = [&](const Step& step) {
    review(to - from, u);
    ++attempts_;
    describe(step.from - from, to - step.from);
    stepper_.set_step(step.h);
    stepper_.feed(step.from, normals_);
    machine.run();
    pacer.tick(stepper_.cost() * double(machine.width()) + 50);
    double excess = error(std::max(2 * step.h / (to - from), 0.01));
    ++run_attempts_;
    if (chatter_attempts && run_attempts_ > *chatter_attempts)
      throw NumericalError(
          step.from, "points chattered on a jump of the drift. Use Particle, or smooth the jump (tanh for sign).");
    const bool is_impatient = patient_attempts && (run_attempts_ > *patient_attempts || !lost_.empty());
    if (is_impatient && excess > 1 && kFarShorter * step.h < longest) {
      for (Index k = 0; k < dim_; ++k) allowed_[k] = tolerance_ * std::max(scales_[k], spread(stepper_.state(), k));
      if (!replace_lost_points(true)) throw AllLost{step.from};
      excess = kHalving;
    }
    if (excess == kInfinity && step.is_shortest && !((taken || cloud_spreads) && replace_lost_points()))
      throw AllLost{step.from};
    if (watch_ && excess <= 1 && hides(step)) excess = kHalving;
    if (machine.count(Arg::data) > 0 && ConstVectorMap(machine.result(2 * dim_ + 1), points_).maxCoeff() > 1)
      hiding.push_back(step);
    // Under noise the error along a path falls by a power between 3/2 and 2.
    return StepError<double>{excess, is_noisy_ ? 5.0 / 3 : is_implicit_ ? 4 : 5};
  };
  if (taken) taken->clear();
  lost_.clear();
  try {
    integrate(controller_, from, to, limits, attempt_step, [&](const Step& step) {
      machine.flip();
      covered_ += step.h;
      longest = std::max(longest, step.h);
      if (taken) taken->push_back({step.to, is_implicit_});
    });
  } catch (const AllLost& all) {
    if (!cloud_spreads) throw lost(all.time);
    points().setConstant(kNaN);
    lost_.push_back(0);
  }
  for (const Index i : lost_) points().row(i).setConstant(kNaN);
  if (taken && !hiding.empty()) divide(*taken, from, hiding);
}

}  // namespace driftwell
