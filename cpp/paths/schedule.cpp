#include "paths/schedule.hpp"

#include <set>

#include "tape/kinks.hpp"

namespace driftwell {

Schedule schedule_of(const System& system) {
  Graph graph;
  const Arguments all = Arguments::variables(graph, system.drift.layout);
  const Arguments clock{.time = all.time, .inputs = all.inputs, .swept = all.swept, .params = all.params};
  const Exprs normals = graph.variables(system.noises());
  const Exprs roots = join({system.drift(graph, all), system.noise(graph, all.with({.draws = normals}))});

  constexpr char kTime = 1, kPath = 2;
  std::vector<char> uses(graph.nodes.size());
  uses[all.time[0].id] = kTime;
  for (const Expr variable : join({all.state, all.signals, normals})) uses[variable.id] = kPath;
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
