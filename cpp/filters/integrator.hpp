#pragma once

#include "core/archive.hpp"
#include "paths/block_stepper.hpp"
#include "paths/steps.hpp"
#include "paths/watch.hpp"
#include "stepping/integrate.hpp"

namespace driftwell {

/// Moves a few points together, by steps that are checked. The error is measured against the points' own spread, since
/// that is all the accuracy that a filter can use.
///
/// Once intervals have taken many explicit steps, implicit ones are tried, and kept for as long as they cost less.
class Integrator {
 public:
  /// `largest` bounds the step, and is the step if `tolerance` is zero. Any noise comes from a fixed stream.
  /// A system without noise needs no `method`. With `tangents`, the second half of each point is a deviation from the
  /// first, and those are the spread.
  Integrator(const System& system, std::optional<Method> method, Index points, double tolerance, double largest,
             bool tangents = false);

  void load(Params params);
  void transfer(Archive archive);

  /// One point a row. It is valid until the next `run`.
  Eigen::Map<Matrix, 0, Eigen::OuterStride<>> points() {
    return {stepper_.state(), points_, dim_, Eigen::OuterStride<>(stepper_.machine.width())};
  }

  /// Of each state, if the points are only some of a wider cloud. Points may then be lost, and end as NaN.
  std::optional<Vector> cloud_spreads;
  /// Following a point until it explodes takes a hundred steps. So once a run has lost one, or has made this many
  /// attempts, it gives up any point that needs far shorter steps than it has taken.
  std::optional<Index> patient_attempts;
  /// A run that takes more attempts is an error.
  std::optional<Index> chatter_attempts;
  /// Of the last run, unless it lost points.
  std::optional<Index> attempts_needed() const { return lost_.empty() ? std::optional(run_attempts_) : std::nullopt; }

  struct Taken {
    double end;
    bool is_implicit;
    /// Other points meet a narrow feature at other times than these do, so they take the step in parts.
    Index parts = 1;
  };
  /// Sets `taken` to the steps, if it is given.
  void run(double from, double to, const double* u, Pacer& pacer, std::vector<Taken>* taken = nullptr);

 private:
  /// Of state k, among points that start at `states`.
  double spread(const double* states, Index k) const;
  /// The error of the step just attempted, over what is allowed. It is infinite if a point was lost.
  /// Over many steps a shared error adds up, so that part may be only `share` as large.
  double error(double share);
  /// Gives a step that is judged by the rule its data.
  void describe(double gone, double left);
  /// Whether the step just attempted may have passed over more than the error allowed.
  bool hides(const Step& step);
  /// Lets a sound point stand in for each one that the attempt lost, or that it got wrong if it is `strict`. Returns
  /// false if there is none.
  bool replace_lost_points(bool strict = false);
  /// Weighs the steps since the last review against those of the other kind.
  void review(double interval, const double* u);
  void change_kind();

  /// The one in use, and the one of the other kind.
  BlockStepper stepper_;
  std::optional<BlockStepper> other_;
  Lazy<std::optional<Tape>> implicit_;
  std::optional<Watch> watch_;
  std::vector<double> params_;
  std::vector<Index> lost_;
  Normals normals_;
  Index points_, dim_, runs_ = 0, run_attempts_ = 0;
  bool is_noisy_, tangents_, is_implicit_ = false;
  double tolerance_, largest_;
  Controller<double> controller_;
  Vector starts_, scales_, allowed_;
  /// Since the last review: the attempts, how many it waits for while they are explicit, and the time that they
  /// covered.
  double attempts_ = 0, patience_, covered_ = 0;
  /// The time that explicit steps last covered at unit cost.
  double explicit_pace_ = 0;
};

}  // namespace driftwell
