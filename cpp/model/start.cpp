#include "model/start.hpp"

#include <numbers>

namespace driftwell {
namespace {

/// Of drawing again, before a point that is still outside the bounds is drawn one coordinate at a time.
constexpr int kMostRedraws = 12, kGibbsSweeps = 64;

/// The quantile `share` of a standard normal that is truncated to [low, high].
double truncated_normal(double low, double high, double share) {
  constexpr double kFarthest = 37;
  if (low + high > 0) return -truncated_normal(-high, -low, share);
  const auto below = [](double z) { return std::erfc(-z / std::numbers::sqrt2); };
  const double target = std::lerp(below(low), below(high), share);
  high = std::min(high, kFarthest);
  low = std::min(std::max(low, -kFarthest), high);
  for (int halving = 0; halving < 56; ++halving) (below((low + high) / 2) < target ? low : high) = (low + high) / 2;
  return high;
}

/// Gibbs sampling of the normals behind a point, from its centre. It is exact in one sweep for a diagonal root.
void draw_within(const RowMatrix& root, const System& system, StreamKey key, std::uint64_t index, Vector& point) {
  const Index dim = point.size();
  const bool is_diagonal = root.cols() == 1;
  Vector normals = Vector::Zero(dim);
  for (Index turn = 0; turn < dim * (is_diagonal ? 1 : kGibbsSweeps); ++turn) {
    const Index k = turn % dim, first = is_diagonal ? k : 0, end = is_diagonal ? k + 1 : dim;
    double low = -kInfinity, high = kInfinity;
    for (Index j = first; j < end; ++j) {
      const double weight = root(j, is_diagonal ? 0 : k);
      if (weight == 0) continue;
      const double a = (system.lower[j] - point[j]) / weight, b = (system.upper[j] - point[j]) / weight;
      low = std::max(low, normals[k] + std::min(a, b));
      high = std::min(high, normals[k] + std::max(a, b));
    }
    const double change = low < high ? truncated_normal(low, high, uniform(key, index, 1 + turn)) - normals[k] : 0;
    for (Index j = first; j < end; ++j) point[j] += change * root(j, is_diagonal ? 0 : k);
    normals[k] += change;
  }
}

}  // namespace

Index chosen_sample(StreamKey key, Index index, Index count, Index total) {
  const Index left_over = total % count, stratum = index - (total - left_over);
  if (stratum < 0 || stratum >= left_over) return index % count;
  const double share = (double(stratum) + uniform(key, index)) / double(left_over);
  return std::min(Index(share * double(count)), count - 1);
}

void Start::draw(const System& system, StreamKey key, std::span<const std::uint64_t> indices, Normals& normals,
                 double* rows) const {
  const Index width = std::ssize(indices);
  RowMatrixMap state(rows, dim(), width);
  for (Index i = 0; i < width; ++i)
    state.col(i) = points.row(points.rows() > 1 ? chosen_sample(key, Index(indices[i]), points.rows(), total) : 0);
  if (root.size() == 0) return;
  Eigen::RowVectorXd draws(width);
  normals.restart(key, indices);
  const auto add_spread = [&](RowMatrixMap target) {
    for (Index k = 0; k < dim(); ++k) {
      normals.fill(draws.data(), width / normals.width());
      if (root.cols() == 1) {
        target.row(k) += root(k, 0) * draws;
      } else {
        for (Index j = 0; j < dim(); ++j) target.row(j) += root(j, k) * draws;
      }
    }
  };
  if (!system.is_bounded()) return add_spread(state);

  const RowMatrix centres = state;
  const ConstVectorMap lower(system.lower.data(), dim()), upper(system.upper.data(), dim());
  std::vector<Index> outside(width);
  for (Index i = 0; i < width; ++i) outside[i] = i;
  for (int round = 0; round < kMostRedraws && !outside.empty(); ++round) {
    RowMatrix trial = centres;
    add_spread({trial.data(), dim(), width});
    std::erase_if(outside, [&](Index i) {
      state.col(i) = trial.col(i);
      return (lower.array() <= state.col(i).array() && state.col(i).array() <= upper.array()).all();
    });
  }
  for (const Index i : outside) {
    Vector point = centres.col(i);
    draw_within(root, system, key, indices[i], point);
    state.col(i) = point;
  }
}

}  // namespace driftwell
