#include "model/system.hpp"

#include <algorithm>

namespace driftwell {

bool System::is_bounded() const {
  const auto finite = [](double bound) { return std::isfinite(bound); };
  return std::ranges::any_of(lower, finite) || std::ranges::any_of(upper, finite);
}

bool Jumps::are_random() const {
  const auto draws = [](const Event& event) { return event.trigger == Event::rate || event.reset.uses(Arg::draws); };
  return reactions || (step && step->uses(Arg::draws)) || std::ranges::any_of(events, draws);
}

bool System::may_hide() const {
  const auto has_more = [](const Function& function) {
    return std::ranges::any_of(function.nodes, [&](const Node& node) {
      if (node.op == Op::call) return !function.calls[node.in[0]].routine->is_linear();
      return node.op == Op::divide || (node.op > Op::positive && node.op < Op::constant);
    });
  };
  return has_more(drift) || (has_more(noise) && noise.uses(Arg::state));
}

Terms::Terms(const System& system)
    : system(system),
      arguments(Arguments::variables(graph, system.drift.layout)),
      active_(system.noise.used(Arg::draws)) {
  std::ranges::sort(active_);
}

Exprs Terms::call(const Function& function, const Exprs& state, Expr time, Arguments more) {
  more.state = state;
  more.time = {time};
  return function(graph, arguments.with(more));
}

Exprs Terms::drift(const Exprs& state, Expr time, Calculus calculus) {
  const Exprs written = call(system.drift, state, time);
  if (is_additive() || system.stratonovich == (calculus == Calculus::stratonovich)) return written;
  if (!correction_) correction_ = ito_correction();
  const Exprs correction = call(*correction_, state, time);
  return system.stratonovich ? written + correction : written - correction;
}

Exprs Terms::noise(const Exprs& state, Expr time, const Exprs& increments) {
  Exprs all(system.noises(), graph.zero());
  for (Index k = 0; k < noises(); ++k) all[active_[k]] = increments[k];
  return call(system.noise, state, time, {.draws = all});
}

std::vector<Gradient> Terms::diffusion(const Exprs& state, Expr time) {
  const Exprs w = graph.variables(noises());
  return sparse_jacobian(noise(state, time, w), w);
}

// (1/2) sum_jk G_jk dG_ik/dx_j
Function Terms::ito_correction() {
  const std::vector<Gradient> rows = diffusion(x, t);
  SparseEntries entries(rows);
  // A root takes max(a, 0). At and past its zero, the terms must have their limit from inside, as sqrt(x) / sqrt(x)
  // has, or paths would stick there. So that maximum becomes a plus a variable while it is differentiated, and then
  // max(a, tiny).
  std::map<NodeId, Expr> insides, stand_ins;
  for (const NodeId id : graph.needed_by(entries.values)) {
    const auto [op, in] = graph.nodes[id];
    const Node guard = graph.nodes[op == Op::sqrt || op == Op::power ? in[0] : 0];
    if (!system.stratonovich || guard.op != Op::maximum || guard.in[1] != 0 || stand_ins.contains(in[0])) continue;
    const Expr argument = graph.at(guard.in[0]), stand_in = argument + graph.variable();
    stand_ins[in[0]] = stand_in;
    insides[stand_in.id] = max(argument, graph.constant(1e-200));
  }
  const auto swapped = [](const Exprs& values, const std::map<NodeId, Expr>& changes) {
    return changes.empty() ? values : replaced(values, [&](Expr node) {
      return changes.contains(node.id) ? std::optional(changes.at(node.id)) : std::nullopt;
    });
  };
  const Exprs lifted = swapped(entries.values, stand_ins);
  std::map<std::pair<Index, Index>, Expr> by_place;
  for (std::size_t k = 0; k < lifted.size(); ++k) by_place[entries.places[k]] = lifted[k];
  const std::vector<Gradient> slopes = sparse_jacobian(lifted, x);
  Exprs sums(x.size(), graph.zero());
  for (std::size_t k = 0; k < slopes.size(); ++k) {
    const auto [i, noise] = entries.places[k];
    for (const auto& [j, slope] : slopes[k]) {
      if (const auto partner = by_place.find({j, noise}); partner != by_place.end()) sums[i] += partner->second * slope;
    }
  }
  return function(swapped(0.5 * sums, insides));
}

Expr Terms::confined(Expr value, Index state) {
  if (std::isfinite(system.lower[state])) value = max(value, graph.constant(system.lower[state]));
  return std::isfinite(system.upper[state]) ? min(value, graph.constant(system.upper[state])) : value;
}

Exprs Terms::confined(const Exprs& state) {
  Exprs inside = state;
  for (Index i = 0; i < system.dim(); ++i) inside[i] = confined(state[i], i);
  return inside;
}

Exprs Terms::at(const Exprs& values, const std::function<Expr(Index)>& state, Expr time) const {
  return replaced(values, [&](Expr node) -> std::optional<Expr> {
    if (node.id == t.id) return time;
    return node.id >= x.front().id && node.id <= x.back().id ? std::optional(state(node.id - x.front().id))
                                                             : std::nullopt;
  });
}

std::vector<Gradient> Terms::jacobian(const Exprs& state, Expr time) {
  std::vector<Gradient> rows = sparse_jacobian(drift(x, t), x);
  const Exprs moved = at(SparseEntries(rows).values, [&](Index k) { return confined(state[k], k); }, time);
  auto next = moved.begin();
  for (Gradient& row : rows) {
    for (Partial& entry : row) entry.value = *next++;
  }
  return rows;
}

}  // namespace driftwell
