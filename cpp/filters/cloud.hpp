#pragma once

#include "filters/carrier.hpp"
#include "filters/filter.hpp"
#include "filters/integrator.hpp"
#include "filters/particle/guide.hpp"
#include "model/start.hpp"

namespace driftwell {

/// The members of an ensemble or the particles of a filter, and how they move.
///
/// They come in groups of a fixed size, each with its own random streams, and a group is one task for a thread.
class Cloud {
 public:
  static constexpr Index kGroup = 1024;

  Cloud(const FilterSetup& setup, Index size);

  /// The last step of a move, which a filter may take again with other normals. Its `shared` numbers are its start, its
  /// length and its inputs. It has no normals if the model's own draws or events decide it.
  Guide::Move last_move() const;
  /// Set this to keep the points from before that step, and its shared numbers, which are empty if it was another.
  bool keeps_last_step = false;
  Matrix before_last_step;
  std::vector<double> last_step;

  /// Draws the points.
  void start(Params params, const Start& prior, std::uint64_t seed);
  void transfer(Archive archive);

  /// One point a row.
  Matrix points;

  Index size() const { return size_; }
  Index groups() const { return ceil_div(size_, kGroup); }
  /// Roughly in nanoseconds a step.
  double cost() const { return cost_ * double(size()); }

  /// Runs `task(group, first point, count, worker)` for each group.
  template <class Task>
  void for_groups(Team& team, Task task) const {
    const auto run = [&](Index group, Index worker) {
      task(group, group * kGroup, std::min(kGroup, size() - group * kGroup), worker);
    };
    if (team.size() == 1 || groups() < 4) {
      for (Index group = 0; group < groups(); ++group) run(group, 0);
      return;
    }
    team.for_ranges(groups(), [&](Index begin, Index end, Index worker) {
      for (Index group = begin; group < end; ++group) run(group, worker);
    });
  }

  /// Standard normals from a group's streams. Those start afresh in each round, so a count is all their state. Every
  /// move begins one.
  void next_round() { ++round_; }
  void draw(Index group, Index rows, Index columns, Matrix& normals);

  /// By steps of at most dt if that is given. Otherwise, under noise, by the steps that a few of the points find
  /// accurate, since a step that was rejected for its draw would be biased; and without, by checked steps. Returns
  /// whether all are still finite.
  bool move(double from, double to, const double* u, Context context);
  /// As in Filter, and with the same result as `move`.
  bool fire(Index event, double time, const double* u, Context context) {
    last_step.clear();
    carrier_.fire(points, event, time, u, context);
    return points.allFinite();
  }
  void confine() { confine(points); }
  void confine(MatrixRef some) const;

 private:
  /// What a worker moves points by.
  struct Mover {
    BlockStepper stepper;
    std::optional<BlockStepper> implicit;
    /// For states that are kept past a bound, if clipping them would break a total.
    std::optional<Machine> showing;
  };

  Normals& stream(Index group);
  void flow(double from, double to, const double* u, Context context);
  void run_probes(double from, double to, const double* u, Context context);
  void move_block(Mover& mover, Index group, Index first, Index count, double from, double to, Pacer& pacer);

  std::shared_ptr<const System> system_;
  double dt_, cost_;
  Index size_, lanes_;
  Carrier carrier_;
  /// If a point is lost at one, the interval is taken again from here, by own steps.
  bool has_poles_;
  Matrix before_;
  Lazy<Tape> implicit_;
  std::vector<double> params_;
  std::vector<Mover> movers_;
  /// Each with the round that it was started for.
  std::vector<std::pair<Normals, Index>> streams_;
  std::uint64_t seed_ = 0;
  Index round_ = 0;
  std::optional<Integrator> probes_;
  /// One a group.
  std::vector<Integrator> flows_;
  std::vector<Integrator::Taken> steps_;
};

}  // namespace driftwell
