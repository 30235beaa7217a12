#include "bindings/common.hpp"
#include "inference/lane_posterior.hpp"
#include "inference/nuts.hpp"

namespace driftwell {
namespace {

/// A series is a timeline and its rows, which it keeps alive.
struct HeldLikelihood {
  std::vector<py::object> held;
  LaneLikelihood likelihood;
};

std::unique_ptr<HeldLikelihood> held_likelihood(const LanePlan& plan, const Array& params,
                                                const std::vector<std::pair<py::object, Array>>& batches,
                                                const Array& own) {
  std::vector<py::object> held;
  std::vector<Series> series;
  for (const auto& [given, y] : batches) {
    const Timeline& timeline = given.cast<const Timeline&>();
    expect(y.ndim() == 3 && has_shape(y, {y.shape(0), timeline.saved, plan.data.outputs}), "a row a saved time");
    expect(timeline.inputs.cols() == plan.data.inputs, "a value for each input");
    held.insert(held.end(), {given, y});
    for (Index k = 0; k < y.shape(0); ++k) series.push_back({&timeline, y.data(k)});
  }
  expect(params.size() == plan.system.count(Arg::params), "a value for each parameter");
  expect(own.ndim() == 2 && own.shape(0) == std::ssize(series), "a row of values a series");
  return std::unique_ptr<HeldLikelihood>(new HeldLikelihood{held, {plan, to_vector(params), series, to_matrix(own)}});
}

py::tuple evaluate_sets(const HeldLikelihood& self, const Array& swept, const std::optional<ArrayOf<Index>>& given,
                        Index directions, const Stepping& stepping, Index threads) {
  const LaneLikelihood& likelihood = self.likelihood;
  const Index columns = likelihood.free(), sets = swept.ndim() == 2 ? swept.shape(0) : -1;
  expect(has_shape(swept, {sets, columns}) && 0 <= directions && directions <= columns, "a row of values a set");
  const std::vector<Index> series = given ? to_vector(*given) : std::vector<Index>();
  const auto is_known = [&](Index k) { return 0 <= k && k < likelihood.series(); };
  expect(!given || (std::ssize(series) == sets && std::ranges::all_of(series, is_known)), "a series for each set");
  Array totals(sets), gradients({sets, directions});
  const LaneLikelihood::Sets asked{{swept.data(), sets, columns},
                                   series,
                                   {totals.mutable_data(), sets},
                                   {gradients.mutable_data(), sets, directions}};
  int level = 0;
  run_released(py::none(), [&](Monitor& monitor) { level = likelihood.evaluate(asked, stepping, threads, monitor); });
  return py::make_tuple(totals, gradients, level);
}

Array sample_posterior(const HeldLikelihood& self, const Stepping& stepping, Index threads, const Tape& forward,
                       const Tape& backward, const Array& centre, const Array& root, const Array& starts, Index warmup,
                       Index draws, double acceptance, std::uint64_t seed, const py::object& progress) {
  const Index size = centre.size(), results = self.likelihood.free() + 2;
  expect(has_shape(root, {size, size}) && starts.size() > 0 && has_shape(starts, {starts.shape(0), size}) &&
             warmup >= 0 && draws > 0,
         "a start a chain");
  expect(forward.layout.size() == size && forward.results == results && backward.layout.size() == size + results &&
             backward.results == size,
         "the tapes of the likelihood's scale");
  const RowMatrix first = to_matrix(starts);
  LanePosterior posterior(self.likelihood, stepping, forward, backward, ConstVectorMap(centre.data(), size),
                          to_matrix(root), first.rows());
  RowMatrix found;
  run_released(progress, [&](Monitor& monitor) {
    const auto density = [&](const RowMatrix& points) { return posterior(points, threads, monitor); };
    found = run_nuts(density, first, {warmup, draws, acceptance, seed}, monitor);
  });
  return to_array(found);
}

}  // namespace

void bind_inference(py::module_& module) {
  local_class<LanePlan>(module, "LanePlan")
      .def(py::init<const System&, const std::optional<Function>&, bool>())
      .def_readonly("order", &LanePlan::order)
      .def_readonly("is_certain", &LanePlan::is_certain);

  local_class<Stepping>(module, "Stepping").def(py::init([](double dt, bool checked, int level, int most_level) {
    expect(dt > 0 && 0 <= level && level <= most_level && most_level < 30, "a step and its levels");
    return Stepping{dt, checked, level, most_level};
  }));

  local_class<HeldLikelihood>(module, "LaneLikelihood")
      .def(py::init(&held_likelihood), py::keep_alive<1, 2>())
      .def("evaluate", evaluate_sets,
           "The log-likelihood of each set (on its own series, or on all), its gradient, and the level of the steps.");

  module.def("run_nuts", sample_posterior);
}

}  // namespace driftwell
