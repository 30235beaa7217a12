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
        is_plain_(!plan.landing && !increments.values && ensemble.signals.rows() == 0) {
    machine_.load(ensemble.params);
    if (plan.landing) passage_.emplace(*plan.landing, ensemble, width);
  }

  double* state() override { return stepper_.state(); }

  void restart(Block& block) override {
    normals_.restart({ensemble_.seed, plan_.purpose}, block.paths);
    signals_.restart(ensemble_.seed, block.paths, ensemble_.timeline.knots[0], block.signals.data());
    machine_.set_live(block.live);
    taken_ = 0;
    hold_knot(0, block);
    const Index size = ensemble_.start.dim() * block.width;
    for (Index at = size; at < machine_.count(Arg::state) * block.width; ++at)
      state()[at] = at < plan_.copies * size ? state()[at - size] : 0;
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
      const Index count = std::min(stride_, steps - k);
      if (is_plain_) {
        stepper_.run(from, k, count, normals_);
      } else {
        for (Index i = k; i < k + count && is_needed(); ++i) take_step(knot, block, from + double(i) * h, h);
      }
      k += count;
      if (k < steps) block.check(state(), from + double(k) * h);
      pacer.tick(double(count * block.width) * (stepper_.cost() + signal_cost_),
                 count == steps ? share : share * double(count) / double(steps));
    }
  }

  std::span<const double> run_ahead(Index knot, Pacer& pacer, double share) override {
    const Timeline& timeline = ensemble_.timeline;
    if (!is_plain_ || machine_.width() > 1 || timeline.inputs.cols() > 0) return {};
    const double* const times = &timeline.knots[knot];
    const Index most = std::min(stride_, timeline.size() - 1 - knot), dim = machine_.count(Arg::state);
    Index count = 0;
    while (count < most && step_count(times[count + 1] - times[count], dt_) == 1) ++count;
    if (count < 2) return {};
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
    if (passage_)
      passage_->inspect(block, knot, now, h, machine_.result(0), state(), machine_.result(machine_.count(Arg::state)));
  }

  void take_signals(Block& block, double now, double h) {
    const Index size = std::ssize(block.signals);
    double* const means = machine_.argument(Arg::signals);
    if (passage_) std::ranges::copy(block.signals, means + size);
    if (plan_.copies > 1) {
      signals_.advance(now, h / 2, means, block.signals.data());
      signals_.advance(now + h / 2, h / 2, means + size, block.signals.data());
    } else {
      signals_.advance(now, h, means, block.signals.data());
    }
    if (passage_) std::ranges::copy(block.signals, means + 2 * size);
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
        if (machine_.count(Arg::draws) == count) continue;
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
  const Index width = plan.landing ? std::min<Index>(plan.tape.block_width(), 32) : plan.tape.block_width();
  const double span = ensemble.timeline.span(), steps = span / dt + double(ensemble.timeline.size());
  const double step_cost = plan.tape.cost + double(plan.tape.layout.count(Arg::draws));
  return {plan.tape.layout.count(Arg::state), ensemble.signals.narrowed(width),
          step_cost * steps + ensemble.signals.cost(span, steps), [&plan, &ensemble, dt, increments](Index lanes) {
            return std::make_unique<WhiteStepper>(plan, ensemble, dt, increments, lanes);
          }};
}

WhitePlan white_plan(const System& system, Method method, const std::optional<Function>& stop) {
  Terms terms(system);
  const Exprs normals = terms.graph.variables(normals_per_step(terms, method));
  const Expr h = terms.graph.variable();
  Exprs results = step(terms, method, terms.x, terms.t, h, normals);
  const Index signal_count = stop ? system.count(Arg::signals) : 0;
  const Exprs before = terms.graph.variables(signal_count), after = terms.graph.variables(signal_count);
  if (stop) {
    const Exprs touched = terms.confined(free_step(terms, method, terms.x, terms.t, h, normals));
    results = join({results, Passage::rows(terms, *stop, results, touched, h, before, after)});
  }
  const Arguments more{.step = {h}, .signals = join({terms.arguments.signals, before, after}), .draws = normals};
  return {.model = system.drift.layout,
          .tape = BlockStepper::compile(terms.function(results, more)),
          .purpose = Purpose::process,
          .landing = stop ? std::optional(Passage::landing(terms, *stop)) : std::nullopt,
          .noises = system.noises(),
          .active = terms.active_noises()};
}

WhitePlan pilot_plan(const System& system, Method method, const std::optional<Function>& stop) {
  constexpr double kPull = 1.0 / 48;
  Terms terms(system);
  Graph& graph = terms.graph;
  const Index normals = normals_per_step(terms, method);
  const Exprs fine = terms.x, coarse = graph.variables(system.dim()), drawn = graph.variables(system.dim());
  const Exprs early = graph.variables(normals), late = graph.variables(normals);
  const Expr t = terms.t, h = graph.variable(), half = 0.5 * h, stopped = graph.variable(), lived = graph.variable();

  const Exprs whole = joined_normals(terms, method, fine, h, early, late);
  const Exprs sooner = terms.arguments.signals, later = graph.variables(std::ssize(sooner));
  const Function one_step = step_function(terms, method);
  const auto moved = [&](const Exprs& state, Expr time, Expr length, const Exprs& signals, const Exprs& draws) {
    return terms.call(one_step, state, time, {.step = {length}, .signals = signals, .draws = draws});
  };
  const auto whole_step = [&](const Exprs& state) { return moved(state, t, h, 0.5 * (sooner + later), whole); };
  const Exprs middle = moved(fine, t, half, sooner, std::sqrt(0.5) * early);
  const Exprs exact = moved(middle, t + half, half, later, std::sqrt(0.5) * late);
  Expr ends = stopped;
  if (stop) {
    const Expr crosses =
        (terms.call(*stop, fine, t)[0] < graph.zero()) * (1.0 - (terms.call(*stop, exact, t + h)[0] < graph.zero()));
    ends = max(stopped, crosses);
  }
  const Exprs before = join({fine, coarse, drawn});
  Exprs after = join({exact, whole_step(coarse), kPull * exact + (1 - kPull) * whole_step(drawn)});
  for (std::size_t k = 0; stop && k < after.size(); ++k) after[k] = where(stopped, before[k], after[k]);
  const Function function = terms.function(join({after, {ends, where(stopped, lived, lived + h)}}),
                                           {.state = join({before, {stopped, lived}}),
                                            .step = {h},
                                            .signals = join({sooner, later}),
                                            .draws = join({early, late})});
  return {system.drift.layout, BlockStepper::compile(function), Purpose::pilot, 3};
}

}  // namespace driftwell
