#include "paths/events/network.hpp"

#include <bit>
#include <set>

#include "core/functions.hpp"
#include "paths/events/firing.hpp"
#include "paths/events/sum_tree.hpp"
#include "paths/recorders.hpp"
#include "tape/kernels.hpp"

namespace driftwell {
namespace {

/// Up to here, all the rates in lanes cost less than a few of them alone.
constexpr Index kMostSmall = 100;
/// One draw and its product with this (Steele and Vigna, 2022) fill the unit square evenly, to 32 bits a side.
constexpr std::uint64_t kSpectralMultiplier = 0xd1342543de82ef95;
constexpr Index kEventsBetweenLooks = 4096;

class SmallNetwork : public Stepper {
 public:
  SmallNetwork(const NetworkPlan& plan, const Ensemble& ensemble, Index width)
      : plan_(plan),
        ensemble_(ensemble),
        machine_(*plan.tape, width),
        uniforms_(width),
        times_(width),
        marks_(width),
        waits_(width),
        picks_(width) {
    machine_.load(ensemble.params);
  }

  double* state() override { return machine_.argument(Arg::state); }

  void restart(Block& block) override {
    uniforms_.restart(ensemble_.key(Purpose::process), block.paths);
    machine_.set_live(block.live);
  }

  // The wait is memoryless, so one that passes a knot is drawn again from there.
  void advance(Index knot, Block& block, Pacer& pacer, double share) override {
    const double from = ensemble_.timeline.knots[knot], to = ensemble_.timeline.knots[knot + 1];
    const Index count = std::ssize(plan_.reactions.changes);
    hold(machine_, ensemble_.timeline, knot, block);
    machine_.prepare();
    for (Index i = 0; i < block.width; ++i)
      marks_[i] = times_[i] = block.running[i] > 0 && from < to ? from : kInfinity;
    for (Index round = 1;; ++round) {
      machine_.run();
      for (Index i = 0; plan_.stops && i < block.live; ++i) {
        if (times_[i] < to) block.firing->watch_stop(i, machine_.result(count)[i], times_[i], state());
        if (!(block.running[i] > 0)) times_[i] = kInfinity;
      }
      if (!wait(block, to)) break;
      react(block);
      pacer.tick(double(block.width) * plan_.tape->cost);
      for (Index i = 0; round % kEventsBetweenLooks == 0 && i < block.live; ++i) {
        if (times_[i] < to &&
            is_endless(kEventsBetweenLooks, times_[i] - std::exchange(marks_[i], times_[i]), to - times_[i]))
          throw piled_up(times_[i]);
      }
    }
    pacer.tick(0, share);
  }

 private:
  /// Moves each lane's clock to its next event, and draws where in the sum of the rates that lies. Returns false once
  /// none has one before `to`.
  bool wait(Block& block, double to) {
    const Index width = block.width, size = std::ssize(plan_.reactions.changes) * width;
    const double* const rates = machine_.result(0);
    double *const times = times_.data(), *const waits = waits_.data(), *const picks = picks_.data();
    // Short loops, so that the processor can overlap several batches' chains of dependent operations.
    for (Index i = 0; i < width; i += kLanes) {
      const Bits bits = uniforms_.next_bits(i, load(times + i) < to);
      store(waits + i, to_uniform(bits));
      store(picks + i, to_uniform(bits * Bits(kSpectralMultiplier)));
    }
    for (Index i = 0; i < width; i += kLanes) store(waits + i, normal_log(load(waits + i)));
    Index fired = 0;
    for (Index i = 0; i < width; i += kLanes) {
      const Batch now = load(times + i);
      Batch total = load(rates + i), least = total;
      for (Index at = width + i; at < size; at += width) {
        total += load(rates + at);
        least = xsimd::min(least, load(rates + at));
      }
      if (const Mask invalid = (now < to) & ~((least >= 0.0) & (total < kInfinity)); xsimd::any(invalid)) [[unlikely]]
        throw negative_rate(times[i + std::countr_zero(invalid.mask())]);
      const Batch next = now - load(waits + i) / xsimd::abs(total);
      const Mask fires = next < to;
      store(times + i, xsimd::select(fires, next, Batch(kInfinity)));
      store(picks + i, xsimd::select(fires, total * load(picks + i), Batch(-1.0)));
      fired += std::popcount(fires.mask());
    }
    block.steps += double(fired);
    return fired > 0;
  }

  void react(Block& block) {
    const Index width = block.width, count = std::ssize(chosen_);
    const bool records = block.counts || block.fired, is_bounded = plan_.is_bounded;
    double* const x = state();
    const double *const rates = machine_.result(0), *const picks = picks_.data();
    Mask* const chosen = chosen_.data();
    const std::span changes(plan_.by_state);
    for (Index i = 0; i < width; i += kLanes) {
      const Batch pick = load(picks + i);
      Batch sum(0.0);
      Mask is_passed = sum <= pick;
      for (Index j = 0; j < count; ++j) {
        const Mask was_passed = std::exchange(is_passed, (sum += load(rates + j * width + i)) <= pick);
        chosen[j] = was_passed & ~is_passed;
      }
      for (auto entry = changes.begin(); entry != changes.end();) {
        const Index state = entry->state;
        Batch value = load(x + state * width + i);
        for (; entry != changes.end() && entry->state == state; ++entry)
          value = xsimd::select(chosen[entry->reaction], value + entry->change, value);
        store(x + state * width + i,
              is_bounded ? xsimd::clip(value, Batch(plan_.lower[state]), Batch(plan_.upper[state])) : value);
      }
      for (Index j = 0; records && j < count; ++j) {
        for (auto bits = chosen[j].mask(); bits; bits &= bits - 1)
          block.record(i + std::countr_zero(bits), plan_.first_event + j, times_[i + std::countr_zero(bits)]);
      }
    }
  }

  const NetworkPlan& plan_;
  const Ensemble& ensemble_;
  Machine machine_;
  Uniforms uniforms_;
  /// A lane's clock is infinite once it has passed the knot.
  Buffer times_, marks_, waits_, picks_;
  Aligned<Mask> chosen_ = Aligned<Mask>(plan_.reactions.changes.size());
};

class LargeNetwork : public Stepper {
 public:
  LargeNetwork(const NetworkPlan& plan, const Ensemble& ensemble, Index width)
      : plan_(plan),
        ensemble_(ensemble),
        function_(plan.function),
        count_(std::ssize(plan.reactions.changes)),
        dim_(plan.layout.count(Arg::state)),
        uniforms_(width),
        x_(function_.count(Arg::state) * width),
        arguments_(function_.layout.size()),
        values_(function_.nodes.size()),
        tree_(count_) {
    std::ranges::copy(ensemble.params, arguments_.begin() + function_.layout.first(Arg::params));
  }

  double* state() override { return x_.data(); }
  void restart(Block& block) override { uniforms_.restart(ensemble_.key(Purpose::process), block.paths); }

  void advance(Index knot, Block& block, Pacer& pacer, double share) override {
    const Timeline& timeline = ensemble_.timeline;
    std::copy_n(timeline.inputs_at(knot), timeline.inputs.cols(),
                arguments_.begin() + function_.layout.first(Arg::inputs));
    for (Index lane = 0; lane < block.live && timeline.knots[knot] < timeline.knots[knot + 1]; ++lane) {
      if (block.running[lane] > 0) run(lane, timeline.knots[knot], timeline.knots[knot + 1], block, pacer);
    }
    pacer.tick(0, share);
  }

 private:
  void evaluate(NodeId id, const Node& node) {
    const auto& [op, in] = node;
    if (op == Op::variable || op == Op::constant) {
      values_[id] = op == Op::variable ? arguments_[in[0]] : node.value();
    } else {
      values_[id] = op == Op::multiply ? values_[in[0]] * values_[in[1]]
                                       : fold(op, values_[in[0]], values_[in[1]], values_[in[2]]);
    }
  }

  double rate(NodeId id, double now) const {
    const double found = values_[id];
    if (!(found >= 0 && found < kInfinity)) throw negative_rate(now);
    return found;
  }

  void run(Index lane, double now, double to, Block& block, Pacer& pacer) {
    const Index width = block.width;
    for (Index k = 0; k < function_.count(Arg::state); ++k) arguments_[k] = x_[k * width + lane];
    for (Index k = 0; k < function_.count(Arg::swept); ++k)
      arguments_[function_.layout.first(Arg::swept) + k] = block.swept[k * width + lane];
    for (NodeId id = 0; id < std::ssize(values_); ++id) evaluate(id, function_.nodes[id]);
    for (Index j = 0; j < count_; ++j) tree_.leaf(j) = rate(function_.outputs[j], now);
    for (Index j = 0; j < count_; j += SumTree::kBranches) tree_.update(j);
    pacer.tick(double(values_.size()));

    double mark = now;
    for (Index round = 1;
         block.running[lane] > 0 && (now -= std::log(uniforms_.next(lane)) / std::abs(tree_.total())) < to; ++round) {
      const Index reaction = tree_.find(uniforms_.next(lane) * tree_.total());
      react(reaction, now);
      block.record(lane, plan_.first_event + reaction, now);
      ++block.steps;
      if (plan_.stops) {
        const double level = values_[function_.outputs[count_]];
        if (!(level < 0) && x_[dim_ * width + lane] > 0) store_state(lane, width);
        block.firing->watch_stop(lane, level, now, state());
      }
      pacer.tick(100);
      if (round % kEventsBetweenLooks == 0 && is_endless(kEventsBetweenLooks, now - std::exchange(mark, now), to - now))
        throw piled_up(now);
    }
    store_state(lane, width);
  }

  void store_state(Index lane, Index width) {
    for (Index k = 0; k < dim_; ++k) x_[k * width + lane] = arguments_[k];
  }

  void react(Index reaction, double now) {
    const auto changes = plan_.changes[reaction];
    for (const auto& [k, change] : changes)
      arguments_[k] = plan_.is_bounded ? std::clamp(arguments_[k] + change, plan_.lower[k], plan_.upper[k])
                                       : arguments_[k] + change;
    for (const auto& [k, change] : changes) {
      for (const auto& [id, node] : plan_.nodes_after[k]) evaluate(id, node);
    }
    for (const auto& [k, change] : changes) {
      for (const auto& [j, id] : plan_.rates_after[k]) {
        tree_.leaf(j) = rate(id, now);
        tree_.update(j);
      }
    }
  }

  const NetworkPlan& plan_;
  const Ensemble& ensemble_;
  const Function& function_;
  const Index count_, dim_;
  Uniforms uniforms_;
  Buffer x_;
  std::vector<double> arguments_, values_;
  SumTree tree_;
};

void find_dependents(NetworkPlan& plan) {
  const Function& function = plan.function;
  std::vector<std::vector<NodeId>> users(function.nodes.size()), results(users.size());
  for (NodeId id = 0; id < std::ssize(users); ++id)
    function.for_operands(id, [&](NodeId operand) { users[operand].push_back(id); });
  for (NodeId j = 0; j < std::ssize(plan.reactions.changes); ++j) results[function.outputs[j]].push_back(j);
  std::vector<std::set<NodeId>> starts(function.count(Arg::state));
  for (NodeId id = 0; id < std::ssize(users); ++id) {
    const auto& [op, in] = function.nodes[id];
    if (op == Op::variable && function.layout.holds(Arg::state, in[0])) starts[in[0]].insert(id);
  }
  for (std::set<NodeId>& open : starts) {
    for (; !open.empty(); open.erase(open.begin())) {
      const NodeId next = *open.begin();
      plan.nodes_after.entries.emplace_back(next, function.nodes[next]);
      for (const NodeId j : results[next]) plan.rates_after.entries.emplace_back(j, next);
      open.insert(users[next].begin(), users[next].end());
    }
    plan.nodes_after.end_list();
    plan.rates_after.end_list();
  }
  for (const auto& changes : plan.reactions.changes) {
    std::ranges::copy(changes, std::back_inserter(plan.changes.entries));
    plan.changes.end_list();
  }
}

}  // namespace

bool NetworkPlan::suits(const System& model, const std::optional<Function>& stop) {
  Terms terms(model);
  const auto& [events, reactions, step, period, totals] = model.jumps;
  const auto is_steady = [](const Function& function) {
    return !function.uses(Arg::time) && !function.uses(Arg::signals);
  };
  return reactions && is_steady(reactions->rates) && (!stop || is_steady(*stop)) && model.count(Arg::signals) == 0 &&
         terms.noises() == 0 && all_zero(terms.drift(terms.x, terms.t)) &&
         std::ranges::all_of(events, [](const Event& event) { return event.trigger == Event::at; });
}

NetworkPlan::NetworkPlan(const System& model, const std::optional<Function>& stop)
    : layout(model.drift.layout),
      events(EventPlan::of(model, stop, false, false)),
      reactions(*model.jumps.reactions),
      lower(model.lower),
      upper(model.upper),
      is_bounded(model.is_bounded()),
      first_event(std::ssize(model.jumps.events)),
      stops(stop.has_value()) {
  Terms terms(model);
  const Exprs level = stop ? terms.call(*stop, terms.x, terms.t) : Exprs{};
  function = terms.function(join({terms.call(reactions.rates, terms.x, terms.t), level}),
                            {.state = join({terms.x, terms.graph.variables(stops)})});
  is_large = std::ssize(reactions.changes) > kMostSmall && function.calls.empty();
  if (is_large) {
    find_dependents(*this);
    return;
  }
  tape.emplace(function, std::initializer_list<Arg>{Arg::inputs, Arg::swept});
  for (Index j = 0; j < std::ssize(reactions.changes); ++j) {
    for (const auto& [state, change] : reactions.changes[j]) by_state.push_back({state, j, change});
  }
  std::ranges::stable_sort(by_state, {}, &Change::state);
}

Scheme network_scheme(const NetworkPlan& plan, const Ensemble& ensemble) {
  // The number of events is not known beforehand.
  constexpr double kUsualCost = 5e3;
  const auto make = [&plan, &ensemble](Index lanes) -> std::unique_ptr<Stepper> {
    if (plan.is_large) return std::make_unique<LargeNetwork>(plan, ensemble, lanes);
    return std::make_unique<SmallNetwork>(plan, ensemble, lanes);
  };
  // A block runs until its last path reaches the knot.
  return {.dim = plan.function.count(Arg::state),
          .width = plan.is_large ? kMostLanes : std::min<Index>(plan.tape->block_width(), 128),
          .cost = kUsualCost,
          .make = make,
          .narrowest = kLanes,
          .events = plan.events.get(),
          .hidden = plan.stops};
}

}  // namespace driftwell
