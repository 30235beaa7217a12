#include "density/mutation.hpp"

#include <algorithm>

#include "density/stencils.hpp"

namespace driftwell::density {

Mutation::Mutation(const Grid& grid, const System& system) : grid(grid), lane_weights_(3 * kReach * grid.pitch) {
  Terms terms(system);
  const Exprs x = terms.confined(terms.x), drift = terms.drift(x, terms.t);
  const std::vector<Gradient> noise = terms.diffusion(x, terms.t);
  const auto add = [&](Expr value, const char* name) {
    fields_.emplace_back(grid, terms.function({value}), name, true);
  };
  for (int k = 0; k < grid.dim; ++k) add(1 / grid.axes[k].spacing() * drift[k], "The drift");
  for (int k = 0; k < grid.dim; ++k) {
    for (int m = 0; m <= k; ++m) {
      Expr sum = terms.graph.zero();
      for (const Partial& a : noise[k]) {
        for (const Partial& b : noise[m]) {
          if (a.column == b.column)
            sum += (0.5 / grid.axes[k].spacing() * a.value) * (1 / grid.axes[m].spacing() * b.value);
        }
      }
      add(sum, "The diffusion");
    }
  }
  const Axis& axis = grid.axes[grid.last];
  for (int j = 0; j < kReach; ++j) {
    for (Index i = 0; i < grid.columns; ++i) {
      lane_weights_[j * grid.pitch + i] = kFaceValue[face_reach(axis, i + 1)][j];
      lane_weights_[(kReach + j) * grid.pitch + i] = kFaceSlope[face_reach(axis, i + 1)][j];
      lane_weights_[(2 * kReach + j) * grid.pitch + i] = cell_reach(axis, i) ? kCellSlope[cell_reach(axis, i)][j] : 0;
    }
  }
}

bool Mutation::is_zero() const { return std::ranges::all_of(fields_, &Field::is_zero); }

bool Mutation::depends_on_time() const { return std::ranges::any_of(fields_, &Field::depends_on_time); }

void Mutation::update(Team& team, double t, const double* held) {
  for (Field& field : fields_) {
    if (field.update(team, t, held)) stable_steps_.clear();
  }
}

double Mutation::stable_step(Region region) {
  for (const auto& [known, step] : stable_steps_) {
    if (known == region) return step;
  }
  // The largest symbols of the first difference (which is less where it tapers) and of the second, and what a mixed
  // difference adds to the latter.
  constexpr double kWave[] = {1.0, 1.0, 1.373, 1.586, 1.731};
  const auto wave = [&](int k, Index i) {
    return kWave[region.tapers ? cell_reach(grid.axes[k], i) : kReach] / region.imaginary;
  };
  const double decay = 6.502 / region.real, mixed = 2.4 / region.real;
  Buffer real(grid.pitch), imaginary(grid.pitch), waves(grid.pitch);
  for (Index i = 0; i < grid.columns; ++i) waves[i] = wave(grid.last, i);
  Batch worst = 0.0;
  for (Index row = 0; row < grid.rows; ++row) {
    const Place place = grid.place_of(row);
    const auto add = [&](Buffer& sums, const Field& field, double weight) {
      const double* values = field.row(place);
      for (Index i = 0; i < grid.pitch && !field.is_zero(); i += kLanes)
        store(&sums[i], mul_add(weight, xsimd::abs(load(values + i)), load(&sums[i])));
    };
    const double* along = drift(grid.last).row(place);
    for (Index i = 0; i < grid.pitch; i += kLanes) store(&imaginary[i], load(&waves[i]) * xsimd::abs(load(along + i)));
    for (int k = 0; k < grid.dim; ++k) {
      if (k < grid.last) add(imaginary, drift(k), wave(k, place[k]));
      for (int m = 0; m <= k; ++m) add(real, diffusion(k, m), m == k ? decay : mixed);
    }
    for (Index i = 0; i < grid.pitch; i += kLanes) {
      const Batch x = load(&real[i]), y = load(&imaginary[i]);
      worst = xsimd::max(worst, x * x + y * y);
      store(&real[i], Batch(0.0));
    }
  }
  return stable_steps_.emplace_back(region, 1 / std::sqrt(xsimd::reduce_max(worst))).second;
}

}  // namespace driftwell::density
