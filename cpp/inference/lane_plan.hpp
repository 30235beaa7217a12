/// The compiled rows of a small Gaussian filter, whose lanes are sets of parameters, series or directions.
///
/// The free parameters are the system's `swept` group. The gradient is found in forward mode, one direction a lane, so
/// a plan's size does not grow with their number.
#pragma once

#include "core/lazy.hpp"
#include "model/system.hpp"
#include "tape/tape.hpp"

namespace driftwell {

class LanePlan {
 public:
  /// `start` takes the system's arguments, and gives the prior's mean and then the columns of a factor of its
  /// covariance. With none, the model is linear and starts from its stationary law.
  LanePlan(const System& system, const std::optional<Function>& start, bool linearised);

  /// With tangents, the state, the swept values, the signals and the results are each followed by their derivatives.
  struct Tapes {
    /// Gives the first state: a packed belief, and then `kTotals` more values.
    Tape start;
    /// Takes that state to the next knot, unless there is a `flow`, fires the events that are due and takes the row.
    /// Its signals are the coefficients of a Discretisation, and its data are laid out by `Data`.
    Tape row;
    /// Whether that needs nothing of a knot but the row.
    bool is_plain;
    /// One step of a model that has no exact one; or else those of a Discretisation, and the inputs that they use.
    std::optional<Tape> flow = {}, series = {}, doubling = {};
    std::vector<Index> inputs_of_step = {};
  };
  /// Twice the negative log-likelihood is the first, plus the log of the second.
  static constexpr Index kTotals = 2;

  struct Data {
    Index outputs, inputs, events;
    /// After the row: the inputs from the knot on, and whether each event is due. Then these.
    enum Last { time, since_row, has_row, is_first, kCount };
    Index at(Last entry) const { return outputs + inputs + events + entry; }
  };

  const Tapes& tapes(bool with_tangents) const { return with_tangents ? *tangents_ : *values_; }

  const System system;
  const bool is_stationary, is_certain;
  const Data data;
  /// The order of the flow's error, or 0 if there is no flow.
  const int order;

 private:
  Tapes built(bool with_tangents) const;

  const std::optional<Function> start_;
  const bool linearised_;
  const Lazy<Tapes> values_{[this] { return built(false); }}, tangents_{[this] { return built(true); }};
};

}  // namespace driftwell
