/// The update of an agent that acts to lower its free energy.
#pragma once

#include "core/threads.hpp"
#include "core/transition.hpp"
#include "tape/machine.hpp"

namespace driftwell {

/// Both functions take an agent's memory as their state, what it senses as their data, and the interval as their step.
struct AgentEquations {
  /// The flow of the beliefs and actions, then the entries of its Jacobian that lie at `places`.
  Function field;
  std::vector<std::pair<Index, Index>> places;
  /// The next memory, from their change over the interval as its draws.
  Function finish;
};

/// Takes one Ozaki step for each of up to `width` agents at a time.
class Agent {
 public:
  Agent(const AgentEquations& equations, Index width);

  Index width() const { return field_.width(); }
  Index count(Arg group) const { return finish_.count(group); }
  void load(Params params);

  /// One agent a row. Unless every new memory is finite, it leaves them as they were and returns false.
  bool update(MatrixRef memories, ConstMatrixRef data, double time, double interval, const double* inputs,
              Pacer& pacer);

 private:
  /// The integral of exp(J t) over the interval, with one lane's J.
  const Matrix& integral(Index lane, double interval, Pacer& pacer);

  Machine field_, finish_;
  std::vector<std::pair<Index, Index>> places_;
  /// A linear model keeps its Jacobian, so the last exponential usually serves again.
  Matrix jacobian_;
  double interval_ = kNaN;
  Transition transition_;
  Vector flow_, change_;
};

}  // namespace driftwell
