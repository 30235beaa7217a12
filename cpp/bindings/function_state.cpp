#include "bindings/function_state.hpp"

#include "bindings/callback.hpp"
#include "bindings/expressions.hpp"
#include "tape/product.hpp"
#include "tape/sampler.hpp"
#include "tape/table.hpp"

namespace driftwell {
namespace {

constexpr Index kNodeWords = sizeof(Node) / sizeof(NodeId);

py::object routine_state(const Routine& routine) {
  if (const auto* product = dynamic_cast<const Product*>(&routine)) return to_array(product->matrix());
  if (const auto* callback = dynamic_cast<const Callback*>(&routine)) return callback->function();
  if (const auto* table = dynamic_cast<const Table*>(&routine))
    return py::make_tuple(to_array(table->knots), to_array(table->values));
  if (const auto* sampler = dynamic_cast<const Sampler*>(&routine)) return py::int_(int(sampler->law));
  return py::none();
}

std::shared_ptr<const Routine> routine_from_state(const py::object& state, Index arguments, Index results) {
  expect(arguments > 0 && results > 0, "a routine with arguments and results");
  if (state.is_none()) {
    expect(arguments % (results + 1) == 0, "a matrix and a vector");
    return std::make_shared<PendingProduct>(results, arguments / (results + 1));
  }
  if (py::isinstance<py::int_>(state)) {
    const int law = state.cast<int>();
    expect(law >= 0 && law < Sampler::kLaws && arguments == Sampler::of(Sampler::Law(law))->arguments() && results == 1,
           "one draw");
    return Sampler::of(Sampler::Law(law));
  }
  if (py::isinstance<py::tuple>(state)) {
    expect(arguments == 1 && results == Table::kResults, "one look-up");
    const auto [knots, values] = state.cast<std::pair<Array, Array>>();
    return std::make_shared<Table>(to_vector(knots), to_vector(values));
  }
  if (!py::isinstance<py::array>(state)) return std::make_shared<Callback>(state, arguments, results);
  expect(has_shape(state, {results, arguments}), "a matrix that fits its vector");
  return std::make_shared<Product>(to_matrix(state));
}

/// Whether every node refers only to earlier nodes of the right kind.
bool is_well_formed(const Function& function) {
  const auto within = [](Index index, Index count) { return index >= 0 && index < count; };
  const auto is_value = [&](NodeId id, Index end) { return within(id, end) && function.nodes[id].op != Op::call; };
  Index calls = 0;
  for (NodeId id = 0; id < std::ssize(function.nodes); ++id) {
    const auto [op, in] = function.nodes[id];
    if (!within(Index(op), Index(Op::result) + 1)) return false;
    if (op == Op::variable && !within(in[0], function.layout.size())) return false;
    if (op == Op::call && (in[0] != calls++ || !within(in[0], std::ssize(function.calls)))) return false;
    bool valid = true;
    if (op == Op::result) {
      valid = within(in[0], id) && !is_value(in[0], id) &&
              within(in[1], function.calls[function.nodes[in[0]].in[0]].routine->results());
    } else {
      function.for_operands(id, [&](NodeId operand) { valid &= is_value(operand, id); });
    }
    if (!valid) return false;
  }
  return function.layout.starts[0] == 0 && std::ranges::is_sorted(function.layout.starts) &&
         within(function.layout.size(), kMostNodes) &&
         std::ranges::all_of(function.outputs, [&](NodeId id) { return is_value(id, std::ssize(function.nodes)); });
}

}  // namespace

py::tuple function_state(const Function& function) {
  py::list calls;
  for (const auto& [routine, arguments] : function.calls) {
    calls.append(py::make_tuple(routine_state(*routine), routine->results(), to_array(arguments)));
  }
  const Ids nodes({std::ssize(function.nodes), kNodeWords}, reinterpret_cast<const NodeId*>(function.nodes.data()));
  return py::make_tuple(nodes, calls, function.layout.starts, to_array(function.outputs));
}

Function function_from_state(const py::tuple& state) {
  using CallState = std::tuple<py::object, Index, Ids>;
  const auto [nodes, calls, starts, outputs] =
      state.cast<std::tuple<Ids, std::vector<CallState>, decltype(Layout::starts), Ids>>();
  Function function;
  for (const NodeId* word = nodes.data(); word + kNodeWords <= nodes.data() + nodes.size(); word += kNodeWords) {
    function.nodes.push_back({Op(word[0]), {word[1], word[2], word[3]}});
  }
  for (const auto& [routine, results, operands] : calls) {
    function.calls.push_back({routine_from_state(routine, operands.size(), results), to_vector(operands)});
  }
  function.layout = {starts};
  function.outputs = to_vector(outputs);
  expect(is_well_formed(function), "an undamaged graph");
  return function;
}

}  // namespace driftwell
