#include "density/resample.hpp"

#include "density/stencils.hpp"

namespace driftwell::density {
namespace {

/// From values at the centres to means over the cells, and back.
constexpr Sharpening kToMeans{-1. / 24, -17. / 5760, -367. / 967680}, kToCentres{1. / 24, 3. / 640, 5. / 7168};
constexpr Index kInterpolated = 2 * kReach;

/// Lagrange's weights on the faces from `first` on.
struct Interpolation {
  Index first;
  std::array<double, kInterpolated> weights{};
};

/// `place` counts faces. The cumulative mass may have an infinite slope at a wall, whose face is therefore avoided.
Interpolation interpolation_at(const Axis& axis, double place) {
  const Index n = axis.cells;
  place = std::clamp(place, 0.0, double(n));
  const Index lowest = axis.is_periodic() ? -kReach : place >= 1;
  const Index highest = axis.is_periodic() ? n + kReach : n - (place <= double(n - 1));
  const Index count = std::min(kInterpolated, highest + 1 - lowest);
  Interpolation found{std::clamp(Index(place) + 1 - kReach, lowest, highest + 1 - count)};
  for (Index j = 0; j < count; ++j) {
    double above = 1, below = 1;
    for (Index other = 0; other < count; ++other) {
      if (other == j) continue;
      above *= place - double(found.first + other);
      below *= double(j - other);
    }
    found.weights[j] = above / below;
  }
  return found;
}

}  // namespace

void sharpen(const Axis& axis, const Sharpening& weights, std::vector<double>& line) {
  const auto [c0, c1, c2] = weights;
  const std::array<double, 3> by_reach[] = {{}, {-c0}, {-c0 - 3 * c1, c1}, {-c0 - 3 * c1 - 10 * c2, c1 + 5 * c2, -c2}};
  const Index n = axis.cells;
  std::vector<double> padded(n + 2 * kReach);
  for (Index i = -kReach; i < n + kReach; ++i) padded[i + kReach] = line[axis.inside(i)];
  const auto flux = [&](Index face) {
    const auto& [near, middle, far] = by_reach[std::max(face_reach(axis, face) - 1, 0)];
    const double* const m = &padded[face + kReach];
    return near * (m[0] - m[-1]) + middle * (m[1] - m[-2]) + far * (m[2] - m[-3]);
  };
  double below = flux(0);
  for (Index i = 0; i < n; ++i) {
    const double above = flux(i + 1);
    line[i] += above - std::exchange(below, above);
  }
}

void resample(const double* masses, Index outer, Index inner, const Axis& from, const Axis& to, double* out) {
  std::vector<Interpolation> faces;
  for (Index face = 0; face <= to.cells; ++face)
    faces.push_back(interpolation_at(from, (to.lower - from.lower + double(face) * to.spacing()) / from.spacing()));
  std::vector<double> source(from.cells), target(to.cells), sums(from.cells + 3 * kReach + 1);
  for (Index line = 0; line < outer * inner; ++line) {
    const Index slab = line / inner, offset = line % inner;
    for (Index i = 0; i < from.cells; ++i) source[i] = masses[(slab * from.cells + i) * inner + offset];
    sharpen(from, kToMeans, source);
    for (Index j = 1; j < std::ssize(sums); ++j) sums[j] = sums[j - 1] + source[from.inside(j - 1 - kReach)];
    for (Index face = 0, j; face <= to.cells; ++face) {
      double below = 0;
      for (j = 0; j < kInterpolated; ++j) below += faces[face].weights[j] * sums[faces[face].first + kReach + j];
      if (face > 0) target[face - 1] += below;
      if (face < to.cells) target[face] = -below;
    }
    sharpen(to, kToCentres, target);
    for (Index i = 0; i < to.cells; ++i) out[(slab * to.cells + i) * inner + offset] = target[i];
    if (line % 4096 == 4095) poll_this_thread();
  }
}

}  // namespace driftwell::density
