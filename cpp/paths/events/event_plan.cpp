#include "paths/events/event_plan.hpp"

namespace driftwell {
namespace {

/// A stage of a step may stray to a slightly negative rate. It is a fault once that adds up to this many events.
constexpr double kMostMissing = 1e-6;
/// Keeps that level far below zero, where it hides no other in their maximum.
constexpr double kMissingScale = 1e12;

/// The rate of each event, which is zero for other triggers, and then those of the reactions.
Exprs rates_at(Terms& terms, const Jumps& jumps, const Exprs& x, bool has_reactions) {
  Exprs rates;
  for (const Event& event : jumps.events)
    rates.push_back(event.trigger == Event::rate ? terms.call(*event.value, x, terms.t)[0] : terms.graph.zero());
  return jumps.reactions && has_reactions ? join({rates, terms.call(jumps.reactions->rates, x, terms.t)}) : rates;
}

}  // namespace

std::shared_ptr<const EventPlan> EventPlan::of(const System& model, const std::optional<Function>& stop,
                                               bool is_adaptive, bool has_reactions) {
  if (model.jumps.events.empty() && !(model.jumps.reactions && has_reactions) && !stop) return nullptr;
  const auto plan = std::make_shared<EventPlan>();
  plan->events = std::ssize(model.jumps.events);
  plan->add_hidden_states(model, stop, is_adaptive, has_reactions);
  plan->add_actions(model, is_adaptive, has_reactions);
  return plan;
}

void EventPlan::add_hidden_states(const System& model, const std::optional<Function>& stop, bool is_adaptive,
                                  bool has_reactions) {
  Terms terms(model);
  Graph& graph = terms.graph;
  const Expr zero = graph.zero();
  const Exprs inside = terms.confined(terms.x);
  Exprs state = terms.x, drift = terms.call(model.drift, terms.x, terms.t), values;
  const auto add_level = [&](Level::Kind kind, Expr value, Index action) {
    levels.push_back({kind, {}, action});
    values.push_back(value);
  };
  const auto add_state = [&](Expr slope) {
    drift.push_back(slope);
    return state.emplace_back(graph.variable());
  };
  Expr total = zero, missing = zero;
  for (const Expr rate : rates_at(terms, model.jumps, inside, has_reactions)) {
    total += max(rate, zero);
    missing += max(-rate, zero);
  }
  if (!total.is_zero()) add_level(Level::jump, add_state(total), action(jump));
  if (!missing.is_zero()) add_level(Level::negative_rate, add_state(kMissingScale * missing), -1);
  hidden_levels = std::ssize(levels);
  for (Index k = 0; k < events; ++k) {
    const Event& event = model.jumps.events[k];
    if (event.trigger == Event::when) add_level(Level::when, terms.call(*event.value, terms.x, terms.t)[0], k);
  }
  if (stop) add_level(Level::stop, terms.call(*stop, terms.x, terms.t)[0], -1);

  // Adaptive steps also keep an offset for each level, which puts it strictly on its side.
  const Index count = std::ssize(levels), own = count - hidden_levels;
  for (Index k = 0; k < own * (1 + is_adaptive); ++k) add_state(zero);
  hidden = std::ssize(state) - model.dim();
  const auto function = [&](const Exprs& results, const Exprs& draws = {}) {
    return terms.function(results, {.state = state, .draws = draws});
  };
  std::optional<Expr> highest;
  for (Index k = count - 1; k >= 0; --k) {
    levels[k].value = function({values[k]});
    const Index place = model.dim() + k;
    const Expr sided =
        k < hidden_levels ? values[k] : state[place] * values[k] - (is_adaptive ? state[place + own] : zero);
    highest = highest ? max(*highest, sided) : sided;
    if (k == hidden_levels) any_threshold = function({*highest});
    if (k == 0) any_level = function({*highest});
  }

  const Exprs normals = graph.variables(model.noises());
  const Exprs noise = terms.call(model.noise, terms.x, terms.t, {.draws = normals});
  flow.drift = function(drift);
  flow.noise = function(join({noise, Exprs(hidden, zero)}), normals);
  flow.observe = flow.obs_noise = function({});
  flow.stratonovich = model.stratonovich;
  (flow.lower = model.lower).resize(state.size(), -kInfinity);
  (flow.upper = model.upper).resize(state.size(), kInfinity);
}

void EventPlan::add_actions(const System& model, bool is_adaptive, bool has_reactions) {
  const Index dim = model.dim(), count = std::ssize(levels);
  const bool jumps = count > 0 && levels[0].kind == Level::jump;
  for (Index number = 0; number <= action(look); ++number) {
    Terms terms(flow);
    Graph& graph = terms.graph;
    const Expr zero = graph.zero(), one = graph.constant(1), ahead = graph.variable();
    const Exprs x = slice(terms.confined(terms.x), 0, dim);
    Exprs next = terms.x, uniforms;
    Expr fired = -one;
    const auto uniform = [&] { return uniforms.emplace_back(graph.variable()); };
    // Only one reset counts, so they all share their uniforms.
    Exprs shared;
    const auto reset = [&](const Event& event, Expr is_chosen) {
      const Index wanted = event.reset.count(Arg::draws);
      while (std::ssize(shared) < wanted) shared.push_back(uniform());
      const Exprs found = terms.call(event.reset, x, terms.t, {.draws = slice(shared, 0, wanted)});
      for (Index i = 0; i < dim; ++i) {
        if (found[i].id != x[i].id) next[i] = where(is_chosen, terms.confined(found[i], i), next[i]);
      }
    };

    if (number < events && model.jumps.events[number].trigger != Event::rate) {
      reset(model.jumps.events[number], one);
      fired = graph.constant(double(number));
    } else if (number == action(jump) && jumps) {
      Exprs sums{zero};
      const Exprs rates = rates_at(terms, model.jumps, x, has_reactions);
      for (const Expr rate : rates) sums.push_back(sums.back() + max(rate, zero));
      const bool is_alone = std::ranges::count_if(rates, [](Expr rate) { return !rate.is_zero(); }) == 1;
      const Expr pick = is_alone ? zero : uniform() * sums.back();
      for (Index k = 0; k < std::ssize(rates); ++k) {
        if (rates[k].is_zero()) continue;
        const Expr is_chosen = (pick < sums[k + 1]) - (pick < sums[k]);
        fired += double(k + 1) * is_chosen;
        if (k < events) reset(model.jumps.events[k], is_chosen);
        if (k < events) continue;
        for (const auto& [i, change] : model.jumps.reactions->changes[k - events])
          next[i] = terms.confined(next[i] + change * is_chosen, i);
      }
    } else if (number == action(begin)) {
      for (Index k = 0; k < hidden_levels; ++k) next[dim + k] = graph.constant(-kMissingScale * kMostMissing);
    }
    if (jumps && (number == action(jump) || number == action(begin))) next[dim] = apply(Op::log, uniform());

    const Exprs moved = next, slopes = join({terms.call(flow.drift, terms.x, terms.t), {one}});
    Exprs reached;
    for (Index k = 0; k < count; ++k) {
      const Expr own = terms.call(levels[k].value, terms.x, terms.t)[0];
      const Expr slope = directional_derivative({own}, join({terms.x, {terms.t}}), slopes)[0];
      const Exprs found =
          terms.at({own, own + guarded_product(ahead, slope)}, [&](Index i) { return moved[i]; }, terms.t);
      const Expr is_below = found[1] < zero, is_armed = k < hidden_levels ? one : zero < terms.x[side(k)];
      if (number == action(begin)) {
        reached.push_back(levels[k].kind == Level::stop ? apply(Op::equal, found[0], zero) : zero);
      } else {
        reached.push_back(levels[k].action == number ? zero : is_armed * (1.0 - is_below));
      }
      if (k < hidden_levels) continue;
      next[side(k)] = 2.0 * is_below - 1.0;
      if (is_adaptive) next[side(k) + count - hidden_levels] = 2.0 * max(next[side(k)] * found[0], zero) + 1e-300;
    }
    actions.emplace_back(terms.function(join({next, {fired}, reached}), {.step = {ahead}, .draws = uniforms}));
  }
}

}  // namespace driftwell
