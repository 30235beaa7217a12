#include "inference/trials.hpp"

#include "bindings/common.hpp"

namespace driftwell {
namespace {

constexpr int kFinestLevel = 8;

/// The trials come in order of their conditions, of which `ends` gives the last of each, and then of their durations.
Trials to_trials(const System& system, const Function& walls, const Function& start,
                 const std::optional<Function>& log_start, const Array& params, const Array& breakpoints,
                 const Array& conditions, const ArrayOf<std::int64_t>& ends, const Array& durations,
                 const ArrayOf<std::int64_t>& exits, int walls_that_absorb) {
  const auto fits = [&](const Function& function, Index results) {
    return function.layout == system.drift.layout && function.results() == results;
  };
  expect(system.dim() == 1 && system.count(Arg::inputs) + system.count(Arg::signals) == 0,
         "one state, driven by nothing");
  expect(fits(walls, 2) && fits(start, 4) && (!log_start || fits(*log_start, 1)), "two walls and a start");
  const std::vector<double> times = to_vector(breakpoints);
  expect(
      times.size() > 1 && times[0] == 0 && std::ranges::is_sorted(times, std::less_equal()) && times.back() < kInfinity,
      "rising breakpoints");
  expect(
      conditions.ndim() == 2 && conditions.shape(0) == ends.size() && conditions.shape(1) <= system.count(Arg::swept),
      "values for each condition");
  Trials trials{{system, walls, start, log_start}, times, to_vector(params), {}, walls_that_absorb};
  const std::int64_t* const exit = exits.data();
  const double* const duration = input(durations, exits.size());
  for (Index k = 0, first = 0; k < ends.size(); first = ends.data()[k++]) {
    const Index end = ends.data()[k], size = conditions.shape(1);
    expect(first < end && end <= exits.size(), "trials in each condition");
    expect(std::all_of(exit + first, exit + end, [](std::int64_t way) { return way >= 0 && way <= 2; }), "known exits");
    expect(std::all_of(duration + first, duration + end, [&](double t) { return t >= 0 && t <= times.back(); }),
           "durations within the mesh");
    trials.conditions.push_back({{conditions.data() + k * size, conditions.data() + (k + 1) * size},
                                 {duration + first, duration + end},
                                 {exit + first, exit + end}});
  }
  expect(!trials.conditions.empty(), "some trials");
  return trials;
}

}  // namespace

void bind_trials(py::module_& module) {
  local_class<Trials>(module, "Trials")
      .def(py::init(&to_trials))
      .def("__call__", [](const Trials& trials, const Array& given, int level, double scale,
                          std::array<bool, 2> absorbs, Index threads) {
        const RowMatrix sets = to_matrix(given);
        expect(sets.cols() + std::ssize(trials.conditions[0].values) == trials.plan.start.layout.count(Arg::swept),
               "a value for each free entry");
        expect(level >= 0 && level <= kFinestLevel && threads > 0 && (absorbs[0] || absorbs[1]),
               "a level, and a way out");
        expect(scale > trials.breakpoints.back() * 1e-30 && scale < kInfinity, "a scale of time");
        RowMatrix found;
        run_released(py::none(), [&](Monitor& monitor) {
          found = log_likelihoods(trials, sets, {level, scale}, absorbs, threads, monitor);
        });
        return to_array(found);
      });
}

}  // namespace driftwell
