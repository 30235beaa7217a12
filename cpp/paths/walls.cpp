#include "paths/walls.hpp"

#include <algorithm>

#include "paths/methods.hpp"

namespace driftwell {
namespace {

/// A step keeps its totals whatever is left over, but a state that is shown is then clipped.
constexpr int kRounds = 3, kRoundsShown = 8;
/// In deviations of a step.
constexpr double kAbsorbingReach = 3;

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
      wall.may_absorb =
          !drift.empty() && !variance.is_zero() && !(there[0].constant() > 0.0) && !(there[1].constant() > 0.0);
      if (!there[0].is_zero() || wall.may_absorb) {
        wall.live = live();
        live_.push_back(walls_.size());
      }
      walls_.push_back(wall);
    }
  }
}

Exprs Walls::at_wall(const Exprs& values, const Wall& wall, const Exprs& point, Expr time, double inside) const {
  const Expr there = terms_.graph.constant(wall.bound + wall.sign * inside);
  return terms_.at(values, [&](Index k) { return k == wall.state ? there : point[k]; }, time);
}

Gradient Walls::direction(const Wall& wall, const Exprs& point, Expr time) const {
  auto [variance, others] = columns_.at(wall.state);
  if (others.empty()) return others;
  Exprs values{variance};
  for (const Partial& entry : others) values.push_back(entry.value);
  // Just inside, the direction of a noise that vanishes at the wall has its limit.
  values = at_wall(values, wall, point, time, std::max(1e-100, 4 * kEpsilon * std::abs(wall.bound)));
  const Expr zero = terms_.graph.zero();
  for (std::size_t k = 0; k < others.size(); ++k)
    others[k].value = where(zero < values[0], values[k + 1] / values[0], zero);
  return others;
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
  return where(variance_at(wall, point, time) + (zero < pull), zero, is_near * here);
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
      const auto [i, bound, sign, live, may_absorb] = walls_[k];
      // Alone, a state needs a second round only if its other wall may have thrown it past this one.
      if (round > 0 && !couples && !(k + 1 < walls_.size() && walls_[k + 1].state == i && walls_[k + 1].live >= 0))
        continue;
      const Expr inside = sign * (state[i] - bound);
      Expr push = depth(k, inside, round), shares = terms_.graph.zero();
      for (const Partial& entry : directions[k]) shares += abs(entry.value);
      // In a corner the noise may give no direction. The other walls then go first, and may leave nothing to push.
      if (!directions[k].empty() && round + 1 < rounds) push = where(shares, push, terms_.graph.zero());
      for (const auto& [j, share] : directions[k]) state[j] += sign * (push * share);
      // Where the noise vanishes, a state must land on its bound exactly.
      state[i] = bound == 0 || (live >= 0 && terms_.is_additive())
                     ? state[i] + sign * push
                     : where(push, sign * (inside + push) + bound, state[i]);
    }
  }
  return state;
}

Exprs Walls::returned(const Exprs& x, const Exprs& next, Expr time, Expr h, const Exprs& hazards) const {
  if (walls_.empty()) return next;
  const Expr zero = terms_.graph.zero();
  const Exprs point = terms_.confined(next), drift = terms_.drift(point, time);
  const Exprs settled = needs_showing() ? terms_.confined(shown(next, time, 2)) : point;
  return pushed(next, time, kRounds, [&](std::size_t k, Expr b, int round) {
    const Wall& wall = walls_[k];
    const Expr variance = variance_at(wall, settled, time), overshoot = max(-b, zero);
    const Expr is_kept = rows_[wall.state].empty() ? zero : zero < wall.sign * drift[wall.state];
    Expr alive = round == 0 ? 2.0 * overshoot : overshoot, still = where(is_kept, zero, overshoot);
    if (round == 0 && wall.live >= 0 && !hazards.empty()) {
      const Expr a = max(wall.sign * (x[wall.state] - wall.bound), zero);
      alive = max(0.5 * (sqrt((b - a) * (b - a) + 2.0 * variance * hazards[wall.live]) - a - b), overshoot);
      const Expr absorbing = absorbing_variance(wall, x, time - h, h);
      still = where(absorbing, where(2.0 * a * b < absorbing * hazards[wall.live], -b, zero), still);
    }
    return where(variance, alive, still);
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

Exprs Walls::inward(const Exprs& x, Expr time, const Exprs& increments) const {
  Exprs moves;
  const Exprs point = terms_.confined(x);
  for (const std::size_t k : live_) {
    const Wall& wall = walls_[k];
    const auto near = [&](const Exprs& values) {
      return wall.may_absorb ? terms_.at(
                                   values, [&](Index j) { return point[j]; }, time)
                             : at_wall(values, wall, point, time);
    };
    const Exprs found = near({columns_.at(wall.state).first});
    Exprs entries;
    for (const Partial& entry : rows_[wall.state]) entries.push_back(entry.value);
    entries = near(entries);
    Expr move = terms_.graph.zero();
    for (std::size_t j = 0; j < entries.size(); ++j) move += entries[j] * increments[rows_[wall.state][j].column];
    moves.push_back(where(found[0], wall.sign * move / sqrt(found[0]), terms_.graph.zero()));
  }
  return moves;
}

}  // namespace driftwell
