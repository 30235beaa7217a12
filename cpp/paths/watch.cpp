#include "paths/watch.hpp"

#include <algorithm>

#include "tape/enclosure.hpp"

namespace driftwell {
namespace {

/// Below 8, smooth models take more steps than their error needs. At 32, whole bumps are lost.
constexpr double kResolvedWidth = 10;
/// A variable that moves by no more roundings than this counts as still, so that a step can cross a switch at last.
constexpr double kStillRoundings = 4;

using Cubic = std::array<Expr, 4>;

Expr point_on(const Cubic& p, double s) {
  const double r = 1 - s;
  return p[0] + 3 * r * r * s * (p[1] - p[0]) + 3 * r * s * s * (p[2] - p[0]) + s * s * s * (p[3] - p[0]);
}

/// The Bezier points of the cubic through four evenly spaced values.
Cubic through(const Cubic& y) {
  const auto inner = [](Expr a, Expr b, Expr c, Expr d) {
    return a + 3.0 * (b - a) - 1.5 * (c - a) + 1.0 / 3 * (d - a);
  };
  return {y[0], inner(y[0], y[1], y[2], y[3]), inner(y[3], y[2], y[1], y[0]), y[3]};
}

/// Both of a plan's functions, on one graph.
class StepGraph {
 public:
  StepGraph(const System& system, const std::optional<Function>& stop, const std::optional<SlidJumps>& slid)
      : terms_(system), stop_(stop), enclosure_(terms_.graph, kResolvedWidth) {
    const Index dim = system.dim(), count = system.count(Arg::signals);
    more_ = {.step = graph_.variables(1),
             .signals = graph_.variables(4 * count),
             .data = graph_.variables((slid ? 4 : 3) * dim)};
    const Expr t = terms_.t, h = more_.step[0];
    const Exprs end = slice(more_.data, 0, dim);
    const Exprs early = terms_.confined(terms_.x + 1.0 / 3 * slice(more_.data, dim, dim));
    const Exprs late = terms_.confined(end - 1.0 / 3 * slice(more_.data, 2 * dim, dim));
    const Exprs first = terms_.confined(terms_.x), last = terms_.confined(end);
    for (Index k = 0; k < dim; ++k) add(terms_.x[k], {first[k], early[k], late[k], last[k]});
    add(t, {t, t + 1.0 / 3 * h, t + 2.0 / 3 * h, t + h});
    const Exprs& given = more_.signals;
    for (Index k = 0; k < count; ++k)
      add(terms_.arguments.signals[k],
          through({given[k], given[count + k], given[2 * count + k], given[3 * count + k]}));
    if (slid) {
      const Exprs jumps = terms_.call(slid->values, terms_.x, t);
      const Exprs are_slid = terms_.call(slid->are_slid, terms_.x, t,
                                         {.signals = slice(given, 0, count), .data = slice(more_.data, 3 * dim, dim)});
      for (std::size_t k = 0; k < jumps.size(); ++k) enclosure_.pin(jumps[k], are_slid[k]);
    }

    for (const Range& slope : enclosure_(terms_.call(system.drift, terms_.x, t))) doubts_.push_back(h * slope.doubt);
    const SparseEntries noise(terms_.diffusion(terms_.x, t));
    const std::vector<Range> entries = enclosure_(noise.values);
    for (std::size_t k = 0; k < entries.size(); ++k) doubts_[noise.places[k].first] += sqrt(h) * entries[k].doubt;
    if (!stop) return;
    const Range level = enclosure_(terms_.call(*stop, terms_.x, t))[0];
    doubts_.push_back(
        where((level.low < graph_.zero()) * (1.0 - (level.high < graph_.zero())), level.doubt, graph_.zero()));
  }

  Function doubts() const { return terms_.function(doubts_, more_); }

  Function glance() {
    Exprs results{enclosure_.unresolved()};
    if (!stop_) return terms_.function(results, more_);
    const Expr before = level_at(0), after = level_at(1);
    Expr bulge = graph_.zero();
    for (const double s : {0.1, 0.3, 0.5, 0.7, 0.9}) {
      const Expr stray = 0.25 / (s * (1 - s)) * abs(level_at(s) - before - s * (after - before));
      bulge = where(bulge < stray, stray, bulge);
    }
    return terms_.function(join({results, {before, after, bulge}}), more_);
  }

 private:
  void add(Expr variable, const Cubic& points) {
    cubics_.push_back(points);
    const Expr reach = max(abs(points[3] - points[0]), abs(points[2] - points[1]));
    const Expr moves = kStillRoundings * kEpsilon * abs(points[0]) < reach;
    Exprs hull;
    for (const Expr point : points) hull.push_back(where(moves, point, points[0]));
    enclosure_.move(variable, hull);
  }

  Expr level_at(double s) {
    Exprs values;
    for (const Cubic& cubic : cubics_) values.push_back(s == 1 ? cubic[3] : point_on(cubic, s));
    const Index dim = terms_.system.dim();
    return terms_.call(*stop_, slice(values, 0, dim), values[dim],
                       {.signals = slice(values, dim + 1, std::ssize(values) - dim - 1)})[0];
  }

  Terms terms_;
  Graph& graph_ = terms_.graph;
  const std::optional<Function>& stop_;
  Enclosure enclosure_;
  Arguments more_;
  /// Of the states, the time and the signals.
  std::vector<Cubic> cubics_;
  Exprs doubts_;
};

Function glance_of(const System& system, const std::optional<Function>& stop, const std::optional<SlidJumps>& slid) {
  if (!stop && !system.may_hide()) return {};
  const Function glance = StepGraph(system, stop, slid).glance();
  const bool is_idle = !stop && glance.nodes[glance.outputs[0]].op == Op::constant;
  return is_idle ? Function() : glance;
}

}  // namespace

WatchPlan::WatchPlan(const System& system, const std::optional<Function>& stop, const std::optional<SlidJumps>& slid)
    : glance(glance_of(system, stop, slid)),
      watches(glance.results > 0),
      doubts([system, stop, slid] { return Tape(StepGraph(system, stop, slid).doubts()); }) {}

void Watch::load(Params params) {
  params_.assign(params.begin(), params.end());
  glance.load(params);
  doubts_.reset();
}

const double* Watch::look(Index live) {
  glance.set_live(live);
  glance.run();
  const double* const unresolved = glance.result(WatchPlan::unresolved);
  if (std::none_of(unresolved, unresolved + live, [](double count) { return count > 0; })) return nullptr;
  if (!doubts_) doubts_.emplace(*plan_, glance.width()).load(params_);
  std::copy(glance.argument(Arg::state), glance.result(0), doubts_->argument(Arg::state));
  doubts_->set_live(live);
  doubts_->run();
  return doubts_->result(0);
}

}  // namespace driftwell
