/// One application of the Fokker-Planck operator, as a single pass over the rows.
///
/// The flux through a face is value(g) - slope(q), from the cells' current g = a_k p - sum_(m != k) d/dx_m (D_km p) and
/// from q = D_kk p. Each outer axis keeps a ring of the rows of g and q that its next face needs, and the flux through
/// its previous face, so nothing of the grid's size is stored and threads never wait for each other.
#include <algorithm>

#include "density/mutation.hpp"
#include "density/stencils.hpp"

namespace driftwell::density {
namespace {

/// The rows on both sides of a face, in rising order.
using Window = std::array<const double*, 2 * kReach>;
/// Room for ghost cells beside a row, which keeps it aligned.
constexpr Index kMargin = 8;

/// sum_j weight(j) (above(j) + sign below(j)), the smallest terms first.
template <int sign, class Weight, class Above, class Below>
DRIFTWELL_INLINE Batch paired(Weight weight, Above above, Below below) {
  const auto pair = [&](int j) { return sign > 0 ? above(j) + below(j) : above(j) - below(j); };
  return mul_add(weight(0), pair(0), mul_add(weight(1), pair(1), mul_add(weight(2), pair(2), weight(3) * pair(3))));
}

template <int sign, class Weight>
DRIFTWELL_INLINE Batch across(Weight weight, const Window& rows, Index i) {
  return paired<sign>(
      weight, [&](int j) { return load(rows[kReach + j] + i); }, [&](int j) { return load(rows[kReach - 1 - j] + i); });
}

/// Within a row, between `below` and the cell `gap` further on.
template <int sign, int gap, class Weight>
DRIFTWELL_INLINE Batch along(Weight weight, const double* below) {
  return paired<sign>(weight, [&](int j) { return load(below + gap + j); }, [&](int j) { return load(below - j); });
}

auto broadcast(const Weights& weights, double factor = 1) {
  const Batch a = factor * weights[0], b = factor * weights[1], c = factor * weights[2], d = factor * weights[3];
  return [=](int j) { return j == 0 ? a : j == 1 ? b : j == 2 ? c : d; };
}

void multiply(const double* a, const double* b, double* out, Index size) {
  for (Index i = 0; i < size; i += kLanes) store(out + i, load(a + i) * load(b + i));
}

/// Lax-Friedrichs splitting, with each part limited from its own side.
void monotone_flux(const Window& g, const Window& p, const double* a_below, const double* a_above,
                   const double* q_below, const double* q_above, double q_scale, double* flux, Index size) {
  for (Index i = 0; i < size; i += kLanes) {
    const Batch speed = xsimd::max(xsimd::abs(load(a_below + i)), xsimd::abs(load(a_above + i)));
    const auto up = [&](int j) { return mul_add(speed, load(p[j] + i), load(g[j] + i)); };
    const auto down = [&](int j) { return mul_add(-speed, load(p[j] + i), load(g[j] + i)); };
    const Batch carried =
        monotone_value(up(1), up(2), up(3), up(4), up(5)) + monotone_value(down(6), down(5), down(4), down(3), down(2));
    store(flux + i, 0.5 * carried - q_scale * (load(q_above + i) - load(q_below + i)));
  }
}

}  // namespace

class Sweep {
 public:
  Sweep(const Mutation& mutation, const double* state, bool monotone, const Target& target, Buffer& scratch)
      : of_(mutation), grid_(mutation.grid), pitch_(grid_.pitch), state_(state), monotone_(monotone), target_(target) {
    const Index line = pitch_ + 2 * kMargin;
    Index size = 6 * line;
    for (int k = 0; k < grid_.last; ++k) size += grid_.axes[k].stride * pitch_ * (1 + 2 * kReach * (1 + varies(k)));
    scratch.resize(size + 2 * kReach * pitch_);
    double* next = scratch.data();
    const auto take = [&](Index count) { return std::exchange(next, next + count); };
    for (double** row : {&sum_, &flux_, &g_, &q_, &p_, &a_}) *row = take(line) + kMargin;
    products_ = take(2 * kReach * pitch_);
    for (int k = 0; k < grid_.last; ++k) {
      const Index slab = grid_.axes[k].stride * pitch_;
      rings_[k] = {take(slab), take(2 * kReach * slab), varies(k) ? take(2 * kReach * slab) : nullptr};
    }
  }

  /// The rows whose first index runs from `begin` to `end`.
  void run(Index begin, Index end) {
    const Index stride = std::max<Index>(grid_.axes[0].stride, 1);
    Place place = grid_.place_of(begin * stride), within{};
    for (Index row = begin * stride; row < end * stride; ++row) {
      const double* p = state_ + row * pitch_;
      prepare_last_axis(place, p);
      if (grid_.last == 0) fill_row(sum_, pitch_, 0);
      for (int k = 0; k < grid_.last; ++k) {
        outer_axis(k, place, row, within[k], place[k] == (k == 0 ? begin : 0));
        if (++within[k] == grid_.axes[k].stride) within[k] = 0;
      }
      last_axis(place, row);
      finish(row);
      for (int k = grid_.last - 1; k >= 0 && ++place[k] == grid_.axes[k].cells; --k) place[k] = 0;
    }
  }

 private:
  struct Ring {
    double *flux, *g, *q;
  };

  bool varies(int k) const { return !of_.diffusion(k, k).is_uniform(); }
  /// A uniform diffusion goes into the weights, so its q is the state itself.
  double q_scale(int k) const { return varies(k) ? 1 : *of_.diffusion(k, k).data(); }
  int reach() const { return monotone_ ? 1 : kReach; }

  /// The row at position `to` of outer axis k, given the row at `place`.
  const double* moved(const double* p, int k, const Place& place, Index to) const {
    return p + (grid_.axes[k].inside(to) - place[k]) * grid_.axes[k].stride * pitch_;
  }

  void add_ghosts(double* row) const {
    const Axis& axis = grid_.axes[grid_.last];
    for (Index j = 1; j <= kReach; ++j)
      row[-j] = row[axis.inside(-j)], row[axis.cells - 1 + j] = row[axis.inside(axis.cells - 1 + j)];
  }

  /// Whether a batch of the last axis needs weights of its own.
  bool is_tapered(Index i) const { return i < kReach || i + kLanes + kReach > grid_.columns; }
  auto lane_weights(int table, Index i) const {
    return [first = of_.lane_weights_.data() + table * kReach * pitch_ + i, pitch = pitch_](int j) {
      return load(first + j * pitch);
    };
  }

  void current(int k, const Place& place, const double* p, double* g) {
    multiply(of_.drift(k).row(place), p, g, pitch_);
    for (int m = 0; m < grid_.dim; ++m) {
      if (m != k && !of_.diffusion(k, m).is_zero()) subtract_slope(of_.diffusion(k, m), m, place, p, g);
    }
  }

  void subtract_slope(const Field& field, int m, const Place& place, const double* p, double* g) {
    const Index size = pitch_;
    if (m == grid_.last) {
      double* q = flux_;
      multiply(field.row(place), p, q, size);
      add_ghosts(q);
      const auto weights = broadcast(kCellSlope[reach()]);
      for (Index i = 0; i < size; i += kLanes) {
        const bool own = !monotone_ && is_tapered(i);
        store(g + i,
              load(g + i) - (own ? along<-1, 2>(lane_weights(2, i), q + i - 1) : along<-1, 2>(weights, q + i - 1)));
      }
      return;
    }
    Window rows;
    for (int j = 0; j < 2 * kReach; ++j) {
      const Index to = place[m] + j - kReach + (j >= kReach);
      rows[j] = moved(p, m, place, to);
      if (field.is_uniform()) continue;
      multiply(field.row(place) + (grid_.axes[m].inside(to) - place[m]) * field.stride(m), rows[j],
               products_ + j * size, size);
      rows[j] = products_ + j * size;
    }
    const auto weights =
        broadcast(kCellSlope[cell_reach(grid_.axes[m], place[m], reach())], field.is_uniform() ? *field.data() : 1);
    for (Index i = 0; i < size; i += kLanes) store(g + i, load(g + i) - across<-1>(weights, rows, i));
  }

  /// Adds the net inflow along axis k to `sum_`. `within` is the row's place in a slab across that axis.
  void outer_axis(int k, const Place& place, Index row, Index within, bool first) {
    const Axis& axis = grid_.axes[k];
    const Ring& ring = rings_[k];
    const Index here = place[k], size = pitch_;
    const double* p = state_ + row * size;
    const auto slot = [&](double* rows, Index i) {
      return rows + (within * 2 * kReach + (i & (2 * kReach - 1))) * size;
    };
    double *const previous = ring.flux + within * size, *const sum = sum_;

    for (Index face = first ? here : here + 1; face <= here + 1; ++face) {
      for (Index i = face == here ? face - kReach : face + kReach - 1; i < face + kReach; ++i) {
        Place there = place;
        there[k] = axis.inside(i);
        current(k, there, moved(p, k, place, i), slot(ring.g, i));
        if (ring.q) multiply(of_.diffusion(k, k).row(there), moved(p, k, place, i), slot(ring.q, i), size);
      }
      Window g, q;
      for (int j = 0; j < 2 * kReach; ++j) {
        g[j] = slot(ring.g, face - kReach + j);
        q[j] = ring.q ? slot(ring.q, face - kReach + j) : moved(p, k, place, face - kReach + j);
      }
      // The face below a first row only fills `previous`.
      const bool lower = face == here, fresh = k == 0;
      const auto pass_on = [&](auto flux) {
        for (Index i = 0; i < size; i += kLanes) {
          const Batch out = flux(i), net = load(previous + i) - out;
          store(previous + i, out);
          if (!lower) store(sum + i, fresh ? net : net + load(sum + i));
        }
      };
      const int order = face_reach(axis, face);
      if (order == 0 || monotone_) {
        order == 0 ? wall_flux(k, !lower, place, row) : monotone_across(k, place, p, face, g, q);
        pass_on([flux = flux_](Index i) { return load(flux + i); });
        continue;
      }
      const auto value = broadcast(kFaceValue[order]), slope = broadcast(kFaceSlope[order], q_scale(k));
      if (q_scale(k) == 0) {
        pass_on([&](Index i) { return across<1>(value, g, i); });
      } else {
        pass_on([&](Index i) { return across<1>(value, g, i) - across<-1>(slope, q, i); });
      }
    }
  }

  void monotone_across(int k, const Place& place, const double* p, Index face, const Window& g, const Window& q) {
    Window rows;
    for (int j = 0; j < 2 * kReach; ++j) rows[j] = moved(p, k, place, face - kReach + j);
    const Field& drift = of_.drift(k);
    const auto a = [&](Index i) { return drift.row(place) + (grid_.axes[k].inside(i) - place[k]) * drift.stride(k); };
    monotone_flux(g, rows, a(face - 1), a(face), q[kReach - 1], q[kReach], q_scale(k), flux_, pitch_);
  }

  void wall_flux(int k, int side, const Place& place, Index row) {
    if (!grid_.axes[k].absorbs(side)) return fill_row(flux_, pitch_, 0);
    const double *a = of_.drift(k).row(place), *d = of_.diffusion(k, k).row(place), outward = side ? 1 : -1;
    const Index atoms = grid_.axes[k].atoms[side] + grid_.row_without(k, row) * pitch_;
    for (Index i = 0; i < pitch_; i += kLanes) {
      const Batch lost = escape_rate(outward * load(a + i), load(d + i)) * load(state_ + row * pitch_ + i);
      store(flux_ + i, outward * lost);
      emit(atoms + i, lost);
    }
  }

  /// This comes well before `last_axis`, whose shifted loads would otherwise wait for these stores.
  void prepare_last_axis(const Place& place, const double* p) {
    const int k = grid_.last;
    current(k, place, p, g_);
    multiply(of_.diffusion(k, k).row(place), p, q_, pitch_);
    if (monotone_) {
      std::copy_n(p, pitch_, p_);
      std::copy_n(of_.drift(k).row(place), pitch_, a_);
      add_ghosts(p_), add_ghosts(a_);
    }
    if (monotone_ || grid_.axes[k].is_periodic()) add_ghosts(g_), add_ghosts(q_);
  }

  /// Leaves the flux through the upper face of each cell, from cell -1 on, in `flux_`.
  void last_axis(const Place& place, Index row) {
    const int k = grid_.last;
    const Axis& axis = grid_.axes[k];
    const double *const g = g_, *const q = q_;
    double* const flux = flux_;
    const Index size = pitch_, end = axis.cells - 1;
    if (monotone_) {
      Window gs, ps;
      for (int j = 0; j < 2 * kReach; ++j) gs[j] = g + j + 1 - kReach, ps[j] = p_ + j + 1 - kReach;
      monotone_flux(gs, ps, a_, a_ + 1, q, q + 1, 1, flux, size);
    } else {
      const auto fill = [&](Index i, auto value, auto slope) {
        store(flux + i, along<1, 1>(value, g + i) - along<-1, 1>(slope, q + i));
      };
      // The ends go first, as `finish` reads the start at once.
      const Index from = std::min(size, round_up(kReach - 1, kLanes));
      const Index to = std::max(from, (axis.cells - kReach) / kLanes * kLanes);
      for (Index i = 0; i < from; i += kLanes) fill(i, lane_weights(0, i), lane_weights(1, i));
      for (Index i = to; i < size; i += kLanes) fill(i, lane_weights(0, i), lane_weights(1, i));
      const auto value = broadcast(kFaceValue[kReach]), slope = broadcast(kFaceSlope[kReach]);
      for (Index i = from; i < to; i += kLanes) fill(i, value, slope);
    }
    if (axis.is_periodic()) {
      flux[-1] = flux[end];
      return;
    }
    for (const int side : {0, 1}) {
      const Index cell = side * end;
      const double outward = side ? 1 : -1;
      double lost = 0;
      if (axis.absorbs(side)) {
        lost = escape_rate(outward * of_.drift(k).row(place)[cell], of_.diffusion(k, k).row(place)[cell]) *
               state_[row * size + cell];
        emit(axis.atoms[side] + row, lost);
      }
      flux[side ? end : -1] = outward * lost;
    }
  }

  template <class V>
  void emit(Index i, V rate) const {
    store(target_.out + i, V(target_.factor * rate));
    if (target_.sum) store(target_.sum + i, V(load<V>(target_.sum + i) + target_.weight * target_.factor * rate));
  }

  void finish(Index row) {
    const Index size = pitch_, first = row * size;
    const double *const flux = flux_, *const inflow = sum_;
    double *const out = target_.out + first, *const sum = target_.sum ? target_.sum + first : nullptr;
    const Batch weight = target_.weight;
    const auto write = [&](Index i, Batch factor) {
      const Batch value = flushed(factor * (load(inflow + i) + (load(flux + i - 1) - load(flux + i))));
      store(out + i, value);
      if (sum) store(sum + i, mul_add(weight, value, load(sum + i)));
    };
    const Batch factor = target_.factor;
    for (Index i = 0; i < size - kLanes; i += kLanes) write(i, factor);
    write(size - kLanes, factor * grid_.live(size - kLanes));
  }

  const Mutation& of_;
  const Grid& grid_;
  const Index pitch_;
  const double* const state_;
  const bool monotone_;
  const Target target_;
  double *sum_, *flux_, *g_, *q_, *p_, *a_, *products_;
  std::array<Ring, kMostAxes> rings_{};
};

void Mutation::apply(Team& team, const double* state, Flux flux, const Target& target) {
  if (flux == Flux::adjoint) return apply_adjoint(state, target);
  scratch_.resize(std::max<std::size_t>(scratch_.size(), team.size()));
  team.for_ranges(grid.dim == 1 ? 1 : grid.axes[0].cells, [&](Index begin, Index end, Index worker) {
    Sweep(*this, state, flux == Flux::monotone, target, scratch_[worker]).run(begin, end);
  });
}

}  // namespace driftwell::density
