/// A proposal that looks at the row.
///
/// The last thing that happened to a particle took some standard normals e: the draw from the prior, a kernel, or the
/// last step. They are drawn again, from their posterior given the outputs as linearised in e (Doucet, Godsill and
/// Andrieu, 2000), and the weight is corrected by the exact ratio of the two densities. So the filter's target does not
/// change, however poor the linearisation. Unless that is exact, some particles keep the prior, which bounds the
/// weights (Hesterberg, 1995).
#pragma once

#include "core/lazy.hpp"
#include "filters/coefficients.hpp"
#include "filters/filter.hpp"

namespace driftwell {

class Guide {
 public:
  /// A move takes its `own` numbers for each particle beside the state, and `shared` ones, which are the same for all.
  struct Move {
    Index normals, own, shared;
    std::function<Exprs(Terms& terms, const Exprs& normals, const Exprs& own, const Exprs& shared)> next;
  };

  /// None if the model has no outputs, or if the proposal's graph would be too large.
  static std::optional<Guide> of(std::shared_ptr<const System> system, const Move& move);

  void load(Params params);

  /// Whether the row is sharp enough to repay the proposal. `origins` has the state before the move and the `own`
  /// numbers, one particle a row. This must not hang on the normals that were drawn, or it would bias the filter.
  bool is_worthwhile(ConstMatrixRef origins, const Observation& row, std::span<const double> shared);

  /// The standard normals that a particle needs.
  Index draws() const { return draws_; }
  /// Call after `is_worthwhile`, before several workers call `propose`.
  void prepare(Index workers);
  /// Writes each particle's new state, and then the log of the factor on its weight.
  void propose(Index worker, ConstMatrixRef origins, ConstMatrixRef normals, const Observation& row, MatrixRef results);

 private:
  Guide(PointMap gain, Lazy<PointMap> proposal, Index normals, Index draws, Index outputs)
      : gain_(std::move(gain)), proposal_(std::move(proposal)), normals_(normals), draws_(draws), outputs_(outputs) {}

  PointMap gain_;
  Lazy<PointMap> proposal_;
  Index normals_, draws_, outputs_;
  std::vector<PointMap> workers_;
  std::vector<double> params_, data_;
};

}  // namespace driftwell
