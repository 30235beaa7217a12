#include "bindings/common.hpp"
#include "core/linalg.hpp"
#include "model/noise_jumps.hpp"
#include "model/start.hpp"
#include "model/system.hpp"
#include "model/timeline.hpp"

namespace driftwell {
namespace {

Timeline to_timeline(const Array& knots, const ArrayOf<std::int64_t>& rows, const Array& inputs,
                     const std::vector<std::pair<Index, Index>>& due) {
  expect(std::ranges::is_sorted(due), "events in order");
  const Index size = knots.size();
  expect(size > 0 && rows.size() == size && inputs.ndim() == 2 && inputs.shape(0) == size, "a row and inputs a knot");
  const std::span times(knots.data(), std::size_t(size));
  const std::span numbers(rows.data(), std::size_t(size));
  Index saved = 0;
  for (Index k = 0; k < size; ++k) {
    expect(std::isfinite(times[k]) && times[k] >= times[k - (k > 0)], "finite knots that never fall");
    expect(numbers[k] == -1 || numbers[k] == saved++, "rows that count up from zero");
  }
  const auto release = [](const py::tuple* arrays) {
    const GilHeld gil;
    delete arrays;
  };
  std::shared_ptr<const py::tuple> owner(new py::tuple(py::make_tuple(knots, rows, inputs)), release);
  return {times, numbers, {inputs.data(), size, inputs.shape(1)}, saved, std::move(owner), due};
}

Start to_start(const Array& points, const Array& root, Index total) {
  Start start{to_matrix(points), to_matrix(root), total};
  const Index dim = start.dim();
  expect(start.points.size() > 0 && total > 0, "a start with a point");
  expect(root.size() == 0 || has_shape(root, {dim}) || has_shape(root, {dim, dim}), "a root of the start's size");
  return start;
}

void check_jumps(const System& system) {
  const auto fits = [&](const Function& function, Index results) {
    return function.layout.with(Arg::draws, 0) == system.drift.layout && function.results() == results;
  };
  const auto is_state = [&](Index state) { return state >= 0 && state < system.dim(); };
  const auto& [events, reactions, step, period, totals] = system.jumps;
  for (const auto& [trigger, value, reset] : events) {
    expect(fits(reset, system.dim()) && (trigger == Event::at || (value && fits(*value, 1))), "a trigger and a reset");
  }
  if (reactions) {
    expect(fits(reactions->rates, std::ssize(reactions->changes)), "a rate for each reaction");
    for (const auto& changes : reactions->changes)
      expect(std::ranges::all_of(changes, is_state, &std::pair<Index, double>::first), "changes to states");
  }
  expect(!step || (fits(*step, system.dim()) && period > 0), "a step and its period");
  expect(std::ranges::all_of(totals, is_state), "totals among the states");
  expect(!system.draw_row || fits(*system.draw_row, system.outputs()), "a whole row to draw");
}

System checked(System system) {
  check_jumps(system);
  const Index dim = system.dim();
  const Layout& layout = system.drift.layout;
  expect(dim > 0 && layout.count(Arg::state) == dim && layout.count(Arg::time) == 1 &&
             layout.count(Arg::step) + layout.count(Arg::draws) + layout.count(Arg::data) == 0,
         "a drift of the state and the time");
  expect(std::ssize(system.lower) == dim && std::ssize(system.upper) == dim, "two bounds a state");
  for (Index k = 0; k < dim; ++k) expect(system.lower[k] < system.upper[k], "bounds in order");
  expect(system.noise.layout.with(Arg::draws, 0) == layout && system.noise.results() == dim,
         "a noise that fits the drift");
  expect(system.observe.layout == layout && system.obs_noise.layout.with(Arg::draws, 0) == layout,
         "outputs that fit the drift");
  expect(system.obs_noise.results() == system.observe.results(), "an error for each output");
  if (const auto& likelihood = system.log_likelihood) {
    expect(likelihood->layout == layout.with(Arg::data, system.outputs()) && likelihood->results() == 1,
           "a likelihood of a row");
  } else {
    expect(system.observe.results() == system.outputs(), "a period for each output");
  }
  return system;
}

}  // namespace

void bind_model(py::module_& module) {
  module.attr("most_steps") = kMostSteps;

  // NumPy takes several times as long over a small array, and calls that take microseconds check many.
  module.def("is_finite", [](const Array& values) {
    return std::isfinite((ConstVectorMap(values.data(), values.size()) * 0.0).sum());
  });
  module.def("is_sorted", [](const Array& values) { return std::ranges::is_sorted(to_span(values)); });

  module.def("covariance_factor", [](const Array& cov) {
    expect(cov.ndim() == 2 && cov.shape(0) == cov.shape(1), "a square matrix");
    const auto [factor, is_definite] = covariance_factor(to_matrix(cov));
    return py::make_tuple(to_array(factor), is_definite);
  });

  local_class<Timeline>(module, "Timeline")
      .def(py::init(&to_timeline), "knots"_a, "rows"_a, "inputs"_a, "due"_a = py::tuple());

  local_class<Start>(module, "Start").def(py::init(&to_start));
  module.def("chosen_samples", [](Index count, Index total, std::uint64_t seed) {
    expect(count > 0 && total > 0, "some samples to choose");
    std::vector<Index> chosen(total);
    for (Index k = 0; k < total; ++k) chosen[k] = chosen_sample({seed, Purpose::start}, k, count, total);
    return to_array(chosen);
  });

  module.def("start_uniforms", [](std::uint64_t seed, Index paths, Index count) {
    expect(paths >= 0 && count >= 0, "a size");
    RowMatrix drawn(paths, count);
    for (Index at = 0; at < drawn.size(); ++at) drawn(at) = uniform({seed, Purpose::start}, at / count, 1 + at % count);
    return to_array(drawn);
  });

  using EventParts = std::tuple<std::string, std::optional<Function>, Function>;
  local_class<Jumps>(module, "Jumps")
      .def(py::init([](const std::vector<EventParts>& events, std::optional<Function> rates,
                       const decltype(Reactions::changes)& changes, std::optional<Function> step, double period,
                       const std::vector<Index>& totals) {
        Jumps jumps{{}, {}, std::move(step), period, totals};
        for (const auto& [trigger, value, reset] : events)
          jumps.events.push_back({named<Event::Trigger>(trigger, {"at", "when", "rate"}), value, reset});
        if (rates) jumps.reactions = {std::move(*rates), changes};
        return jumps;
      }));

  local_class<System>(module, "System")
      .def(py::init([](Function drift, Function noise, bool stratonovich, Function observe, Function obs_noise,
                       bool obs_white, std::optional<Function> log_likelihood, const Array& lower, const Array& upper,
                       const Array& periods, std::optional<Jumps> jumps, std::optional<Function> draw_row) {
             return checked({std::move(drift), std::move(noise), stratonovich, std::move(observe), std::move(obs_noise),
                             obs_white, std::move(log_likelihood), to_vector(lower), to_vector(upper),
                             to_vector(periods), jumps.value_or(Jumps{}), std::move(draw_row)});
           }),
           "drift"_a, "noise"_a, "stratonovich"_a, "observe"_a, "obs_noise"_a, "obs_white"_a, "log_likelihood"_a,
           "lower"_a, "upper"_a, "periods"_a, "jumps"_a = py::none(), "draw_row"_a = py::none())
      .def_property_readonly("dim", &System::dim);

  local_class<NoiseJumps>(module, "NoiseJumps")
      .def(py::init<const System&>())
      .def("find",
           [](const NoiseJumps& jumps, double time, const Array& inputs, const Array& swept, const Array& params) {
             const auto state = jumps.find(time, to_span(inputs), to_span(swept), to_span(params));
             return state ? py::object(to_array(*state)) : py::none();
           });
}

}  // namespace driftwell
