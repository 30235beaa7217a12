#include "paths/adaptive.hpp"

#include <mutex>

#include "core/errors.hpp"
#include "paths/crossing.hpp"
#include "paths/field.hpp"
#include "paths/sliding.hpp"
#include "paths/stages.hpp"

namespace driftwell {
namespace {

constexpr double kSafety = 0.85, kMostGrowth = 6, kMostShrinking = 0.15;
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

struct Plan {
  Plan(const System& model, double tolerance, double dt, const std::optional<Function>& stop, bool slides, double span)
      : system(model),
        field(field_tape(model, stop, slides, tolerance, span)),
        tolerance(tolerance),
        dt(dt),
        patience(!slides && has_jumps(model.drift) ? kHasty : kPatient),
        slides(slides),
        stops(stop.has_value()),
        uses_time(model.drift.uses(model.dim()) || (stop && stop->uses(model.dim()))) {}

  /// Few runs need it, and it is the larger tape.
  const Tape& rounding() const {
    std::call_once(once, [&] { rounding_.emplace(rounding_tape(system)); });
    return *rounding_;
  }
  double step_cost() const { return dop853::kStages * (field.cost + double(system.dim())) + 20; }

  const System system;
  const Tape field;
  const double tolerance, dt;
  const Patience patience;
  const bool slides, stops, uses_time;
  mutable std::once_flag once;
  mutable std::optional<Tape> rounding_;
};

/// A state's error is measured against its own recent size, so no unit matters and a population that falls by thirty
/// orders of magnitude comes back on time. That size fades by the step, and hardly at all over the short steps that
/// pin down a jump, which may lie at zero. Once a path needs many steps, errors that rounding explains are excused.
template <class V>
class AdaptiveStepper : public Stepper {
 public:
  AdaptiveStepper(std::shared_ptr<const Plan> plan, const Ensemble& ensemble, Index width)
      : plan_(std::move(plan)),
        ensemble_(ensemble),
        dim_(plan_->system.dim()),
        width_(width),
        stages_(plan_->field, dim_, ensemble, width) {
    for (Buffer* rows : {&x_, &sizes_, &marks_}) rows->resize(dim_ * width);
    for (Buffer* row : {&elapsed_, &h_, &last_, &proposal_, &limit_, &pace_, &longest_, &accepted_, &near_rounding_,
                        &level_, &mark_}) {
      row->resize(width);
    }
  }

  double* state() override { return x_.data(); }

  void restart(Block& block) override {
    const double start = ensemble_.timeline.knots[0];
    stages_.machine.set_live(block.live);
    stages_.signals.restart(ensemble_.seed, block.paths, start, block.signals.data());
    // Hidden code might raise an exception at the wild stages of a first step that is far too long.
    const double first = plan_->system.drift.is_opaque() ? 1e-6 * ensemble_.timeline.span() : kInfinity;
    std::ranges::fill(proposal_, std::min(first, plan_->dt));
    std::ranges::fill(limit_, kInfinity);
    for (Buffer* rows : {&sizes_, &pace_, &longest_, &near_rounding_, &level_}) std::ranges::fill(*rows, 0.0);
    if (plan_->stops) stop_at_knot(0, block);
  }

  void advance(Index knot, Block& block, Pacer& pacer, double share) override {
    const double from = ensemble_.timeline.knots[knot], to = ensemble_.timeline.knots[knot + 1];
    hold(stages_.machine, dim_ + 1, ensemble_.timeline, knot, block);
    for (double time = from, end; time < to && block.remaining > 0; time = end) {
      end = stages_.enter(time, to);
      cover(time, end - time, block, pacer);
      pacer.tick(0, share * (end - time) / (to - from));
    }
    if (block.shows_signals || plan_->stops) stages_.signals.advance(to, 0, nullptr, block.signals.data());
    if (plan_->stops && ensemble_.timeline.inputs.cols() > 0) stop_at_knot(knot + 1, block);
  }

 private:
  static constexpr Index kStep = kWidthOf<V>;
  static constexpr std::uint64_t kOwnLanes = (1 << kStep) - 1;

  // Decisions are made on batches even for one lane, so that they are written once.
  static Batch get(const Buffer& rows, Index at) { return Batch(load<V>(rows.data() + at)); }
  static void put(Buffer& rows, Index at, Batch value) {
    if constexpr (kStep == 1) {
      rows[at] = value.first();
    } else {
      store(rows.data() + at, value);
    }
  }
  template <class Visit>
  static void for_lanes(Mask mask, Index first, Visit visit) {
    for (auto bits = mask.mask() & kOwnLanes; bits; bits &= bits - 1) visit(first + std::countr_zero(bits));
  }

  /// Takes every running lane over an interval in which the field is smooth.
  void cover(double time, double length, Block& block, Pacer& pacer) {
    std::ranges::fill(elapsed_, 0.0);
    for (Index attempt = 1, check = plan_->patience.steps; choose_steps(length, block); ++attempt) {
      if (plan_->slides) std::ranges::copy(sizes_, stages_.machine.argument(plan_->system.drift.arguments));
      stages_.run(x_.data(), elapsed_.data(), h_.data(), plan_->uses_time);
      if (attempt % 8 == 0) std::ranges::fill(near_rounding_, 1.0);
      const double* const rounding = rounding_errors(block);
      if (plan_->stops) stages_.machine.run();
      for (Index i = 0; i < width_; i += kStep) settle(i, time, length, rounding, block);
      if (attempt == check) {
        check_progress(time, attempt > plan_->patience.steps);
        check += plan_->patience.steps;
      }
      pacer.tick(double(width_) * plan_->step_cost());
    }
  }

  /// Cuts what each lane has left into equal steps. A lane that has arrived or ended gets none.
  bool choose_steps(double length, const Block& block) {
    Mask any(false);
    for (Index i = 0; i < width_; i += kStep) {
      const Batch left = length - get(elapsed_, i), exact = left / get(proposal_, i);
      const Batch steps = xsimd::max(xsimd::ceil(exact - xsimd::min(1e-6 * exact, Batch(0.5))), Batch(1.0));
      const Mask active = (left > 0.0) & (get(block.running, i) > 0.0);
      put(h_, i, xsimd::select(active, left / steps, Batch(0.0)));
      put(last_, i, steps);
      any = any | active;
    }
    return xsimd::any(any);
  }

  /// Null unless some lane is wary of rounding.
  const double* rounding_errors(const Block& block) {
    bool needed = false;
    for (Index i = 0; i < width_; i += kStep) needed = needed || xsimd::any(get(near_rounding_, i) * get(h_, i) > 0.0);
    if (!needed) return nullptr;
    if (!rounding_) {
      rounding_.emplace(plan_->rounding(), width_);
      rounding_->prepare();
    }
    std::copy_n(stages_.machine.argument(0), plan_->system.drift.arguments * width_, rounding_->argument(0));
    std::ranges::copy(x_, rounding_->argument(0));
    rounding_->set_live(block.live);
    rounding_->run();
    return rounding_->result(0);
  }

  /// The error of the step over what is allowed, for the lanes from `i`. `born` scales up a state that was zero.
  Batch error_at(Index i, Batch h, Batch born, const double* rounding) {
    const double* const next = stages_.machine.argument(0);
    Batch largest(0.0), fifth(0.0), third(0.0);
    for (Index at = i; at < dim_ * width_; at += width_) largest = xsimd::max(largest, get(sizes_, at));
    const Batch least = mul_add(largest, kNegligible, 1e-280);
    const Batch noisy = get(near_rounding_, i) * h * (16 * kEpsilon / plan_->tolerance);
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
      const double* const slopes = stages_.slopes(row) + i;
      const Batch weight = 1.0 / size + after * 0.0;  // An overflow becomes a NaN.
      const Batch high = weight * Batch(dop853::combine<dop853::kFifth>(V(0.0), slopes, width_));
      const Batch low = weight * Batch(dop853::combine<dop853::kThird>(V(0.0), slopes, width_));
      fifth = mul_add(high, high, fifth);
      third = mul_add(low, low, third);
    }
    put(near_rounding_, i,
        xsimd::select(h > 0.0, xsimd::select(excused, Batch(1.0), Batch(0.0)), get(near_rounding_, i)));
    const Batch error = fifth / (plan_->tolerance * xsimd::sqrt(mul_add(third, 0.01, fifth) + 1e-300));
    return xsimd::select(error == error, error, Batch(kInfinity));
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

  /// Accepts or rejects the steps of the lanes from `i`, and proposes their next.
  void settle(Index i, double time, double length, const double* rounding, Block& block) {
    const Batch h = get(h_, i), one(1.0);
    const Mask active = h > 0.0;
    if (!xsimd::any(active)) return;
    const Batch usual = xsimd::select(get(pace_, i) > 0.0, get(pace_, i), Batch(length));
    const Batch born = xsimd::select(h < kInstant * usual, usual / h, one);
    const Batch error = error_at(i, h, born, rounding);
    const Mask accurate = active & (error <= 1.0);

    const Batch factor = kSafety / xsimd::sqrt(xsimd::sqrt(xsimd::sqrt(error)));
    // A step that was cut short to land on a time says nothing against a longer one.
    const Batch freed = xsimd::max(h * kMostGrowth, get(proposal_, i));
    const Batch proposal = xsimd::select(factor >= kMostGrowth, freed, h * xsimd::max(factor, Batch(kMostShrinking)));
    put(proposal_, i, xsimd::select(active, xsimd::min(proposal, Batch(plan_->dt)), get(proposal_, i)));
    const Batch pace = xsimd::select(accurate, xsimd::max(h, 0.95 * get(pace_, i)), get(pace_, i));
    const Batch longest = xsimd::max(pace, get(longest_, i));
    put(pace_, i, pace);
    put(longest_, i, longest);
    const Batch shortest = kCollapse * xsimd::select(longest > 0.0, longest, Batch(kInstant * length));
    for_lanes(active & (get(proposal_, i) < shortest), i,
              [&](Index lane) { block.end(lane, time + elapsed_[lane], nullptr); });

    put(accepted_, i, xsimd::select(accurate, get(block.running, i), Batch(0.0)));
    if (plan_->stops) watch_stop(i, time, block);
    const Mask accepted = get(accepted_, i) > 0.0;
    // A band about a jump is as wide as the sizes, so a path that slid along zero would fall out of it if they faded.
    const Batch ageing = plan_->slides ? Batch(0.0) : h / xsimd::max(pace, 1e-4 * longest);
    const double* const next = stages_.machine.argument(0);
    for (Index row = 0, at = i; row < dim_; ++row, at += width_) {
      const Batch after =
          xsimd::clip(Batch(load<V>(next + at)), Batch(plan_->system.lower[row]), Batch(plan_->system.upper[row]));
      put(sizes_, at, xsimd::select(accepted, new_size(at, after, born, ageing), get(sizes_, at)));
      put(x_, at, xsimd::select(accepted, after, get(x_, at)));
    }
    const Batch reached = xsimd::select(get(last_, i) == 1.0, Batch(length), get(elapsed_, i) + h);
    put(elapsed_, i, xsimd::select(accepted, reached, get(elapsed_, i)));
  }

  void watch_stop(Index i, double time, Block& block) {
    const double* const levels = stages_.slopes(dim_);
    const Batch before(load<V>(levels + i)), after(load<V>(stages_.machine.result(dim_) + i));
    Batch bulge(0.0);
    for (int stage = 1; stage < dop853::kStages - 1; ++stage) {
      const double c = dop853::kNodes[stage];
      const Batch stray = Batch(load<V>(levels + stage * width_ + i)) - mul_add(after - before, c, before);
      bulge = xsimd::max(bulge, xsimd::abs(stray) * (0.25 / (c * (1 - c))));
    }
    const Mask accepted = get(accepted_, i) > 0.0;
    const Mask near =
        (xsimd::max(before, after) + 2.0 * bulge >= 0.0) & (xsimd::min(before, after) - 2.0 * bulge < 0.0);
    put(proposal_, i, xsimd::select(accepted, xsimd::min(get(proposal_, i), get(limit_, i)), get(proposal_, i)));
    put(limit_, i, xsimd::select(accepted, Batch(kInfinity), get(limit_, i)));
    put(level_, i, xsimd::select(accepted, after, get(level_, i)));
    for_lanes(accepted & near, i, [&](Index lane) {
      const double h = h_[lane], resolution = plan_->tolerance * pace_[lane] / h;
      const auto [action, fraction, then] =
          locate_crossing(levels[lane], stages_.machine.result(dim_)[lane], bulge.get(lane - i), resolution);
      if (action == Crossing::pass) return;
      accepted_[lane] = 0;
      // The state is interpolated along a straight line, so the step must be short for that too.
      const double off_line = fraction * (1 - fraction) * h / pace_[lane];
      if (action == Crossing::retry || off_line > resolution) {
        proposal_[lane] = h * (action == Crossing::retry ? fraction
                               : fraction < 0.5          ? 1.001 * fraction
                                                         : 0.999 * fraction);
        limit_[lane] = h * (action == Crossing::retry ? then : 0.002);
        return;
      }
      end_between(block, lane, time + elapsed_[lane] + fraction * h, fraction);
    });
  }

  void end_between(Block& block, Index lane, double time, double fraction) {
    std::vector<double> state(dim_);
    for (Index k = 0; k < dim_; ++k)
      state[k] = std::lerp(x_[k * width_ + lane], stages_.machine.argument(k)[lane], fraction);
    block.end(lane, time, state.data());
  }

  /// Ends the paths that start on the boundary, or that a switch of the inputs carries over it.
  void stop_at_knot(Index knot, Block& block) {
    Machine& machine = stages_.machine;
    const double time = ensemble_.timeline.knots[knot];
    std::ranges::copy(x_, machine.argument(0));
    machine.set(dim_, time);
    hold(machine, dim_ + 1, ensemble_.timeline, knot, block);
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
      const double step = (elapsed_[lane] - mark_[lane]) / double(plan_->patience.steps), now = time + elapsed_[lane];
      bool crawls = h_[lane] > 0 && step < 0.1 * plan_->dt &&
                    ensemble_.timeline.knots.back() - now > plan_->patience.most_left * step;
      for (Index at = lane; crawls && at < dim_ * width_; at += width_) {
        crawls = std::abs(x_[at] - marks_[at]) <= 0.05 * sizes_[at] || step < 1e-3 * longest_[lane];
      }
      if (!crawls) continue;
      throw NumericalError(now, "the steps had shrunk to " + to_text(step) +
                                    " and stayed there. The drift is very stiff, or the path chatters between jumps in "
                                    "it. Smooth the jumps (tanh for sign), or give method=\"rk4\" and a dt.");
    }
    marks_ = x_;
    mark_ = elapsed_;
  }

  std::shared_ptr<const Plan> plan_;
  const Ensemble& ensemble_;
  const Index dim_, width_;
  Stages<V> stages_;
  std::optional<Machine> rounding_;
  /// One row a state: its value, its recent size, and its value at the last check of progress.
  Buffer x_, sizes_, marks_;
  /// The step under way: where it starts within the interval, its length, how many such are left, and its fate.
  Buffer elapsed_, h_, last_, accepted_;
  /// The next step, a limit on the one after, the longest of recent steps, and the longest of all.
  Buffer proposal_, limit_, pace_, longest_;
  /// Whether rounding is being allowed for; the stop function; and `elapsed_` at the last check of progress.
  Buffer near_rounding_, level_, mark_;
};

}  // namespace

Scheme adaptive_scheme(const System& system, const Ensemble& ensemble, double tolerance, double dt,
                       const std::optional<Function>& stop, bool slides) {
  const auto plan = std::make_shared<const Plan>(system, tolerance, dt, stop, slides, ensemble.timeline.span());
  const Timeline& timeline = ensemble.timeline;
  double steps = std::max(double(timeline.size()) + 50, timeline.span() / dt);
  for (const NoiseSources::Term& term : ensemble.signals.terms) steps += 2 * timeline.span() / term.source->cell();
  // A block takes as many steps as its slowest path, and its stages should stay in the first-level cache.
  const Index width = ensemble.signals.narrowed(32);
  return {system.dim(), width, steps * plan->step_cost() + ensemble.signals.cost(timeline.span(), steps),
          [plan, &ensemble](Index lanes) -> std::unique_ptr<Stepper> {
            if (lanes == 1) return std::make_unique<AdaptiveStepper<double>>(plan, ensemble, lanes);
            return std::make_unique<AdaptiveStepper<Batch>>(plan, ensemble, lanes);
          }};
}

}  // namespace driftwell
