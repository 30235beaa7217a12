#include "paths/adaptive.hpp"

#include "core/errors.hpp"
#include "paths/crossing.hpp"
#include "paths/field.hpp"
#include "paths/sliding.hpp"
#include "paths/stages.hpp"
#include "stepping/integrate.hpp"

namespace driftwell {
namespace {

/// A state this far below the largest is not followed to relative accuracy, or a front would chase underflow.
constexpr double kNegligible = 1e-50;
/// A step this far below the usual one has pinned down a jump or a start from exactly zero.
constexpr double kInstant = 1e-9;
/// A path whose step falls this far below its longest has met a singularity.
constexpr double kCollapse = 1e-17;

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
        stages_(plan_.field, dim_, ensemble, width, plan_.uses_time),
        controllers_(width / kStep) {
    for (Buffer* rows : {&x_, &sizes_, &marks_}) rows->resize(dim_ * width);
    for (Buffer* row : {&limit_, &pace_, &longest_, &accepted_, &near_rounding_, &level_, &mark_}) {
      row->resize(width);
    }
  }

  double* state() override { return x_.data(); }

  void restart(Block& block) override {
    const double start = ensemble_.timeline.knots[0];
    stages_.machine.set_live(block.live);
    stages_.signals.restart(ensemble_.seed, block.paths, start, block.signals.data());
    // Hidden code might raise an exception at the wild stages of a first step that is far too long.
    const double first = plan_.system.drift.is_opaque() ? 1e-6 * ensemble_.timeline.span() : kInfinity;
    for (Controller<Batch>& controller : controllers_) controller.proposal = first;
    std::ranges::fill(limit_, kInfinity);
    for (Buffer* rows : {&sizes_, &pace_, &longest_, &near_rounding_, &level_}) std::ranges::fill(*rows, 0.0);
    if (plan_.stops) stop_at_knot(0, block);
  }

  void advance(Index knot, Block& block, Pacer& pacer, double share) override {
    const double from = ensemble_.timeline.knots[knot], to = ensemble_.timeline.knots[knot + 1];
    hold(stages_.machine, ensemble_.timeline, knot, block);
    for (double time = from, end; time < to && block.remaining > 0; time = end) {
      end = stages_.enter(time, to);
      Interval interval{*this, time, end - time, block, pacer};
      integrate_lanes(std::span(controllers_), end - time, interval);
      pacer.tick(0, share * (end - time) / (to - from));
    }
    if (block.shows_signals || plan_.stops) stages_.signals.advance(to, 0, nullptr, block.signals.data());
    if (plan_.stops && ensemble_.timeline.inputs.cols() > 0) stop_at_knot(knot + 1, block);
  }

 private:
  static constexpr Index kStep = kWidthOf<V>;
  static constexpr std::uint64_t kOwnLanes = (1 << kStep) - 1, kAllLanes = (1 << kLanes) - 1;
  static constexpr Weights kNodes = [] {
    Weights nodes{};
    for (int stage = 0; stage < kTableaus[id].stages; ++stage) nodes[stage] = kTableaus[id].node(stage);
    return nodes;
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
    const double time, length;
    Block& block;
    Pacer& pacer;
    const AdaptivePlan& plan = stepper.plan_;
    Index attempts = 0, next_check = stepper.patience_.steps;
    const double* rounding = nullptr;
    /// Scales up a state that was zero, over a step so short that it only pins down the start.
    Batch born = 1.0;

    Mask running(Index k) const { return get(block.running, k * kStep) > 0.0; }
    Batch longest(Index k) const { return xsimd::min(stepper.controllers_[k].proposal, Batch(stepper.dt_)); }

    void attempt() {
      Machine& machine = stepper.stages_.machine;
      if (attempts == next_check) {
        stepper.check_progress(time, attempts > stepper.patience_.steps);
        next_check += stepper.patience_.steps;
      }
      if (plan.slides) std::ranges::copy(stepper.sizes_, machine.argument(Arg::data));
      stepper.stages_.run(stepper.x_.data(), stepper.controllers_);
      if (++attempts % 8 == 0) std::ranges::fill(stepper.near_rounding_, 1.0);
      rounding = stepper.rounding_errors(block);
      if (plan.stops) machine.run();
      pacer.tick(double(stepper.width_) * plan.step_cost());
    }

    StepError<Batch> error(Index k) {
      const Batch h = stepper.controllers_[k].h, pace = get(stepper.pace_, k * kStep);
      const Batch usual = xsimd::select(pace > 0.0, pace, Batch(length));
      born = xsimd::select(h < kInstant * usual, usual / h, Batch(1.0));
      return {stepper.error_at(k * kStep, h, born, rounding), kTableaus[id].error_order};
    }

    Mask settle(Index k, Mask accurate) { return stepper.settle(k * kStep, accurate, *this); }
  };

  /// Bounds the rounding error of each drift component, so that the controller does not shrink the step to chase it.
  /// Null while no lane is near that bound.
  const double* rounding_errors(const Block& block) {
    bool needed = false;
    for (Index i = 0; i < width_; i += kStep)
      needed = needed || xsimd::any(get(near_rounding_, i) * controller(i).h > 0.0);
    if (!needed) return nullptr;
    if (!rounding_) {
      rounding_.emplace(plan_.rounding(), width_);
      rounding_->load(ensemble_.params);
    }
    std::copy(stages_.machine.argument(Arg::time), stages_.machine.argument(Arg::data), rounding_->argument(Arg::time));
    std::ranges::copy(x_, rounding_->argument(Arg::state));
    rounding_->set_live(block.live);
    rounding_->run();
    return rounding_->result(0);
  }

  /// The error of the step over what is allowed, for the lanes from `i`. `born` scales up a state that was zero.
  Batch error_at(Index i, Batch h, Batch born, const double* rounding) {
    const double* const next = stages_.machine.argument(Arg::state);
    Batch largest(0.0), squares(0.0), rough_squares(0.0);
    for (Index at = i; at < dim_ * width_; at += width_) largest = xsimd::max(largest, get(sizes_, at));
    const Batch least = mul_add(largest, kNegligible, 1e-280);
    const Batch noisy = get(near_rounding_, i) * h * (16 * kEpsilon / plan_.tolerance);
    Mask excused(false);
    for (Index row = 0, at = i; row < dim_; ++row, at += width_) {
      const Batch after(load<V>(next + at));
      const Batch before = xsimd::abs(get(x_, at));
      Batch size = xsimd::max(xsimd::max(get(sizes_, at), least), xsimd::max(before, grown(before, after, born)));
      if (rounding) {
        const Batch floor = noisy * Batch(load<V>(rounding + at));
        const Mask higher = (floor > size) & (floor < kInfinity);
        size = xsimd::select(higher, floor, size);
        excused = excused | (floor > 0.01 * size);
      }
      const Batch weight = 1.0 / size + after * 0.0;  // An overflow becomes a NaN.
      const Batch error = weight * Batch(stages_.template sum<kTableaus[id].error>(row, i));
      const Batch rough = weight * Batch(stages_.template sum<kTableaus[id].rough_error>(row, i));
      squares = mul_add(error, error, squares);
      rough_squares = mul_add(rough, rough, rough_squares);
    }
    put(near_rounding_, i,
        xsimd::select(h > 0.0, xsimd::select(excused, Batch(1.0), Batch(0.0)), get(near_rounding_, i)));
    return squares / (plan_.tolerance * xsimd::sqrt(mul_add(rough_squares, 0.01, squares) + 1e-300));
  }

  /// A full step, whose `ageing` is 1, takes a tenth off the size, or more if the state is falling quickly.
  Batch new_size(Index at, Batch after, Batch born, Batch ageing) const {
    const Batch before = xsimd::abs(get(x_, at)), size = xsimd::max(before, get(sizes_, at));
    const Batch faded = xsimd::min(0.9 * size, 4.0 * before) * ageing + size * (1.0 - ageing);
    return xsimd::max(faded, grown(before, after, born));
  }

  static Batch grown(Batch before, Batch after, Batch born) {
    return xsimd::abs(after) * xsimd::select(before == 0.0, born, Batch(1.0));
  }

  /// Keeps the accurate steps of the lanes from `i`, unless they cross a stop, and returns which it kept.
  Mask settle(Index i, Mask accurate, const Interval& interval) {
    const double time = interval.time, length = interval.length;
    const Batch h = controller(i).h, born = interval.born;
    Block& block = interval.block;
    const Batch pace = xsimd::select(accurate, xsimd::max(h, 0.95 * get(pace_, i)), get(pace_, i));
    const Batch longest = xsimd::max(pace, get(longest_, i));
    put(pace_, i, pace);
    put(longest_, i, longest);
    const Batch shortest = kCollapse * xsimd::select(longest > 0.0, longest, Batch(kInstant * length));
    for_lanes((h > 0.0) & (controller(i).proposal < shortest), i,
              [&](Index lane) { block.end(lane, time + elapsed(lane), nullptr); });

    put(accepted_, i, xsimd::select(accurate, get(block.running, i), Batch(0.0)));
    if (plan_.stops) watch_stop(i, time, block);
    const Mask accepted = get(accepted_, i) > 0.0;
    // A band about a jump is as wide as the sizes, so a path that slid along zero would fall out of it if they faded.
    const Batch ageing = plan_.slides ? Batch(0.0) : h / xsimd::max(pace, 1e-4 * longest);
    const double* const next = stages_.machine.argument(Arg::state);
    for (Index row = 0, at = i; row < dim_; ++row, at += width_) {
      const Batch after =
          xsimd::clip(Batch(load<V>(next + at)), Batch(plan_.system.lower[row]), Batch(plan_.system.upper[row]));
      put(sizes_, at, xsimd::select(accepted, new_size(at, after, born, ageing), get(sizes_, at)));
      put(x_, at, xsimd::select(accepted, after, get(x_, at)));
    }
    return accepted;
  }

  void watch_stop(Index i, double time, Block& block) {
    const double* const levels = stages_.slopes(dim_);
    const Batch before(load<V>(levels + i)), after(load<V>(stages_.machine.result(dim_) + i));
    Batch bulge(0.0);
    for (int stage = 1; stage < kTableaus[id].stages; ++stage) {
      const double c = kNodes[stage];
      if (c == 1) continue;
      const Batch stray = Batch(load<V>(levels + stage * width_ + i)) - mul_add(after - before, c, before);
      bulge = xsimd::max(bulge, xsimd::abs(stray) * (0.25 / (c * (1 - c))));
    }
    const Mask accepted = get(accepted_, i) > 0.0;
    const Mask near =
        (xsimd::max(before, after) + 2.0 * bulge >= 0.0) & (xsimd::min(before, after) - 2.0 * bulge < 0.0);
    Controller<Batch>& control = controller(i);
    control.proposal = xsimd::select(accepted, xsimd::min(control.proposal, get(limit_, i)), control.proposal);
    put(limit_, i, xsimd::select(accepted, Batch(kInfinity), get(limit_, i)));
    put(level_, i, xsimd::select(accepted, after, get(level_, i)));
    for_lanes(accepted & near, i, [&](Index lane) {
      const double h = control.h.get(lane - i), resolution = plan_.tolerance * pace_[lane] / h;
      const auto [action, fraction, then] =
          locate_crossing(levels[lane], stages_.machine.result(dim_)[lane], bulge.get(lane - i), resolution);
      if (action == Crossing::pass) return;
      accepted_[lane] = 0;
      // The state is interpolated along a straight line, so the step must be short for that too.
      const double off_line = fraction * (1 - fraction) * h / pace_[lane];
      if (action == Crossing::retry || off_line > resolution) {
        const double share = action == Crossing::retry ? fraction : fraction * (fraction < 0.5 ? 1.001 : 0.999);
        const Mask own = Mask::from_mask(kStep == 1 ? kAllLanes : std::uint64_t(1) << (lane - i));
        control.proposal = xsimd::select(own, Batch(h * share), control.proposal);
        limit_[lane] = h * (action == Crossing::retry ? then : 0.002);
        return;
      }
      end_between(block, lane, time + elapsed(lane) + fraction * h, fraction);
    });
  }

  void end_between(Block& block, Index lane, double time, double fraction) {
    std::vector<double> state(dim_);
    for (Index k = 0; k < dim_; ++k)
      state[k] = std::lerp(x_[k * width_ + lane], stages_.machine.argument(Arg::state, k)[lane], fraction);
    block.end(lane, time, state.data());
  }

  /// Ends the paths that start on the boundary, or that a switch of the inputs carries over it.
  void stop_at_knot(Index knot, Block& block) {
    Machine& machine = stages_.machine;
    const double time = ensemble_.timeline.knots[knot];
    std::ranges::copy(x_, machine.argument(Arg::state));
    machine.set(Arg::time, time);
    hold(machine, ensemble_.timeline, knot, block);
    machine.run();
    for (Index lane = 0; lane < block.live; ++lane) {
      const double level = machine.result(dim_)[lane], before = std::exchange(level_[lane], level);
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
      throw NumericalError(now, "the steps had shrunk to " + to_text(step) +
                                    " and stayed there. The drift is very stiff, or the path chatters between jumps in "
                                    "it. Smooth the jumps (tanh for sign), or give method=\"rk4\" and a dt.");
    }
    marks_ = x_;
    for (Index i = 0; i < width_; i += kStep) put(mark_, i, controller(i).elapsed);
  }

  const AdaptivePlan& plan_;
  const double dt_;
  const Patience patience_;
  const Ensemble& ensemble_;
  const Index dim_, width_;
  Stages<V, id> stages_;
  /// One for each batch of lanes.
  Aligned<Controller<Batch>> controllers_;
  std::optional<Machine> rounding_;
  /// One row a state: its value, its recent size, and its value at the last check of progress.
  Buffer x_, sizes_, marks_;
  /// Whether the step under way stands, a limit on the one after the next, the longest of recent steps, and of all.
  Buffer accepted_, limit_, pace_, longest_;
  /// Whether rounding is being allowed for; the stop function; and the time elapsed at the last check of progress.
  Buffer near_rounding_, level_, mark_;
};

}  // namespace

AdaptivePlan::AdaptivePlan(const System& model, TableauId method, double tolerance, const std::optional<Function>& stop,
                           std::optional<double> sliding_span)
    : system(model),
      method(method),
      tolerance(tolerance),
      slides(sliding_span.has_value()),
      may_slide(!slides && has_jumps(model.drift)),
      stops(stop.has_value()),
      uses_time(model.drift.uses(Arg::time) || (stop && stop->uses(Arg::time))),
      field(field_tape(model, stop, slides, tolerance, sliding_span.value_or(0))) {}

const Tape& AdaptivePlan::rounding() const {
  std::call_once(once_, [&] { rounding_.emplace(rounding_tape(system)); });
  return *rounding_;
}

Scheme adaptive_scheme(const AdaptivePlan& plan, const Ensemble& ensemble, double dt) {
  const Timeline& timeline = ensemble.timeline;
  double steps = std::max(double(timeline.size()) + 50, timeline.span() / dt);
  for (const NoiseSources::Term& term : ensemble.signals.terms) steps += 2 * timeline.span() / term.source->cell();
  // A block takes as many steps as its slowest path, and its stages should stay in the first-level cache.
  const Index width = ensemble.signals.narrowed(32);
  const double cost = steps * plan.step_cost() + ensemble.signals.cost(timeline.span(), steps);
  return {plan.system.dim(), width, cost, [&plan, &ensemble, dt](Index lanes) {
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
          }};
}

}  // namespace driftwell
