#include "paths/events/jump_steps.hpp"

#include <bit>

#include "paths/block_stepper.hpp"
#include "paths/events/firing.hpp"
#include "paths/passage.hpp"
#include "paths/recorders.hpp"

namespace driftwell {
namespace {

/// After an event, levels are read this share of a step ahead.
constexpr double kAheadShare = 1e-6;

/// Where the parabola with those ends and that first slope rises through zero, or infinity. A level that starts on
/// zero, as after a bounce, may be on its way down.
double parabola_crossing(double s0, double s1, double slope) {
  if (std::isnan(s1) || !std::isfinite(slope)) return s1 < 0 ? kInfinity : 0;
  s0 = std::min(s0, 0.0);
  const double bend = s1 - s0 - slope, root = std::sqrt(slope * slope - 4 * bend * s0);
  const double fraction = slope > 0 ? -2 * s0 / (slope + root) : (root - slope) / (2 * bend);
  return s1 >= 0                         ? std::clamp(std::isnan(fraction) ? 0 : fraction, 0.0, 1.0)
         : fraction >= 0 && fraction < 1 ? fraction
                                         : kInfinity;
}

class JumpStepper : public Stepper {
 public:
  JumpStepper(const JumpPlan& plan, const Ensemble& ensemble, double dt, Increments increments, Index width)
      : plan_(plan),
        ensemble_(ensemble),
        dt_(dt),
        increments_(increments),
        dim_(plan.events->flow.dim()),
        levels_(std::ssize(plan.events->levels)),
        hidden_levels_(plan.events->hidden_levels),
        first_side_(plan.events->side(0)),
        width_(width),
        stepper_(plan.whole, width),
        rest_(plan.rest, kFewLanes),
        approach_(plan.approach, kFewLanes),
        normals_(width),
        uniforms_(width),
        signals_(ensemble.signals, width),
        left_(width),
        crossings_(width) {
    for (Machine* machine : {&machine_, &rest_, &approach_}) machine->load(ensemble.params);
    if (!plan.rates) return;
    rates_.emplace(*plan.rates, width).load(ensemble.params);
    few_rates_.emplace(*plan.rates, kFewLanes).load(ensemble.params);
  }

  double* state() override { return stepper_.state(); }

  void restart(Block& block) override {
    normals_.restart(ensemble_.key(Purpose::process), block.paths);
    uniforms_.restart(ensemble_.key(Purpose::crossing), block.paths);
    signals_.restart(ensemble_.key(Purpose::coloured), block.paths, ensemble_.timeline.knots[0], block.signals.data());
    machine_.set_live(block.live);
    taken_ = 0;
  }

  void advance(Index knot, Block& block, Pacer& pacer, double share) override {
    const double from = ensemble_.timeline.knots[knot], span = ensemble_.timeline.knots[knot + 1] - from;
    const Index steps = step_count(span, dt_);
    if (steps == 0) return;
    const double h = span / double(steps);
    hold(machine_, ensemble_.timeline, knot, block);
    stepper_.forget_step();
    stepper_.set_step(h);
    if (rates_) jump_in_place(knot, block, from, from, 0.5 * h);
    for (Index k = 0; k < steps && (block.remaining > 0 || block.shows_signals); ++k) {
      const double now = from + double(k) * h;
      stepper_.feed(now, normals_);
      if (increments_.values) take_increments(block);
      if (!block.signals.empty()) {
        signals_.advance(now, h, machine_.argument(Arg::signals), block.signals.data());
        machine_.prepare();
      }
      machine_.advance();
      block.steps += double(block.remaining);
      find_crossings(block, now, h);
      while (!open_.empty()) {
        pacer.tick(double(open_.size()) * plan_.approach.cost);
        take_crossings(knot, block, h);
      }
      if (rates_) jump_in_place(knot, block, now + h, now + 0.5 * h, k + 1 < steps ? h : 0.5 * h);
      pacer.tick(double(width_) * stepper_.cost(), share / double(steps));
    }
  }

 private:
  struct Crossing {
    Index level = -1;
    double fraction = kInfinity;
    bool is_noisy = false;
  };

  /// As a share of the step, or infinity.
  double bridge_crossing(Index lane, double s0, double s1, double variance) {
    if (s0 >= 0) return 0;
    const bool is_remote = !(s0 * s1 < Passage::kRemote * variance);
    if (s1 < 0 && (is_remote || uniforms_.next(lane) > std::exp(-2 * s0 * s1 / variance))) return kInfinity;
    return Passage::crossing_fraction(-s0, std::abs(s1), variance,
                                      {uniforms_.next(lane), uniforms_.next(lane), uniforms_.next(lane)});
  }

  /// The first level that a lane's step has reached. `after` and `rows` are its results, in a machine of `width`.
  Crossing crossing(Index lane, const double* before, const double* after, const double* rows, Index width) {
    Crossing first;
    for (Index k = 0; k < levels_; ++k) {
      const double held = before[(first_side_ + k) * width_ + lane];
      Crossing found{k};
      if (k < hidden_levels_) {
        if (const double end = after[(first_side_ + k) * width]; end >= 0)
          found.fraction = held < 0 ? held / (held - end) : 0;
      } else {
        const double s0 = rows[0], s1 = rows[width], third = rows[2 * width];
        const bool is_smooth = plan_.is_smooth[k - hidden_levels_];
        rows += Passage::kRows * width;
        if (!(held > 0) || std::isnan(s0)) continue;
        found.is_noisy = !is_smooth && third > 0;
        found.fraction = found.is_noisy ? bridge_crossing(lane, s0, s1, third)
                                        : parabola_crossing(s0, s1, is_smooth ? third : s1 - s0);
      }
      if (found.fraction < first.fraction) first = found;
    }
    return first;
  }

  /// After the whole step. Lanes that reached a level go back to its start.
  void find_crossings(Block& block, double now, double h) {
    const double *const before = machine_.result(0), *const rows = machine_.result(dim_);
    double* const after = state();
    const Index width = width_, hidden = hidden_levels_ * width, own = levels_ - hidden_levels_;
    const double* const clocks = after + first_side_ * width;
    for (Index i = 0; i < width; i += kLanes) {
      Mask close(false);
      for (Index at = i; at < hidden; at += width) close = close | (load(clocks + at) >= 0.0);
      for (Index k = 0; k < own; ++k) {
        const double* const row = rows + Passage::kRows * k * width + i;
        const Batch s0 = load(row), s1 = load(row + width), third = load(row + 2 * width);
        close =
            close | ~(s1 < 0.0) | (plan_.is_smooth[k] ? s0 + 0.5 * third >= 0.0 : s0 * s1 < Passage::kRemote * third);
      }
      if (xsimd::none(close)) continue;
      for (auto bits = (close & (load(&block.running[i]) > 0.0)).mask(); bits; bits &= bits - 1) {
        const Index lane = i + std::countr_zero(bits);
        if ((crossings_[lane] = crossing(lane, before, after + lane, rows + lane, width_)).level < 0) continue;
        for (Index at = lane; at < dim_ * width_; at += width_) after[at] = before[at];
        block.firing->times[lane] = now;
        left_[lane] = h;
        open_.push_back(lane);
      }
    }
  }

  void describe(Machine& machine, Index knot, Block& block, std::span<const Index> lanes) {
    gather(machine, ensemble_.timeline, knot, block, lanes, state(), machine_.argument(Arg::signals));
    gather(block.firing->times.data(), 0, lanes, 1, machine.argument(Arg::time));
    gather(left_.data(), 0, lanes, 1, machine.argument(Arg::step));
    gather(machine_.argument(Arg::draws), width_, lanes, machine_.count(Arg::draws), machine.argument(Arg::draws));
  }

  /// Takes some of the open lanes to their crossings and on to the end of the step, or opens them again.
  void take_crossings(Index knot, Block& block, double h) {
    take_some();
    approach(knot, block, h);
    block.firing->signals = machine_.argument(Arg::signals);
    fire_some(knot, block);
    std::erase_if(some_, [&](Index lane) { return !(block.running[lane] > 0 && left_[lane] > 1e-12 * h); });
    if (some_.empty()) return;
    describe(rest_, knot, block, some_);
    rest_.run();
    for (std::size_t i = 0; i < some_.size(); ++i) {
      const Index lane = some_[i];
      if ((crossings_[lane] = crossing(lane, state(), rest_.result(0) + i, rest_.result(dim_) + i, kFewLanes)).level >=
          0) {
        open_.push_back(lane);
        continue;
      }
      for (Index k = 0; k < dim_; ++k) state()[k * width_ + lane] = rest_.result(k)[i];
    }
  }

  void approach(Index knot, Block& block, double h) {
    const Index draws = machine_.count(Arg::draws);
    describe(approach_, knot, block, some_);
    for (std::size_t i = 0; i < some_.size(); ++i) {
      const Crossing& found = crossings_[some_[i]];
      approach_.argument(Arg::data)[i] = found.fraction;
      for (Index k = 0; k < levels_; ++k) approach_.argument(Arg::data, 1 + k)[i] = k == found.level;
      for (Index k = draws; k < 3 * draws; ++k) approach_.argument(Arg::draws, k)[i] = uniforms_.next(some_[i]);
    }
    approach_.run();
    scatter(approach_.result(0), some_, dim_, state(), width_);
    scatter(approach_.result(dim_ + 1), some_, draws, machine_.argument(Arg::draws), width_);
    for (std::size_t i = 0; i < some_.size(); ++i) {
      const Index lane = some_[i];
      const double taken = approach_.result(dim_)[i];
      if (!std::isfinite(taken)) block.end(lane, block.firing->times[lane], nullptr);
      if (!std::isfinite(taken)) crossings_[lane].level = -1;
      block.firing->times[lane] += taken;
      block.firing->ahead[lane] = kAheadShare * h;
      left_[lane] -= taken;
      // The noise that led to a crossing is no fair sample, so what follows is drawn afresh.
      for (Index k = 0; crossings_[lane].is_noisy && k < draws; ++k) {
        const double radius = std::sqrt(-2 * std::max(left_[lane], 0.0) * std::log(uniforms_.next(lane)));
        machine_.argument(Arg::draws, k)[lane] = radius * std::cos(2 * std::numbers::pi * uniforms_.next(lane));
      }
    }
  }

  /// Takes the jumps of `length` from `begin`, at the rates that the states have at `time`.
  void jump_in_place(Index knot, Block& block, double time, double begin, double length) {
    hold(*rates_, ensemble_.timeline, knot, block);
    std::copy_n(state(), dim_ * width_, rates_->argument(Arg::state));
    rates_->set(Arg::time, time);
    rates_->set_live(block.live);
    rates_->run();
    const auto wait = [&](Index lane, Machine& rates, Index place) {
      for (Index k = 0; k < hidden_levels_; ++k) {
        double& level = state()[(first_side_ + k) * width_ + lane];
        if (!((level += left_[lane] * rates.result(k)[place]) >= 0 && block.running[lane] > 0)) continue;
        left_[lane] = std::min(level / rates.result(k)[place], left_[lane]);
        crossings_[lane].level = k;
        return open_.push_back(lane);
      }
    };
    std::ranges::fill(left_, length);
    for (Index lane = 0; lane < block.live; ++lane) wait(lane, *rates_, lane);
    block.firing->signals = block.signals.data();
    while (!open_.empty()) {
      take_some();
      for (const Index lane : some_) {
        block.firing->times[lane] = begin + (length - left_[lane]);
        block.firing->ahead[lane] = 0;
      }
      fire_some(knot, block);
      gather(*few_rates_, ensemble_.timeline, knot, block, some_, state(), block.signals.data());
      few_rates_->set(Arg::time, time);
      few_rates_->run();
      for (std::size_t i = 0; i < some_.size(); ++i) wait(some_[i], *few_rates_, i);
    }
  }

  void take_some() {
    const std::size_t count = std::min<std::size_t>(open_.size(), kFewLanes);
    some_.assign(open_.end() - count, open_.end());
    open_.resize(open_.size() - count);
  }

  void fire_some(Index knot, Block& block) {
    for (Index k = 0; k < levels_; ++k) {
      alike_.clear();
      std::ranges::copy_if(some_, std::back_inserter(alike_), [&](Index lane) { return crossings_[lane].level == k; });
      block.firing->reach(k, alike_, knot, state());
    }
  }

  void take_increments(const Block& block) {
    const Index noises = plan_.events->flow.noises();
    for (Index i = 0; i < width_; ++i) {
      const double* const own =
          increments_.values + ((Index(block.paths[i]) - ensemble_.first) * increments_.length + taken_) * noises;
      for (Index k = 0; k < std::ssize(plan_.active); ++k) machine_.argument(Arg::draws, k)[i] = own[plan_.active[k]];
    }
    ++taken_;
  }

  const JumpPlan& plan_;
  const Ensemble& ensemble_;
  const double dt_;
  const Increments increments_;
  const Index dim_, levels_, hidden_levels_, first_side_, width_;
  BlockStepper stepper_;
  Machine &machine_ = stepper_.machine, rest_, approach_;
  std::optional<Machine> rates_, few_rates_;
  Normals normals_;
  Uniforms uniforms_;
  Signals signals_;
  /// For each lane that has gone back: what is left of the step, and the crossing in that.
  std::vector<double> left_;
  std::vector<Crossing> crossings_;
  std::vector<Index> open_, some_, alike_;
  Index taken_ = 0;
};

}  // namespace

Scheme jump_scheme(const JumpPlan& plan, const Ensemble& ensemble, double dt, Increments increments) {
  const double span = ensemble.timeline.span(), steps = span / dt + double(ensemble.timeline.size());
  // The more lanes meet an event in one step, the fuller are the few that work for them.
  constexpr Index kWidening = 5;
  return {.dim = plan.events->flow.dim(),
          .width = ensemble.signals.narrowed(kWidening * plan.whole.block_width()),
          .cost = (plan.whole.cost + 3) * steps + ensemble.signals.cost(span, steps),
          .make = [&plan, &ensemble, dt, increments](
                      Index lanes) { return std::make_unique<JumpStepper>(plan, ensemble, dt, increments, lanes); },
          .narrowest = kLanes,
          .showing = plan.showing ? &*plan.showing : nullptr,
          .events = plan.events,
          .hidden = plan.events->hidden};
}

}  // namespace driftwell
