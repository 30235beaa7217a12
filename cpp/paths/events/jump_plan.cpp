#include "paths/block_stepper.hpp"
#include "paths/events/jump_steps.hpp"
#include "paths/passage.hpp"
#include "paths/walls.hpp"

namespace driftwell {
namespace {

constexpr int kLandingRounds = 2;

Expr climb_of(Terms& terms, Expr level) {
  const Exprs slopes = terms.drift(terms.confined(terms.x), terms.t);
  return directional_derivative({level}, join({terms.x, {terms.t}}), join({slopes, {terms.graph.constant(1)}}))[0];
}

Exprs hidden_slopes(Terms& terms, const EventPlan& events) {
  return slice(terms.drift(terms.confined(terms.x), terms.t), events.side(0), events.hidden_levels);
}

bool has_rough_rates(Terms& terms, const EventPlan& events) {
  Exprs rough = terms.arguments.signals;
  const std::vector<Gradient> rows = terms.diffusion(terms.x, terms.t);
  for (std::size_t i = 0; i < rows.size(); ++i) {
    if (!rows[i].empty()) rough.push_back(terms.x[i]);
  }
  return dependence(hidden_slopes(terms, events), rough) != Dependence::none;
}

/// Split jumps leave the hidden levels still while the rest moves.
Exprs with_levels_held(Terms& terms, const EventPlan& events, Exprs next) {
  if (has_rough_rates(terms, events))
    std::copy_n(&terms.x[events.side(0)], events.hidden_levels, &next[events.side(0)]);
  return next;
}

Function watched_step(const EventPlan& events, Method method, std::vector<bool>& is_smooth) {
  Terms terms(events.flow);
  Graph& graph = terms.graph;
  const Exprs normals = graph.variables(normals_per_step(terms, method)), &signals = terms.arguments.signals;
  const Expr h = graph.variable();
  const auto [free, returned] = step_and_return(terms, method, terms.x, terms.t, h, normals);
  Exprs results = with_levels_held(terms, events, returned);
  for (Index k = events.hidden_levels; k < std::ssize(events.levels); ++k) {
    const Function& value = events.levels[k].value;
    Exprs rows = Passage::rows(terms, value, returned, terms.confined(free), h, signals, signals,
                               Exprs(signals.size(), graph.zero()));
    is_smooth.push_back(rows[2].is_zero());
    if (is_smooth.back()) rows[2] = h * climb_of(terms, rows[0]);
    results[events.side(k)] = 2.0 * (terms.call(value, returned, terms.t + h)[0] < graph.zero()) - 1.0;
    results = join({results, rows});
  }
  return terms.function(results, {.step = {h}, .draws = normals});
}

/// Noise lands on a level by its likeliest way, and a level that has none by Newton's method in time.
Function approach_step(const EventPlan& events, Method method) {
  Terms terms(events.flow);
  Graph& graph = terms.graph;
  const Index count = normals_per_step(terms, method);
  const Exprs normals = graph.variables(count), uniforms = graph.variables(2 * count);
  const Exprs data = graph.variables(1 + std::ssize(events.levels));
  const Expr h = graph.variable(), share = data[0], zero = graph.zero();
  Exprs early;
  for (Index k = 0; k < count; ++k) {
    const Expr radius = sqrt(-2.0 * share * (1.0 - share) * h * apply(Op::log, uniforms[2 * k]));
    early.push_back(share * normals[k] + radius * apply(Op::cos, 2 * std::numbers::pi * uniforms[2 * k + 1]));
  }
  Expr level = zero;
  for (std::size_t k = 0; k < events.levels.size(); ++k)
    level = where(data[1 + k], terms.call(events.levels[k].value, terms.x, terms.t)[0], level);
  if (events.levels.size() == 1) level = terms.call(events.levels[0].value, terms.x, terms.t)[0];
  const Exprs landed = Passage::projected(terms, level), slopes = terms.drift(terms.confined(terms.x), terms.t);
  const Expr climb = climb_of(terms, level);

  Expr taken = share * h;
  Exprs x = step(terms, method, terms.x, terms.t, taken, early);
  for (std::size_t i = 0; i < x.size(); ++i) x[i] = where(zero < taken, x[i], terms.x[i]);
  // Under steady rates alone, the share is exact.
  const bool is_exact =
      std::ssize(events.levels) == events.hidden_levels &&
      dependence(slice(slopes, events.side(0), events.hidden_levels), join({terms.x, {terms.t}})) == Dependence::none;
  for (int round = 0; round < kLandingRounds && !is_exact; ++round) {
    x = terms.at(landed, [&](Index i) { return x[i]; }, terms.t + taken);
    const Exprs found = terms.at(join({slopes, {level, climb}}), [&](Index i) { return x[i]; }, terms.t + taken);
    const Expr wanted = -found[x.size()] / found[x.size() + 1];
    const Expr more = where(zero < found[x.size() + 1], min(max(wanted, -taken), h - taken), zero);
    x = x + more * slice(found, 0, std::ssize(x));
    taken += more;
  }
  return terms.function(join({with_levels_held(terms, events, x), {taken}, normals - early}),
                        {.step = {h}, .draws = join({normals, uniforms}), .data = data});
}

}  // namespace

const JumpPlan& JumpPlans::get(std::string_view name) const {
  {
    const std::lock_guard lock(lock_);
    if (const auto known = plans_.find(name); known != plans_.end()) return known->second;
  }
  // Building may take the GIL, so it holds no lock.
  const Method method = method_named(name);
  std::vector<bool> is_smooth;
  const Function watched = watched_step(*events, method, is_smooth);
  Terms terms(events->flow);
  JumpPlan plan{events.get(),
                is_smooth,
                BlockStepper::compile(watched),
                Tape(watched),
                Tape(approach_step(*events, method)),
                {},
                terms.active_noises()};
  if (has_rough_rates(terms, *events)) plan.rates.emplace(terms.function(hidden_slopes(terms, *events)));
  if (const Walls walls(terms); walls.needs_showing())
    plan.showing.emplace(terms.function(walls.shown(terms.x, terms.t)));
  const std::lock_guard lock(lock_);
  return plans_.try_emplace(std::string(name), std::move(plan)).first->second;
}

}  // namespace driftwell
