/// Reduces all events to thresholds and resets on a longer state.
///
/// Point processes share one hidden state, which starts at minus an exponential draw and rises by their total rate. Its
/// zero is a jump, and a uniform picks whose. Each threshold has a hidden *side*: 1 while its level is below zero, so
/// that it is armed, and -1 while it is above. A `stop` is a threshold that ends the path.
#pragma once

#include "model/system.hpp"
#include "tape/tape.hpp"

namespace driftwell {

class EventPlan {
 public:
  /// Null if the model has no events. Adaptive steps need `is_adaptive`, and then find all thresholds as one stop.
  /// Reactions are left out unless `has_reactions`, and `stop` unless it is given.
  static std::shared_ptr<const EventPlan> of(const System& model, const std::optional<Function>& stop, bool is_adaptive,
                                             bool has_reactions = true);

  struct Level {
    enum Kind { when, jump, negative_rate, stop } kind;
    Function value;
    /// Of a threshold's reset, among the `actions`.
    Index action;
  };

  /// The model's dynamics, with the hidden states after its own.
  System flow;
  Index hidden = 0, events = 0;
  std::vector<Level> levels;
  /// The first levels are hidden states, those right after the model's. The others are its own, and have sides.
  Index hidden_levels = 0;
  Index side(Index level) const { return flow.dim() - hidden + level; }
  /// Reaches zero from below when any level changes its side; and the same for the model's own thresholds, if any.
  std::optional<Function> any_level, any_threshold;

  /// One for each event, though not a usable one for a rate, and then these.
  enum Action { jump, begin, look };
  Index action(Action own) const { return events + own; }
  /// An action takes uniforms as its draws. Its step is how far ahead the levels are read, so that one which lies on
  /// zero gets the side that it is heading for. Its results are the next state, the number of the event that fired or
  /// -1, and for each level whether it has now been reached.
  std::vector<Tape> actions;

 private:
  void add_hidden_states(const System& model, const std::optional<Function>& stop, bool is_adaptive,
                         bool has_reactions);
  void add_actions(const System& model, bool is_adaptive, bool has_reactions);
};

}  // namespace driftwell
