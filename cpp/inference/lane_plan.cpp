#include "inference/lane_plan.hpp"

#include <numbers>

#include "core/errors.hpp"
#include "inference/discretisation.hpp"
#include "stepping/symbolic.hpp"

namespace driftwell {
namespace {

/// The variances of so many outputs are multiplied up, which spares their logs. More might overflow.
constexpr Index kMultiplied = 2;

bool has_exact_step(const System& system) {
  Terms terms(system);
  const Function& motion = system.jumps.step ? *system.jumps.step : system.drift;
  return terms.is_additive() && !motion.uses(Arg::time) && !system.noise.uses(Arg::time) && !system.is_bounded() &&
         dependence(terms.call(motion, terms.x, terms.t), terms.x) <= Dependence::affine;
}

/// An exact row has roots only of its parameters, and the general filter stands in where one of those is zero.
Function with_tangents(const Function& function, bool is_exact) {
  Graph graph;
  graph.minds_steep_slopes = !is_exact;
  Arguments arguments = Arguments::variables(graph, function.layout);
  const Exprs values = function(graph, arguments);
  Exprs moving, speeds;
  for (Exprs* group : {&arguments.state, &arguments.swept, &arguments.signals}) {
    const Exprs tangents = graph.variables(std::ssize(*group));
    moving = join({moving, *group});
    speeds = join({speeds, tangents});
    *group = join({*group, tangents});
  }
  return {arguments, join({values, directional_derivative(values, moving, speeds)})};
}

class RowGraph {
 public:
  RowGraph(const LanePlan& plan, bool linearised) : plan_(plan), terms_(plan.system), linearised_(linearised) {}

  Function start(const std::optional<Function>& given) {
    const Exprs values = given ? terms_.call(*given, terms_.x, terms_.t) : Exprs(dim_, graph_.zero());
    Factored belief{slice(values, 0, dim_), {}};
    for (Index first = dim_; first < std::ssize(values); first += dim_)
      belief.columns.push_back({slice(values, first, dim_), one_});
    return terms_.function(join({belief.packed(plan_.is_certain), {graph_.zero(), one_}}));
  }

  /// Half of the step's noise enters before a step of Runge and Kutta's, and half after.
  Function flow() {
    Factored belief = unpacked();
    const auto drift = [&](const Exprs& x, Expr t) { return terms_.drift(terms_.confined(x), t); };
    const Exprs next = SymbolicStep(kTableaus[tableau_id("rk4")], terms_.x, terms_.t, h_, h_, drift).result();
    add_noise(belief, terms_.t, 0.5 * h_);
    belief = belief.mapped(terms_, plan_.is_certain ? terms_.confined(next) : next, linearised_);
    add_noise(belief, terms_.t + h_, 0.5 * h_);
    return terms_.function(join({belief.packed(plan_.is_certain), totals_}), {.state = state_, .step = {h_}});
  }

  Function row(const Discretisation* exact) {
    const System& system = plan_.system;
    const LanePlan::Data& layout = plan_.data;
    const Exprs coefficients = graph_.variables(exact ? exact->size() : 0);
    const Exprs data = graph_.variables(layout.at(LanePlan::Data::kCount)), y = slice(data, 0, layout.outputs);
    const Expr now = data[layout.at(LanePlan::Data::time)];
    const auto at_knot = [&](const Function& function, const Exprs& x, Arguments more = {}) {
      more.inputs = slice(data, layout.outputs, layout.inputs);
      return terms_.call(function, terms_.confined(x), now, more);
    };
    Expr sum = totals_[0], product = totals_[1];

    Factored belief = exact ? exact->predicted(unpacked(), coefficients) : unpacked();
    if (!exact && system.jumps.step) {
      const Expr moves = graph_.zero() < h_;
      const Exprs next = terms_.call(*system.jumps.step, terms_.confined(terms_.x), terms_.t);
      belief = belief.mapped(terms_, chosen(moves, terms_.confined(next), terms_.x), linearised_);
      add_noise(belief, terms_.t, moves);
    }
    if (plan_.is_stationary) {
      const Expr fails = data[layout.at(LanePlan::Data::is_first)] * (1.0 - exact->has_forgotten(coefficients));
      sum = where(fails, graph_.constant(kNaN), sum);
    }
    for (Index k = layout.outputs + layout.inputs; const Event& event : system.jumps.events)
      belief = belief.mapped(terms_, chosen(data[k++], at_knot(event.reset, terms_.x), terms_.x), linearised_);

    if (system.log_likelihood && plan_.is_certain) {
      Expr is_seen = graph_.zero();
      for (const Expr value : y) is_seen += apply(Op::equal, value, value);
      sum -= where(is_seen, 2.0 * at_knot(*system.log_likelihood, belief.mean, {.data = y})[0], graph_.zero());
    } else {
      const Exprs errors = graph_.variables(system.obs_noises());
      const auto rows = sparse_jacobian(at_knot(system.obs_noise, belief.mean, {.draws = errors}), errors);
      const Expr since = data[layout.at(LanePlan::Data::since_row)];
      belief = belief.mapped(terms_, join({at_knot(system.observe, terms_.x), terms_.x}), linearised_);
      belief.add_noise(rows, system.obs_noises(), system.obs_white ? where(since, 1.0 / since, one_) : one_);
      for (Index k = 0; k < layout.outputs; ++k) {
        const auto [variance, square, is_seen] = belief.observe_first(y[k]);
        sum += square + std::log(2 * std::numbers::pi) * is_seen;
        k < kMultiplied ? product = product* variance : sum += apply(Op::log, variance);
      }
    }
    if (!system.jumps.totals.empty()) {
      Exprs cleared = terms_.x;
      for (const Index total : system.jumps.totals) cleared[total] = graph_.zero();
      belief = belief.mapped(terms_, chosen(data[layout.at(LanePlan::Data::has_row)], cleared, terms_.x), true);
    }
    return terms_.function(join({belief.packed(plan_.is_certain), {sum, product}}),
                           {.state = state_, .step = {h_}, .signals = coefficients, .data = data});
  }

  Terms& terms() { return terms_; }

 private:
  Factored unpacked() const { return Factored::unpacked(state_, dim_, plan_.is_certain); }

  static Exprs chosen(Expr condition, Exprs values, const Exprs& others) {
    for (std::size_t k = 0; k < values.size(); ++k) values[k] = where(condition, values[k], others[k]);
    return values;
  }

  void add_noise(Factored& belief, Expr time, Expr variance) {
    belief.add_noise(terms_.diffusion(terms_.confined(belief.mean), time), terms_.noises(), variance);
  }

  const LanePlan& plan_;
  Terms terms_;
  const bool linearised_;
  Graph& graph_ = terms_.graph;
  const Index dim_ = plan_.system.dim(), size_ = Factored::packed_size(dim_, plan_.is_certain);
  const Exprs state_ = graph_.variables(size_ + LanePlan::kTotals), totals_ = slice(state_, size_, LanePlan::kTotals);
  const Expr h_ = graph_.variable(), one_ = graph_.constant(1);
};

}  // namespace

LanePlan::LanePlan(const System& model, const std::optional<Function>& start, bool linearised)
    : system(model),
      is_stationary(!start),
      is_certain(start && start->results() == model.dim() && !model.noise.uses(Arg::draws)),
      data{model.outputs(), model.count(Arg::inputs), std::ssize(model.jumps.events)},
      order(model.jumps.step || has_exact_step(model) ? 0
            : model.noise.uses(Arg::draws)            ? 2
                                                      : 4),
      start_(start),
      linearised_(linearised) {
  expect(start || has_exact_step(model), "a linear model, for a stationary start");
}

LanePlan::Tapes LanePlan::built(bool tangents) const {
  RowGraph graph(*this, linearised_);
  const auto compiled = [&](const Function& function, std::initializer_list<Arg> held) {
    return Tape(tangents ? with_tangents(function, order == 0 && !is_certain && has_exact_step(system)) : function,
                held);
  };
  std::optional<Discretisation> exact;
  if (has_exact_step(system)) exact.emplace(graph.terms());
  const Function row = graph.row(exact ? &*exact : nullptr);
  const auto is_row = [&](Index k) { return k < data.outputs || k == data.at(Data::is_first); };
  const bool is_plain = !row.uses(Arg::time) && !row.uses(Arg::step) && !row.uses(Arg::inputs) &&
                        std::ranges::all_of(row.used(Arg::data), is_row);
  Tapes made{compiled(graph.start(start_), {}), compiled(row, {Arg::swept, Arg::signals}), is_plain};
  if (order > 0) made.flow = compiled(graph.flow(), {Arg::swept});
  if (exact && exact->size() > 0) {
    const Function series = exact->series();
    made.inputs_of_step = series.used(Arg::inputs);
    made.series = compiled(series, {Arg::swept, Arg::inputs});
    made.doubling = compiled(exact->doubling(), {});
  }
  return made;
}

}  // namespace driftwell
