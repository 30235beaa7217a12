#include "filters/gaussian/smoother.hpp"

#include "core/linalg.hpp"
#include "filters/random_draws.hpp"

namespace driftwell {
namespace {

/// Exact rows can shrink a direction step by step to nothing, and a smoother magnifies its rounding on the way back.
/// Dropping it at the root of epsilon balances the two errors.
constexpr double kLeastSmoothed = 1e-8;

/// Of states, one a row.
Matrix within_bounds(Matrix points, const System& system) {
  for (Index k = 0; k < points.cols(); ++k)
    points.col(k) = points.col(k).cwiseMax(system.lower[k]).cwiseMin(system.upper[k]);
  return points;
}

}  // namespace

Matrix GaussianSmoother::link(const Belief& belief, const Image& image, const Matrix& flat, const Matrix& flat_image,
                              bool has_exact_rows) {
  const Index size = belief.mean.size();
  StridedRows stack = triangulariser_.stack(size + image.rest.rows(), 2 * size);
  stack.leftCols(size) << image.slope, image.rest;
  stack.topRightCorner(size, size) = belief.root;
  const Vector floors = (has_exact_rows ? kLeastSmoothed : kRounding) * stack.leftCols(size).colwise().norm();
  Matrix both(flat.rows(), 2 * size);
  if (flat.rows() > 0) both << flat_image, flat;
  const std::vector<FlatPivot> pivots = flat.rows() > 0 ? eliminate_flat(both, stack, size) : std::vector<FlatPivot>();
  const StridedRows joint = triangulariser_.reduce(floors);
  insert_pivots(pivots, joint);
  Matrix root = joint.topLeftCorner(size, size);
  pending_.push_back(
      {belief.mean, image.mean, joint.topRightCorner(size, size), joint.bottomRightCorner(size, size), both});
  back_substitute(root, pending_.back().gain);
  return root;
}

void GaussianSmoother::step_back(const Link& link, Belief& belief, Pacer& pacer) {
  const Index size = belief.mean.size();
  surprise_ = belief.mean - link.after;
  belief.mean = link.before;
  add_transposed_product(link.gain, surprise_.data(), belief.mean.data());
  carried_.resize(size, size);
  multiply(belief.root, link.gain, carried_);
  triangulariser_.stack(2 * size, size) << carried_, link.rest;
  belief.root = triangulariser_.reduce();
  pacer.tick(double(size * size * size) + 100);
}

std::vector<Belief> GaussianSmoother::smoothed(const Belief& last, Pacer& pacer) {
  std::vector<Belief> beliefs(rows_.size(), last);
  for (Index row = std::ssize(rows_) - 1; row > 0; --row) {
    beliefs[row - 1] = beliefs[row];
    for (auto link = rows_[row].rbegin(); link != rows_[row].rend(); ++link) step_back(*link, beliefs[row - 1], pacer);
  }
  return beliefs;
}

void GaussianSmoother::smooth(Belief belief, Matrix flat, const System& system, const Sizes& sizes,
                              std::span<const Report> reports, Pacer& pacer) {
  if (reports[0].draws) return draw(belief, flat, system, sizes, reports, pacer);
  const Index size = belief.mean.size();
  const bool is_bounded = system.is_bounded();
  for (Index row = std::ssize(rows_) - 1; row > 0; --row) {
    for (auto link = rows_[row].rbegin(); link != rows_[row].rend(); ++link) {
      step_back(*link, belief, pacer);
      if (flat.rows() + link->flat.rows() == 0) continue;
      Matrix rows(flat.rows() + link->flat.rows(), size);
      rows.topRows(flat.rows()) = flat.lazyProduct(link->gain);
      if (link->flat.rows() > 0) rows.bottomRows(link->flat.rows()) = link->flat;
      tidy_flat(flat = rows, rows.cwiseAbs().maxCoeff());
    }
    reports[row - 1].set_belief(
        sizes, is_bounded ? within_bounds(belief.mean.transpose(), system).data() : belief.mean.data(), belief.root);
    report_flat(flat, sizes, reports[row - 1]);
  }
}

void GaussianSmoother::draw(const Belief& belief, const Matrix& flat, const System& system, const Sizes& sizes,
                            std::span<const Report> reports, Pacer& pacer) const {
  const Index count = reports[0].asked->draws, size = belief.mean.size();
  RandomDraws random(*reports[0].asked);
  Matrix points(count, size), part(count, size);
  const auto spread_about = [&](const Vector& mean, const Matrix& root, const Matrix& unknown) {
    if (unknown.rows() > 0)
      throw std::invalid_argument(
          "The rows leave part of the diffuse prior unknown, so no path can be drawn. Give a Gaussian.");
    multiply(random.normals(count, size), root, points);
    points.rowwise() += mean.transpose();
    pacer.tick(double(count * size * size));
  };
  spread_about(belief.mean, belief.root, flat);
  for (Index row = std::ssize(rows_) - 1; row >= 0; --row) {
    reports[row].set_draws(sizes, within_bounds(points, system));
    for (auto link = rows_[row].rbegin(); row > 0 && link != rows_[row].rend(); ++link) {
      multiply(points.rowwise() - link->after.transpose(), link->gain, part);
      spread_about(link->before, link->rest, link->flat);
      points += part;
    }
  }
}

}  // namespace driftwell
