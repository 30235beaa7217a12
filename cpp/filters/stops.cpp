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
  for (Index first = 0; first < looks; first += kLookWidth) {
    std::copy_n(&times_[first], kLookWidth, machine_.argument(0));
    machine_.run();
    values_.middleRows(first, kLookWidth) = Eigen::Map<Matrix>(machine_.result(0), kLookWidth, values_.cols());
  }
}

const std::vector<double>& Stops::between(double from, double to, const double* u) {
  machine_.set(1, u, known_);
  machine_.prepare();
  look(from, to, switches_ ? kLooksForSwitches : kLookWidth);
  // How far the terms have moved at each look: a whole unit for a switch, and for a coefficient its own range.
  const Index gaps = times_.size() - 1;
  Eigen::ArrayXd moves = Eigen::ArrayXd::Zero(gaps);
  for (Index k = 0; k < values_.cols(); ++k) {
    const auto column = values_.col(k).array();
    const double range = column.maxCoeff() - column.minCoeff();
    if (!(range > 1e-9 * column.abs().maxCoeff() && range < kInfinity)) continue;
    moves = moves.max(((column.tail(gaps) - column.head(gaps)).abs() / (k < switches_ ? 1e-300 : range)).min(1.0));
  }
  stops_.clear();
  const double total = moves.sum();
  double moved = 0;
  for (Index k = 0; k < gaps && total > 1.9; ++k) {
    if ((moved += moves[k]) >= 0.7 && times_[k + 1] > times_[k] && times_[k + 1] < to) stops_.push_back(times_[k + 1]), moved = 0;
  }
  stops_.push_back(to);
  return stops_;
}

}  // namespace driftwell
