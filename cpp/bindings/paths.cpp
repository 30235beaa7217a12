#include "bindings/common.hpp"
#include "paths/adaptive.hpp"
#include "paths/landmarks.hpp"
#include "paths/white.hpp"

namespace driftwell {
namespace {

py::tuple moments_state(const Moments& moments) {
  return py::make_tuple(moments.count, to_array(moments.mean), to_array(moments.scatter));
}

Moments moments_from_state(const py::handle& state) {
  const auto [count, mean, scatter] = state.cast<std::tuple<double, Array, Array>>();
  Moments moments;
  moments.count = count, moments.mean = to_matrix(mean), moments.scatter = to_matrix(scatter);
  return moments;
}

Method method_named(const std::string& name) {
  const std::vector<std::string> names{"euler", "milstein", "heun", "srk", "rk4"};
  return Method(std::ranges::find(names, name) - names.begin());
}

}  // namespace

void bind_paths(py::module_& module) {
  module.attr("leaf_paths") = kLeafPaths;
  module.def("total_steps", total_steps);

  local_class<Ensemble>(module, "Ensemble")
      .def(py::init([](Timeline timeline, Start start, std::uint64_t seed, Index first, Index paths, const Array& swept,
                       Palette colour, Palette errors) {
        return Ensemble{std::move(timeline), std::move(start), seed, first, paths, to_matrix(swept),
                        std::move(colour),   std::move(errors)};
      }));
  local_class<Scheme>(module, "Scheme").def_readonly("dim", &Scheme::dim);

  module.def("landmarks", [](const System& system, const Timeline& timeline, const Array& swept, Index signals) {
    return to_array(landmarks(system, timeline, to_matrix(swept), signals));
  });

  module.def("noise_structure", [](const System& system, const Array& state, double time, const Array& held) {
    Terms terms(system);
    constexpr const char* names[] = {"additive", "separate", "commutative", "general"};
    return names[int(noise_structure(terms, to_vector(state), time, to_vector(held)))];
  });

  module.def(
      "white_scheme",
      [](const System& system, const Ensemble& ensemble, const std::string& method, double dt,
         const std::optional<Function>& stop, const py::object& given) {
        Increments increments;
        if (!given.is_none()) {
          const auto values = py::reinterpret_borrow<Array>(given);
          increments = {values.data(), values.shape(1), values.shape(1) / total_steps(ensemble.timeline, dt)};
        }
        return white_scheme(system, ensemble, method_named(method), dt, stop, increments);
      },
      py::keep_alive<0, 2>(), py::keep_alive<0, 6>());

  module.def(
      "pilot_scheme",
      [](const System& system, const Ensemble& ensemble, const std::string& method, double dt,
         const std::optional<Function>& stop) {
        return pilot_scheme(system, ensemble, method_named(method), dt, stop);
      },
      py::keep_alive<0, 2>());

  module.def("adaptive_scheme", adaptive_scheme, py::keep_alive<0, 2>());

  module.def("run_paths", [](const System& system, const Scheme& scheme, const Ensemble& ensemble, py::object x,
                             py::object y, py::object stop_time, py::object failed, Index threads,
                             py::object progress) {
    const PathArrays arrays{output(x), output(y), output(stop_time), output<bool>(failed)};
    Failures failures;
    run_released(progress,
                 [&](Monitor& monitor) { failures = run_paths(system, scheme, ensemble, arrays, threads, monitor); });
    return py::make_tuple(failures.count, failures.first_time);
  });

  module.def("run_moments", [](const System& system, const Scheme& scheme, const Ensemble& ensemble, bool full,
                               Index threads, py::object progress) {
    std::vector<Moments> moments;
    Failures failures;
    run_released(progress, [&](Monitor& monitor) {
      failures = run_moments(system, scheme, ensemble, full, moments, threads, monitor);
    });
    py::list states;
    for (const Moments& row : moments) states.append(moments_state(row));
    return py::make_tuple(failures.count, failures.first_time, states);
  });

  module.def("merge_moments", [](const py::list& states) {
    MomentTree tree(std::ssize(states));
    Index leaf = 0;
    for (const py::handle state : states) tree.add(leaf++, moments_from_state(state));
    return moments_state(tree.root());
  });
}

}  // namespace driftwell
