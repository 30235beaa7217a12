#include "filters/stops.hpp"

namespace driftwell {
namespace {

constexpr Index kLookWidth = 64, kLooksForSwitches = 1024;

Tape joint_tape(const Schedule& schedule) {
  Graph graph;
  const Exprs clock = graph.variables(schedule.switches.arguments);
  return Tape({clock, join({schedule.switches(clock), schedule.coefficients(clock)})}, std::ssize(clock) - 1);
}

}  // namespace

Stops::Stops(const Schedule& schedule) : Stops(joint_tape(schedule), schedule.switches.results()) {}

Stops::Stops(const Tape& tape, Index switches)
    : machine_(tape, kLookWidth), known_(tape.arguments - 1), switches_(switches), values_(0, tape.results) {}

// The looks are irregular, so that no period can hide between them.
void Stops::look(double from, double to, Index looks) {
  times_.resize(looks), values_.resize(looks, values_.cols());
  for (Index k = 0; k < looks; ++k) {
    const double jitter = double(std::uint32_t(k * k * 0x9e3779b9)) * 0x1p-32;
    times_[k] = from + (to - from) * (double(k) + jitter) / double(looks);
  }
  times_[looks - 1] = to;
  for (Index first = 0; first < looks; first += kLookWidth) {
    std::copy_n(&times_[first], kLookWidth, machine_.argument(0));
    machine_.run();
    values_.middleRows(first, kLookWidth) = Eigen::Map<Matrix>(machine_.result(0), kLookWidth, values_.cols());
  }
}

void Stops::pin_switch(double low, double high) {
  const double rounding = 4 * kEpsilon * (std::abs(high) + high - low);
  const Eigen::Map<Matrix> values(machine_.result(0), kLookWidth, switches_);
  double* const times = machine_.argument(0);
  while (high - low > rounding) {
    for (Index k = 0; k < kLookWidth; ++k) times[k] = std::lerp(low, high, double(k) / (kLookWidth - 1));
    machine_.run();
    Index k = 1;
    while (k + 1 < kLookWidth && values.row(k) == values.row(0)) ++k;
    low = times[k - 1], high = times[k];
  }
  // The margin keeps the rounded end of a step on its own side.
  stops_.insert(stops_.end(), {low - rounding, high + rounding});
}

const std::vector<double>& Stops::between(double from, double to, const double* u) {
  machine_.set(1, u, known_);
  machine_.prepare();
  look(from, to, switches_ ? kLooksForSwitches : kLookWidth);
  // How far the coefficients move from look to look, in their own ranges. One swing shows at a step's ends anyway.
  const Index gaps = times_.size() - 1;
  Eigen::ArrayXd moves = Eigen::ArrayXd::Zero(gaps), switched = moves;
  for (Index k = 0; k < values_.cols(); ++k) {
    const auto column = values_.col(k).array();
    const double range = column.maxCoeff() - column.minCoeff();
    if (!(range > 1e-9 * column.abs().maxCoeff() && range < kInfinity)) continue;
    Eigen::ArrayXd& record = k < switches_ ? switched : moves;
    record = record.max((column.tail(gaps) - column.head(gaps)).abs() / range);
  }
  stops_.clear();
  const bool cycles = (switched > 0).select(0, moves).sum() > 1.9;
  double moved = 0;
  for (Index k = 0; k < gaps; ++k) {
    if (switched[k] > 0) {
      pin_switch(times_[k], times_[k + 1]);
    } else if (cycles && (moved += moves[k]) >= 0.7) {
      stops_.push_back(times_[k + 1]), moved = 0;
    }
  }
  std::erase_if(stops_, [&](double stop) { return stop <= from || stop >= to; });
  std::ranges::sort(stops_);
  stops_.erase(std::unique(stops_.begin(), stops_.end()), stops_.end());
  stops_.push_back(to);
  return stops_;
}

}  // namespace driftwell
