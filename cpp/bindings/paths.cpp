#include "bindings/common.hpp"
#include "paths/adaptive.hpp"
#include "paths/breakpoints.hpp"
#include "paths/events/jump_steps.hpp"
#include "paths/events/map_steps.hpp"
#include "paths/events/network.hpp"
#include "paths/recorders.hpp"
#include "paths/step_choice.hpp"

namespace driftwell {
namespace {

py::tuple tally_state(const Tally& tally) {
  return py::make_tuple(tally.failures, tally.first_failure, tally.steps, tally.implicit_steps);
}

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

void check_fit(const Layout& model, const Ensemble& ensemble) {
  expect(ensemble.start.dim() == model.count(Arg::state), "a start of the system's size");
  expect(ensemble.timeline.inputs.cols() == model.count(Arg::inputs) &&
             ensemble.swept.cols() == model.count(Arg::swept) && ensemble.signals.rows() == model.count(Arg::signals),
         "a source for each argument");
}

void check_scheme(const Layout& model, const Ensemble& ensemble, double dt) {
  check_fit(model, ensemble);
  expect(dt > 0 && ensemble.timeline.span() / dt <= 2 * kMostSteps, "a step that reaches the end");
}

const std::optional<Function>& checked_stop(const System& system, const std::optional<Function>& stop) {
  expect(!stop || (stop->layout == system.drift.layout && stop->results() == 1), "a stop of the state");
  return stop;
}

Increments to_increments(const py::object& given, const Ensemble& ensemble, double dt, Index noises) {
  if (given.is_none()) return {};
  expect(py::isinstance<Array>(given), "increments that need no conversion");
  const auto values = py::reinterpret_borrow<Array>(given);
  const Index steps = total_steps(ensemble.timeline, dt), length = values.ndim() == 3 ? values.shape(1) : 0;
  expect(steps > 0 && length >= steps && has_shape(values, {ensemble.paths, length, noises}),
         "increments for each path, step and noise");
  return {values.data(), length, length / steps};
}

template <class Plans, auto choose>
py::tuple chosen_steps(const Plans& plans, const Ensemble& ensemble, const std::string& method, double tolerance,
                       double longest, bool needs_own_steps, bool shares_step, Index threads) {
  check_fit(plans.system.drift.layout, ensemble);
  StepChoice choice;
  run_released(py::none(), [&](Monitor& monitor) {
    choice = choose(plans, ensemble, {method, tolerance, longest, needs_own_steps, shares_step}, threads, monitor);
  });
  const auto& own = choice.own;
  const py::object setting =
      own ? py::object(py::make_tuple(own->factor, to_array(own->spreads), to_array(own->centres))) : py::none();
  return py::make_tuple(choice.method, choice.dt, setting, choice.bias, choice.bias_error);
}

void bind_events(py::module_& module) {
  local_class<JumpPlans>(module, "JumpPlans")
      .def(py::init([](const System& system, const std::optional<Function>& stop) {
        expect(system.jumps.count() > 0, "some events");
        return std::make_unique<JumpPlans>(system, checked_stop(system, stop));
      }))
      .def("breakpoints", [](const JumpPlans& plans) {
        return Breakpoints(plans.events->flow, plans.events->any_level, Breakpoints::kFineWidth);
      });
  module.def("choose_jump_steps", chosen_steps<JumpPlans, choose_jump_steps>);
  module.def(
      "jump_scheme",
      [](const JumpPlans& plans, const Ensemble& ensemble, const std::string& method, double dt,
         const py::object& given) {
        check_scheme(plans.system.drift.layout, ensemble, dt);
        return jump_scheme(plans.get(method), ensemble, dt, to_increments(given, ensemble, dt, plans.system.noises()));
      },
      py::keep_alive<0, 1>(), py::keep_alive<0, 2>(), py::keep_alive<0, 5>());

  local_class<MapPlan>(module, "MapPlan").def(py::init([](const System& system, const std::optional<Function>& stop) {
    expect(system.jumps.step || system.jumps.reactions, "a step or reactions");
    return std::make_unique<MapPlan>(system, checked_stop(system, stop));
  }));
  module.def(
      "map_scheme",
      [](const MapPlan& plan, const Ensemble& ensemble, double dt) {
        check_scheme(plan.layout, ensemble, dt);
        return map_scheme(plan, ensemble, dt);
      },
      py::keep_alive<0, 1>(), py::keep_alive<0, 2>());

  local_class<NetworkPlan>(module, "NetworkPlan")
      .def(py::init([](const System& system, const std::optional<Function>& stop) {
        expect(NetworkPlan::suits(system, checked_stop(system, stop)), "a network alone");
        return std::make_unique<NetworkPlan>(system, stop);
      }))
      .def_static("suits", &NetworkPlan::suits);
  module.def(
      "network_scheme",
      [](const NetworkPlan& plan, const Ensemble& ensemble) {
        check_fit(plan.layout, ensemble);
        return network_scheme(plan, ensemble);
      },
      py::keep_alive<0, 1>(), py::keep_alive<0, 2>());
}

void bind_plans(py::module_& module) {
  local_class<ChoosingPlans>(module, "WhitePlans")
      .def(py::init([](const System& system, const std::optional<Function>& stop) {
        return std::make_unique<ChoosingPlans>(system, checked_stop(system, stop));
      }))
      .def_property_readonly("allows_own_steps", &WhitePlans::allows_own_steps);
  // With no method named, paths are explicit until they prove stiff.
  local_class<AdaptivePlan>(module, "AdaptivePlan")
      .def(py::init([](const System& system, const std::optional<Function>& stop, const std::string& method,
                       double tolerance, std::optional<double> sliding_span) {
        const Implicit implicit = method == "rodas4" ? Implicit::always
                                  : method == ""     ? Implicit::if_stiff
                                                     : Implicit::never;
        return std::make_unique<AdaptivePlan>(system, tableau_id(implicit == Implicit::never ? method : "dop853"),
                                              implicit, tolerance, checked_stop(system, stop), sliding_span);
      }))
      .def_readonly("may_slide", &AdaptivePlan::may_slide);
  module.def("observation_tape", Observer::tape);

  local_class<Breakpoints>(module, "Breakpoints")
      .def(py::init<const System&, const std::optional<Function>&, std::optional<double>>())
      .def_readonly_static("usual_width", &Breakpoints::kUsualWidth)
      .def_readonly_static("fine_width", &Breakpoints::kFineWidth)
      .def("along", [](Breakpoints finder, const Timeline& timeline, const Array& swept, const Array& params) {
        expect(swept.ndim() == 2 && swept.shape(0) > 0, "a swept row");
        finder.load(to_span(params));
        return to_array(finder.along(timeline, to_matrix(swept)));
      });

  module.def("noise_structure", [](const System& system) {
    Terms terms(system);
    const NoiseStructure found = noise_structure(terms);
    return found == NoiseStructure::additive ? "additive" : found == NoiseStructure::separate ? "separate" : "general";
  });
  module.def("noises_commute", [](const System& system, const Array& state, double time, const Array& inputs,
                                  const Array& swept, const Array& params) {
    Terms terms(system);
    return noises_commute(terms, {input(state, system.dim()), time, input(inputs, system.count(Arg::inputs)),
                                  input(swept, system.count(Arg::swept)), to_span(params)});
  });
}

}  // namespace

void bind_paths(py::module_& module) {
  module.attr("leaf_paths") = kLeafPaths;
  py::list fixed, adaptive;
  for (const Method& method : white_methods()) {
    if (!method.is_implicit) fixed.append(method.name);
  }
  for (const Tableau& tableau : kTableaus) {
    if (tableau.for_paths && tableau.error_order > 0) adaptive.append(tableau.name);
  }
  adaptive.append("rodas4");
  module.attr("fixed_step_methods") = py::tuple(fixed);
  module.attr("adaptive_methods") = py::tuple(adaptive);
  module.def("total_steps", total_steps);
  module.def("step_counts", [](const Array& spans, double dt) {
    std::vector<Index> counts;
    for (const double span : to_vector(spans)) counts.push_back(step_count(span, dt));
    return to_array(counts);
  });

  local_class<Ensemble>(module, "Ensemble")
      .def(py::init([](Timeline timeline, Start start, std::uint64_t seed, Index first, Index paths, const Array& swept,
                       const Array& params, NoiseSources signals, NoiseSources errors) {
        expect(first >= 0 && paths > 0 && swept.ndim() == 2 && swept.shape(0) > 0 && timeline.saved > 0,
               "a path, a swept row and a saved time");
        return Ensemble{std::move(timeline), std::move(start), seed, first, paths, to_matrix(swept), to_vector(params),
                        std::move(signals),  std::move(errors)};
      }))
      .def_readwrite("is_antithetic", &Ensemble::is_antithetic);
  local_class<Scheme>(module, "Scheme").def_property_readonly("dim", &Scheme::saved);

  bind_plans(module);
  bind_events(module);

  module.def(
      "white_scheme",
      [](const ChoosingPlans& plans, const Ensemble& ensemble, const std::string& method, double dt,
         const py::object& given, bool was_chosen) {
        const WhitePlan& plan = plans.get(method, was_chosen ? Sizing::shared : Sizing::given, false);
        check_scheme(plan.model, ensemble, dt);
        return white_scheme(plan, ensemble, dt, to_increments(given, ensemble, dt, plan.noises));
      },
      py::keep_alive<0, 1>(), py::keep_alive<0, 2>(), py::keep_alive<0, 5>());

  module.def(
      "own_scheme",
      [](const ChoosingPlans& plans, const Ensemble& ensemble, const std::string& method, double factor,
         const Array& spreads, const Array& centres) {
        check_fit(plans.system.drift.layout, ensemble);
        expect(plans.allows_own_steps() && factor > 0, "a system whose paths can size their steps");
        return own_scheme(plans.get(method, Sizing::own, false), ensemble,
                          {factor, to_vector(spreads), to_vector(centres)});
      },
      py::keep_alive<0, 1>(), py::keep_alive<0, 2>());

  module.def("choose_steps", chosen_steps<ChoosingPlans, choose_steps>,
             "The method, the shared step or the setting of own ones, and the bias with its standard error.");

  module.def(
      "adaptive_scheme",
      [](const AdaptivePlan& plan, const Ensemble& ensemble, double dt) {
        const Index dim = plan.system.dim() - (plan.events ? plan.events->hidden : 0);
        check_scheme(plan.system.drift.layout.with(Arg::state, dim), ensemble, dt);
        for (const NoiseSources::Term& term : ensemble.signals.terms)
          expect(std::isfinite(term.source->cell()), "smooth noise");
        return adaptive_scheme(plan, ensemble, dt);
      },
      py::keep_alive<0, 1>(), py::keep_alive<0, 2>());

  module.def(
      "run_paths", [](const System& system, const Scheme& scheme, const Ensemble& ensemble, py::object x, py::object y,
                      const std::optional<const Tape*>& observation, py::object stop_time, py::object failed,
                      py::object counts, py::object fired, Index threads, py::object progress) {
        check_fit(system.drift.layout, ensemble);
        expect(y.is_none() || (observation && ensemble.errors.rows() <= system.obs_noises()), "a place for each error");
        const Index paths = ensemble.paths * ensemble.swept.rows(), rows = paths * ensemble.timeline.saved;
        std::vector<Fired> listed;
        const PathArrays arrays{output(x, rows * scheme.saved()),
                                y.is_none() ? nullptr : output(y, rows * system.outputs()),
                                observation.value_or(nullptr),
                                output(stop_time, paths),
                                output<bool>(failed, paths),
                                counts.is_none() ? nullptr : output<std::int64_t>(counts, rows * system.jumps.count()),
                                fired.is_none() ? nullptr : &listed};
        Tally tally;
        run_released(progress,
                     [&](Monitor& monitor) { tally = run_paths(system, scheme, ensemble, arrays, threads, monitor); });
        if (!fired.is_none()) {
          RowMatrix table(listed.size(), 3);
          for (Index k = 0; k < table.rows(); ++k)
            table.row(k) << double(listed[k].path), double(listed[k].event), listed[k].time;
          fired.attr("append")(to_array(table));
        }
        return tally_state(tally);
      });

  module.def("run_moments", [](const System& system, const Scheme& scheme, const Ensemble& ensemble, bool full,
                               Index threads, py::object progress) {
    check_fit(system.drift.layout, ensemble);
    std::vector<Moments> moments;
    Tally tally;
    run_released(progress, [&](Monitor& monitor) {
      tally = run_moments(system, scheme, ensemble, full, moments, threads, monitor);
    });
    py::list states;
    for (const Moments& row : moments) states.append(moments_state(row));
    return py::make_tuple(tally_state(tally), states);
  });

  module.def("merge_moments", [](const py::list& states) {
    MomentTree tree(std::ssize(states));
    Index leaf = 0;
    for (const py::handle state : states) tree.add(leaf++, moments_from_state(state));
    return moments_state(tree.root());
  });
}

}  // namespace driftwell
