#include "paths/breakpoints.hpp"

#include <algorithm>

#include "core/errors.hpp"
#include "core/threads.hpp"

namespace driftwell {
namespace {

constexpr Index kLookWidth = 64, kLooks = 1 << 14, kMostLookedAt = 1 << 22, kMostSweptRows = 1024;
constexpr double kMostLookOperations = 2e7, kCallbackOperations = 1e4;

void sort_unique(std::vector<double>& times) {
  std::ranges::sort(times);
  times.erase(std::unique(times.begin(), times.end()), times.end());
}

/// Whether pulses show at single looks only, which means that others like them fell between the looks.
bool has_lone_spikes(const Matrix& values) {
  const Index count = values.rows();
  for (Index k = 0; k < values.cols(); ++k) {
    const auto column = values.col(k).array();
    const auto in = column.segment(1, count - 2) - column.head(count - 2);
    const auto out = column.segment(1, count - 2) - column.tail(count - 2);
    const double least = (column.maxCoeff() - column.minCoeff()) / 2;
    const Index spikes = (in.min(out) > least || in.max(out) < -least).count();
    if (spikes > 0 && spikes < count / 8) return true;  // with more, it is a fast cycle that steps do see
  }
  return false;
}

}  // namespace

Breakpoints::Reader::Reader(const Function& function)
    : results(function.results()),
      uses_swept(function.uses(Arg::swept)),
      affordable(Index(kMostLookOperations /
                       (1 + double(function.nodes.size()) + kCallbackOperations * function.is_opaque()))),
      machine(Tape(function), kLookWidth) {}

Matrix Breakpoints::Reader::operator()(const Times& times, const Timeline& timeline, const double* swept) {
  const Index count = std::ssize(times), inputs = timeline.inputs.cols();
  Matrix values(count, results);
  machine.set(Arg::swept, swept);
  double* const time = machine.argument(Arg::time);
  for (Index first = 0; first < count; first += kLookWidth) {
    const Index live = std::min(kLookWidth, count - first);
    std::fill(std::copy_n(&times[first], live, time), time + kLookWidth, times[first]);
    for (Index i = 0; i < live && inputs > 0; ++i) {
      const auto after = std::upper_bound(timeline.knots.begin() + 1, timeline.knots.end() - 1, times[first + i]);
      const double* held = timeline.inputs_at(after - timeline.knots.begin() - 1);
      for (Index k = 0; k < inputs; ++k) machine.argument(Arg::inputs, k)[i] = held[k];
    }
    machine.set_live(live);
    machine.run();
    const auto read = Eigen::Map<Matrix>(machine.result(0), kLookWidth, results).topRows(live).array();
    values.middleRows(first, live) = (read.abs() < kInfinity).select(read, 0);
  }
  return values;
}

std::pair<Breakpoints::Times, Matrix> Breakpoints::Reader::look(Index count, std::span<const double> known,
                                                                const Timeline& timeline, const double* swept) {
  Times times;
  Matrix values;
  count = std::clamp(affordable, kLookWidth, count);
  do {
    times.resize(count + 1);
    for (Index k = 0; k < count; ++k) {
      const double jitter = double(std::uint32_t(k * k) * 0x9e3779b9u) * 0x1p-32;
      times[k] = timeline.knots[0] + (double(k) + jitter) * (timeline.span() / double(count));
    }
    times[count] = timeline.knots.back();
    values = (*this)(times, timeline, swept);
  } while ((count *= 4) <= std::min(affordable, kMostLookedAt / results) && has_lone_spikes(values));
  if (known.empty()) return {std::move(times), std::move(values)};
  Times all(times.size() + known.size());
  std::ranges::merge(times, known, all.begin());
  values = (*this)(all, timeline, swept);
  return {std::move(all), std::move(values)};
}

void Breakpoints::load(Params params) {
  switches_.machine.load(params);
  coefficients_.machine.load(params);
}

// Each gap in which something changes is halved down to rounding. What follows that switch may then reveal another.
Breakpoints::Times Breakpoints::switching_times(const Timeline& timeline, const double* swept, Index looks) {
  constexpr int kMostRounds = 4, kMostHalvings = 64;
  const auto read = [&](const Times& times) { return switches_(times, timeline, swept); };
  const double least = std::max(std::abs(timeline.knots[0]), 1e-4 * timeline.span());
  const auto rounding = [least](double time) { return 2 * kEpsilon * std::max(std::abs(time), least); };
  Times found, starts, ends;
  const auto keep_changed = [&](const double* from, const double* to, ConstMatrixRef before, ConstMatrixRef after) {
    Times low, high;
    const Vector changes = (after - before).cwiseAbs().rowwise().sum();
    for (Index k = 0; k < changes.size(); ++k) {
      if (changes[k] > 0 && to[k] - from[k] > 8 * rounding(to[k])) {
        low.push_back(from[k]);
        high.push_back(to[k]);
      }
    }
    starts = low;
    ends = high;
  };
  const auto [times, values] = switches_.look(looks, timeline.knots.subspan(1, timeline.size() - 2), timeline, swept);
  keep_changed(&times[0], &times[1], values.topRows(values.rows() - 1), values.bottomRows(values.rows() - 1));
  for (int round = 0; round < kMostRounds && !starts.empty(); ++round) {
    const Index count = std::ssize(starts);
    const Matrix before = read(starts);
    Times low = starts, high = ends, middle = low;
    for (Index halving = 0; halving < std::min<Index>(kMostHalvings, 16 * switches_.affordable / count); ++halving) {
      bool is_wide = false;
      for (Index k = 0; k < count; ++k) {
        middle[k] = (low[k] + high[k]) / 2;
        is_wide |= high[k] - low[k] > rounding(high[k]);
      }
      if (!is_wide) break;
      const Matrix there = read(middle);
      for (Index k = 0; k < count; ++k) (there.row(k) == before.row(k) ? low : high)[k] = middle[k];
    }
    // The margin keeps the rounded end of a step on its own side of the switch.
    for (Index k = 0; k < count; ++k)
      found.insert(found.end(), {low[k] - rounding(low[k]), high[k] += rounding(high[k])});
    keep_changed(high.data(), ends.data(), read(high), read(ends));
  }
  return found;
}

// Between these times no coefficient moves by much more than its range, nor rises and falls back unseen.
void Breakpoints::add_swings(const Timeline& timeline, const double* swept, Index looks, Times& found) {
  const auto [times, values] = coefficients_.look(looks, found, timeline, swept);
  const Index gaps = values.rows() - 1;
  Eigen::ArrayXd moves = Eigen::ArrayXd::Zero(gaps);
  for (Index k = 0; k < values.cols(); ++k) {
    const auto column = values.col(k).array();
    const double range = column.maxCoeff() - column.minCoeff();
    if (range > 1e-9 * column.abs().maxCoeff())
      moves = moves.max((column.tail(gaps) - column.head(gaps)).abs() / range);
  }
  double swings = 0;
  for (Index k = 0; k < gaps; ++k) {
    // The factor is irrational so that the times do not keep to one phase of a cycle.
    if ((swings += 0.7 * std::numbers::sqrt2 * moves[k]) >= 1) {
      found.push_back(times[k + 1]);
      swings -= 1;
    }
  }
}

Breakpoints::Times Breakpoints::search(const Timeline& timeline, const double* swept, Index looks) {
  Times found = switches_.results > 0 ? switching_times(timeline, swept, looks) : Times();
  const auto tidy = [&] {
    std::erase_if(found, [&](double time) { return time <= timeline.knots[0] || time >= timeline.knots.back(); });
    sort_unique(found);
  };
  tidy();
  if (coefficients_.results > 0) {
    add_swings(timeline, swept, looks, found);
    tidy();
  }
  return found;
}

std::vector<double> Breakpoints::between(double from, double to, const double* inputs) {
  const std::array knots{from, to};
  const Timeline interval{knots, {}, {inputs, 1, switches_.machine.count(Arg::inputs)}, 0, {}};
  return search(interval, nullptr, switches_.results > 0 ? 1024 : kLookWidth);
}

std::vector<double> Breakpoints::along(const Timeline& timeline, const RowMatrix& swept) {
  std::vector<double> found;
  expect(timeline.inputs.cols() == switches_.machine.count(Arg::inputs) &&
             swept.cols() == switches_.machine.count(Arg::swept),
         "a source for each argument");
  if (timeline.span() == 0) return found;
  const bool differ = switches_.uses_swept || coefficients_.uses_swept;
  const Index stride = differ ? ceil_div(swept.rows(), kMostSweptRows) : swept.rows();
  Breakpoints finder = *this;
  for (Reader* reader : {&finder.switches_, &finder.coefficients_})
    reader->affordable /= ceil_div(swept.rows(), stride);
  for (Index row = 0; row < swept.rows(); row += stride) {
    const Times more = finder.search(timeline, swept.data() + row * swept.cols(), kLooks);
    found.insert(found.end(), more.begin(), more.end());
    poll_this_thread();
  }
  return found;
}

}  // namespace driftwell
