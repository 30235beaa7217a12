#include "bindings/callback.hpp"
#include "bindings/expressions.hpp"
#include "bindings/function_state.hpp"
#include "bindings/rows.hpp"
#include "tape/calculus.hpp"
#include "tape/hoist.hpp"
#include "tape/product.hpp"
#include "tape/sampler.hpp"
#include "tape/table.hpp"

namespace driftwell {
namespace {

Ids apply_each(Graph& graph, int op, const std::vector<Ids>& operands) {
  expect(op >= 0 && op < kOperations && std::ssize(operands) == arity(Op(op)), "an operation and its operands");
  std::array<Exprs, 3> in;
  for (std::size_t k = 0; k < 3; ++k) in[k] = k < operands.size() ? to_exprs(graph, operands[k]) : Exprs(in[0].size());
  for (std::size_t i = 0; i < in[0].size(); ++i) {
    in[0][i] = graph.apply(Op(op), in[0][i].id, in[1].at(i).id, in[2].at(i).id);
  }
  return to_ids(in[0]);
}

std::optional<Array> constant_values(Graph& graph, const Ids& ids) {
  std::vector<double> values;
  for (const Expr value : to_exprs(graph, ids)) {
    if (!value.constant()) return {};
    values.push_back(*value.constant());
  }
  return to_array(values);
}

void bind_graph(py::module_& module) {
  local_class<Graph>(module, "Graph")
      .def(py::init<>())
      .def("variables",
           [](Graph& graph, Index count, bool parameters) { return to_ids(graph.variables(count, parameters)); })
      .def("constant", [](Graph& graph, double value) { return graph.constant(value).id; })
      .def("constants",
           [](Graph& graph, const Array& values) {
             Ids ids(values.size());
             std::transform(values.data(), values.data() + values.size(), ids.mutable_data(),
                            [&](double value) { return graph.constant(value).id; });
             return ids;
           })
      .def("values", constant_values)
      .def("apply", apply_each)
      .def("product",
           [](Graph& graph, const Ids& matrix, const Ids& vector, bool pending) {
             expect(vector.size() > 0 && matrix.ndim() == 2 && matrix.shape(1) == vector.size(), "a column an entry");
             const Exprs entries = to_exprs(graph, matrix), factors = to_exprs(graph, vector);
             if (!pending || !is_large_product(matrix.shape(0), vector.size()))
               return to_ids(product(entries, factors));
             return to_ids(graph.call(std::make_shared<PendingProduct>(matrix.shape(0), vector.size()),
                                      join({entries, factors})));
           })
      .def("look_up",
           [](Graph& graph, const Array& knots, const Array& values, const Ids& points) {
             const auto table = std::make_shared<Table>(to_vector(knots), to_vector(values));
             Exprs results = to_exprs(graph, points);
             for (Expr& result : results) result = table->apply({result})[Table::value];
             return to_ids(results);
           })
      .def("draw",
           [](Graph& graph, const std::string& law, const std::vector<Ids>& operands) {
             const auto sampler = Sampler::of(named<Sampler::Law>(law, {"poisson", "binomial", "log_gamma"}));
             expect(std::ssize(operands) == sampler->arguments(), "a law's arguments and a uniform");
             std::vector<Exprs> columns;
             for (const Ids& ids : operands) columns.push_back(to_exprs(graph, ids));
             Exprs drawn;
             for (std::size_t i = 0; i < columns[0].size(); ++i) {
               Exprs arguments;
               for (const Exprs& column : columns) arguments.push_back(column.at(i));
               drawn.push_back(sampler->apply(arguments)[0]);
             }
             return to_ids(drawn);
           })
      .def("callback",
           [](Graph& graph, py::object function, Index results, const Ids& arguments) {
             const auto routine = std::make_shared<Callback>(std::move(function), arguments.size(), results);
             return to_ids(graph.call(routine, to_exprs(graph, arguments)));
           })
      .def("call", [](Graph& graph, const Function& function,
                      const py::kwargs& groups) { return to_ids(function(graph, to_arguments(graph, groups))); })
      .def("function",
           [](Graph& graph, const Ids& results, const py::kwargs& groups) {
             return Function(to_arguments(graph, groups), to_exprs(graph, results));
           })
      .def("variables_in",
           [](Graph& graph, const Ids& values) {
             std::vector<NodeId> ids = graph.needed_by(to_exprs(graph, values));
             std::erase_if(ids, [&](NodeId id) { return graph.nodes[id].op != Op::variable; });
             return to_array(ids);
           })
      .def("sparse_jacobian",
           [](Graph& graph, const Ids& values, const Ids& variables) {
             std::vector<Index> rows, columns;
             Exprs entries;
             Index row = 0;
             for (const Gradient& gradient : sparse_jacobian(to_exprs(graph, values), to_exprs(graph, variables))) {
               for (const auto& [column, value] : gradient) {
                 rows.push_back(row);
                 columns.push_back(column);
                 entries.push_back(value);
               }
               ++row;
             }
             return py::make_tuple(to_array(rows), to_array(columns), to_ids(entries));
           })
      .def("derivative",
           [](Graph& graph, const Ids& values, const Ids& variables, const Ids& direction) {
             expect(direction.size() == variables.size(), "a speed for each variable");
             return to_ids(directional_derivative(to_exprs(graph, values), to_exprs(graph, variables),
                                                  to_exprs(graph, direction)));
           })
      .def("dependence_of_each",
           [](Graph& graph, const Ids& values, const Ids& variables) {
             std::vector<int> levels;
             for (const auto level : dependence_of_each(to_exprs(graph, values), to_exprs(graph, variables)))
               levels.push_back(int(level));
             return levels;
           })
      .def("links",
           [](Graph& graph, const Ids& values, const Ids& variables) {
             std::vector<Index> rows, columns;
             for (Index row = 0;
                  const auto& used : variables_of_each(to_exprs(graph, values), to_exprs(graph, variables))) {
               columns.insert(columns.end(), used.begin(), used.end());
               rows.resize(columns.size(), row++);
             }
             return py::make_tuple(to_array(rows), to_array(columns));
           })
      .def("may_jump",
           [](Graph& graph, const Ids& values, const Ids& variables) {
             return may_jump(to_exprs(graph, values), to_exprs(graph, variables));
           })
      .def("dependence", [](Graph& graph, const Ids& values, const Ids& variables) {
        return int(dependence(to_exprs(graph, values), to_exprs(graph, variables)));
      });
}

}  // namespace

void bind_tape(py::module_& module) {
  py::dict codes;
#define DRIFTWELL_EXPORT(name, arity) codes[#name] = int(Op::name);
  DRIFTWELL_OPERATIONS(DRIFTWELL_EXPORT)
#undef DRIFTWELL_EXPORT
  module.attr("operations") = codes;
  module.attr("groups") = py::tuple(py::cast(kGroupNames));
  module.attr("affine") = int(Dependence::affine);
  module.attr("smooth") = int(Dependence::smooth);
  module.attr("most_operations") = kMostNodes;

  local_class<Function>(module, "Function")
      .def_property_readonly("results", &Function::results)
      .def_property_readonly("size", [](const Function& function) { return function.nodes.size(); })
      .def_property_readonly("is_opaque", &Function::is_opaque)
      .def("count", [](const Function& function, const py::str& group) { return function.count(group_named(group)); })
      .def("used", [](const Function& function, const py::str& group) { return function.used(group_named(group)); })
      .def("uses",
           [](const Function& function, const py::args& groups) {
             for (const py::handle group : groups) {
               if (function.uses(group_named(group))) return true;
             }
             return false;
           })
      .def("__call__", [](const Function& function, const py::kwargs& groups) { return evaluate(function, groups); })
      .def("state", function_state)
      .def_static("from_state", function_from_state);
  module.def("hoist", [](const Function& function, const std::vector<bool>& fixed) {
    expect(std::ssize(fixed) == function.layout.size() && function.count(Arg::params) == 0, "a flag an argument");
    Hoisted parts = hoist(function, fixed);
    return py::make_tuple(std::move(parts.head), std::move(parts.tail), parts.decides);
  });
  bind_graph(module);
  bind_rows(module);
}

}  // namespace driftwell
