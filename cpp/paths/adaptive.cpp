#include "paths/adaptive.hpp"

#include "core/errors.hpp"
#include "paths/crossing.hpp"
#include "paths/events/firing.hpp"
#include "paths/field.hpp"
#include "paths/sliding.hpp"
#include "paths/stages.hpp"
#include "paths/stiffness.hpp"
#include "stepping/integrate.hpp"
#include "stepping/rosenbrock.hpp"

namespace driftwell {
namespace {

/// A state this far below the largest is not followed to relative accuracy, or a front would chase underflow.
constexpr double kNegligible = 1e-50;
/// A step this far below the usual one has pinned down a jump or a start from exactly zero.
constexpr double kInstant = 1e-9;
/// A state that leaves zero in such a step counts as large as it would grow in this share of a usual one.
constexpr double kInfancy = 1e-6;
/// A path whose step falls this far below its longest has met a singularity.
constexpr double kCollapse = 1e-17;

/// A step this short, beside the whole run, is taken whatever it may hide.
constexpr double kUnwatched = 1e-17;

/// A threshold is located to the tolerance, so its level is read this many times as far ahead.
constexpr double kAheadOfEvent = 10;

/// Steps between checks that a path is getting anywhere, and the most that a crawling path may still need.
struct Patience {
  Index steps;
  double most_left;
};
/// The first is for when sliding may yet cure the crawl.
constexpr Patience kHasty{128, 1e4}, kPatient{8192, 3e7};

/// A state's error is measured against its own recent size, so no unit matters and a population that falls by thirty
/// orders of magnitude comes back on time. That size fades by the step, and hardly at all over the short steps that
/// pin down a jump, which may lie at zero. Once a path needs many steps, errors that rounding explains are excused.
template <class V, TableauId id>
class AdaptiveStepper : public Stepper {
 public:
  AdaptiveStepper(const AdaptivePlan& plan, const Ensemble& ensemble, double dt, Index width)
      : plan_(plan),
        dt_(dt),
        patience_(plan.may_slide ? kHasty : kPatient),
        ensemble_(ensemble),
        dim_(plan_.system.dim()),
        width_(width),
        stages_(plan_.field, dim_, ensemble, width, plan_.system.drift.uses(Arg::time)),
        stiffness_(width),
        controllers_(width / kStep) {
    for (Buffer* rows : {&x_, &sizes_, &marks_}) rows->resize(dim_ * width);
    for (Buffer* row : {&limit_, &pace_, &longest_, &accepted_, &near_rounding_, &level_, &mark_, &hidden_}) {
      row->resize(width);
    }
    if (plan_.watch.watches) watch_.emplace(plan_.watch, width).load(ensemble.params);
  }

  double* state() override { return x_.data(); }

  void restart(Block& block) override {
    const double start = ensemble_.timeline.knots[0];
    stages_.machine.set_live(block.live);
    stages_.signals.restart(ensemble_.key(Purpose::coloured), block.paths, start, block.signals.data());
    // Hidden code might raise an exception at the wild stages of a first step that is far too long.
    const double first = plan_.system.drift.is_opaque() ? 1e-6 * ensemble_.timeline.span() : kInfinity;
    for (Controller<Batch>& controller : controllers_) controller.proposal = first;
    std::ranges::fill(limit_, kInfinity);
    stiffness_.restart(plan_.implicit == Implicit::always);
    for (Buffer* rows : {&sizes_, &pace_, &longest_, &near_rounding_, &level_}) std::ranges::fill(*rows, 0.0);
    if (plan_.stops && !plan_.events) stop_at_knot(0, block);
  }

  void advance(Index knot, Block& block, Pacer& pacer, double share) override {
    const double from = ensemble_.timeline.knots[knot], to = ensemble_.timeline.knots[knot + 1];
    hold(stages_.machine, ensemble_.timeline, knot, block);
    if (watch_) hold(watch_->glance, ensemble_.timeline, knot, block);
    for (double time = from, end; time < to && block.remaining > 0; time = end) {
      end = stages_.enter(time, to);
      Interval interval{*this, knot, time, end - time, block, pacer};
      integrate_lanes(std::span(controllers_), end - time, interval);
      pacer.tick(0, share * (end - time) / (to - from));
    }
    if (block.shows_signals || plan_.stops) stages_.signals.advance(to, 0, nullptr, block.signals.data());
    if (plan_.stops && !plan_.events && ensemble_.timeline.inputs.cols() > 0) stop_at_knot(knot + 1, block);
  }

 private:
  static constexpr Index kStep = kWidthOf<V>;
  static constexpr std::uint64_t kOwnLanes = (1 << kStep) - 1, kAllLanes = (1 << kLanes) - 1;
  /// The error estimate is h times a sum of slopes. The same sum of the stages' states has these weights.
  static constexpr Weights kErrorOfStates = [] {
    Weights weights{};
    for (int stage = 0; stage < kTableaus[id].stages; ++stage) {
      for (int k = 0; k < stage; ++k) weights[k] += kTableaus[id].error[stage] * kTableaus[id].rows[stage][k];
    }
    return weights;
  }();

  // Decisions are made on batches even for one lane, so that they are written once.
  static Batch get(const Buffer& rows, Index at) { return Batch(load<V>(rows.data() + at)); }
  static void put(Buffer& rows, Index at, Batch value) { store(rows.data() + at, narrowed<V>(value)); }
  template <class Visit>
  static void for_lanes(Mask mask, Index first, Visit visit) {
    for (auto bits = mask.mask() & kOwnLanes; bits; bits &= bits - 1) visit(first + std::countr_zero(bits));
  }

  Controller<Batch>& controller(Index lane) { return controllers_[lane / kStep]; }
  double elapsed(Index lane) { return controller(lane).elapsed.get(lane % kStep); }

  /// What the adaptive loop asks of a solver, over an interval in which the field is smooth.
  struct Interval {
    AdaptiveStepper& stepper;
    const Index knot;
    const double time, length;
    Block& block;
    Pacer& pacer;
    const AdaptivePlan& plan = stepper.plan_;
    Index attempts = 0, next_check = stepper.patience_.steps;
    double events = 0;
    const double *rounding = nullptr, *doubts = nullptr;
    bool is_explicit = false, is_implicit = false;
    /// Scales up a state that was zero, over a step so short that it only pins down the start.
    Batch born = 1.0;

    Mask running(Index k) const { return get(block.running, k * kStep) > 0.0; }
    Batch longest(Index k) const { return xsimd::min(stepper.controllers_[k].proposal, Batch(stepper.dt_)); }

    void attempt() {
      Machine& machine = stepper.stages_.machine;
      if (attempts == next_check) {
        // Steps that events cut short are judged by the pace of those.
        const bool has_fired = std::exchange(events, block.events) < block.events;
        stepper.check_progress(time, attempts > stepper.patience_.steps && !has_fired);
        next_check += stepper.patience_.steps;
      }
      is_explicit = is_implicit = false;
      for (Index i = 0; i < stepper.width_; i += kStep) {
        const Mask active = stepper.controller(i).h > 0.0, implicit = active & stepper.is_implicit(i);
        is_explicit |= xsimd::any(active & ~implicit);
        is_implicit |= xsimd::any(implicit);
        block.steps += std::popcount(active.mask() & kOwnLanes);
        block.implicit_steps += std::popcount(implicit.mask() & kOwnLanes);
      }
      if (++attempts % 8 == 0) std::ranges::fill(stepper.near_rounding_, 1.0);
      if (is_explicit) {
        if (plan.slides) std::ranges::copy(stepper.sizes_, machine.argument(Arg::data));
        stepper.stages_.run(stepper.x_.data(), stepper.controllers_, stepper.stiffness_.implicit.data());
      }
      if (is_implicit) stepper.step_implicitly(knot, block);
      rounding = stepper.rounding_errors(*this);
      doubts = stepper.watch_ ? stepper.look_along(*this) : nullptr;
      pacer.tick(double(stepper.width_) * (plan.step_cost() + (is_implicit ? stepper.implicit_cost_ : 0)));
    }

    StepError<Batch> error(Index k) {
      const Batch h = stepper.controllers_[k].h, pace = get(stepper.pace_, k * kStep);
      const Batch usual = xsimd::select(pace > 0.0, pace, Batch(length));
      born = xsimd::select(h < kInstant * usual, usual / h, Batch(1.0));
      return {stepper.error_at(k * kStep, *this), kTableaus[id].error_order};
    }

    Mask settle(Index k, Mask accurate) { return stepper.settle(k * kStep, accurate, *this); }
  };

  Mask is_implicit(Index i) const { return get(stiffness_.implicit, i) > 0.0; }
  /// A group of the results of the implicit step, which has a row a state.
  Batch implicit_result(int group, Index at) { return Batch(load<V>(rosenbrock_->result(group * dim_) + at)); }

  /// Leaves the ends of the implicit lanes' steps beside those of the others.
  void step_implicitly(Index knot, const Block& block) {
    if (!rosenbrock_) {
      rosenbrock_.emplace(**plan_.rosenbrock, width_).load(ensemble_.params);
      implicit_cost_ = (*plan_.rosenbrock)->cost;
    }
    hold(*rosenbrock_, ensemble_.timeline, knot, block);
    stages_.describe_step(*rosenbrock_, controllers_, RosenbrockStep::kNodes);
    std::ranges::copy(x_, rosenbrock_->argument(Arg::state));
    rosenbrock_->set_live(block.live);
    rosenbrock_->run();
    double* const next = stages_.machine.argument(Arg::state);
    for (Index i = 0; i < width_; i += kStep) {
      const Mask implicit = is_implicit(i);
      for (Index at = i; at < dim_ * width_; at += width_)
        store(next + at, narrowed<V>(xsimd::select(implicit, implicit_result(0, at), Batch(load<V>(next + at)))));
    }
  }

  /// Returns the doubts of the steps just taken, or null if there are none.
  const double* look_along(const Interval& interval) {
    Machine& glance = watch_->glance;
    stages_.describe_step(glance, controllers_, WatchPlan::kNodes);
    std::ranges::copy(x_, glance.argument(Arg::state));
    std::copy_n(stages_.machine.argument(Arg::state), dim_ * width_, glance.argument(Arg::data));
    if (plan_.slides) std::ranges::copy(sizes_, glance.argument(Arg::data, 3 * dim_));
    for (const int side : {0, 1}) {
      double* const slopes = glance.argument(Arg::data, (1 + side) * dim_);
      for (Index row = 0; row < dim_; ++row) {
        for (Index i = 0, at = row * width_; i < width_; i += kStep, at += kStep) {
          const Batch slope(load<V>(stages_.slope(row, side * (kTableaus[id].stages - 1)) + i));
          store(slopes + at,
                narrowed<V>(interval.is_implicit ? xsimd::select(is_implicit(i), implicit_result(2 + side, at), slope)
                                                 : slope));
        }
      }
    }
    return watch_->look(interval.block.live);
  }

  /// For a linear drift, the error estimate is h J times the same sum of the stages' states, and its stiff modes
  /// dominate both. So their ratio tells the stiffness with no further evaluation.
  void review_stiffness(Index i, const Interval& interval) {
    Batch slopes(0.0), states(0.0);
    for (Index row = 0, at = i; interval.is_explicit && row < dim_; ++row, at += width_) {
      const Batch size = xsimd::max(get(sizes_, at), Batch(1e-280));
      slopes += xsimd::abs(Batch(stages_.template sum<kTableaus[id].error>(row, i))) / size;
      states += xsimd::abs(Batch(stages_.template sum<kErrorOfStates>(row, i))) / size;
    }
    const Batch h = controller(i).h;
    Batch stiffness = slopes / states;
    if (interval.is_implicit) stiffness = xsimd::select(is_implicit(i), h * implicit_result(4, i), stiffness);
    for_lanes(h > 0.0, i, [&](Index lane) {
      const double left = ensemble_.timeline.knots.back() - interval.time - elapsed(lane);
      stiffness_.review(lane, stiffness.get(lane - i), left / h.get(lane - i));
      if (stiffness_.implicit[lane] > 0 && !rosenbrock_ && !*plan_.rosenbrock) stiffness_.implicit[lane] = 0;
    });
  }

  /// Bounds the rounding error of each drift component, so that the controller does not shrink the step to chase it.
  /// Null while no lane is near that bound.
  const double* rounding_errors(const Interval& interval) {
    const Block& block = interval.block;
    bool needed = false;
    for (Index i = 0; i < width_; i += kStep)
      needed = needed || xsimd::any(get(near_rounding_, i) * controller(i).h > 0.0);
    if (!needed) return nullptr;
    if (!rounding_) {
      rounding_.emplace(*plan_.rounding, width_);
      rounding_->load(ensemble_.params);
    }
    std::copy(stages_.machine.argument(Arg::time), stages_.machine.argument(Arg::data), rounding_->argument(Arg::time));
    std::ranges::copy(x_, rounding_->argument(Arg::state));
    for (Index i = 0; interval.is_implicit && i < width_; i += kStep) {
      // An implicit lane has its time and signals in the other machine.
      const auto take = [&](Arg group, Index at) {
        const Batch own(load<V>(rounding_->argument(group) + at)), other(load<V>(rosenbrock_->argument(group) + at));
        store(rounding_->argument(group) + at, narrowed<V>(xsimd::select(is_implicit(i), other, own)));
      };
      take(Arg::time, i);
      for (Index k = 0; k < rounding_->count(Arg::signals); ++k) take(Arg::signals, k * width_ + i);
    }
    rounding_->set_live(block.live);
    rounding_->run();
    return rounding_->result(0);
  }

  /// The error of the step over what is allowed, for the lanes from `i`. Notes which may hide more than that.
  Batch error_at(Index i, const Interval& interval) {
    const double *const next = stages_.machine.argument(Arg::state), *const rounding = interval.rounding;
    const Batch h = controller(i).h;
    Batch largest(0.0), squares(0.0), rough_squares(0.0), implicit_squares(0.0);
    for (Index at = i; at < dim_ * width_; at += width_) largest = xsimd::max(largest, get(sizes_, at));
    const Batch least = mul_add(largest, kNegligible, 1e-280);
    Batch noisy = get(near_rounding_, i) * h * (16 * kEpsilon / plan_.tolerance);
    // An implicit step damps the rounding of its stiff terms.
    if (interval.is_implicit)
      noisy /= xsimd::select(is_implicit(i), xsimd::max(h * implicit_result(4, i), Batch(1.0)), Batch(1.0));
    Mask excused(false), hidden(false);
    for (Index row = 0, at = i; row < dim_; ++row, at += width_) {
      const Batch after(load<V>(next + at));
      const Batch before = xsimd::abs(get(x_, at));
      Batch size = xsimd::max(xsimd::max(get(sizes_, at), least), xsimd::max(before, xsimd::abs(after)));
      if (interval.doubts) hidden = hidden | (Batch(load<V>(interval.doubts + at)) > plan_.tolerance * size);
      size = xsimd::max(size, grown(before, after, interval.born));
      if (rounding) {
        const Batch floor = noisy * Batch(load<V>(rounding + at));
        const Mask higher = (floor > size) & (floor < kInfinity);
        size = xsimd::select(higher, floor, size);
        excused = excused | (floor > 0.01 * size);
      }
      const Batch weight = 1.0 / size + after * 0.0;  // An overflow becomes a NaN.
      if (interval.is_explicit) {
        const Batch error = weight * Batch(stages_.template sum<kTableaus[id].error>(row, i));
        const Batch rough = weight * Batch(stages_.template sum<kTableaus[id].rough_error>(row, i));
        squares = mul_add(error, error, squares);
        rough_squares = mul_add(rough, rough, rough_squares);
      }
      if (interval.is_implicit) {
        const Batch error = weight * implicit_result(1, at);
        implicit_squares = xsimd::max(error * error, implicit_squares) + 0.0 * error;
      }
    }
    put(near_rounding_, i,
        xsimd::select(h > 0.0, xsimd::select(excused, Batch(1.0), Batch(0.0)), get(near_rounding_, i)));
    if (interval.doubts) {
      if (plan_.stops) hidden = hidden | (Batch(load<V>(interval.doubts + dim_ * width_ + i)) > 0.0);
      put(hidden_, i, xsimd::select(hidden & (h > kUnwatched * ensemble_.timeline.span()), Batch(1.0), Batch(0.0)));
    }
    const Batch error = squares / (plan_.tolerance * xsimd::sqrt(mul_add(rough_squares, 0.01, squares) + 1e-300));
    if (!interval.is_implicit) return error;
    // Squared, an error of order 4 calls for the same step as one of order 8.
    return xsimd::select(is_implicit(i), implicit_squares / (plan_.tolerance * plan_.tolerance), error);
  }

  /// A full step, whose `ageing` is 1, takes a tenth off the size, or more if the state is falling quickly.
  Batch new_size(Index at, Batch after, Batch ageing, Batch born) const {
    const Batch before = xsimd::abs(get(x_, at)), size = xsimd::max(before, get(sizes_, at));
    const Batch faded = xsimd::min(0.9 * size, 4.0 * before) * ageing + size * (1.0 - ageing);
    return xsimd::max(faded, grown(before, after, xsimd::max(kInfancy * born, Batch(1.0))));
  }

  static Batch grown(Batch before, Batch after, Batch born) {
    return xsimd::abs(after) * xsimd::select(before == 0.0, born, Batch(1.0));
  }

  /// Keeps the accurate steps of the lanes from `i`, unless they cross a stop, and returns which it kept.
  Mask settle(Index i, Mask accurate, const Interval& interval) {
    const double time = interval.time, length = interval.length;
    const Batch h = controller(i).h;
    Block& block = interval.block;
    if (watch_) accurate = bisect_if_hidden(i, accurate, interval);
    const Batch pace = xsimd::select(accurate, xsimd::max(h, 0.95 * get(pace_, i)), get(pace_, i));
    const Batch longest = xsimd::max(pace, get(longest_, i));
    put(pace_, i, pace);
    put(longest_, i, longest);
    const Batch shortest = kCollapse * xsimd::select(longest > 0.0, longest, Batch(kInstant * length));
    for_lanes((h > 0.0) & (controller(i).proposal < shortest), i,
              [&](Index lane) { block.end(lane, time + elapsed(lane), nullptr); });

    put(accepted_, i, xsimd::select(accurate, get(block.running, i), Batch(0.0)));
    if (plan_.stops) watch_stop(i, interval);
    const Mask accepted = get(accepted_, i) > 0.0;
    // A band about a jump is as wide as the sizes, so a path that slid along zero would fall out of it if they faded.
    const Batch ageing = plan_.slides ? Batch(0.0) : h / xsimd::max(pace, 1e-4 * longest);
    const double* const next = stages_.machine.argument(Arg::state);
    for (Index row = 0, at = i; row < dim_; ++row, at += width_) {
      const Batch after =
          xsimd::clip(Batch(load<V>(next + at)), Batch(plan_.system.lower[row]), Batch(plan_.system.upper[row]));
      put(sizes_, at, xsimd::select(accepted, new_size(at, after, ageing, interval.born), get(sizes_, at)));
      put(x_, at, xsimd::select(accepted, after, get(x_, at)));
    }
    if (plan_.implicit == Implicit::if_stiff && interval.attempts % StiffnessSwitch::kAttempts == 0)
      review_stiffness(i, interval);
    return accepted;
  }

  /// Halves the accurate steps that may hide something, and keeps the step after from reaching past that again.
  Mask bisect_if_hidden(Index i, Mask accurate, const Interval& interval) {
    Controller<Batch>& control = controller(i);
    const Mask hidden = interval.doubts ? accurate & (get(hidden_, i) > 0.0) : Mask(false), clear = accurate & ~hidden;
    control.proposal = xsimd::select(
        hidden, 0.5 * control.h, xsimd::select(clear, xsimd::min(control.proposal, get(limit_, i)), control.proposal));
    put(limit_, i, xsimd::select(hidden, 0.5 * control.h, xsimd::select(clear, Batch(kInfinity), get(limit_, i))));
    return clear;
  }

  void watch_stop(Index i, const Interval& interval) {
    const auto found = [&](Index result) { return Batch(load<V>(watch_->glance.result(result) + i)); };
    const Batch before = found(WatchPlan::stop_before), after = found(WatchPlan::stop_after),
                bulge = found(WatchPlan::stop_bulge);
    const Mask accepted = get(accepted_, i) > 0.0;
    const Mask near =
        (xsimd::max(before, after) + 2.0 * bulge >= 0.0) & (xsimd::min(before, after) - 2.0 * bulge < 0.0);
    Controller<Batch>& control = controller(i);
    put(level_, i, xsimd::select(accepted, after, get(level_, i)));
    for_lanes(accepted & (near | xsimd::isnan(after)), i, [&](Index lane) {
      const double h = control.h.get(lane - i), rounding = 8 * kEpsilon * std::abs(interval.time + elapsed(lane));
      const double resolution = std::max(plan_.tolerance * pace_[lane], rounding) / h;
      const auto [action, fraction, then] =
          locate_crossing(before.get(lane - i), after.get(lane - i), bulge.get(lane - i), resolution);
      if (action == Crossing::pass) return;
      accepted_[lane] = 0;
      const Mask own = Mask::from_mask(kStep == 1 ? kAllLanes : std::uint64_t(1) << (lane - i));
      // The state is interpolated along a straight line, so the step must be short for that too.
      const double off_line = fraction * (1 - fraction) * h / pace_[lane];
      if (action == Crossing::retry || off_line > resolution) {
        const double share = action == Crossing::retry ? fraction : fraction * (fraction < 0.5 ? 1.001 : 0.999);
        control.proposal = xsimd::select(own, Batch(h * share), control.proposal);
        limit_[lane] = h * (action == Crossing::retry ? then : 0.002);
        return;
      }
      const double time = interval.time + elapsed(lane) + fraction * h;
      if (!plan_.events) return end_between(interval.block, lane, time, fraction);
      fire_between(interval, lane, time, fraction);
      control.elapsed = xsimd::select(own, control.elapsed + fraction * h, control.elapsed);
      control.proposal = xsimd::select(own, Batch(pace_[lane] = std::max(fraction * h, 0.5 * std::max(pace_[lane], h))),
                                       control.proposal);
      limit_[lane] = kInfinity;
    });
  }

  void fire_between(const Interval& interval, Index lane, double time, double fraction) {
    for (Index at = lane; at < dim_ * width_; at += width_)
      x_[at] = std::lerp(x_[at], stages_.machine.argument(Arg::state)[at], fraction);
    Firing& firing = *interval.block.firing;
    firing.times[lane] = time;
    firing.ahead[lane] = kAheadOfEvent * plan_.tolerance * std::max(pace_[lane], controller(lane).h.get(lane % kStep));
    firing.signals = stages_.machine.argument(Arg::signals);
    firing.fire(firing.plan.action(EventPlan::look), {&lane, 1}, interval.knot, x_.data());
  }

  void end_between(Block& block, Index lane, double time, double fraction) {
    std::vector<double> state(dim_);
    for (Index k = 0; k < dim_; ++k)
      state[k] = std::lerp(x_[k * width_ + lane], stages_.machine.argument(Arg::state, k)[lane], fraction);
    block.end(lane, time, state.data());
  }

  /// Ends the paths that start on the boundary, or that a switch of the inputs carries over it.
  void stop_at_knot(Index knot, Block& block) {
    Machine& glance = watch_->glance;
    const double time = ensemble_.timeline.knots[knot];
    std::ranges::copy(x_, glance.argument(Arg::state));
    std::ranges::copy(x_, glance.argument(Arg::data));
    std::fill(glance.argument(Arg::data, dim_), glance.result(0), 0.0);
    glance.set(Arg::time, time);
    glance.set(Arg::step, 0.0);
    hold(glance, ensemble_.timeline, knot, block);
    glance.set_live(block.live);
    glance.run();
    std::ranges::copy(x_, stages_.machine.argument(Arg::state));
    for (Index lane = 0; lane < block.live; ++lane) {
      const double level = glance.result(WatchPlan::stop_before)[lane], before = std::exchange(level_[lane], level);
      if (block.running[lane] > 0 && (knot == 0 ? level == 0 : before < 0 && level >= 0))
        end_between(block, lane, time, 0);
    }
  }

  /// Refuses a path that takes step after step, hardly moves, and is far from done.
  void check_progress(double time, bool marked) {
    for (Index lane = 0; marked && lane < width_; ++lane) {
      const double step = (elapsed(lane) - mark_[lane]) / double(patience_.steps), now = time + elapsed(lane);
      bool crawls = controller(lane).h.get(lane % kStep) > 0 && step < 0.1 * dt_ &&
                    ensemble_.timeline.knots.back() - now > patience_.most_left * step;
      for (Index at = lane; crawls && at < dim_ * width_; at += width_) {
        crawls = std::abs(x_[at] - marks_[at]) <= 0.05 * sizes_[at] || step < 1e-3 * longest_[lane];
      }
      if (!crawls) continue;
      throw NumericalError(
          now,
          "the steps had shrunk to " + to_text(step) +
              " and stayed there. The path chatters between jumps in the drift, or that is very stiff and the steps "
              "are explicit. Smooth the jumps (tanh for sign), leave method out, or give method=\"rk4\" and a dt.");
    }
    marks_ = x_;
    for (Index i = 0; i < width_; i += kStep) put(mark_, i, controller(i).elapsed);
  }

  const AdaptivePlan& plan_;
  const double dt_;
  const Patience patience_;
  const Ensemble& ensemble_;
  const Index dim_, width_;
  StageSums<V, id> stages_;
  StiffnessSwitch stiffness_;
  /// One for each batch of lanes.
  Aligned<Controller<Batch>> controllers_;
  std::optional<Machine> rounding_, rosenbrock_;
  double implicit_cost_ = 0;
  std::optional<Watch> watch_;
  /// One row a state: its value, its recent size, and its value at the last check of progress.
  Buffer x_, sizes_, marks_;
  /// Whether the step under way stands, whether it may hide something, a limit on the one after the next, the longest
  /// of recent steps, and of all.
  Buffer accepted_, hidden_, limit_, pace_, longest_;
  /// Whether rounding is being allowed for; the stop function; and the time elapsed at the last check of progress.
  Buffer near_rounding_, level_, mark_;
};

}  // namespace

AdaptivePlan::AdaptivePlan(const System& model, TableauId method, Implicit implicit, double tolerance,
                           const std::optional<Function>& stop, std::optional<double> sliding_span)
    : events(model.jumps.count() > 0 ? EventPlan::of(model, stop, true) : nullptr),
      system(events ? events->flow : model),
      method(method),
      implicit(sliding_span && has_jumps(model.drift) ? Implicit::never : implicit),
      tolerance(tolerance),
      slides(sliding_span && has_jumps(model.drift)),
      may_slide(!slides && has_jumps(model.drift)),
      stops(events ? events->any_level.has_value() : stop.has_value()),
      field(field_function(system, slides, tolerance, sliding_span.value_or(0))),
      watch(system, events ? events->any_level : stop,
            slides ? std::optional(slid_jumps(system, tolerance, *sliding_span)) : std::nullopt),
      rounding([this] { return rounding_tape(system); }),
      rosenbrock([this] {
        const std::optional<Function> step = implicit_function(system);
        return step ? std::optional(Tape(*step)) : std::nullopt;
      }) {
  if (this->implicit == Implicit::always && !*rosenbrock) throw TooDense();
}

Scheme adaptive_scheme(const AdaptivePlan& plan, const Ensemble& ensemble, double dt) {
  const Timeline& timeline = ensemble.timeline;
  double steps = std::max(double(timeline.size()) + 50, timeline.span() / dt);
  for (const NoiseSources::Term& term : ensemble.signals.terms) steps += 2 * timeline.span() / term.source->cell();
  // A block takes as many steps as its slowest path, and its stages should stay in the first-level cache.
  const Index width = ensemble.signals.narrowed(plan.system.dim() <= 4 ? 64 : 32);
  const double cost = steps * plan.step_cost() + ensemble.signals.cost(timeline.span(), steps);
  return {plan.system.dim(),
          width,
          cost,
          [&plan, &ensemble, dt](Index lanes) {
            std::unique_ptr<Stepper> made;
            unrolled<kTableauCount>([&]<TableauId id> {
              if constexpr (kTableaus[id].for_paths && kTableaus[id].error_order > 0) {
                if (id == plan.method && lanes == 1)
                  made.reset(new AdaptiveStepper<double, id>(plan, ensemble, dt, lanes));
                if (id == plan.method && lanes > 1)
                  made.reset(new AdaptiveStepper<Batch, id>(plan, ensemble, dt, lanes));
              }
            });
            expect(made != nullptr, "an adaptive method");
            return made;
          },
          1,
          nullptr,
          plan.events.get(),
          plan.events ? plan.events->hidden : 0};
}

}  // namespace driftwell
