/// Functions evaluated on arrays.
#include "bindings/rows.hpp"

#include "bindings/expressions.hpp"
#include "tape/machine.hpp"
#include "tape/rows.hpp"

namespace driftwell {
namespace {

/// Each group is given as an array, as (count, seed, purpose) for normal draws, or as a list of such parts. An array
/// with two axes has one row or a row for each point, and any other holds values for all points. Groups that are left
/// out are zero, but the parameters must be there.
struct ArgumentTable {
  ArgumentTable(const Layout& layout, const py::kwargs& groups) {
    for (const auto& [name, given] : groups) {
      const Arg group = group_named(name);
      if (group == Arg::params) {
        const Array& values = alive.emplace_back(given.cast<Array>());
        params = Params(values.data(), values.size());
        continue;
      }
      Index total = 0;
      if (!py::isinstance<py::list>(given)) {
        total = add(group, given);
      } else {
        for (const py::handle part : given) total += add(group, part);
      }
      expect(total == layout.count(group), "a column an argument");
    }
  }

  Index add(Arg group, py::handle given) {
    if (py::isinstance<py::tuple>(given)) {
      const auto [count, seed, purpose] = given.cast<std::tuple<Index, std::uint64_t, std::string>>();
      expect(count >= 0, "a number of draws");
      columns.push_back({group, count, nullptr, 0, {seed, purpose == "start" ? Purpose::start : Purpose::process}});
      return count;
    }
    const Array& array = alive.emplace_back(given.cast<Array>());
    const Index own = array.ndim() == 2 ? array.shape(0) : 1, count = array.ndim() == 2 ? array.shape(1) : array.size();
    expect(own == 1 || rows == 1 || own == rows, "one row or all of them");
    if (own != 1) rows = own;
    if (count > 0) columns.push_back({group, count, array.data(), own == 1 ? 0 : count});
    return count;
  }

  std::vector<Array> alive;
  std::vector<Columns> columns;
  Params params;
  Index rows = 1;
};

Index fill(const Tape& tape, const ArgumentTable& table, const py::array& results, Index threads) {
  const Index rows = results.ndim() > 0 ? results.shape(0) : -1;
  expect(threads > 0 && (table.rows == 1 || table.rows == rows), "a row of results a point");
  double* const out = output(results, rows * tape.results);
  Index failures = 0;
  run_released(py::none(), [&](Monitor& monitor) {
    if (rows > 0) failures = map_rows(tape, table.columns, table.params, rows, out, threads, monitor);
  });
  return failures;
}

}  // namespace

Array evaluate(const Function& function, const py::kwargs& groups) {
  const ArgumentTable table(function.layout, groups);
  Array values({table.rows, function.results()});
  fill(Tape(function), table, values, 1);
  return values;
}

void bind_rows(py::module_& module) {
  local_class<Tape>(module, "Tape")
      .def(py::init([](const Function& function) { return Tape(function); }))
      .def_readonly("results", &Tape::results)
      .def(
          "fill",
          [](const Tape& tape, const py::array& results, Index threads, const py::kwargs& groups) {
            return fill(tape, ArgumentTable(tape.layout, groups), results, threads);
          },
          "Writes a row of results a point, and returns how many rows are not finite.")
      .def(
          "at",
          [](const Tape& tape, const Array& state) {
            Machine machine(tape, 1);
            machine.load({});
            machine.set(Arg::state, input(state, machine.count(Arg::state)));
            machine.run();
            return Array(tape.results, machine.result(0));
          },
          "The results of a function of the state alone, at one point.");
}

}  // namespace driftwell
