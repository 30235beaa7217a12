#include "paths/walls.hpp"

#include <algorithm>
#include <numbers>
#include <utility>

#include "paths/absorption.hpp"
#include "paths/methods.hpp"

namespace driftwell {
namespace {

/// A step keeps its totals whatever is left over, but a state that is shown is then clipped.
constexpr int kRounds = 3, kRoundsShown = 8;
/// In deviations of a step.
constexpr double kAbsorbingReach = 3;
/// Noise whose variance vanishes like the square of the distance never reaches the wall, and just below that all but
/// never.
constexpr double kMostAbsorbingPower = 1.95;

/// h times a standard exponential draw, from a pair of normals.
Expr hazard_of(const Exprs& draws, Index first) {
  return 0.5 * (draws[first] * draws[first] + draws[first + 1] * draws[first + 1]);
}

}  // namespace

Walls::Walls(Terms& terms) : terms_(terms) {
  const System& system = terms.system;
  if (!system.is_bounded()) return;
  rows_ = terms.diffusion(terms.x, terms.t);
  const std::vector<Gradient> reached = transposed(rows_, terms.noises());
  // Only a root lets noise reach a wall at which it vanishes.
  const Exprs drift = has_steep_noise(terms) ? terms.drift(terms.x, terms.t) : Exprs{};
  for (Index i = 0; i < system.dim(); ++i) {
    if (!std::isfinite(system.lower[i]) && !std::isfinite(system.upper[i])) continue;
    std::map<Index, Expr> column{{i, terms.graph.zero()}};
    for (const auto& [noise, own] : rows_[i]) {
      for (const auto& [j, other] : reached[noise])
        column.try_emplace(j, terms.graph.zero()).first->second += own * other;
    }
    auto& [variance, others] = columns_[i];
    for (const auto& [j, value] : column) j == i ? void(variance = value) : others.push_back({j, value});
    for (Wall wall : {Wall{i, system.lower[i], 1}, Wall{i, system.upper[i], -1}}) {
      if (!std::isfinite(wall.bound)) continue;
      const Exprs there = at_wall({variance, drift.empty() ? variance : wall.sign * drift[i]}, wall, terms.x, terms.t);
      wall.may_vanish = !drift.empty() && !variance.is_zero() && !(there[0].constant() > 0.0);
      wall.may_absorb = wall.may_vanish && !(there[1].constant() > 0.0);
      if (wall.may_absorb) wall.power = power_at(wall);
      if (wall.may_absorb && wall.power.constant() > kMostAbsorbingPower) wall.may_absorb = false;
      if (!there[0].is_zero() || wall.may_absorb) wall.draw = std::exchange(draws_, draws_ + 2 + wall.may_absorb);
      walls_.push_back(wall);
    }
  }
}

Exprs Walls::at_wall(const Exprs& values, const Wall& wall, const Exprs& point, Expr time, double inside) const {
  const Expr there = terms_.graph.constant(wall.bound + wall.sign * inside);
  return terms_.at(values, [&](Index k) { return k == wall.state ? there : point[k]; }, time);
}

// Any other states and time will do, and constants keep the power out of the step. It is rounded so that 1 is exact.
Expr Walls::power_at(const Wall& wall) const {
  constexpr double kAnywhere = 0.37, kSteps = 4096;
  Graph& graph = terms_.graph;
  const Expr anywhere = graph.constant(kAnywhere), variance = columns_.at(wall.state).first;
  const Exprs point = terms_.confined(Exprs(terms_.system.dim(), anywhere));
  const double inside = std::max(1e-50, 1e-8 * std::abs(wall.bound));
  const Expr ratio =
      at_wall({variance}, wall, point, anywhere, 2 * inside)[0] / at_wall({variance}, wall, point, anywhere, inside)[0];
  const Expr power = 1 / kSteps * apply(Op::rint, kSteps / std::numbers::ln2 * apply(Op::log, ratio));
  return where(abs(power) < graph.constant(kInfinity), power, graph.constant(1));
}

Gradient Walls::regression(const Wall& wall, const std::function<Exprs(const Exprs&)>& evaluate) const {
  auto [variance, others] = columns_.at(wall.state);
  if (others.empty()) return others;
  Exprs values{variance};
  for (const Partial& entry : others) values.push_back(entry.value);
  values = evaluate(values);
  const Expr zero = terms_.graph.zero();
  for (std::size_t k = 0; k < others.size(); ++k)
    others[k].value = where(zero < values[0], values[k + 1] / values[0], zero);
  return others;
}

// Just inside, the direction of a noise that vanishes at the wall has its limit. There is none for a state whose own
// share of that noise lives on, and such a state is in no total with this one.
Gradient Walls::direction(const Wall& wall, const Exprs& point, Expr time) const {
  const double inside = std::max(1e-100, 4 * kEpsilon * std::abs(wall.bound));
  const auto at = [&](double distance) {
    return regression(wall, [&](const Exprs& values) { return at_wall(values, wall, point, time, distance); });
  };
  Gradient near = at(inside);
  if (!wall.may_vanish) return near;
  const Gradient far = at(1024 * inside);
  for (std::size_t k = 0; k < near.size(); ++k)
    near[k].value = where(2.0 * abs(far[k].value) < abs(near[k].value), terms_.graph.zero(), near[k].value);
  return near;
}

Expr Walls::variance_at(const Wall& wall, const Exprs& point, Expr time) const {
  const Expr variance = columns_.at(wall.state).first, plain = at_wall({variance}, wall, point, time)[0];
  if (plain.constant() || columns_.at(wall.state).second.empty()) return plain;
  // On a simplex, one share reaches 1 only as the others reach 0, where the noise vanishes.
  Exprs there = point;
  for (const auto& [j, share] : direction(wall, point, time))
    there[j] = terms_.confined(point[j] + share * (wall.bound - point[wall.state]), j);
  const Expr reached = at_wall({variance}, wall, there, time)[0];
  return where(1e-6 * plain < reached, plain, terms_.graph.zero());
}

Expr Walls::absorbing_variance(const Wall& wall, const Exprs& x, Expr time, Expr h) const {
  const Expr zero = terms_.graph.zero();
  if (!wall.may_absorb) return zero;
  const Exprs point = terms_.confined(x);
  const Expr variance = columns_.at(wall.state).first, distance = point[wall.state] - wall.bound;
  const Expr here = terms_.at({variance}, [&](Index k) { return point[k]; }, time)[0];
  const Expr pull = at_wall({wall.sign * terms_.drift(terms_.x, terms_.t)[wall.state]}, wall, point, time)[0];
  const Expr is_near = distance * distance < (kAbsorbingReach * kAbsorbingReach * h) * here;
  const Expr is_remote = terms_.graph.constant(kMostAbsorbingPower) < wall.power;
  return where(variance_at(wall, point, time) + (zero < pull) + is_remote, zero, is_near * here);
}

Exprs Walls::are_frozen(const Exprs& x, Expr time, Expr h) const {
  Exprs frozen(terms_.noises(), terms_.graph.zero());
  for (const Wall& wall : walls_) {
    const Expr variance = absorbing_variance(wall, x, time, h);
    for (const Partial& entry : rows_[wall.state]) frozen[entry.column] += variance;
  }
  return frozen;
}

Exprs Walls::pushed(Exprs state, Expr time, int rounds,
                    const std::function<Expr(std::size_t, Expr, int)>& depth) const {
  const Exprs point = terms_.confined(state);
  std::vector<Gradient> directions;
  for (const Wall& wall : walls_) directions.push_back(direction(wall, point, time));
  const bool couples = !std::ranges::all_of(directions, &Gradient::empty);
  for (int round = 0; round < (couples ? rounds : 2); ++round) {
    for (std::size_t k = 0; k < walls_.size(); ++k) {
      const auto [i, bound, sign, draw, may_vanish, may_absorb, power] = walls_[k];
      // Alone, a state needs a second round only if its other wall may have thrown it past this one.
      if (round > 0 && !couples && !(k + 1 < walls_.size() && walls_[k + 1].state == i && walls_[k + 1].draw >= 0))
        continue;
      const Expr inside = sign * (state[i] - bound);
      Expr push = depth(k, inside, round), shares = terms_.graph.zero();
      for (const Partial& entry : directions[k]) shares += abs(entry.value);
      // In a corner the noise may give no direction. The other walls then go first, and may leave nothing to push.
      if (!directions[k].empty() && round + 1 < rounds) push = where(shares, push, terms_.graph.zero());
      for (const auto& [j, share] : directions[k]) state[j] += sign * (push * share);
      // Where the noise vanishes, a state must land on its bound exactly.
      state[i] = bound == 0 || (draw >= 0 && terms_.is_additive())
                     ? state[i] + sign * push
                     : where(push, sign * (inside + push) + bound, state[i]);
    }
  }
  return state;
}

// Half of the drift acts before the noise, and the rest of what the step has added acts after it (Strang, 1968).
void Walls::absorb(const Wall& wall, const Exprs& x, Exprs& next, Expr time, Expr h, const Exprs& increments,
                   const Exprs& draws) const {
  const Exprs point = terms_.confined(x);
  const Index i = wall.state;
  const Expr zero = terms_.graph.zero(), variance = absorbing_variance(wall, x, time, h);
  const Expr before = wall.sign * (point[i] - wall.bound), after = wall.sign * (next[i] - wall.bound);
  const Expr move = inward(wall, x, time, increments);
  const Expr drifted = before + (0.5 * wall.sign) * h * terms_.drift(point, time)[i];
  const Expr spread = distance_after(
      {wall.power, h, before, variance, move, draws[wall.draw + 2], hazard_of(draws, wall.draw)}, drifted);
  const Expr reached = where(spread, max(spread + (after - drifted - sqrt(variance) * move), zero), zero);
  const Expr push = where(variance, wall.sign * (reached - after), zero);
  const auto at_start = [&](const Exprs& values) { return terms_.at(values, [&](Index k) { return point[k]; }, time); };
  for (const auto& [j, share] : regression(wall, at_start)) next[j] += push * share;
  next[i] = where(variance, wall.sign * reached + wall.bound, next[i]);
}

Exprs Walls::returned(const Exprs& x, const Exprs& free, Expr time, Expr h, const Exprs& increments,
                      const Exprs& draws) const {
  if (walls_.empty()) return free;
  Exprs next = free;
  for (const Wall& wall : walls_) {
    if (wall.may_absorb && !draws.empty()) absorb(wall, x, next, time - h, h, increments, draws);
  }
  const Expr zero = terms_.graph.zero();
  const Exprs point = terms_.confined(next), drift = terms_.drift(point, time);
  const Exprs settled = needs_showing() ? terms_.confined(shown(next, time, 2)) : point;
  return pushed(next, time, kRounds, [&](std::size_t k, Expr b, int round) {
    const Wall& wall = walls_[k];
    const Expr variance = variance_at(wall, settled, time), overshoot = max(-b, zero);
    const Expr is_kept = rows_[wall.state].empty() ? zero : zero < wall.sign * drift[wall.state];
    Expr alive = round == 0 ? 2.0 * overshoot : overshoot;
    if (round == 0 && wall.draw >= 0 && !draws.empty()) {
      const Expr a = max(wall.sign * (x[wall.state] - wall.bound), zero);
      alive = max(0.5 * (sqrt((b - a) * (b - a) + 2.0 * variance * hazard_of(draws, wall.draw)) - a - b), overshoot);
    }
    return where(variance, alive, where(is_kept, zero, overshoot));
  });
}

bool Walls::needs_showing() const {
  return std::ranges::any_of(
      columns_, [](const auto& entry) { return !entry.second.second.empty() && !entry.second.first.constant(); });
}

Exprs Walls::shown(const Exprs& state, Expr time) const { return shown(state, time, kRoundsShown); }

Exprs Walls::shown(const Exprs& state, Expr time, int rounds) const {
  return pushed(state, time, rounds, [&](std::size_t, Expr inside, int) { return max(-inside, terms_.graph.zero()); });
}

Expr Walls::inward(const Wall& wall, const Exprs& x, Expr time, const Exprs& increments) const {
  const Exprs point = terms_.confined(x);
  const Gradient& row = rows_[wall.state];
  Exprs values{columns_.at(wall.state).first};
  for (const Partial& entry : row) values.push_back(entry.value);
  const auto at_start = [&](Index j) { return point[j]; };
  values = wall.may_absorb ? terms_.at(values, at_start, time) : at_wall(values, wall, point, time);
  Expr move = terms_.graph.zero();
  for (std::size_t j = 0; j < row.size(); ++j) move += values[j + 1] * increments[row[j].column];
  return where(values[0], wall.sign * move / sqrt(values[0]), terms_.graph.zero());
}

// The whole step's bridge goes as deep as the deeper of the halves'.
Exprs Walls::joined(const Exprs& x, Expr time, const Exprs (&increments)[2], const Exprs (&draws)[2]) const {
  Exprs whole = draws[0] + draws[1];
  for (const Wall& wall : walls_) {
    if (wall.draw < 0) continue;
    const Expr moves[] = {inward(wall, x, time, increments[0]), inward(wall, x, time, increments[1])};
    const auto lowest = [&](int half) {
      return 0.5 * (moves[half] - sqrt(moves[half] * moves[half] + 2.0 * hazard_of(draws[half], wall.draw)));
    };
    const Expr least = min(lowest(0), moves[0] + lowest(1));
    whole[wall.draw] = sqrt(abs(4.0 * least * (least - moves[0] - moves[1])));
    whole[wall.draw + 1] = terms_.graph.zero();
  }
  return whole;
}

}  // namespace driftwell
