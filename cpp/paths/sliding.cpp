#include "paths/sliding.hpp"

#include <algorithm>

#include "tape/kinks.hpp"

namespace driftwell {
namespace {

/// Each jump copies the drift twice, so beyond this many operations in all the rest are left as they are.
constexpr Index kMostWork = 20'000'000;

/// A sign or a comparison, whose value is `above` where the first of its two operands is the larger.
struct Jump {
  NodeId node;
  double above, below;
};
/// By the nodes that are compared, where -1 stands for zero.
using Surfaces = std::map<std::pair<NodeId, NodeId>, std::vector<Jump>>;

Surfaces surfaces_of(const Function& drift) {
  const auto operand = [&](NodeId id) { return drift.nodes[id] == Node{Op::constant, {}} ? -1 : id; };
  Surfaces surfaces;
  for (NodeId id = 0; id < std::ssize(drift.nodes); ++id) {
    const auto [op, in] = drift.nodes[id];
    const auto [seam, jumps] = kink_of(op);
    if (jumps && seam == Seam::zero) surfaces[{in[0], -1}].push_back({id, 1, -1});
    if (!jumps || seam != Seam::tie) continue;
    const NodeId a = operand(in[0]), b = operand(in[1]);
    surfaces[{std::max(a, b), std::min(a, b)}].push_back({id, double(a < b), double(a > b)});
  }
  return surfaces;
}

struct Sliding {
  Exprs slopes;
  /// The jumps that a path may slide on, and for each whether it does.
  std::vector<NodeId> jumps = {};
  Exprs are_slid = {};
};

Sliding sliding(Terms& terms, const Exprs& state, const Exprs& sizes, double tolerance, double span) {
  const Function& drift = terms.system.drift;
  const Exprs plain = terms.call(drift, state, terms.t), moving = join({terms.x, {terms.t}});
  const Expr zero = terms.graph.zero(), one = terms.graph.constant(1);
  Sliding made{plain};
  Index work = 0;
  for (const auto& [compared, jumps] : surfaces_of(drift)) {
    if ((work += std::ssize(drift.nodes)) > kMostWork) break;
    const Exprs operands = terms.call(drift.part({compared.first, std::max(compared.second, 0)}), state, terms.t);
    const Expr level = compared.second < 0 ? operands[0] : operands[0] - operands[1];
    const Gradient normal = sparse_jacobian({level}, moving)[0];
    if (normal.empty() || normal[0].column == terms.system.dim()) continue;

    std::vector<NodeId> freed;
    Exprs values[2];
    for (const auto& [node, above, below] : jumps) {
      freed.push_back(node);
      values[0].push_back(terms.graph.constant(above));
      values[1].push_back(terms.graph.constant(below));
    }
    const Function one_sided = drift.part(drift.outputs, Arg::data, freed);
    const Exprs above = terms.call(one_sided, state, terms.t, {.data = values[0]});
    const Exprs below = terms.call(one_sided, state, terms.t, {.data = values[1]});
    Expr falling = zero, rising = zero, size = zero;
    for (const auto& [i, slope] : normal) {
      const bool is_time = i == terms.system.dim();
      falling -= is_time ? slope : slope * above[i];
      rising += is_time ? slope : slope * below[i];
      if (!is_time) size += abs(slope) * sizes[i];
    }
    const Expr gap = falling + rising, band = 10 * tolerance * size + 1e-14 * span * gap;
    const Expr slides = (zero < gap) * apply(Op::less_equal, abs(level), band),
               share = min(max(rising / gap, zero), one);
    for (std::size_t i = 0; i < plain.size(); ++i) {
      if (above[i].id != below[i].id)
        made.slopes[i] += where(slides, below[i] + share * (above[i] - below[i]) - plain[i], zero);
    }
    made.jumps.insert(made.jumps.end(), freed.begin(), freed.end());
    made.are_slid.resize(made.jumps.size(), slides * apply(Op::less_equal, zero, min(rising, falling)));
  }
  return made;
}

}  // namespace

bool has_jumps(const Function& drift) { return !surfaces_of(drift).empty(); }

Exprs sliding_drift(Terms& terms, const Exprs& state, const Exprs& sizes, double tolerance, double span) {
  return sliding(terms, state, sizes, tolerance, span).slopes;
}

SlidJumps slid_jumps(const System& system, double tolerance, double span) {
  Terms terms(system);
  const Exprs sizes = terms.graph.variables(system.dim());
  const Sliding found = sliding(terms, terms.x, sizes, tolerance, span);
  return {system.drift.part(found.jumps), terms.function(found.are_slid, {.data = sizes})};
}

}  // namespace driftwell
