#include "tape/hoist.hpp"

namespace driftwell {

Hoisted hoist(const Function& function, const std::vector<bool>& fixed) {
  enum Kind : char { constant, coefficient, varying };
  const auto count = NodeId(function.nodes.size());
  std::vector<Kind> kinds(count, constant);
  std::vector<bool> needed(count), decides(count);
  for (NodeId id = 0; id < count; ++id) {
    const auto [op, in] = function.nodes[id];
    if (op == Op::variable) kinds[id] = fixed[in[0]] ? coefficient : varying;
    function.for_operands(id, [&](NodeId operand) { kinds[id] = std::max(kinds[id], kinds[operand]); });
    if (kinds[id] != varying) continue;
    function.for_operands(id, [&](NodeId operand) { needed[operand] = true; });
    if (op == Op::power) decides[in[1]] = true;
    if (op == Op::where) decides[in[0]] = true;
  }
  for (const NodeId id : function.outputs) needed[id] = true;

  Hoisted parts;
  std::vector<NodeId> coefficients;
  for (NodeId id = 0; id < count; ++id) {
    if (!needed[id] || kinds[id] != coefficient) continue;
    coefficients.push_back(id);
    parts.decides.push_back(decides[id]);
  }
  parts.head = function.part(coefficients);
  parts.tail = function.part(function.outputs, Arg::params, coefficients);
  return parts;
}

}  // namespace driftwell
