#include "density/mutation.hpp"

#include <algorithm>

#include "density/stencils.hpp"

namespace driftwell::density {

namespace {

/// Where the noise dies at a reflecting wall, the density may be infinite there, and its first cell holds far more than
/// its centre's value suggests. That cell gets the diffusion at which its mass leaves at just the drift's speed. For a
/// density that is flat at the wall, this is the centre's own value.
Expr with_degenerate_walls(Terms& terms, const Grid& grid, int k, Expr drift, Expr diffusion) {
  const Axis& axis = grid.axes[k];
  const Function function = terms.function({diffusion});
  if (!function.uses(k)) return diffusion;
  Expr changed = diffusion;
  for (const int side : {0, 1}) {
    if (axis.walls[side] != Wall::reflecting) continue;
    Exprs at_wall = terms.x;
    at_wall[k] = terms.graph.constant(side ? axis.upper : axis.lower);
    const Expr beside = abs(terms.x[k] - at_wall[k]) < terms.graph.constant(axis.spacing());
    const Expr dies = terms.call(function, at_wall, terms.t)[0] < 1e-9 * diffusion;
    changed = where(beside * dies, max((side ? -0.5 : 0.5) / axis.spacing() * drift, terms.graph.zero()), changed);
  }
  return changed;
}

/// The numerical diffusion near a wall. It is zero unless the drift outweighs the real one twelve times.
double wall_damping(double a, double d) { return 0.25 * std::max(std::abs(a) - 12 * d, 0.0); }

}  // namespace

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
      add(m == k && !system.noise.is_opaque() ? with_degenerate_walls(terms, grid, k, drift[k], sum) : sum,
          "The diffusion");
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
  bool changed = false;
  for (Field& field : fields_) changed |= field.update(team, t, held);
  if (!changed) return;
  stable_steps_.clear();
  dampers_.clear();
  for (Index row = 0; row < grid.rows; ++row) {
    const Place place = grid.place_of(row);
    for (int k = 0; k < grid.dim; ++k) {
      const Axis& axis = grid.axes[k];
      const auto is_damped = [&](Index face) { return face > 0 && std::min(face, axis.cells - face) <= kReach; };
      if (axis.is_periodic() || drift(k).is_zero() || (k < grid.last && !is_damped(place[k]))) continue;
      const bool along = k == grid.last;
      const double *a = drift(k).row(place), *d = diffusion(k, k).row(place);
      const Index step = along ? 1 : axis.stride * grid.pitch, field_step = along ? 1 : drift(k).stride(k);
      for (Index i = along; i < grid.columns; ++i) {
        if (along && !is_damped(i)) i = grid.columns - kReach;
        const double rate = wall_damping(0.5 * (a[i] + a[i - field_step]), d[i]);
        if (rate > 0) dampers_.push_back({row * grid.pitch + i - step, row * grid.pitch + i, rate});
      }
    }
  }
}

void Mutation::damp(const double* state, const Target& target) const {
  for (const auto [below, above, rate] : dampers_) {
    const double flux = target.factor * rate * (state[below] - state[above]);
    target.out[below] -= flux, target.out[above] += flux;
    if (target.sum) target.sum[below] -= target.weight * flux, target.sum[above] += target.weight * flux;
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
      // A cell this near a wall may have a damper.
      const auto reaches = [&](Index i) { return cell_reach(grid.axes[k], i, kReach + 1) <= kReach; };
      const double *a = drift(k).row(place), *d = diffusion(k, k).row(place);
      const bool damped = !dampers_.empty() && !grid.axes[k].is_periodic() && (k == grid.last || reaches(place[k]));
      for (Index i = 0; i < grid.columns && damped; ++i) {
        if (k == grid.last && !reaches(i)) i = grid.columns - kReach - 1;
        real[i] += 4 / region.real * wall_damping(a[i], d[i]);
      }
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
