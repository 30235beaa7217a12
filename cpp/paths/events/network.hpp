/// Gillespie's direct method (1977), for reactions whose rates change only when something fires.
///
/// A small network computes all its rates for a block of lanes at each event. A large one takes a path at a time,
/// computes only the terms that the event has changed, and picks from a tree of sums (Gibson and Bruck, 2000).
#pragma once

#include "paths/ensemble.hpp"
#include "paths/events/event_plan.hpp"

namespace driftwell {

/// Short lists that lie end to end, so that a large network stays in the caches.
template <class T>
struct Lists {
  std::vector<T> entries;
  std::vector<std::uint32_t> ends{0};

  void end_list() { ends.push_back(std::uint32_t(entries.size())); }
  std::span<const T> operator[](Index k) const { return {entries.data() + ends[k], entries.data() + ends[k + 1]}; }
};

struct NetworkPlan {
  /// Whether the model moves by its reactions and at knots alone.
  static bool suits(const System& model, const std::optional<Function>& stop);
  NetworkPlan(const System& model, const std::optional<Function>& stop);

  Layout layout;
  std::shared_ptr<const EventPlan> events;
  Reactions reactions;
  /// A reaction that would cross a bound ends on it.
  std::vector<double> lower, upper;
  bool is_bounded;
  Index first_event;
  bool stops, is_large;
  /// The rates, and then the stop.
  Function function;
  /// Of a small network.
  std::optional<Tape> tape;
  struct Change {
    Index state, reaction;
    double change;
  };
  std::vector<Change> by_state;
  /// Of a large network: each reaction's changes; and for each state, the nodes of `function` that depend on it, in
  /// order, and the reactions whose rates do, with their nodes.
  Lists<std::pair<Index, double>> changes;
  Lists<std::pair<NodeId, Node>> nodes_after;
  Lists<std::pair<NodeId, NodeId>> rates_after;
};

Scheme network_scheme(const NetworkPlan& plan, const Ensemble& ensemble);

}  // namespace driftwell
