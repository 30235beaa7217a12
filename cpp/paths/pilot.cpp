#include "paths/pilot.hpp"

#include <algorithm>
#include <numeric>
#include <set>

namespace driftwell {
namespace {

constexpr Index kMostStarts = 8192, kRanksOfSweep = 9, kMostRankedColumns = 8, kMostScreened = 4096, kHardest = 3;
/// Shares of the span. The saved times alone may all find a cycle at one phase, or a spread that has died away.
constexpr double kExtraChecks[] = {0.1459, 0.382, 0.7082};
constexpr std::uint64_t kPilotSeed = 0x9e3779b97f4a7c15;

/// Up to `most` of `count` places, evenly from the first to the last.
std::vector<Index> spaced(Index count, Index most) {
  std::vector<Index> places(std::min(count, most));
  for (Index k = 1; k < std::ssize(places); ++k) places[k] = k * (count - 1) / (std::ssize(places) - 1);
  return places;
}

RowMatrix rows_at(const RowMatrix& matrix, const std::vector<Index>& rows) {
  RowMatrix chosen(rows.size(), matrix.cols());
  for (Index k = 0; k < chosen.rows(); ++k) chosen.row(k) = matrix.row(rows[k]);
  return chosen;
}

std::vector<Index> ranked(const Vector& values) {
  std::vector<Index> order(values.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](Index k) { return values[k]; });
  return order;
}

/// The most outlying start, which may need the shortest steps, then others in no order.
Start mixed(const Start& start) {
  const Index count = start.points.rows();
  if (count == 1) return start;
  const Eigen::ArrayXXd offsets = (start.points.rowwise() - start.points.colwise().mean()).array().abs();
  std::vector<Index> rows(std::min(count, kMostStarts));
  const Eigen::ArrayXd outlying = (offsets.rowwise() / (offsets.colwise().mean() + 1e-300)).rowwise().maxCoeff();
  outlying.maxCoeff(&rows[0]);
  Index stride = Index(double(count) / std::numbers::phi);
  while (std::gcd(stride, count) != 1) ++stride;
  for (std::size_t k = 1; k < rows.size(); ++k) rows[k] = (rows[k - 1] + stride) % count;
  return {rows_at(start.points, rows), start.root, std::ssize(rows) * kMostStarts};
}

RowMatrix spanning(const RowMatrix& swept) {
  std::set<Index> rows{0};
  for (Index k = 0; k < std::min(swept.cols(), kMostRankedColumns); ++k) {
    const std::vector<Index> order = ranked(swept.col(k));
    for (const Index place : spaced(swept.rows(), kRanksOfSweep)) rows.insert(order[place]);
  }
  return rows_at(swept, {rows.begin(), rows.end()});
}

/// Early times are among the checks, since the spread is then small.
Timeline with_checks(const Timeline& given, Index most_checks) {
  std::vector<bool> is_checked(given.saved);
  for (const Index row : spaced(given.saved, most_checks)) is_checked[row] = true;
  for (Index row = 1; row < given.saved; row *= 3) is_checked[row] = true;
  struct Arrays {
    std::vector<double> knots, inputs;
    std::vector<std::int64_t> rows;
  };
  const auto arrays = std::make_shared<Arrays>();
  std::vector<std::pair<Index, Index>> due;
  Index saved = 0;
  const auto add = [&](double time, Index knot, bool is_saved) {
    arrays->knots.push_back(time);
    arrays->rows.push_back(is_saved ? saved++ : -1);
    arrays->inputs.insert(arrays->inputs.end(), given.inputs_at(knot), given.inputs_at(knot + 1));
  };
  for (Index knot = 0; knot < given.size(); ++knot) {
    for (const auto& event : given.due_at(knot)) due.emplace_back(std::ssize(arrays->knots), event.second);
    add(given.knots[knot], knot, knot == 0 || (given.rows[knot] >= 0 && is_checked[given.rows[knot]]));
    for (const double share : kExtraChecks) {
      const double time = given.knots[0] + share * given.span();
      if (knot + 1 < given.size() && given.knots[knot] < time && time < given.knots[knot + 1]) add(time, knot, true);
    }
  }
  return {arrays->knots, arrays->rows, {arrays->inputs.data(), std::ssize(arrays->knots), given.inputs.cols()},
          saved,         arrays,       due};
}

}  // namespace

Pilot::Pilot(const System& system, const Ensemble& whole, Index most_checks, Index threads, Monitor& monitor)
    : ensemble{with_checks(whole.timeline, most_checks),
               mixed(whole.start),
               kPilotSeed,
               0,
               1,
               spanning(whole.swept),
               whole.params,
               whole.signals,
               {},
               0},
      system_(system),
      whole_(whole),
      threads_(threads),
      monitor_(monitor) {}

Pilot::Run Pilot::run(Index paths, const MakeScheme& make) {
  ensemble.paths = paths;
  const Scheme scheme = make(ensemble);
  const Index total = paths * ensemble.swept.rows(), length = ensemble.timeline.saved * scheme.saved();
  Run made{{}, {}, std::vector<double>(total * length), scheme.cost * double(total)};
  std::vector<double> ends(total);
  const auto failed = std::make_unique<bool[]>(total);
  made.tally = run_paths(system_, scheme, ensemble, {made.states.data(), nullptr, nullptr, ends.data(), failed.get()},
                         threads_, monitor_);
  for (Index path = 0; path < total; ++path) {
    if (path % paths == 0) made.samples.push_back({{}, ensemble.timeline.saved, scheme.saved()});
    const double lived = std::min(ends[path] - ensemble.timeline.knots[0], ensemble.timeline.span());
    made.lived += lived / double(total);
    made.longest_lived = std::max(made.longest_lived, lived);
    if (!failed[path]) made.samples.back().paths.push_back(&made.states[path * length]);
  }
  return made;
}

bool Pilot::take_hardest_values(const MakeScheme& make) {
  if (ensemble.swept.rows() == whole_.swept.rows()) return false;
  ensemble.swept = rows_at(whole_.swept, spaced(whole_.swept.rows(), kMostScreened));
  const Run screening = run(1, make);
  const Index dim = system_.dim();
  Vector gaps(ensemble.swept.rows());
  for (Index row = 0; row < gaps.size(); ++row) {
    const Sample& sample = screening.samples[row];
    gaps[row] = sample.paths.empty() ? kInfinity : 0;
    for (Index state = 0; state < dim && !sample.paths.empty(); ++state) {
      double low = kInfinity, high = -kInfinity, gap = 0;
      for (Index time = 0; time < sample.times; ++time) {
        low = std::min(low, sample.at(0, time, state));
        high = std::max(high, sample.at(0, time, state));
        gap = std::max(gap, std::abs(sample.at(0, time, 2 * dim + state) - sample.at(0, time, state)));
      }
      gaps[row] = std::max(gaps[row], gap / (high - low + 1e-300));
    }
  }
  const std::vector<Index> order = ranked(gaps);
  ensemble.swept = rows_at(ensemble.swept, {order.end() - std::min(kHardest, gaps.size()), order.end()});
  return true;
}

}  // namespace driftwell
