/// The law of the time at which a diffusion on a line first meets a wall, which may move.
///
/// A likelihood needs this for many values of the parameters, smooth in those, and to a relative accuracy far into both
/// tails. So this solver takes fixed steps, with one problem in each lane. Its nodes move with the walls and one lies
/// on the start. Its three-point fluxes keep their sign, and it follows the hazard of the survivors, which never
/// underflows. The scheme is of second order in space and time together, for Richardson's extrapolation.
#pragma once

#include <array>

#include "core/threads.hpp"
#include "model/system.hpp"
#include "tape/machine.hpp"

namespace driftwell::density {

/// Steps that are even in log(t + scale) between breakpoints. Each grade has twice as many as the one before.
class TimeMesh {
 public:
  /// `ends` rise from 0.
  TimeMesh(std::vector<double> ends, double scale);

  double horizon() const { return ends_.back(); }
  Index steps(int grade) const { return firsts_.back() << grade; }
  /// The time at a place that counts steps, such as 0.5 for the middle of the first.
  double time(int grade, double place) const;

  /// Lagrange's weights on the middles of four steps from `first` on, between the same breakpoints as the time.
  struct Stencil {
    Index first;
    /// Of the time, among those four.
    double place;
    std::array<double, 4> weights;
  };
  Stencil around(int grade, double time) const;

 private:
  std::vector<double> ends_, logs_;
  std::vector<Index> firsts_;
  double scale_;
};

/// The functions take the system's arguments, and parameters that differ between lanes are its `swept` ones.
struct PassagePlan {
  /// `walls` gives the two walls at a time. `start` gives the mean and the variance of the start, and `log_start` its
  /// log density, unless it is a point.
  PassagePlan(const System& system, const Function& walls, const Function& start,
              const std::optional<Function>& log_start);

  Tape terms, walls, start;
  std::optional<Tape> log_start;
  bool uses_state, uses_time;
};

/// The logs of the density of leaving by the lower wall, by the upper one, and of the survival, in the middle of each
/// step.
using PassageCurves = std::array<Aligned<Batch>, 3>;

/// One thread's solver, for a batch of problems.
class PassageSolver {
 public:
  /// The cells on each side of the start, at grade 0.
  static constexpr Index kCellsASide = 12;

  PassageSolver(const PassagePlan& plan, const TimeMesh& mesh, Params params, std::array<bool, 2> absorbs);

  /// `swept` has a batch for each entry.
  void set_swept(const double* swept);
  /// Fills the curves for so many steps. Those of an invalid problem are NaN.
  void solve(int grade, Index steps, PassageCurves& curves, Pacer& pacer);

  /// Of the last solve: the distance from the start to each wall, as the integral of dx / sqrt(D), and the time in
  /// which the noise would have spread a point as wide as the start.
  std::array<Batch, 2> distance;
  Batch head_start;

 private:
  Machine& machine_for(std::map<Index, Machine>& machines, const Tape& tape, Index batches);
  std::array<Batch, 2> walls_at(double t);
  void place_nodes(int grade, Batch start, Batch width);
  void spread_start(Batch low, Batch width);
  /// Sets the rates of moving up and down from each node, for a step in which the walls go from `before` to `after`.
  void tabulate(double t, double h, std::array<Batch, 2> before, std::array<Batch, 2> after);
  /// Returns the hazards of the two walls over the step.
  std::array<Batch, 2> step(double h, Batch shift);

  const PassagePlan& plan_;
  const TimeMesh& mesh_;
  Params params_;
  std::array<bool, 2> absorbs_;
  const double* swept_ = nullptr;
  /// By their width.
  std::map<Index, Machine> terms_, walls_, start_, log_start_;
  Machine *terms_now_ = nullptr, *walls_now_ = nullptr;
  /// For each node, between 0 and 1: where it lies, and where its cell's coefficients are taken. Then the reciprocals
  /// of that cell's width, and of the gap to the next node.
  Aligned<Batch> nodes_, samples_, per_cell_, per_gap_;
  Aligned<Batch> masses_, up_, down_, pivots_, lower_, upper_, stage_, next_;
  Index first_ = 0, last_ = 0;
};

}  // namespace driftwell::density
