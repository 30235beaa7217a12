#include "inference/lane_posterior.hpp"

namespace driftwell {

LanePosterior::LanePosterior(const LaneLikelihood& likelihood, Stepping stepping, const Tape& forward,
                             const Tape& backward, Vector centre, RowMatrix root, Index most_points)
    : likelihood_(likelihood),
      stepping_(stepping),
      centre_(std::move(centre)),
      root_(std::move(root)),
      forward_(forward, round_up(most_points, kLanes)),
      backward_(backward, forward_.width()) {
  forward_.load({});
  backward_.load({});
}

RowMatrix LanePosterior::operator()(const RowMatrix& coordinates, Index threads, Monitor& monitor) {
  const Index count = coordinates.rows(), size = centre_.size(), free = likelihood_.free(), width = forward_.width();
  RowMatrixMap points(forward_.argument(Arg::state), size, width),
      given(backward_.argument(Arg::state), size + free + 2, width);
  points.leftCols(count) = root_.lazyProduct(coordinates.transpose()).colwise() + centre_;
  given.topRows(size) = points;
  forward_.run();
  const ConstRowMatrixMap results(forward_.result(0), free + 2, width);
  const RowMatrix values = results.topLeftCorner(free, count).transpose();
  RowMatrix slopes(count, free), found(count, size + 1);
  Vector totals(count);
  likelihood_.evaluate({{values.data(), count, free}, {}, {totals.data(), count}, {slopes.data(), count, free}},
                       stepping_, threads, monitor);
  given.block(size, 0, free, count) = slopes.transpose();
  given.bottomRows(2).setOnes();
  backward_.run();
  found.col(0) = totals + results.bottomLeftCorner(2, count).colwise().sum().transpose();
  found.rightCols(size) =
      ConstRowMatrixMap(backward_.result(0), size, width).leftCols(count).transpose().lazyProduct(root_);
  return found;
}

}  // namespace driftwell
