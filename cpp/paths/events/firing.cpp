#include "paths/events/firing.hpp"

namespace driftwell {
namespace {

/// Thresholds pile up if so many in a row follow within this share of the longest gap, or if one sets off so many.
constexpr double kCloseGap = 1e-5, kMostCloseOnes = 8;
constexpr int kDeepestCascade = 200;
constexpr double kJumpsBetweenLooks = 4096;
/// At a knot, levels are read this share of the run ahead.
constexpr double kAheadAtKnots = 1e-12;

}  // namespace

void gather(const double* block, Index width, std::span<const Index> lanes, Index count, double* few) {
  for (Index k = 0; k < count; ++k, block += width, few += kFewLanes) {
    for (std::size_t i = 0; i < lanes.size(); ++i) few[i] = block[lanes[i]];
  }
}

void scatter(const double* few, std::span<const Index> lanes, Index count, double* block, Index width) {
  for (Index k = 0; k < count; ++k, block += width, few += kFewLanes) {
    for (std::size_t i = 0; i < lanes.size(); ++i) block[lanes[i]] = few[i];
  }
}

void gather(Machine& machine, const Timeline& timeline, Index knot, const Block& block, std::span<const Index> lanes,
            const double* states, const double* signals) {
  gather(states, block.width, lanes, machine.count(Arg::state), machine.argument(Arg::state));
  gather(block.swept.data(), block.width, lanes, machine.count(Arg::swept), machine.argument(Arg::swept));
  gather(signals, block.width, lanes, machine.count(Arg::signals), machine.argument(Arg::signals));
  machine.set(Arg::inputs, timeline.inputs_at(knot));
  machine.set_live(std::ssize(lanes));
}

NumericalError negative_rate(double time) {
  return {time, "the rate of an event or a reaction was negative or NaN. Check it, or use np.maximum(rate, 0)."};
}

NumericalError piled_up(double time) {
  return {time,
          "events piled up without end. A reset must move the state clear of its threshold, and a rate must not "
          "explode. Give a stop, or end the times earlier."};
}

Firing::Firing(const EventPlan& plan, const Ensemble& ensemble, Block& block)
    : plan(plan),
      times(block.width),
      ahead(block.width),
      signals(block.signals.data()),
      ensemble_(ensemble),
      block_(block),
      uniforms_(block.width),
      paces_(block.width) {
  for (const Tape& tape : plan.actions) machines_.emplace_back(tape, kFewLanes).load(ensemble.params);
}

void Firing::restart(double* states) {
  uniforms_.restart(ensemble_.key(Purpose::events), block_.paths);
  std::ranges::fill(paces_, Pace{.mark = ensemble_.timeline.knots[0]});
  depth_ = 0;
  if (plan.hidden > 0) fire_all(plan.action(EventPlan::begin), 0, states);
}

void Firing::fire_all(Index action, Index knot, double* states, Index copies) {
  std::vector<Index> lanes;
  for (Index i = 0; i < block_.live; ++i) {
    if (block_.running[i] > 0) lanes.push_back(i);
  }
  std::ranges::fill(times, ensemble_.timeline.knots[knot]);
  for (double& own : ahead) own = kAheadAtKnots * ensemble_.timeline.span();
  signals = block_.signals.data();
  const Uniforms before = uniforms_;
  for (Index copy = 0; copy < copies; ++copy) {
    uniforms_ = before;
    fire(action, lanes, knot, states + copy * plan.flow.dim() * block_.width);
  }
}

void Firing::fire(Index action, std::span<const Index> all, Index knot, double* states) {
  Machine& machine = machines_[action];
  const Index dim = plan.flow.dim(), levels = std::ssize(plan.levels);
  for (std::size_t first = 0; first < all.size(); first += kFewLanes) {
    const auto lanes = all.subspan(first, std::min<std::size_t>(kFewLanes, all.size() - first));
    gather(machine, ensemble_.timeline, knot, block_, lanes, states, signals);
    gather(times.data(), 0, lanes, 1, machine.argument(Arg::time));
    gather(ahead.data(), 0, lanes, 1, machine.argument(Arg::step));
    for (Index k = 0; k < machine.count(Arg::draws); ++k) {
      for (std::size_t i = 0; i < lanes.size(); ++i) machine.argument(Arg::draws, k)[i] = uniforms_.next(lanes[i]);
    }
    machine.run();
    scatter(machine.result(0), lanes, dim, states, block_.width);
    std::vector<std::pair<Index, Index>> reached;
    for (std::size_t i = 0; i < lanes.size(); ++i) {
      if (const double event = machine.result(dim)[i]; event >= 0)
        block_.record(lanes[i], Index(event), times[lanes[i]]);
      for (Index k = 0; k < levels; ++k) {
        if (machine.result(dim + 1 + k)[i] > 0) reached.emplace_back(lanes[i], k);
      }
    }
    for (const auto& [lane, level] : reached) {
      if (++depth_ > kDeepestCascade) throw piled_up(times[lane]);
      if (block_.running[lane] > 0) reach(level, {&lane, 1}, knot, states);
      --depth_;
    }
  }
}

void Firing::reach(Index number, std::span<const Index> lanes, Index knot, double* states) {
  const EventPlan::Level& level = plan.levels[number];
  for (const Index lane : lanes) {
    if (level.kind == EventPlan::Level::negative_rate) throw negative_rate(times[lane]);
    if (level.kind != EventPlan::Level::stop) {
      check_pace(level, lane);
      continue;
    }
    std::vector<double> state;
    for (Index at = lane; at < std::ssize(block_.last); at += block_.width) state.push_back(states[at]);
    block_.end(lane, times[lane], state.data());
  }
  if (level.action >= 0) fire(level.action, lanes, knot, states);
}

void Firing::check_pace(const EventPlan::Level& level, Index lane) {
  auto& [last, longest_gap, close_ones, mark, jumps] = paces_[lane];
  const double now = times[lane];
  if (level.kind == EventPlan::Level::when) {
    const double gap = now - std::exchange(last, now);
    if (gap < kInfinity) longest_gap = std::max(longest_gap, gap);
    // Many thresholds may be met at once.
    close_ones = gap <= kCloseGap * longest_gap ? close_ones + 1 : 0;
    if (close_ones > kMostCloseOnes * double(plan.events)) throw piled_up(now);
  }
  if (++jumps < kJumpsBetweenLooks) return;
  if (is_endless(std::exchange(jumps, 0), now - std::exchange(mark, now), ensemble_.timeline.knots.back() - now))
    throw piled_up(now);
}

}  // namespace driftwell
