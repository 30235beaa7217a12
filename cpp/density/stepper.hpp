/// Time stepping for dp/dt = L* p + p (a - E[a]), which picks its scheme and its step as it goes.
#pragma once

#include "density/alternating.hpp"
#include "density/chooser.hpp"
#include "density/faber.hpp"
#include "density/propagators.hpp"
#include "density/selection.hpp"
#include "density/subgrid.hpp"
#include "stepping/integrate.hpp"

namespace driftwell::density {

/// Everything that changes as a density evolves. It can be copied, to forecast without disturbing a filter.
struct DensityState {
  DensityState() = default;
  explicit DensityState(const Grid& grid) : state(grid.size + kLanes), absorbed(grid.size - grid.span) {}

  /// Between steps the cells sum to 1 and the rest is zero, so a dying population never underflows. They may dip
  /// below zero in unresolved tails until `repair` is called.
  Buffer state;
  /// The share that no wall has absorbed, and the integral of the mean fitness.
  double log_survival = 0, log_growth = 0;
  /// The atoms, which together hold the rest.
  Buffer absorbed;
  /// The logs of the cells, which selection without mutation works on.
  Buffer logs;

  /// The truncation error of each axis's differences, summed over time. Without selection the flow never magnifies an
  /// L1 error, so this bounds it. `spatial_error` is the same, less what diffusion has since worn away.
  std::array<double, kMostAxes> truncation{}, spatial_error{};
  /// How fast it was growing when last inspected.
  std::array<double, kMostAxes> error_rate{};
  SubgridError subgrid;
  /// The time for which it has evolved since it was last changed from outside.
  double age = 0;
  /// The most mass that has been seen in the cells beside each wall.
  std::array<double, 2 * kMostAxes> edge_mass{};
  void note_edges(const Grid& grid);
  /// The log of the most that selection can have magnified an error in a tail.
  double log_advantage = 0;
  Index explicit_steps = 0, implicit_steps = 0;

  /// From a mass for each cell and then for each atom, in plain arrays, which sum to 1.
  void start(const Grid& grid, const double* masses);
  /// Call after changing the cells from outside.
  void disturb() {
    logs.clear();
    subgrid.below = {};
    age = 0;
    disturbed = true;
  }

  /// Of a density under no selection.
  void transfer(Archive archive, const Grid& grid);

  // What the stepper has learnt.
  bool disturbed = true, smooth = true, monotone = false;
  SchemeChooser chooser;
  /// The count of explicit steps up to which a jump may stem from the last disturbance.
  Index disturbed_until = 0;
  /// The time since the resolution was last inspected, and the steps that may still pass without it.
  double unwatched = 0;
  Index unwatched_steps = 0;
};

struct Settings {
  /// Of the L1 error from time stepping, over `span`.
  double tol = 1e-6, span = 1;
  double longest_step = kInfinity;
  /// Whether the atoms count the growth that their mass had had when it was absorbed.
  bool absorbs_growth = false;
  /// The part of the caller's whole job that the run is, for its progress.
  double share = 1;
  /// It throws past this, as `Stepper::work` counts it.
  double most_work = kInfinity;
  /// The log of the survival below which the mass counts as gone, and stepping ends. It is that of underflow.
  double least_log_survival = -745;
};

class Stepper {
 public:
  Stepper(std::shared_ptr<const Plan> plan, Params params);
  Stepper(const Stepper&) = delete;

  const std::shared_ptr<const Plan> plan;
  const Grid& grid = plan->grid;
  FokkerPlanckOperator generator;
  std::optional<Selection> selection;
  /// As in the plan.
  std::vector<Reset> resets;
  Subgrid subgrid;

  bool depends_on_time() const;
  /// So far, roughly in nanoseconds.
  double work() const;

  /// The generator must be up to date.
  void transfer(Archive archive) { propagators_.transfer(archive, generator); }

  /// Starts a run, over which the settings' tolerance is shared out.
  void begin(const Settings& settings);
  void advance(Team& team, DensityState& density, double t, double end, const double* inputs);
  /// Carries a function of the state, in the cells and at the atoms, back from `end` to its expectation given the
  /// state at `t`. There must be no fitness.
  void pull_back(Team& team, DensityState& function, double t, double end, const double* inputs);
  /// Applies one of the `resets`.
  void fire(Team& team, DensityState& density, Index reset, double t, const double* inputs);
  /// The rate of change of a state from the drift, the noise and the events that fire at a rate.
  void flow(Team& team, double t, const double* inputs, const double* state, Flux flux, double* out);

 private:
  /// What one call works with.
  struct Run {
    Team& team;
    DensityState& density;
    const double* inputs;
    Flux flux;
  };
  static constexpr StepLimits kStepLimits{.complaint = "the density needs over 1e10 more steps",
                                          .remedy =
                                              "Check the units of the rates, or end the grid before they are so large. "
                                              "If they last only briefly, add the end of that spell to the times."};
  /// The fluxes turn monotone above the first roughness, and central again below the second.
  static constexpr double kRough = 0.42, kSmooth = 0.15;

  /// The error of a step whose result is in work_[0], and the power of the step in it.
  struct Attempt {
    double error;
    int order;
  };

  /// On an explicit step and on any step, and by how much the fittest trait outgrows the mean.
  struct Limits {
    double stable, longest, advantage;
  };

  void mutate(Run run, double t, double end);
  void select_only(Run run, double t, double end);
  Scheme explicit_scheme(const Run& run) const;
  Limits limits(const Run& run, Scheme scheme, double t);
  SchemeChooser::Prospects prospects(const Run& run, const Limits& limit, double left);
  StepError<double> attempt(const Run& run, Scheme scheme, const Step& step);
  /// The length of a Faber series step, or zero if short steps would serve as well.
  double faber_length(const Run& run, double stable, double room);
  Attempt faber_step(const Run& run, double h, double allowed);
  /// Goes all the way by a remembered matrix, or returns false.
  bool repeat_step(Run& run, double t, double end);
  /// Whether the result of a long step has a front, which needs short ones to meet it.
  bool ends_rough(const Run& run);
  Attempt polynomial_step(const Run& run, double h, double allowed);
  Attempt implicit_step(const Run& run, double t, double h);
  void accept(const Run& run);
  /// Chooses the fluxes, and charges the error of the last `elapsed` time.
  void inspect(Run& run, double t, double elapsed);
  void inspect_subgrid(const Run& run, double t, double elapsed);
  bool moves() const { return !generator.is_zero() || !intensities_.empty(); }
  bool is_gone(const DensityState& density) const;
  /// The entry after the atoms is the log growth. An adjoint run counts time backwards.
  void rate(const Run& run, double t, const double* state, double* out);
  double error_norm(const Run& run, const double* error);

  Settings settings_;
  Budget budget_{};
  /// It starts low at a loose tolerance, and rises whenever the error is what holds a step back.
  int implicit_order_ = 0;
  Workspace work_;
  AlternatingSolver solver_;
  Propagators propagators_;
  std::vector<Field> intensities_;
  Buffer jumping_;
  double other_work_ = 0;
};

}  // namespace driftwell::density
