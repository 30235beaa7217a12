#include "filters/carrier.hpp"

#include "paths/adaptive.hpp"
#include "paths/events/jump_steps.hpp"
#include "paths/events/map_steps.hpp"
#include "paths/events/network.hpp"

namespace driftwell {
namespace {

constexpr double kLocalTolerance = 1e-6, kBiasTolerance = 1e-2;

/// Holds the states while an event fires.
class Still : public Stepper {
 public:
  explicit Still(Index size) : states_(size) {}
  double* state() override { return states_.data(); }
  void restart(Block&) override {}
  void advance(Index, Block&, Pacer&, double) override {}

 private:
  Buffer states_;
};

}  // namespace

Carrier::Carrier(const System& model, double dt) : totals_(model.jumps.totals) {
  const auto system = std::make_shared<System>(model);
  system->jumps.totals.clear();
  system_ = system;
  if (const auto events = EventPlan::of(*system, {}, false, false)) {
    still_ = [events](const Ensemble&, Context) {
      const Index dim = events->flow.dim();
      return Scheme{.dim = dim,
                    .width = 64,
                    .cost = 10,
                    .make = [dim](Index lanes) { return std::make_unique<Still>(dim * lanes); },
                    .events = events.get(),
                    .hidden = events->hidden};
    };
  }
  if (system->jumps.step) {
    scheme_ = [plan = std::make_shared<const MapPlan>(*system, std::nullopt)](const Ensemble& ensemble, Context) {
      return map_scheme(*plan, ensemble, kInfinity);
    };
  } else if (NetworkPlan::suits(*system, {})) {
    scheme_ = [plan = std::make_shared<const NetworkPlan>(*system, std::nullopt)](const Ensemble& ensemble, Context) {
      return network_scheme(*plan, ensemble);
    };
  } else if (system->jumps.are_unscheduled() && !system->noise.uses(Arg::draws)) {
    const auto plan = std::make_shared<const AdaptivePlan>(*system, tableau_id("dop853"), Implicit::if_stiff,
                                                           kLocalTolerance, std::nullopt, std::nullopt);
    scheme_ = [plan, dt](const Ensemble& ensemble, Context) { return adaptive_scheme(*plan, ensemble, dt); };
  } else if (system->jumps.are_unscheduled()) {
    scheme_ = [plans = std::make_shared<const JumpPlans>(*system, std::nullopt), dt](const Ensemble& ensemble,
                                                                                     Context context) {
      const StepRequest request{"ri6", kBiasTolerance, kInfinity, false};
      const double step =
          dt < kInfinity ? dt : choose_jump_steps(*plans, ensemble, request, 1, context.team.monitor()).dt;
      return jump_scheme(plans->get(request.method), ensemble, step);
    };
  }
}

void Carrier::take_own_steps() {
  takes_own_steps_ = true;
  scheme_ = [plans = std::make_shared<const ChoosingPlans>(*system_, std::nullopt)](const Ensemble& ensemble,
                                                                                    Context context) {
    const StepChoice choice =
        choose_steps(*plans, ensemble, {"", kBiasTolerance, kInfinity, true}, 1, context.team.monitor());
    return own_scheme(plans->get(choice.method, Sizing::own, false), ensemble, *choice.own);
  };
}

void Carrier::start(Params params, std::uint64_t seed) {
  params_.assign(params.begin(), params.end());
  seed_ = seed;
}

void Carrier::transfer(Archive archive) {
  archive("runs", runs_);
  archive("takes_own_steps", takes_own_steps_);
  if (takes_own_steps_ && !moves()) take_own_steps();
}

void Carrier::move(Matrix& points, double from, double to, const double* u, Context context) {
  run(points, {from, to}, u, -1, scheme_, context);
}

void Carrier::fire(Matrix& points, Index event, double time, const double* u, Context context) {
  if (event != Filter::kTotals) return run(points, {time}, u, event, still_, context);
  for (const Index total : totals_) points.col(total).setZero();
}

// A wait for a jump is memoryless, so the hidden states are drawn afresh, and copies of a particle soon part.
void Carrier::run(Matrix& points, std::vector<double> knots, const double* u, Index event, const MakeScheme& make,
                  Context context) {
  const Index count = points.rows(), size = std::ssize(knots), inputs = system_->count(Arg::inputs);
  const RowMatrix held = ConstRowMatrixMap(u, 1, inputs).replicate(size, 1);
  std::vector<std::int64_t> rows(size, -1);
  rows.back() = 0;
  Timeline timeline{knots, rows, {held.data(), size, inputs}, 1, {}};
  if (event >= 0) timeline.due.emplace_back(0, event);
  const Ensemble ensemble{
      timeline, {points, {}, count}, derived_seed(seed_, runs_++), 0, count, RowMatrix(1, 0), params_, {}, {}, 0};
  RowMatrix ends(count, points.cols());
  Vector stop_times(count);
  const auto failed = std::make_unique_for_overwrite<bool[]>(count);
  run_paths(*system_, make(ensemble, context), ensemble,
            {ends.data(), nullptr, nullptr, stop_times.data(), failed.get()}, context.team.size(),
            context.team.monitor());
  points = ends;
}

}  // namespace driftwell
