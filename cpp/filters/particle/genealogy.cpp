#include "filters/particle/genealogy.hpp"

#include "core/linalg.hpp"
#include "filters/roots.hpp"
#include "filters/weighted_sums.hpp"

namespace driftwell {
namespace {

constexpr Index kNeighbourhood = 32;
/// Paths hop once their ancestors are worth this share of the particles. With no regression to mend the seam, they wait
/// until those are only this many times the root of their number.
constexpr double kFewAncestors = 0.08, kFewestAncestors = 3;

/// Arranges some points as the leaves of a k-d tree. A cell is cut along the axis that is widest, in `units`.
void sort_into_cells(const Matrix& points, Eigen::ArrayXd widths, std::span<std::int32_t> some) {
  if (std::ssize(some) <= kNeighbourhood) return;
  Index axis;
  widths.maxCoeff(&axis);
  const double* const column = points.col(axis).data();
  const Index half = round_up(std::ssize(some) / 2, kNeighbourhood);
  std::ranges::nth_element(some, some.begin() + half, {}, [&](std::int32_t i) { return std::pair(column[i], i); });
  widths[axis] /= 2;
  sort_into_cells(points, widths, some.first(half));
  sort_into_cells(points, widths, some.subspan(half));
}

double effective_ancestors(const std::vector<Index>& places, Index count) {
  Vector shares = Vector::Zero(count);
  for (const Index place : places) ++shares[place];
  return std::pow(double(places.size()), 2) / shares.squaredNorm();
}

Matrix rows_of(const Matrix& points, const auto& places) { return points(places, Eigen::seqN(0, points.cols())); }

}  // namespace

void Genealogy::add(const Matrix& points, const Vector& weights, Parents parents, Matrix jitters, Matrix moved) {
  rows_.push_back({points, weights, std::move(parents), std::move(jitters), std::move(moved)});
}

const Matrix& Genealogy::gain(Index row) {
  auto& [points, weights, parents, jitters, moved, gain, sorted] = rows_[row];
  if (gain.size() > 0) return gain;
  const Index size = points.cols();
  const Matrix& before = rows_[row - 1].points;
  Matrix pairs(points.rows(), 2 * size);
  pairs << (moved.size() ? moved : points), (parents.empty() ? before : rows_of(before, parents));
  if (jitters.size() > 0) pairs.rightCols(size) += jitters;
  pairs.rowwise() -= Eigen::RowVectorXd(pairs.row(0));
  WeightedSums sums;
  // The law of a parent given its child is the same before the row and after it, and before it more particles count.
  sums.measure(pairs, parents.empty() ? rows_[row - 1].weights : Vector(Vector::Ones(points.rows())), true);
  const Matrix root = pivoted_root(sums.cov());
  Triangulariser triangulariser;
  triangulariser.stack(root.rows(), 2 * size) = root;
  const Matrix joint = triangulariser.reduce(1e-6 * root.leftCols(size).colwise().norm());
  back_substitute(joint.topLeftCorner(size, size), gain = joint.topRightCorner(size, size));
  return gain;
}

void Genealogy::hop(Generation& generation, std::vector<Index>& places, RandomDraws& random) const {
  const Matrix& points = generation.points;
  Parents& sorted = generation.sorted;
  if (sorted.empty()) {
    for (std::int32_t i = 0; i < points.rows(); ++i) {
      if (generation.weights[i] > 0) sorted.push_back(i);
    }
    const Eigen::ArrayXd varies =
        (points.colwise().maxCoeff().array() > points.colwise().minCoeff().array()).cast<double>();
    sort_into_cells(points, varies, sorted);
    for (std::size_t first = 0; first < sorted.size(); first += kNeighbourhood)
      std::sort(&sorted[first], sorted.data() + std::min(first + kNeighbourhood, sorted.size()));
  }
  std::vector<Index> cells(points.rows());
  std::vector<double> ends(sorted.size());
  for (Index k = 0; k < std::ssize(sorted); ++k) {
    cells[sorted[k]] = k - k % kNeighbourhood;
    ends[k] = generation.weights[sorted[k]] + (k % kNeighbourhood ? ends[k - 1] : 0);
  }
  for (Index& place : places) {
    const auto first = ends.begin() + cells[place], last = first + std::min(kNeighbourhood, ends.end() - first) - 1;
    place = sorted[std::lower_bound(first, last, random.uniform() * *last) - ends.begin()];
  }
}

void Genealogy::smooth(std::span<const Report> reports, const Sizes& sizes, std::uint64_t seed, Pacer& pacer) {
  const Index particles = rows_[0].points.rows(), size = rows_[0].points.cols(), last = std::ssize(rows_) - 1;
  const bool draws = reports[0].draws, regresses = !system_->jumps.are_random();
  const Index count = std::max(particles, draws ? reports[0].asked->draws : 0);
  const double few = regresses ? kFewAncestors * double(particles) : kFewestAncestors * std::sqrt(double(particles));
  RandomDraws random(draws ? *reports[0].asked : Asked{.seed = seed});
  std::vector<Index> places = random.choose({rows_[last].weights.data(), std::size_t(particles)}, count);
  if (!draws) std::ranges::sort(places);
  // Each path's state, less that of the particle that it goes through.
  Matrix offsets, states;
  const Vector equal = Vector::Ones(count);
  for (Index row = last;; --row) {
    Generation& generation = rows_[row];
    states = rows_of(generation.points, places);
    if (offsets.size() > 0) states += offsets;
    for (Index k = 0; offsets.size() > 0 && system_->is_bounded() && k < size; ++k)
      states.col(k) = states.col(k).cwiseMax(system_->lower[k]).cwiseMin(system_->upper[k]);
    if (draws) reports[row].set_draws(sizes, states);
    if (row < last) write_points(reports[row], sizes, states, equal);
    if (row == 0) return;

    const bool hops = !generation.parents.empty() && effective_ancestors(places, particles) < few;
    if (hops) hop(generation, places, random);
    if (regresses && (hops || offsets.size() > 0 || generation.moved.size() + generation.jitters.size() > 0)) {
      states -= rows_of(generation.moved.size() ? generation.moved : generation.points, places);
      offsets.resize(count, size);
      multiply(states, gain(row), offsets);
      if (generation.jitters.size() > 0) offsets += rows_of(generation.jitters, places);
    }
    for (Index& place : places) place = generation.parents.empty() ? place : generation.parents[place];
    pacer.tick(double(count * size * size));
  }
}

}  // namespace driftwell
