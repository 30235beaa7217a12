/// A function's arguments come in named groups, always in this order. Most functions leave some of them empty.
///
///   state    x
///   time     t
///   step     h, or another number that the solver holds for a while
///   inputs   the known inputs, which are constant between knots
///   swept    parameters that differ between lanes
///   params   what the model makes of its parameters alone, which is the same throughout a run
///   signals  coloured noise, unknown causes and smoothed records
///   draws    independent normal noises
///   data     a row of observations, a partner's trait, or whatever else one function needs
#pragma once

#include <span>
#include <string_view>

#include "tape/graph.hpp"

#define DRIFTWELL_GROUPS(X) X(state) X(time) X(step) X(inputs) X(swept) X(params) X(signals) X(draws) X(data)

namespace driftwell {

#define DRIFTWELL_NAME(name) name,
enum class Arg { DRIFTWELL_GROUPS(DRIFTWELL_NAME) };
#undef DRIFTWELL_NAME

#define DRIFTWELL_NAME(name) #name,
inline constexpr std::array kGroupNames = std::to_array<std::string_view>({DRIFTWELL_GROUPS(DRIFTWELL_NAME)});
#undef DRIFTWELL_NAME
inline constexpr int kGroups = kGroupNames.size();

using Params = std::span<const double>;

/// Where each group lies among a function's arguments.
struct Layout {
  std::array<Index, kGroups + 1> starts{};

  Index first(Arg group) const { return starts[int(group)]; }
  Index count(Arg group) const { return starts[int(group) + 1] - starts[int(group)]; }
  Index size() const { return starts.back(); }
  bool holds(Arg group, Index argument) const { return argument >= first(group) && argument < starts[int(group) + 1]; }

  Layout with(Arg group, Index entries) const {
    Layout changed = *this;
    for (int k = int(group) + 1; k <= kGroups; ++k) changed.starts[k] += entries - count(group);
    return changed;
  }
  bool operator==(const Layout&) const = default;
};

/// An expression for each argument: `{.state = x, .time = {t}}`.
struct Arguments {
#define DRIFTWELL_MEMBER(name) Exprs name{};
  DRIFTWELL_GROUPS(DRIFTWELL_MEMBER)
#undef DRIFTWELL_MEMBER

#define DRIFTWELL_POINTER(name) &Arguments::name,
  static constexpr Exprs Arguments::* kMembers[] = {DRIFTWELL_GROUPS(DRIFTWELL_POINTER)};
#undef DRIFTWELL_POINTER

  /// New variables of a graph.
  static Arguments variables(Graph& graph, const Layout& layout) {
    Arguments made;
    for (int k = 0; k < kGroups; ++k) made.*kMembers[k] = graph.variables(layout.count(Arg(k)), Arg(k) == Arg::params);
    return made;
  }

  /// A copy in which the groups that `changes` gives are replaced.
  Arguments with(const Arguments& changes) const {
    Arguments merged;
    for (const auto group : kMembers) merged.*group = ((changes.*group).empty() ? *this : changes).*group;
    return merged;
  }

  Layout layout() const {
    Layout found;
    for (int k = 0; k < kGroups; ++k) found.starts[k + 1] = found.starts[k] + std::ssize(this->*kMembers[k]);
    return found;
  }

  std::vector<NodeId> ids() const {
    std::vector<NodeId> all;
    for (const auto group : kMembers) {
      for (const Expr value : this->*group) all.push_back(value.id);
    }
    return all;
  }
};

}  // namespace driftwell
