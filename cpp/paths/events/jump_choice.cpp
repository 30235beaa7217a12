#include "paths/events/jump_steps.hpp"
#include "paths/pilot.hpp"

namespace driftwell {
namespace {

constexpr Index kScouts = 32, kMostVisits = 12, kWindows = 4;
/// The motion is followed for this many mean gaps between events. Left alone for longer, it may run far from where the
/// paths go.
constexpr double kGapsFollowed = 16;
constexpr double kFirstSteps = 64, kMostScoutSteps = 1e6;

/// From a knot on for at most `length`, with no events and only its ends saved.
Timeline window(const Timeline& whole, Index first, double length) {
  const auto arrays = std::make_shared<std::pair<std::vector<double>, std::vector<std::int64_t>>>();
  auto& [knots, rows] = *arrays;
  const double end = whole.knots[first] + length;
  for (Index k = first; k < whole.size() && (knots.empty() || knots.back() < end); ++k)
    knots.push_back(std::min(whole.knots[k], end));
  rows.assign(knots.size(), -1);
  rows.back() = 1;
  rows.front() = 0;
  return {knots, rows, {whole.inputs_at(first), std::ssize(knots), whole.inputs.cols()}, 2, arrays};
}

/// The states of the paths that did not fail, at those rows.
RowMatrix visited(const Pilot::Run& run, Index first, Index end) {
  std::vector<double> states;
  for (const Sample& sample : run.samples) {
    for (const double* path : sample.paths)
      states.insert(states.end(), path + first * sample.stride, path + end * sample.stride);
  }
  const Index dim = run.samples[0].stride;
  return ConstRowMatrixMap(states.data(), std::ssize(states) / dim, dim);
}

}  // namespace

StepChoice choose_jump_steps(const JumpPlans& plans, const Ensemble& whole, StepRequest request, Index threads,
                             Monitor& monitor) {
  request.shares_step = true;
  const System& flow = plans.events->flow;
  const double span = whole.timeline.span();
  if (request.method.empty()) request.method = flow.noise.uses(Arg::draws) ? "ri6" : "rk4";
  StepChoice choice{request.method, span > 0 ? std::min(span / kFirstSteps, request.longest) : 1};
  Pilot pilot(plans.system, whole, kMostVisits, threads, monitor);
  const Timeline& timeline = pilot.ensemble.timeline;
  for (double used = kInfinity; span > 0 && choice.dt < used / 8;) {
    used = choice.dt;
    const Pilot::Run run = pilot.run(kScouts, [&](const Ensemble& ensemble) {
      Scheme scheme = jump_scheme(plans.get(choice.method), ensemble, choice.dt);
      scheme.hidden = 0;
      return scheme;
    });
    const double scouts = double(kScouts * std::ssize(run.samples));
    if (2 * double(run.tally.failures) > scouts && span / used < kMostScoutSteps) {
      choice.dt /= 16;
      continue;
    }
    if (double(run.tally.failures) == scouts) break;
    const double length = kGapsFollowed * run.lived * scouts / (run.tally.events + 1e-300);
    // A model that changes with time is followed from several times, each with the states of that time.
    const bool changes = flow.depends_on_time() || timeline.inputs.cols() > 0;
    const Index apart = changes ? ceil_div(timeline.saved, kWindows) : timeline.saved;
    choice.dt = kInfinity;
    for (Index knot = 0; knot < timeline.size(); ++knot) {
      const Index row = timeline.rows[knot];
      if (row < 0 || row % apart || timeline.knots[knot] == timeline.knots.back()) continue;
      const RowMatrix points = visited(run, row, changes ? row + 1 : timeline.saved);
      const double reach = changes ? std::max(length, span / kWindows) : length;
      const Ensemble from_there{window(timeline, knot, reach),
                                {points, {}, points.rows()},
                                0,
                                0,
                                whole.paths,
                                whole.swept,
                                whole.params,
                                whole.signals,
                                {}};
      const StepChoice found = choose_steps(plans.between, from_there, request, threads, monitor);
      choice = {choice.method,
                std::min(choice.dt, found.dt),
                {},
                std::max(choice.bias, found.bias),
                std::max(choice.bias_error, found.bias_error)};
    }
    if (choice.dt == kInfinity) choice.dt = used;
  }
  return choice;
}

}  // namespace driftwell
