#include "paths/white.hpp"

#include "paths/block_stepper.hpp"
#include "paths/passage.hpp"
#include "paths/recorders.hpp"

namespace driftwell {
namespace {

class WhiteStepper : public Stepper {
 public:
  WhiteStepper(const WhitePlan& plan, const Ensemble& ensemble, double dt, Increments increments, Index width)
      : plan_(plan),
        ensemble_(ensemble),
        dt_(dt),
        increments_(increments),
        stepper_(plan.tape, width),
        normals_(width),
        signals_(ensemble.signals, width),
        signal_cost_(ensemble.signals.cost(std::min(dt, ensemble.timeline.span()), 1)),
        stride_(stepper_.stride(signal_cost_)),
        is_plain_(!plan.stops && !increments.values && ensemble.signals.rows() == 0) {
    machine_.load(ensemble.params);
    std::vector<double> roughness(ensemble.signals.rows());
    for (const auto& [source, first, count, stream] : ensemble.signals.terms) {
      for (Index k = first; k < first + count; ++k) roughness[k] += source->roughness();
    }
    machine_.set(Arg::data, roughness.data());
    if (plan.landing) passage_.emplace(*plan.landing, ensemble, width);
  }

  double* state() override { return stepper_.state(); }

  void restart(Block& block) override {
    normals_.restart(ensemble_.key(Purpose::process), block.paths);
    signals_.restart(ensemble_.key(Purpose::coloured), block.paths, ensemble_.timeline.knots[0], block.signals.data());
    machine_.set_live(block.live);
    taken_ = 0;
    hold_knot(0, block);
    spread_start(plan_, block, state());
    if (passage_) passage_->restart(block, state());
  }

  void advance(Index knot, Block& block, Pacer& pacer, double share) override {
    const Timeline& timeline = ensemble_.timeline;
    const double from = timeline.knots[knot], span = timeline.knots[knot + 1] - from;
    const Index steps = step_count(span, dt_);
    if (steps == 0) return;
    const double h = steps == 1 ? span : span / double(steps);
    if (timeline.inputs.cols() > 0) hold_knot(knot, block);
    stepper_.set_step(h);
    const auto is_needed = [&] { return block.remaining > 0 || block.shows_signals; };
    for (Index k = 0; k < steps && is_needed();) {
      const Index count = std::min(stride_, steps - k), running = block.remaining;
      if (is_plain_) {
        stepper_.run(from, k, count, normals_);
      } else {
        for (Index i = k; i < k + count && is_needed(); ++i) take_step(knot, block, from + double(i) * h, h);
      }
      k += count;
      block.steps += double(count * running);
      if (k < steps) block.check(state(), from + double(k) * h);
      pacer.tick(double(count * block.width) * (stepper_.cost() + signal_cost_),
                 count == steps ? share : share * double(count) / double(steps));
    }
  }

  std::span<const double> run_ahead(Index knot, Block& block, Pacer& pacer, double share) override {
    const Timeline& timeline = ensemble_.timeline;
    if (!is_plain_ || machine_.width() > 1 || timeline.inputs.cols() > 0) return {};
    const double* const times = &timeline.knots[knot];
    const Index most = std::min(stride_, timeline.size() - 1 - knot), dim = machine_.count(Arg::state);
    Index count = 0;
    while (count < most && step_count(times[count + 1] - times[count], dt_) == 1) ++count;
    if (count < 2) return {};
    block.steps += double(count);
    passed_.resize((count + 1) * dim);
    stepper_.run_through(timeline.knots.subspan(knot, count + 1), normals_, passed_.data());
    pacer.tick(double(count) * (stepper_.cost() + 10), share * (times[count] - times[0]));
    return std::span(passed_).subspan(dim);
  }

 private:
  void hold_knot(Index knot, const Block& block) {
    hold(machine_, ensemble_.timeline, knot, block);
    stepper_.forget_step();
  }

  void take_step(Index knot, Block& block, double now, double h) {
    stepper_.feed(now, normals_);
    if (increments_.values) take_increments(block, machine_.argument(Arg::draws));
    if (!block.signals.empty()) take_signals(block, now, h);
    machine_.advance();
    const double* const rows = machine_.result(machine_.count(Arg::state));
    for (Index i = 0; passage_ && i < block.width; i += kLanes)
      passage_->inspect(block, knot, i, Mask(true), now, h, machine_.result(0), state(), rows);
    if (plan_.stops && !passage_) end_spent(plan_, block, state(), now);
  }

  void take_signals(Block& block, double now, double h) {
    const Index size = std::ssize(block.signals), parts = plan_.parts;
    double *const means = machine_.argument(Arg::signals), *const values = means + parts * size;
    if (plan_.stops) std::ranges::copy(block.signals, values);
    for (Index part = 0; part < parts; ++part) {
      signals_.advance(now + double(part) * h / double(parts), h / double(parts), means + part * size,
                       block.signals.data());
      if (plan_.stops) std::ranges::copy(block.signals, values + (part + 1) * size);
    }
    machine_.prepare();
  }

  /// Replaces the draws by the user's. An area keeps as much of its own draw as the increments leave undecided.
  void take_increments(const Block& block, double* draws) {
    const auto& [values, length, parts] = increments_;
    const Index count = std::ssize(plan_.active), width = block.width;
    for (Index i = 0; i < width; ++i) {
      const double* first = values + ((Index(block.paths[i]) - ensemble_.first) * length + taken_) * plan_.noises;
      for (Index k = 0; k < count; ++k) {
        double sum = 0, tilt = 0;
        for (Index part = 0; part < parts; ++part) {
          const double increment = first[part * plan_.noises + plan_.active[k]];
          sum += increment;
          tilt += increment * double(parts - 1 - 2 * part);
        }
        draws[k * width + i] = sum;
        if (!plan_.has_areas) continue;
        double& area = draws[(count + k) * width + i];
        area = (area + tilt * std::sqrt(3.0)) / double(parts);
      }
    }
    taken_ += parts;
  }

  const WhitePlan& plan_;
  const Ensemble& ensemble_;
  const double dt_;
  const Increments increments_;
  BlockStepper stepper_;
  Machine& machine_ = stepper_.machine;
  Normals normals_;
  Signals signals_;
  Buffer passed_;
  std::optional<Passage> passage_;
  const double signal_cost_;
  /// Steps between looks for failed paths and for Ctrl-C.
  const Index stride_;
  /// Whether a step needs nothing but its draws.
  const bool is_plain_;
  Index taken_ = 0;
};

}  // namespace

Index total_steps(const Timeline& timeline, double dt) {
  Index steps = 0;
  for (Index k = 1; k < timeline.size(); ++k) steps += step_count(timeline.knots[k] - timeline.knots[k - 1], dt);
  return steps;
}

Scheme white_scheme(const WhitePlan& plan, const Ensemble& ensemble, double dt, Increments increments) {
  // A block runs until its last path stops, so narrow ones waste less.
  const Index width = plan.stops ? std::min<Index>(plan.tape.block_width(), 32) : plan.tape.block_width();
  const double span = ensemble.timeline.span(), steps = span / dt + double(ensemble.timeline.size());
  return {plan.tape.layout.count(Arg::state),
          ensemble.signals.narrowed(width),
          shared_step_cost(plan) * steps + ensemble.signals.cost(span, steps),
          [&plan, &ensemble, dt, increments](Index lanes) {
            return std::make_unique<WhiteStepper>(plan, ensemble, dt, increments, lanes);
          },
          1,
          plan.showing ? &*plan.showing : nullptr,
          plan.events,
          0,
          plan.parts > 1 ? WhitePlan::kCopies : 1};
}

void spread_start(const WhitePlan& plan, const Block& block, double* states) {
  const Index size = plan.model.count(Arg::state) * block.width;
  for (Index at = size; at < std::ssize(block.last); ++at)
    states[at] = at < WhitePlan::kCopies * size ? states[at - size] : 0;
}

void end_spent(const WhitePlan& plan, Block& block, const double* states, double time) {
  constexpr double kAllButGone = 1 - 1e-6;
  const double* const gone = states + WhitePlan::kCopies * plan.model.count(Arg::state) * block.width;
  for (Index lane = 0; lane < block.live; ++lane) {
    if (!(block.running[lane] > 0 && std::min(gone[lane], gone[2 * block.width + lane]) > kAllButGone)) continue;
    std::vector<double> state;
    for (Index at = lane; at < std::ssize(block.last); at += block.width) state.push_back(states[at]);
    block.end(lane, time, state.data());
  }
}

}  // namespace driftwell
