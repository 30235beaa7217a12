#include "bindings/common.hpp"
#include "paths/adaptive.hpp"
#include "paths/breakpoints.hpp"
#include "paths/white.hpp"

namespace driftwell {
namespace {

py::tuple moments_state(const Moments& moments) {
  return py::make_tuple(moments.count, to_array(moments.mean), to_array(moments.scatter));
}

Moments moments_from_state(const py::handle& state) {
  const auto [count, mean, scatter] = state.cast<std::tuple<double, Array, Array>>();
  Moments moments;
  moments.count = count;
  moments.mean = to_matrix(mean);
  moments.scatter = to_matrix(scatter);
  expect(moments.scatter.rows() == moments.mean.rows(), "moments at the same times");
  const Index dim = moments.mean.cols();
  expect(moments.scatter.cols() == dim || moments.scatter.cols() == dim * dim, "moments of the same states");
  return moments;
}

void check_fit(const System& system, const Ensemble& ensemble) {
  expect(ensemble.start.dim() == system.dim(), "a start of the system's size");
  expect(ensemble.timeline.inputs.cols() + ensemble.swept.cols() + ensemble.signals.rows() == system.held(),
         "a source for each held value");
  expect(ensemble.errors.terms.empty() || ensemble.errors.rows() <= system.obs_noises(), "a place for each error");
}

void check_scheme(const System& system, const Ensemble& ensemble, double dt, const std::optional<Function>& stop) {
  check_fit(system, ensemble);
  expect(dt > 0 && ensemble.timeline.span() / dt <= 2 * kMostSteps, "a step that reaches the end");
  expect(!stop || (stop->arguments == system.drift.arguments && stop->results() == 1), "a stop of the state");
}

}  // namespace

void bind_paths(py::module_& module) {
  module.attr("leaf_paths") = kLeafPaths;
  py::list fixed, adaptive;
  for (const Method& method : fixed_step_methods()) fixed.append(method.name);
  for (const Tableau& tableau : kTableaus) {
    if (tableau.for_paths && tableau.error_order > 0) adaptive.append(tableau.name);
  }
  module.attr("fixed_step_methods") = py::tuple(fixed);
  module.attr("adaptive_methods") = py::tuple(adaptive);
  module.def("total_steps", total_steps);

  local_class<Ensemble>(module, "Ensemble")
      .def(py::init([](Timeline timeline, Start start, std::uint64_t seed, Index first, Index paths, const Array& swept,
                       NoiseSources signals, NoiseSources errors) {
        expect(first >= 0 && paths > 0 && swept.ndim() == 2 && swept.shape(0) > 0 && timeline.saved > 0,
               "a path, a swept row and a saved time");
        return Ensemble{std::move(timeline), std::move(start), seed, first, paths, to_matrix(swept),
                        std::move(signals),  std::move(errors)};
      }));
  local_class<Scheme>(module, "Scheme").def_readonly("dim", &Scheme::dim);

  module.def("breakpoints", [](const System& system, const Timeline& timeline, const Array& swept, Index signals) {
    expect(swept.ndim() == 2 && swept.shape(0) > 0 && signals >= 0 &&
               timeline.inputs.cols() + swept.shape(1) + signals == system.held(),
           "a source for each held value");
    return to_array(breakpoints(system, timeline, to_matrix(swept), signals));
  });

  module.def("noise_structure", [](const System& system, const Array& state, double time, const Array& held) {
    expect(state.size() == system.dim() && held.size() == system.held(), "a state and its held values");
    Terms terms(system);
    constexpr const char* names[] = {"additive", "separate", "commutative", "general"};
    return names[int(noise_structure(terms, to_vector(state), time, to_vector(held)))];
  });

  module.def(
      "white_scheme",
      [](const System& system, const Ensemble& ensemble, const std::string& method, double dt,
         const std::optional<Function>& stop, const py::object& given) {
        check_scheme(system, ensemble, dt, stop);
        Increments increments;
        if (!given.is_none()) {
          expect(py::isinstance<Array>(given), "increments that need no conversion");
          const auto values = py::reinterpret_borrow<Array>(given);
          const Index steps = total_steps(ensemble.timeline, dt), length = values.ndim() == 3 ? values.shape(1) : 0;
          expect(steps > 0 && length >= steps && has_shape(values, {ensemble.paths, length, system.noises()}),
                 "increments for each path, step and noise");
          increments = {values.data(), length, length / steps};
        }
        return white_scheme(system, ensemble, method_named(method), dt, stop, increments);
      },
      py::keep_alive<0, 2>(), py::keep_alive<0, 6>());

  module.def(
      "pilot_scheme",
      [](const System& system, const Ensemble& ensemble, const std::string& method, double dt,
         const std::optional<Function>& stop) {
        check_scheme(system, ensemble, dt, stop);
        return pilot_scheme(system, ensemble, method_named(method), dt, stop);
      },
      py::keep_alive<0, 2>());

  module.def(
      "adaptive_scheme",
      [](const System& system, const Ensemble& ensemble, const std::string& method, double tolerance, double dt,
         const std::optional<Function>& stop, bool slides) {
        check_scheme(system, ensemble, dt, stop);
        for (const NoiseSources::Term& term : ensemble.signals.terms)
          expect(std::isfinite(term.source->cell()), "smooth noise");
        return adaptive_scheme(system, ensemble, tableau_id(method), tolerance, dt, stop, slides);
      },
      py::keep_alive<0, 2>());

  module.def("run_paths", [](const System& system, const Scheme& scheme, const Ensemble& ensemble, py::object x,
                             py::object y, py::object stop_time, py::object failed, Index threads,
                             py::object progress) {
    check_fit(system, ensemble);
    const Index paths = ensemble.paths * ensemble.swept.rows(), rows = paths * ensemble.timeline.saved;
    const PathArrays arrays{output(x, rows * scheme.dim), y.is_none() ? nullptr : output(y, rows * system.outputs()),
                            output(stop_time, paths), output<bool>(failed, paths)};
    Failures failures;
    run_released(progress,
                 [&](Monitor& monitor) { failures = run_paths(system, scheme, ensemble, arrays, threads, monitor); });
    return py::make_tuple(failures.count, failures.first_time);
  });

  module.def("run_moments", [](const System& system, const Scheme& scheme, const Ensemble& ensemble, bool full,
                               Index threads, py::object progress) {
    check_fit(system, ensemble);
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
