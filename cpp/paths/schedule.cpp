#include "paths/schedule.hpp"

#include <set>

#include "tape/kinks.hpp"

namespace driftwell {

Schedule schedule_of(const System& system, Index count) {
  Graph graph;
  const Exprs x = graph.variables(system.dim()), clock = graph.variables(1 + system.held() - count);
  const Exprs signals = graph.variables(count), normals = graph.variables(system.noises());
  const Exprs roots = join({system.drift(join({x, clock, signals})), system.noise(join({x, clock, signals, normals}))});

  constexpr char kTime = 1, kPath = 2;
  std::vector<char> uses(graph.nodes.size());
  uses[clock[0].id] = kTime;
  for (const Expr variable : join({x, signals, normals})) uses[variable.id] = kPath;
  std::set<NodeId> largest;
  const auto keep_if_scheduled = [&](NodeId id) {
    if (uses[id] == kTime) largest.insert(id);
  };
  Exprs switches, coefficients;
  for (const NodeId id : graph.needed_by(roots)) {
    graph.for_operands(id, [&](NodeId operand) { uses[id] |= uses[operand]; });
    if (uses[id] & kPath) graph.for_operands(id, keep_if_scheduled);
    if (uses[id] != kTime) continue;
    if (const auto piece = piece_of(graph.at(id))) switches.push_back(*piece);
  }
  for (const Expr root : roots) keep_if_scheduled(root.id);
  for (const NodeId id : largest) coefficients.push_back(graph.at(id));
  return {{clock, switches}, {clock, coefficients}};
}

}  // namespace driftwell
