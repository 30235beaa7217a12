/// One application of the Fokker-Planck operator, as a single pass over the grid.
///
/// The flux through a face is value(g) - slope(q), from the cells' current g = a_k p - sum_(m != k) d/dx_m (D_km p) and
/// from q = D_kk p. The pass goes by strips: a few rows that follow each other along the last axis but one. A strip is
/// contiguous, so each difference is one long loop, and what it needs stays in the cache. Axes further out keep a ring
/// of the strips of g and q around their next face. Threads take parts of the first axis and never wait for each other.
#include <algorithm>

#include "density/operator.hpp"
#include "density/row_kernels.hpp"

namespace driftwell::density {

class Sweep {
 public:
  Sweep(const FokkerPlanckOperator& generator, const double* state, bool monotone, const Target& target,
        Buffer& scratch)
      : generator_(generator),
        grid_(generator.grid),
        pitch_(grid_.pitch),
        inner_(grid_.last - 1),
        most_rows_(
            inner_ < 0 ? 1 : std::min(grid_.axes[inner_].cells, round_up(kStrip / pitch_ + (pitch_ > kStrip), kTile))),
        state_(state),
        monotone_(monotone),
        target_(target) {
    const Index strip = (most_rows_ + 1) * (pitch_ + kMargin) + 2 * kMargin;
    const Index band = inner_ < 0 ? 0 : (kBandStrips * most_rows_ + 2 * kReach) * pitch_;
    Index size = 6 * strip + 2 * band + (2 * kReach + 1) * pitch_ + 2 * kMargin;
    for (int k = 0; k < inner_; ++k) size += grid_.axes[k].stride * pitch_ * (kFaces + kRing * (1 + varies(k)));
    scratch.resize(size);
    double* next = scratch.data();
    const auto take = [&](Index count) { return std::exchange(next, next + count); };
    for (double** rows : {&sum_, &flux_, &g_, &q_, &row_flux_, &a_}) *rows = take(strip) + kMargin;
    products_ = take((2 * kReach + 1) * pitch_ + 2 * kMargin);
    band_g_ = take(band);
    band_q_ = take(band);
    for (int k = 0; k < inner_; ++k) {
      const Index slab = grid_.axes[k].stride * pitch_;
      rings_[k] = {take(kFaces * slab), take(kRing * slab), varies(k) ? take(kRing * slab) : nullptr};
    }
  }

  /// The rows whose first index runs from `begin` to `end`.
  void run(Index begin, Index end) {
    const Index stride = std::max<Index>(grid_.axes[0].stride, 1);
    begin_ = begin;
    end_ = end;
    for (Index row = begin * stride; row < end * stride;) {
      Strip strip{grid_.place_of(row), row, 1};
      if (inner_ < 0) {
        fill_row(flux_, 2 * pitch_, 0);
      } else {
        strip.count = std::min(most_rows_, (inner_ == 0 ? end : grid_.axes[inner_].cells) - strip.place[inner_]);
        inner_axis(strip, strip.place[inner_] == (inner_ == 0 ? begin : 0));
      }
      if (has_inflow() && inner_ <= 0) fill_row(sum_, strip.count * pitch_, 0);
      for (int k = 0; k < inner_; ++k) outer_axis(k, strip);
      last_axis(strip);
      row += strip.count;
    }
  }

 private:
  static constexpr Index kStrip = 1024, kBandStrips = 6;
  /// How many cells and faces of an outer axis are kept.
  static constexpr Index kRing = 2 * kReach + kTile - 1, kFaces = kTile + 1;
  /// Room for ghost cells beside a row, which keeps it aligned.
  static constexpr Index kMargin = 8;

  struct Strip {
    Place place;
    Index row, count;
  };
  struct Ring {
    double *flux, *g, *q;
  };

  bool varies(int k) const { return !generator_.diffusion(k, k).is_uniform(); }
  /// A uniform diffusion goes into the weights, so its q is the state itself.
  double q_scale(int k) const { return varies(k) ? 1 : *generator_.diffusion(k, k).data(); }
  bool has_inflow() const { return inner_ > 0 || grid_.absorbs(); }
  int reach() const { return monotone_ ? 1 : kReach; }
  const double* cells(const Strip& strip) const { return state_ + strip.row * pitch_; }
  Rows rows(const Field& field, const Strip& strip) const {
    return {field.row(strip.place), inner_ < 0 ? 0 : field.stride(inner_)};
  }

  /// The strip at position `to` of axis k, which may lie beyond a wall.
  Strip moved(Strip strip, int k, Index to) const {
    const Index at = grid_.axes[k].inside(to);
    strip.row += (at - strip.place[k]) * grid_.axes[k].stride;
    strip.place[k] = at;
    return strip;
  }
  Strip single(const Strip& strip, Index r) const {
    Strip row = r == 0 ? strip : moved(strip, inner_, strip.place[inner_] + r);
    row.count = 1;
    return row;
  }

  /// `out` has its rows `step` apart.
  void times_state(const Field& field, const Strip& strip, double* out, Index step) const {
    multiply(rows(field, strip), cells(strip), out, step, strip.count, pitch_);
  }

  void add_ghosts(double* first, Index step, Index count) const {
    const Axis& axis = grid_.axes[grid_.last];
    const Index n = axis.cells;
    for (double* row = first; row < first + count * step; row += step) {
      for (Index j = 0; j < kReach; ++j) {
        row[-1 - j] = row[axis.is_periodic() ? n - 1 - j : 0];
        row[n + j] = row[axis.is_periodic() ? j : n - 1];
      }
    }
  }

  void current(int k, const Strip& strip, double* g, Index step) {
    const bool sloped = k < grid_.last && !generator_.diffusion(k, grid_.last).is_zero();
    if (sloped) slope_along(generator_.diffusion(k, grid_.last), strip, g);
    multiply(rows(generator_.drift(k), strip), cells(strip), g, step, strip.count, pitch_, sloped);
    for (int m = 0; m < grid_.last; ++m) {
      if (m != k && !generator_.diffusion(k, m).is_zero())
        slope_across(generator_.diffusion(k, m), m, strip, {g, step});
    }
  }

  /// Sets g to minus the slope of `field` times the state.
  void slope_along(const Field& field, const Strip& strip, double* g) {
    const bool ghosts = monotone_ || grid_.axes[grid_.last].is_periodic();
    const double* tapered = ghosts ? nullptr : generator_.lane_weights_.data() + 2 * kReach * pitch_;
    const double factor = field.is_uniform() ? -*field.data() : -1;
    const auto slopes = [&](const double* q, double* out, Index count) {
      slopes_along({q, pitch_}, kCellSlope[reach()], tapered, factor, out, count, grid_.columns, pitch_);
    };
    if (field.is_uniform() && !ghosts && has_neighbours(strip)) return slopes(cells(strip), g, strip.count);
    double* const copy = products_ + kMargin;
    for (Index r = 0; r < strip.count; ++r) {
      const Strip row = single(strip, r);
      field.is_uniform() ? void(std::copy_n(cells(row), pitch_, copy)) : times_state(field, row, copy, 0);
      add_ghosts(copy, 1, 1);
      slopes(copy, g + r * pitch_, 1);
    }
  }

  /// Subtracts the slope of `field` times the state from g.
  void slope_across(const Field& field, int m, const Strip& strip, Strided<double> g) {
    const double factor = field.is_uniform() ? -*field.data() : -1;
    for (Index r = 0, count; r < strip.count; r += count) {
      const Strip row = single(strip, r);
      const Index here = row.place[m];
      const Weights& weights = kCellSlope[cell_reach(grid_.axes[m], here, reach())];
      count = m == inner_ && field.is_uniform() && here >= kReach
                  ? std::min(strip.count - r, grid_.axes[m].cells - kReach - here)
                  : 0;
      if (count > 0) {
        across<Stencil::cell_slope>(Rows{cells(row) - kReach * pitch_, pitch_}, weights, factor, {g[r], g.step}, count);
        continue;
      }
      count = m != inner_ && field.is_uniform() && g.step == pitch_ ? strip.count : 1;
      Window q = window(cells(row), m, here, here - kReach, 2 * kReach + 1);
      for (int j = 0; j <= 2 * kReach && !field.is_uniform(); ++j) {
        if (j != kReach) times_state(field, moved(row, m, here + j - kReach), products_ + j * pitch_, 0);
        q[j] = products_ + j * pitch_;
      }
      double* const out = g[r];
      across<Stencil::cell_slope>(q, weights, factor, &out, 1, count * pitch_);
    }
  }

  /// Whether the state's memory goes on beyond both ends of a strip, so that weights of zero may read there.
  bool has_neighbours(const Strip& strip) const { return strip.row > 0 && strip.row + strip.count < grid_.rows; }

  /// The state at `count` positions of axis k from `first` on, given its cells `p` at position `here`.
  Window window(const double* p, int k, Index here, Index first, int count = 2 * kReach) const {
    const Axis& axis = grid_.axes[k];
    const Index step = axis.stride * pitch_;
    const bool inside = first >= 0 && first + count <= axis.cells;
    Window rows{};
    for (int j = 0; j < count; ++j) rows[j] = p + ((inside ? first + j : axis.inside(first + j)) - here) * step;
    return rows;
  }

  /// The flux through `height` faces of axis k, for each row of `strip`. `q` is null for a uniform diffusion. Several
  /// faces at once must have whole, central stencils.
  void face_flux(int k, const Strip& strip, Index face, const Window& g, const Window* q, double* const* fluxes,
                 int height = 1) {
    const int order = face_reach(grid_.axes[k], face);
    double* const flux = *fluxes;
    if (order == 0) return wall_flux(k, face > 0, strip, flux);
    const Window p = window(cells(strip), k, strip.place[k], face - kReach, 2 * kReach + height - 1);
    if (!monotone_) {
      const Index size = strip.count * pitch_;
      across<Stencil::face_value>(g, kFaceValue[order], 1, fluxes, height, size);
      if (q_scale(k) != 0)
        across<Stencil::face_slope>(q ? *q : p, kFaceSlope[order], -q_scale(k), fluxes, height, size);
      return;
    }
    const Rows below = rows(generator_.drift(k), moved(strip, k, face - 1)),
               above = rows(generator_.drift(k), moved(strip, k, face));
    for (Index r = 0; r < strip.count; ++r) {
      const Index i = r * pitch_;
      monotone_flux(shifted(g, i), shifted(p, i), below[r], above[r], shifted(q ? *q : p, i), q_scale(k), flux + i,
                    pitch_);
    }
  }

  void wall_flux(int k, int side, const Strip& strip, double* flux) {
    if (!grid_.axes[k].absorbs(side)) return fill_row(flux, strip.count * pitch_, 0);
    const Strip edge = moved(strip, k, side * (grid_.axes[k].cells - 1));
    const Rows a = rows(generator_.drift(k), edge), d = rows(generator_.diffusion(k, k), edge);
    const Index atoms = grid_.axes[k].atoms[side] + grid_.row_without(k, edge.row) * pitch_;
    const double outward = side ? 1 : -1;
    for (Index r = 0; r < strip.count; ++r) {
      for (Index i = 0; i < pitch_; i += kLanes) {
        const Index cell = r * pitch_ + i;
        const Batch lost = escape_rate(outward * load(a[r] + i), load(d[r] + i)) * load(cells(edge) + cell);
        store(flux + cell, outward * lost);
        emit(atoms + cell, lost);
      }
    }
  }

  /// Sets `flux_` to the fluxes below, between and above the strip's rows. A band holds g and q for a run of rows.
  void inner_axis(const Strip& strip, bool first) {
    const int k = inner_;
    const Axis& axis = grid_.axes[k];
    const Index here = strip.place[k], end = here + strip.count;
    if (first) {
      band_start_ = band_end_ = here - kReach;
    } else {
      std::copy_n(flux_below_, pitch_, flux_);
    }
    if (end + kReach - band_start_ > kBandStrips * most_rows_ + 2 * kReach) {
      const Index kept = here + 1 - kReach, from = (kept - band_start_) * pitch_, count = (band_end_ - kept) * pitch_;
      std::copy_n(band_g_ + from, count, band_g_);
      if (varies(k)) std::copy_n(band_q_ + from, count, band_q_);
      band_start_ = kept;
    }
    while (band_end_ < end + kReach) {
      Strip part = moved(strip, k, band_end_);
      part.count = part.place[k] == band_end_ ? std::min(end + kReach, axis.cells) - band_end_ : 1;
      const Index at = (band_end_ - band_start_) * pitch_;
      // Weights of zero take no notice of what lies beyond a wall.
      if (part.place[k] == band_end_ || monotone_ || axis.is_periodic()) {
        current(k, part, band_g_ + at, pitch_);
        if (varies(k)) times_state(generator_.diffusion(k, k), part, band_q_ + at, pitch_);
      } else {
        fill_row(band_g_ + at, pitch_, 0);
        if (varies(k)) fill_row(band_q_ + at, pitch_, 0);
      }
      band_end_ += part.count;
    }
    for (Index face = here + !first; face <= end;) {
      // Faces whose stencils are whole go in one loop.
      Strip part = moved(strip, k, face - 1);
      part.count = face >= kReach ? std::max<Index>(std::min(end, axis.cells - kReach) + 1 - face, 1) : 1;
      const Index at = (face - kReach - band_start_) * pitch_;
      const Rows g{band_g_ + at, pitch_}, q{band_q_ + at, pitch_};
      double* const flux = flux_ + (face - here) * pitch_;
      if (part.count > 1 && !monotone_) {
        const Rows spread = varies(k) ? q : Rows{cells(part) - (kReach - 1) * pitch_, pitch_};
        across<Stencil::face_value>(g, kFaceValue[kReach], 1, {flux, pitch_}, part.count);
        if (q_scale(k) != 0)
          across<Stencil::face_slope>(spread, kFaceSlope[kReach], -q_scale(k), {flux, pitch_}, part.count);
      } else {
        Window currents, spreads;
        for (int j = 0; j < 2 * kReach; ++j) {
          currents[j] = g[j];
          spreads[j] = q[j];
        }
        face_flux(k, part, face, currents, varies(k) ? &spreads : nullptr, &flux);
      }
      face += part.count;
    }
    flux_below_ = flux_ + strip.count * pitch_;
  }

  /// Adds the net inflow along axis k to `sum_`. Between the tapers, faces are worked out a tile at a time, in advance.
  void outer_axis(int k, const Strip& strip) {
    const Ring& ring = rings_[k];
    const Index here = strip.place[k], size = strip.count * pitch_, within = strip.row % grid_.axes[k].stride * pitch_;
    const Index begin = k == 0 ? begin_ : 0, end = k == 0 ? end_ : grid_.axes[k].cells;
    const auto slot = [&](double* slots, Index i) { return slots + within * kRing + (i + kRing) % kRing * size; };
    const auto flux = [&](Index face) { return ring.flux + within * kFaces + face % kFaces * size; };
    const Index first_tiled = std::max<Index>(begin + 1, kReach);
    const Index tiled = monotone_ ? 0 : (std::min(end, grid_.axes[k].cells - kReach) + 1 - first_tiled) / kTile * kTile;
    for (Index face = here + (here > begin); face <= here + 1; ++face) {
      const int height = face >= first_tiled && face < first_tiled + tiled ? kTile : 1;
      if ((face - first_tiled) % height != 0) continue;
      Window g, q;
      for (Index j = 0, i = face - kReach; j < 2 * kReach + height - 1; ++j, ++i) {
        g[j] = slot(ring.g, i);
        q[j] = ring.q ? slot(ring.q, i) : nullptr;
        if (face > begin && j < 2 * kReach - 1) continue;
        current(k, moved(strip, k, i), slot(ring.g, i), pitch_);
        if (ring.q) times_state(generator_.diffusion(k, k), moved(strip, k, i), slot(ring.q, i), pitch_);
      }
      std::array<double*, kTile> fluxes;
      for (int j = 0; j < height; ++j) fluxes[j] = flux(face + j);
      face_flux(k, strip, face, g, ring.q ? &q : nullptr, fluxes.data(), height);
    }
    pass_through(flux(here), flux(here + 1), sum_, size, k > 0);
  }

  /// Adds the net inflow along the rows, and hands the strip's rates to the target.
  void last_axis(const Strip& strip) {
    const int k = grid_.last;
    const Axis& axis = grid_.axes[k];
    const bool ghosts = monotone_ || axis.is_periodic();
    const Index step = pitch_ + (ghosts ? kMargin : 0), end = axis.cells - 1;
    const Rows a = rows(generator_.drift(k), strip), d = rows(generator_.diffusion(k, k), strip);
    const bool copied = ghosts || varies(k) || !has_neighbours(strip);
    const Rows q{copied ? q_ : cells(strip), step};
    current(k, strip, g_, step);
    if (varies(k)) {
      times_state(generator_.diffusion(k, k), strip, q_, step);
    } else {
      for (Index r = 0; copied && r < strip.count; ++r) std::copy_n(cells(strip) + r * pitch_, pitch_, q_ + r * step);
    }
    if (ghosts) {
      add_ghosts(g_, step, strip.count);
      add_ghosts(q_, step, strip.count);
    }

    // Each cell's upper face. Between walls, a row's last entry doubles as the lower face of the next row's first cell.
    double* const flux = row_flux_;
    if (monotone_) {
      for (Index r = 0; r < strip.count; ++r) {
        double *const p = products_ + kMargin, *const speed = a_;
        std::copy_n(cells(strip) + r * pitch_, pitch_, p);
        std::copy_n(a[r], pitch_, speed);
        add_ghosts(p, 1, 1);
        add_ghosts(speed, 1, 1);
        monotone_flux(around(g_ + r * step), around(p), speed, speed + 1, around(q[r]), q_scale(k), flux + r * step,
                      pitch_);
      }
    } else {
      central_flux_along({g_, step}, q, q_scale(k), ghosts ? nullptr : generator_.lane_weights_.data(), flux,
                         strip.count, grid_.columns, pitch_);
    }
    flux[-1] = 0;
    for (Index r = 0; r < strip.count && (ghosts || grid_.absorbs()); ++r) {
      double *const row = flux + r * step, *const sum = sum_ + r * pitch_;
      if (ghosts) row[-1] = axis.is_periodic() ? row[end] : row[end] = 0;
      for (const int side : {0, 1}) {
        if (!axis.absorbs(side)) continue;
        const Index cell = side * end;
        const double lost = escape_rate(side ? a[r][cell] : -a[r][cell], d[r][cell]) * cells(strip)[r * pitch_ + cell];
        sum[cell] -= lost;
        emit(axis.atoms[side] + strip.row + r, lost);
      }
    }
    finish(has_inflow() ? sum_ : nullptr, flux_, {flux, step}, cells(strip), target_.from(strip.row * pitch_),
           grid_.live(pitch_ - kLanes), strip.count, pitch_);
  }

  template <class V>
  void emit(Index i, V rate) const {
    target_.take(i, V(target_.factor * rate), state_);
  }

  const FokkerPlanckOperator& generator_;
  const Grid& grid_;
  const Index pitch_;
  /// The axis along which a strip's rows follow each other.
  const int inner_;
  const Index most_rows_;
  const double* const state_;
  const bool monotone_;
  const Target target_;
  double *sum_, *flux_, *g_, *q_, *row_flux_, *a_, *products_, *band_g_, *band_q_, *flux_below_ = nullptr;
  Index begin_ = 0, end_ = 0, band_start_ = 0, band_end_ = 0;
  std::array<Ring, kMostAxes> rings_{};
};

void FokkerPlanckOperator::apply(Team& team, const double* state, Flux flux, const Target& target) {
  ++sweeps;
  if (flux == Flux::adjoint) return apply_adjoint(team, state, target);
  scratch_.resize(std::max<std::size_t>(scratch_.size(), team.size()));
  team.for_ranges(grid.dim == 1 ? 1 : grid.axes[0].cells, [&](Index begin, Index end, Index worker) {
    Sweep(*this, state, flux == Flux::monotone, target, scratch_[worker]).run(begin, end);
  });
  if (flux == Flux::central) damp(state, target);
}

}  // namespace driftwell::density
