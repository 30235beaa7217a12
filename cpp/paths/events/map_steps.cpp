#include "paths/events/map_steps.hpp"

#include "paths/events/firing.hpp"
#include "paths/recorders.hpp"
#include "tape/sampler.hpp"

namespace driftwell {
namespace {

/// Each reaction fires a Poisson number of times (Gillespie, 2001), but no more often than what the reactions before it
/// have left can supply. So no count goes negative, and totals are kept.
Exprs leap(Terms& terms, const Exprs& rates, Expr h, const Exprs& uniforms) {
  Exprs left = terms.x, made(left.size(), terms.graph.zero());
  for (std::size_t j = 0; j < rates.size(); ++j) {
    const auto& changes = terms.system.jumps.reactions->changes[j];
    Expr count = Sampler::of(Sampler::poisson)->apply({h * rates[j], uniforms[j]})[0];
    for (const auto& [i, change] : changes) {
      if (change < 0)
        count = min(count, max(apply(Op::floor, left[i] / terms.graph.constant(-change)), terms.graph.zero()));
    }
    for (const auto& [i, change] : changes) (change < 0 ? left : made)[i] += change * count;
  }
  return left + made;
}

Tape map_tape(const System& model, const std::optional<Function>& stop) {
  Terms terms(model);
  Graph& graph = terms.graph;
  const auto& [events, reactions, step, period, totals] = model.jumps;
  const Exprs uniforms = graph.variables(step ? step->count(Arg::draws) : std::ssize(reactions->changes));
  const Exprs normals = graph.variables(terms.noises());
  const Expr h = graph.variable();
  Expr invalid = graph.zero();
  Exprs next;
  if (step) {
    next = terms.call(*step, terms.x, terms.t, {.draws = uniforms}) + terms.noise(terms.x, terms.t, normals);
  } else {
    const Exprs rates = terms.call(reactions->rates, terms.x, terms.t + 0.5 * h);
    for (const Expr rate : rates) invalid += 1.0 - apply(Op::less_equal, graph.zero(), rate);
    next = leap(terms, rates, h, uniforms);
  }
  next = terms.confined(next);
  const Exprs level = stop ? terms.call(*stop, next, terms.t + h) : Exprs{};
  const Exprs side = graph.variables(stop.has_value());
  return Tape(terms.function(join({next, side, {invalid}, level}),
                             {.state = join({terms.x, side}), .step = {h}, .draws = uniforms, .data = normals}),
              {Arg::step, Arg::inputs, Arg::swept});
}

class MapStepper : public Stepper {
 public:
  MapStepper(const MapPlan& plan, const Ensemble& ensemble, double dt, Index width)
      : plan_(plan), ensemble_(ensemble), dt_(dt), machine_(plan.tape, width, true), normals_(width), uniforms_(width) {
    machine_.load(ensemble.params);
  }

  double* state() override { return machine_.argument(Arg::state); }

  void restart(Block& block) override {
    normals_.restart(ensemble_.key(Purpose::process), block.paths);
    uniforms_.restart(ensemble_.key(Purpose::process), block.paths);
    machine_.set_live(block.live);
  }

  void advance(Index knot, Block& block, Pacer& pacer, double share) override {
    const double from = ensemble_.timeline.knots[knot], span = ensemble_.timeline.knots[knot + 1] - from;
    const Index steps = plan_.period > 0 ? Index(std::round(span / plan_.period)) : step_count(span, dt_);
    const Index dim = machine_.count(Arg::state), width = block.width;
    const double h = span / double(steps);
    hold(machine_, ensemble_.timeline, knot, block);
    machine_.set(Arg::step, h);
    machine_.prepare();
    for (Index k = 0; k < steps && block.remaining > 0; ++k) {
      const double now = from + double(k) * h;
      machine_.set(Arg::time, now);
      uniforms_.fill(machine_.argument(Arg::draws), machine_.count(Arg::draws), width);
      if (plan_.normals > 0) normals_.fill(machine_.argument(Arg::data), plan_.normals);
      machine_.advance();
      block.steps += double(block.remaining);
      for (Index i = 0; plan_.period == 0 && i < block.live; ++i) {
        if (block.running[i] * machine_.result(dim)[i] > 0) throw negative_rate(now);
      }
      for (Index i = 0; plan_.stops && i < block.live; ++i) {
        if (block.running[i] > 0) block.firing->watch_stop(i, machine_.result(dim + 1)[i], now + h, state());
      }
      pacer.tick(double(width) * plan_.tape.cost, share / double(steps));
    }
  }

 private:
  const MapPlan& plan_;
  const Ensemble& ensemble_;
  const double dt_;
  Machine machine_;
  Normals normals_;
  Uniforms uniforms_;
};

}  // namespace

MapPlan::MapPlan(const System& model, const std::optional<Function>& stop)
    : layout(model.drift.layout),
      events(EventPlan::of(model, stop, false, false)),
      normals(std::ssize(model.noise.used(Arg::draws))),
      period(model.jumps.step ? model.jumps.period : 0),
      stops(stop.has_value()),
      tape(map_tape(model, stop)) {}

Scheme map_scheme(const MapPlan& plan, const Ensemble& ensemble, double dt) {
  return {
      .dim = plan.tape.layout.count(Arg::state),
      .width = plan.tape.block_width(),
      .cost = plan.tape.cost * ensemble.timeline.span() / (plan.period > 0 ? plan.period : dt),
      .make = [&plan, &ensemble, dt](Index lanes) { return std::make_unique<MapStepper>(plan, ensemble, dt, lanes); },
      .events = plan.events.get(),
      .hidden = plan.stops};
}

}  // namespace driftwell
