#include "paths/white_plans.hpp"

#include "paths/block_stepper.hpp"
#include "paths/passage.hpp"
#include "paths/walls.hpp"

namespace driftwell {
namespace {

constexpr double kPull = 1.0 / 48;

/// One step of a method as a function, with the rows of a Passage after the state if there is a stop. It takes the
/// signals' means and, for a stop, their values before and after. Its data are the leash, or else the roughness.
Function moving_function(Terms& terms, Method method, const std::optional<Function>& stop, Sizing sizing) {
  const bool own_steps = sizing == Sizing::own;
  Graph& graph = terms.graph;
  const Index count = stop ? terms.system.count(Arg::signals) : 0;
  const Exprs normals = graph.variables(normals_per_step(terms, method));
  const Exprs before = graph.variables(count), after = graph.variables(count), roughness = graph.variables(count);
  const Exprs leash = graph.variables(own_steps ? terms.system.dim() : 0);
  const Expr h = graph.variable();
  const auto [free, returned] = step_and_return(terms, method, terms.x, terms.t, h, normals, leash);
  Exprs results = sizing == Sizing::shared && terms.noises() > 0 && can_be_judged(terms.system)
                      ? lost_at_poles(terms, returned)
                      : returned;
  const Expr stays = own_steps ? crosses_pole(terms, results) : graph.zero();
  for (std::size_t i = 0; i < results.size(); ++i) results[i] = where(stays, terms.x[i], results[i]);
  if (stop)
    results = join({results, Passage::rows(terms, *stop, results, terms.confined(free), h, before, after, roughness)});
  return terms.function(results, {.step = {h},
                                  .signals = join({terms.arguments.signals, before, after}),
                                  .draws = normals,
                                  .data = join({leash, roughness})});
}

/// Builds the function of any plan.
class PlanGraph {
 public:
  PlanGraph(const System& system, Method method, const std::optional<Function>& stop, Sizing sizing)
      : terms_(system),
        method_(method),
        stops_(stop.has_value()),
        moving_(moving_function(terms_, method, stop, sizing)) {
    const bool own_steps = sizing == Sizing::own;
    more_.step = graph_.variables(own_steps ? 3 : 1);
    more_.data = graph_.variables(own_steps ? 1 + 2 * dim_ : moving_.count(Arg::data));
    if (!own_steps) return;
    const Exprs &step = more_.step, &data = more_.data;
    const StepVerdict verdict = judge_step(
        terms_, stop, {step[0], step[1], step[2], data[0], slice(data, 1, dim_), slice(data, 1 + dim_, dim_)},
        method.is_implicit);
    rule_ = terms_.function(join({{verdict.excess, verdict.hidden}, verdict.leash, verdict.wiggles}), more_);
  }

  Function single() {
    more_.signals = graph_.variables(moving_.count(Arg::signals));
    const Exprs draws = drawn(1)[0];
    const Exprs verdict = judged(terms_.x);
    const Exprs results = moved(terms_.x, terms_.t, h(), more_.signals, draws, verdict);
    const Exprs excess = slice(verdict, 0, rule_ ? WhitePlan::kRuleRows : 0);
    return terms_.function(join({slice(results, 0, dim_), excess, slice(results, dim_, std::ssize(results) - dim_)}),
                           more_);
  }

  Function paired() {
    const Index count = terms_.system.count(Arg::signals);
    more_.state = graph_.variables(WhitePlan::kCopies * dim_ + WhitePlan::kStopRows + (method_.is_implicit ? dim_ : 0));
    more_.signals = graph_.variables(count * (stops_ ? 5 : 2));
    const auto signals = [&](Index set) { return slice(more_.signals, set * count, count); };
    const auto with_ends = [&](const Exprs& means, Index from, Index to) {
      return stops_ ? join({means, signals(2 + from), signals(2 + to)}) : means;
    };
    const auto copy = [&](Index k) {
      return join({slice(more_.state, k * dim_, dim_), slice(more_.state, WhitePlan::kCopies * dim_ + k % 2 * 2, 2)});
    };
    const Exprs fine = copy(0), coarse = copy(1), drawn_copy = copy(2);
    const std::vector<Exprs> halves = drawn(2);
    const Exprs whole = joined_normals(terms_, method_, slice(fine, 0, dim_), h(), halves[0], halves[1]);
    const Exprs means = with_ends(0.5 * (signals(0) + signals(1)), 0, 2);
    const Exprs own = judged(slice(fine, 0, dim_)), other = judged(slice(coarse, 0, dim_));
    const Expr t = terms_.t, half = 0.5 * h();

    const Exprs middle = survived(fine, t, half, with_ends(signals(0), 0, 1), std::sqrt(0.5) * halves[0], own);
    const Exprs exact = survived(middle, t + half, half, with_ends(signals(1), 1, 2), std::sqrt(0.5) * halves[1], own);
    const Exprs rough = survived(coarse, t, h(), means, whole, other);
    Exprs pulled = moved(slice(drawn_copy, 0, dim_), t, h(), means, whole, own);
    pulled.resize(dim_);
    // A copy that has stopped has no recent error.
    for (Index i = 0; i < dim_; ++i)
      pulled[i] = where(is_gone(exact), exact[i], kPull * exact[i] + (1 - kPull) * pulled[i]);
    Exprs results =
        join({slice(exact, 0, dim_), slice(rough, 0, dim_), pulled, slice(exact, dim_, 2), slice(rough, dim_, 2)});
    if (method_.is_implicit) results = join({results, slice(own, WhitePlan::kRuleRows + dim_, dim_)});
    for (Index k = 0; rule_ && k < WhitePlan::kRuleRows; ++k)
      results.push_back(
          max(where(is_gone(fine), graph_.zero(), own[k]), where(is_gone(coarse), graph_.zero(), other[k])));
    return terms_.function(results, more_);
  }

  Terms& terms() { return terms_; }

 private:
  Expr h() const { return more_.step[0]; }

  /// Sets of normals with the variance h. Lanes that draw at their own pace draw in pairs.
  std::vector<Exprs> drawn(Index sets) {
    const Index count = moving_.count(Arg::draws);
    more_.draws = graph_.variables(rule_ ? round_up(sets * count, 2) : sets * count);
    const Exprs scaled = rule_ ? sqrt(h()) * more_.draws : more_.draws;
    return {slice(scaled, 0, count), slice(scaled, (sets - 1) * count, count)};
  }

  Exprs judged(const Exprs& x) {
    return rule_ ? terms_.call(*rule_, x, terms_.t, {.step = more_.step, .data = more_.data}) : Exprs{};
  }

  Exprs moved(const Exprs& x, Expr t, Expr length, const Exprs& signals, const Exprs& draws, const Exprs& verdict) {
    return terms_.call(moving_, x, t,
                       {.step = {length},
                        .signals = signals,
                        .draws = draws,
                        .data = rule_ ? slice(verdict, WhitePlan::kRuleRows, dim_) : more_.data});
  }

  /// Of a copy that is followed by its two rows.
  Expr is_gone(const Exprs& copy) { return stops_ ? 1.0 - (copy[dim_] < graph_.constant(1)) : graph_.zero(); }

  /// Moves such a copy. It does not draw its crossings, but adds up their chances, which leaves far less to chance.
  Exprs survived(const Exprs& copy, Expr t, Expr length, const Exprs& signals, const Exprs& draws,
                 const Exprs& verdict) {
    Exprs next = moved(slice(copy, 0, dim_), t, length, signals, draws, verdict);
    if (!stops_) return join({next, slice(copy, dim_, 2)});
    const Expr before = next[dim_], after = next[dim_ + 1], variance = next[dim_ + 2], zero = graph_.zero();
    const Expr bridge = where(after < zero, apply(Op::exp, -2.0 * before * after / variance), graph_.constant(1));
    const Expr alive = 1.0 - copy[dim_], chance = where((before < zero) * (zero < bridge), bridge, zero);
    const Expr spared = where(chance, chance * abs(after) / (abs(after) - before), zero);
    next.resize(dim_);
    for (Index i = 0; i < dim_; ++i) next[i] = where(is_gone(copy), copy[i], next[i]);
    return join(
        {next, {1.0 - alive * (1.0 - chance), copy[dim_ + 1] + guarded_product(alive, length * (1.0 - spared))}});
  }

  Terms terms_;
  Graph& graph_ = terms_.graph;
  const Index dim_ = terms_.system.dim();
  const Method method_;
  const bool stops_;
  const Function moving_;
  std::optional<Function> rule_;
  Arguments more_;
};

WhitePlan built(const System& system, Method method, const std::optional<Function>& stop, Sizing sizing,
                bool is_paired) {
  PlanGraph graph(system, method, stop, sizing);
  Terms& terms = graph.terms();
  const Function function = is_paired ? graph.paired() : graph.single();
  WhitePlan plan{.model = system.drift.layout,
                 .tape = sizing == Sizing::own ? Tape(function, {Arg::inputs, Arg::swept, Arg::data})
                                               : BlockStepper::compile(function),
                 .parts = is_paired ? 2 : 1,
                 .stops = stop.has_value(),
                 .noises = system.noises(),
                 .active = terms.active_noises(),
                 .has_areas = method.has_areas};
  if (is_paired) return plan;
  if (stop) plan.landing = Passage::landing(terms, *stop);
  if (const Walls walls(terms); walls.needs_showing())
    plan.showing.emplace(terms.function(walls.shown(terms.x, terms.t)));
  return plan;
}

}  // namespace

const WhitePlan& WhitePlans::get(std::string_view method, Sizing sizing, bool is_paired) const {
  const std::tuple key(std::string(method), sizing, is_paired);
  {
    const std::lock_guard lock(lock_);
    if (const auto known = plans_.find(key); known != plans_.end()) return known->second;
  }
  // Building may take the GIL, so it holds no lock.
  WhitePlan plan = built(system, method_named(method), stop, sizing, is_paired);
  plan.events = events.get();
  const std::lock_guard lock(lock_);
  return plans_.try_emplace(key, std::move(plan)).first->second;
}

}  // namespace driftwell
