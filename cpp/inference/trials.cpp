#include "inference/trials.hpp"

#include <numeric>

namespace driftwell {
namespace {

using namespace density;

/// The lattice's error in a log density of -e is about e^3 / 3 cells^2, and extrapolation removes this much of it.
constexpr double kMostLatticeError = 0.3;
/// The finer extrapolation's error is at most this share of the gap between the two.
constexpr double kShareOfGap = 0.35;
/// A density that is lower than uniform by more e-folds than this is in a tail.
constexpr double kTail = 4;
constexpr int kSurvival = 2;

/// Cubic, unless the four values are too far from a curve for that, as where the walls meet.
template <class V>
V interpolated(const TimeMesh::Stencil& at, V a, V b, V c, V d) {
  const auto [p, q, r, s] = at.weights;
  const double place = std::clamp(at.place, 0.0, 3.0);
  const V line = place < 1 ? a + place * (b - a) : place < 2 ? b + (place - 1) * (c - b) : c + (place - 2) * (d - c);
  return line + xsimd::clip(p * a + q * b + r * c + s * d - line, V(-1.0), V(1.0));
}

struct Sums {
  double value = 0, gap = 0, squared_gap = 0, depth = 0, earliest = kInfinity;
};

class TrialSums {
 public:
  TrialSums(const Trials& trials, const TimeMesh& mesh, int level, std::array<bool, 2> absorbs)
      : trials_(trials),
        mesh_(mesh),
        level_(level),
        absorbs_(absorbs),
        solver_(trials.plan, mesh_, trials.params, absorbs),
        start_(trials.plan.start, kLanes) {
    start_.load(trials.params);
  }

  /// For each lane's condition and swept values.
  void solve(const std::array<const Condition*, kLanes>& conditions, const double* swept, Pacer& pacer) {
    std::copy_n(swept, start_.count(Arg::swept) * kLanes, start_.argument(Arg::swept));
    start_.prepare();
    start_.run();
    solver_.set_swept(swept);
    // The steps go only as far as the trials, and as the times from which their early tails are extrapolated.
    solver_.solve(level_, 0, curves_[0], pacer);
    double latest = 0;
    for (Index lane = 0; lane < kLanes; ++lane) {
      latest =
          std::max({latest, conditions[lane]->durations.back(), early_tail(0, 0, lane)[1], early_tail(0, 1, lane)[1]});
    }
    const Index steps =
        std::min(mesh_.around(level_, std::min(1.1 * latest, mesh_.horizon())).first + 6, mesh_.steps(level_));
    for (int grade = 0; grade < 3; ++grade) solver_.solve(level_ + grade, steps << grade, curves_[grade], pacer);

    const auto remove_tail = [&](int grade, Index k) {
      const Batch t = mesh_.time(level_ + grade, double(k) + 0.5) + solver_.head_start, logs = 1.5 * xsimd::log(t);
      for (const int wall : {0, 1})
        curves_[grade][wall][k] += solver_.distance[wall] * solver_.distance[wall] / (4.0 * t) + logs;
    };
    for (int grade = 0; grade < 3; ++grade) {
      for (Index k = 0; k < steps << grade; ++k) remove_tail(grade, k);
    }
    for (PassageCurves& table : tables_) table = curves_[2];
    for (Index k = 0; k < steps << 2; ++k) {
      const double t = mesh_.time(level_ + 2, double(k) + 0.5);
      std::array stencils{mesh_.around(level_, t), mesh_.around(level_ + 1, t)};
      for (int curve = 0; curve < 3; ++curve) {
        const auto at = [&](int grade) {
          const Batch* const v = &curves_[grade][curve][std::min(stencils[grade].first, (steps << grade) - 4)];
          return interpolated(stencils[grade], v[0], v[1], v[2], v[3]);
        };
        const auto extrapolated = [](Batch coarse, Batch fine) {
          return fine +
                 xsimd::clip((fine - coarse) / 3.0, Batch(-1.0) - 0.1 * xsimd::abs(fine), 1.0 + 0.1 * xsimd::abs(fine));
        };
        tables_[0][curve][k] = extrapolated(at(0), at(1));
        tables_[1][curve][k] = extrapolated(at(1), curves_[2][curve][k]);
      }
    }
  }

  Sums sum(const Condition& condition, Index lane) {
    const double delay = start_.result(2)[lane], lapse = start_.result(3)[lane], head = solver_.head_start.get(lane);
    if (!(delay >= 0 && lapse >= 0 && lapse < 1)) return {kNaN};
    const double log_kept = std::log1p(-lapse), log_horizon = std::log(mesh_.horizon());
    const double log_uniform = std::log(lapse / trials_.exits) - log_horizon;
    // For each table and wall: until when the tail is a line, and its value and slope there.
    std::array<double, 3> lines[2][2];
    for (const int table : {0, 1}) {
      for (const int wall : {0, 1}) {
        const auto [early, late] = early_tail(table, wall, lane);
        const double value = read(table, wall, lane, mesh_.around(level_ + 2, early));
        lines[table][wall] = {early, value,
                              (read(table, wall, lane, mesh_.around(level_ + 2, late)) - value) / (late - early)};
      }
    }
    const std::array distance{solver_.distance[0].get(lane), solver_.distance[1].get(lane)};
    Sums sums;
    for (const int wall : {0, 1}) {
      if (absorbs_[wall]) sums.earliest = std::min(sums.earliest, distance[wall] * distance[wall] / 4 + head);
    }
    for (std::size_t trial = 0; trial < condition.exits.size(); ++trial) {
      const double t = condition.durations[trial] - delay;
      const int exit = int(condition.exits[trial]);
      std::array<double, 2> logs{};
      double value = exit == kSurvival ? 0 : -kInfinity;
      if (t > 0) {
        const TimeMesh::Stencil at = mesh_.around(level_ + 2, t);
        for (const int table : {0, 1}) {
          const auto [early, first, slope] = exit == kSurvival ? std::array<double, 3>{} : lines[table][exit];
          logs[table] = t < early ? first + slope * (t - early) : read(table, exit, lane, at);
        }
        value = exit == kSurvival
                    ? std::min(logs[1], 0.0)
                    : logs[1] - distance[exit] * distance[exit] / (4 * (t + head)) - 1.5 * std::log(t + head);
      }
      double gap = logs[1] - logs[0];
      if (lapse > 0) {
        const double other =
            exit == kSurvival ? std::log(lapse * (1 - condition.durations[trial] / mesh_.horizon())) : log_uniform;
        const double own = value + log_kept, ratio = std::exp(-std::abs(own - other));
        value = std::isnan(own) ? own : std::max(own, other) + std::log1p(ratio);
        // Beside the lapses, a trial far in a tail does not matter.
        gap = std::clamp(gap, -10.0, 10.0) * (own > other ? 1 : ratio) / (1 + ratio);
      }
      sums.value += value;
      sums.gap += gap;
      sums.squared_gap += gap * gap;
      sums.depth += std::max(-value - (exit != kSurvival) * log_horizon - kTail, 0.0);
    }
    return sums;
  }

 private:
  double read(int table, int curve, Index lane, const TimeMesh::Stencil& at) const {
    const Aligned<Batch>& values = tables_[table][curve];
    const double* const v = reinterpret_cast<const double*>(&values[std::min(at.first, std::ssize(values) - 4)]) + lane;
    return interpolated(at, v[0], v[kLanes], v[2 * kLanes], v[3 * kLanes]);
  }

  /// The time from which a table is accurate, and a later one.
  std::array<double, 2> early_tail(int table, int wall, Index lane) const {
    const double cells = double(PassageSolver::kCellsASide << (level_ + table)), d = solver_.distance[wall].get(lane);
    const double time =
        1 / (4 / (d * d) + 1 / (3 * mesh_.horizon())) / std::cbrt(3 * kMostLatticeError * cells * cells);
    const double early = time - solver_.head_start.get(lane);
    return early > 0 ? std::array{early, early + time / 2} : std::array{0.0, mesh_.horizon() / 1e6};
  }

  const Trials& trials_;
  const TimeMesh& mesh_;
  const int level_;
  const std::array<bool, 2> absorbs_;
  PassageSolver solver_;
  Machine start_;
  std::array<PassageCurves, 3> curves_;
  std::array<PassageCurves, 2> tables_;
};

}  // namespace

RowMatrix log_likelihoods(const Trials& trials, const RowMatrix& sets, Fineness fineness, std::array<bool, 2> absorbs,
                          Index threads, Monitor& monitor) {
  const Index count = sets.rows(), problems = count * std::ssize(trials.conditions),
              blocks = ceil_div(problems, kLanes);
  const TimeMesh mesh(trials.breakpoints, fineness.scale);
  const int level = fineness.level;
  const Index swept = trials.plan.start.layout.count(Arg::swept);
  const double cost = 50 * double(blocks * mesh.steps(level + 2) * (PassageSolver::kCellsASide << (level + 2)));
  Team team(std::clamp<Index>(Index(cost / kThreadCost / 2), 1, std::min(threads, std::max<Index>(blocks, 1))),
            monitor);
  std::vector<std::optional<TrialSums>> workers(team.size());
  std::vector<Sums> sums(problems);
  team.for_each(blocks, [&](Index block, Index worker) {
    TrialSums& own = workers[worker] ? *workers[worker] : workers[worker].emplace(trials, mesh, level, absorbs);
    Buffer values(swept * kLanes);
    std::array<const Condition*, kLanes> conditions;
    for (Index lane = 0; lane < kLanes; ++lane) {
      const Index problem = std::min(block * kLanes + lane, problems - 1);
      conditions[lane] = &trials.conditions[problem / count];
      for (Index k = 0; k < swept; ++k)
        values[k * kLanes + lane] =
            k < sets.cols() ? sets(problem % count, k) : conditions[lane]->values[k - sets.cols()];
    }
    Pacer pacer(monitor);
    own.solve(conditions, values.data(), pacer);
    for (Index lane = 0; lane < std::min(kLanes, problems - block * kLanes); ++lane)
      sums[block * kLanes + lane] = own.sum(*conditions[lane], lane);
  });

  RowMatrix found(count, 4);
  for (Index set = 0; set < count; ++set) {
    Sums all;
    for (Index problem = set; problem < problems; problem += count) {
      const auto& [value, gap, squared_gap, depth, earliest] = sums[problem];
      all = {all.value + value, all.gap + gap, all.squared_gap + squared_gap, all.depth + depth,
             std::min(all.earliest, earliest)};
    }
    // The root of the squares bounds the shift of an estimate, in standard errors, even where the gaps cancel.
    const double error = kShareOfGap * std::max(std::abs(all.gap), std::sqrt(all.squared_gap));
    found.row(set) << (all.value < kInfinity ? all.value : -kInfinity), error, all.depth, all.earliest;
  }
  return found;
}

}  // namespace driftwell
