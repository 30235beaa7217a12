#include "action/agent.hpp"

#include <utility>

#include "core/linalg.hpp"

namespace driftwell {

Agent::Agent(const AgentEquations& equations, Index width)
    : field_(Tape(equations.field), width),
      finish_(Tape(equations.finish), width),
      places_(equations.places),
      jacobian_(Matrix::Zero(count(Arg::draws), count(Arg::draws))),
      flow_(count(Arg::draws)),
      change_(count(Arg::draws)) {}

void Agent::load(Params params) {
  field_.load(params);
  finish_.load(params);
}

const Matrix& Agent::integral(Index lane, double interval, Pacer& pacer) {
  bool is_known = std::exchange(interval_, kNaN) == interval;
  const double* entry = field_.result(flow_.size()) + lane;
  for (const auto& [row, column] : places_) {
    is_known &= std::exchange(jacobian_(row, column), *entry) == *entry;
    entry += width();
  }
  if (!is_known) {
    transition_.solve(jacobian_, Matrix(), interval, Transition::with_integral);
    pacer.tick(double(3 * flow_.size() * jacobian_.size()));
  }
  interval_ = interval;
  return transition_.integral;
}

bool Agent::update(MatrixRef memories, ConstMatrixRef data, double time, double interval, const double* inputs,
                   Pacer& pacer) {
  using Rows = Eigen::Map<Matrix>;
  const Index agents = memories.rows(), size = flow_.size();
  // Even intervals differ in their last bits, which must not cost an exponential.
  int exponent = 0;
  const double digits = std::round(std::ldexp(std::frexp(interval, &exponent), 32));
  interval = std::ldexp(digits, exponent - 32);
  for (Machine* machine : {&field_, &finish_}) {
    Rows(machine->argument(Arg::state), width(), memories.cols()).topRows(agents) = memories;
    Rows(machine->argument(Arg::data), width(), data.cols()).topRows(agents) = data;
    machine->set(Arg::time, time);
    machine->set(Arg::step, interval);
    machine->set(Arg::inputs, inputs);
    machine->set_live(agents);
  }
  field_.run();
  for (Index lane = 0; lane < agents; ++lane) {
    flow_ = Rows(field_.result(0), width(), size).row(lane);
    multiply(integral(lane, interval, pacer), flow_, change_);
    Rows(finish_.argument(Arg::draws), width(), size).row(lane) = change_;
  }
  finish_.run();
  pacer.tick(double(agents * size * size));
  const auto next = Rows(finish_.result(0), width(), memories.cols()).topRows(agents).eval();
  if (!std::isfinite(next.sum())) return false;
  memories = next;
  return true;
}

}  // namespace driftwell
