// A vector store may alias anything, so each loop works on local copies of its pointers and weights.
#include "density/row_kernels.hpp"

namespace driftwell::density {
namespace {

struct Spread {
  Batch a, b, c, d;

  DRIFTWELL_INLINE Spread(const Weights& w, double factor = 1)
      : a(factor * w[0]), b(factor * w[1]), c(factor * w[2]), d(factor * w[3]) {}
  /// Each lane's own, from rows `pitch` apart.
  DRIFTWELL_INLINE Spread(const double* w, Index pitch, double factor = 1)
      : a(factor * load(w)),
        b(factor * load(w + pitch)),
        c(factor * load(w + 2 * pitch)),
        d(factor * load(w + 3 * pitch)) {}
};

/// How many values a stencil spans.
constexpr int span_of(Stencil stencil) { return 2 * kReach + (stencil == Stencil::cell_slope); }

/// Of the values from `x` on, added to the batch at `base` unless that is null.
template <Stencil stencil>
DRIFTWELL_INLINE Batch difference(const Spread& w, const Batch* x, const Batch* base = nullptr) {
  const auto pair = [x](int j) {
    const Batch above = x[span_of(stencil) - kReach + j], below = x[kReach - 1 - j];
    return stencil == Stencil::face_value ? above + below : above - below;
  };
  const Batch outermost = base ? mul_add(w.d, pair(3), *base) : w.d * pair(3);
  return mul_add(w.a, pair(0), mul_add(w.b, pair(1), mul_add(w.c, pair(2), outermost)));
}

template <Stencil stencil, int height, class In, class Out>
DRIFTWELL_INLINE void tile_across(const In rows, const Spread w, const Out out, Index size) {
  constexpr int span = span_of(stencil);
  for (Index i = 0; i < size; i += kLanes) {
    Batch x[span + height - 1];
#pragma GCC unroll 16
    for (int j = 0; j < span + height - 1; ++j) {
      x[j] = load(rows[j] + i);
      if (const int r = j + 1 - span; r >= 0) {
        const Batch base = stencil == Stencil::face_value ? Batch(0.0) : load(out[r] + i);
        store(out[r] + i, difference<stencil>(w, x + r, stencil == Stencil::face_value ? nullptr : &base));
      }
    }
  }
}

/// Where a stencil along a row starts, counted from its cell.
constexpr int first_of(Stencil stencil) { return kReach + 1 - span_of(stencil); }

template <Stencil stencil>
DRIFTWELL_INLINE Batch once_along(const Spread& w, const double* cell, const Batch* base = nullptr) {
  constexpr int span = span_of(stencil);
  Batch x[span];
#pragma GCC unroll 16
  for (int j = 0; j < span; ++j) x[j] = load(cell + first_of(stencil) + j);
  return difference<stencil>(w, x, base);
}

template <Stencil stencil>
void run_along(const double* row, const Spread w, double* out, Index size) {
  constexpr int span = span_of(stencil), run = 32, length = span + run - kLanes;
  constexpr bool adds = stencil == Stencil::face_slope;
  Index i = 0;
  for (; i + run <= size; i += run) {
    Batch x[length];
#pragma GCC unroll 40
    for (int j = 0; j < length; ++j) {
      x[j] = load(row + i + first_of(stencil) + j);
      if (const int at = j + 1 - span; at >= 0 && at % kLanes == 0) {
        const Batch base = adds ? load(out + i + at) : Batch(0.0);
        store(out + i + at, difference<stencil>(w, x + at, adds ? &base : nullptr));
      }
    }
  }
  for (; i < size; i += kLanes) {
    const Batch base = adds ? load(out + i) : Batch(0.0);
    store(out + i, once_along<stencil>(w, row + i, adds ? &base : nullptr));
  }
}

/// Visits the batches of a row in which some cell's stencil is not whole.
template <class Visit>
void for_tapered(Index columns, Index pitch, Visit visit) {
  for (Index column = 0; column < pitch; column += kLanes) {
    if (column >= kReach) column = std::max(column, (columns - kReach) / kLanes * kLanes);
    visit(column);
  }
}

template <bool has_inflow, bool recurs, bool sums>
[[gnu::flatten]] void finish_rows(const double* inflow, const double* between, Rows flux, const double* state,
                                  const Target target, const Batch live, Index count, Index pitch) {
  const double* const above = between + pitch;
  for (Index r = 0; r < count; ++r) {
    const double* const face = flux[r] - r * pitch;
    const auto settle = [&](Index i, Batch factor) {
      Batch rate = (load(between + i) - load(above + i)) + (load(face + i - 1) - load(face + i));
      if constexpr (has_inflow) rate += load(inflow + i);
      target.take<recurs, sums>(i, factor * rate, state);
    };
    const Index last = (r + 1) * pitch - kLanes;
    for (Index i = r * pitch; i < last; i += kLanes) settle(i, target.factor);
    settle(last, target.factor * live);
  }
}

}  // namespace

void multiply(Rows a, const double* b, double* out, Index out_step, Index count, Index pitch, bool adds) {
  if (a.step == pitch && out_step == pitch) pitch *= std::exchange(count, 1);
  for (Index r = 0; r < count; ++r, a.first += a.step, b += pitch, out += out_step) {
    if (adds) {
      for (Index i = 0; i < pitch; i += kLanes) store(out + i, mul_add(load(a.first + i), load(b + i), load(out + i)));
    } else {
#pragma GCC unroll 2
      for (Index i = 0; i < pitch; i += kLanes) store(out + i, load(a.first + i) * load(b + i));
    }
  }
}

void pass_through(const double* below, const double* above, double* inflow, Index size, bool adds) {
  if (adds) {
    for (Index i = 0; i < size; i += kLanes) store(inflow + i, load(inflow + i) + (load(below + i) - load(above + i)));
  } else {
    for (Index i = 0; i < size; i += kLanes) store(inflow + i, load(below + i) - load(above + i));
  }
}

template <Stencil stencil>
void across(const Window& rows, const Weights& weights, double factor, double* const* out, int height, Index size) {
  if (height == 1) return tile_across<stencil, 1>(rows, {weights, factor}, std::array{*out}, size);
  std::array<double*, kTile> outs;
  std::copy_n(out, kTile, outs.begin());
  tile_across<stencil, kTile>(rows, {weights, factor}, outs, size);
}

template <Stencil stencil>
void across(Rows rows, const Weights& weights, double factor, Strided<double> out, Index count) {
  const Spread w(weights, factor);
  for (; count >= kTile; count -= kTile, rows.first = rows[kTile], out.first = out[kTile])
    tile_across<stencil, kTile>(rows, w, out, rows.step);
  for (; count > 0; --count, rows.first = rows[1], out.first = out[1]) tile_across<stencil, 1>(rows, w, out, rows.step);
}

template void across<Stencil::face_value>(const Window&, const Weights&, double, double* const*, int, Index);
template void across<Stencil::face_slope>(const Window&, const Weights&, double, double* const*, int, Index);
template void across<Stencil::cell_slope>(const Window&, const Weights&, double, double* const*, int, Index);
template void across<Stencil::face_value>(Rows, const Weights&, double, Strided<double>, Index);
template void across<Stencil::face_slope>(Rows, const Weights&, double, Strided<double>, Index);
template void across<Stencil::cell_slope>(Rows, const Weights&, double, Strided<double>, Index);

// One loop runs through all the rows, and the batches at their ends are then done again.
void central_flux_along(Rows g, Rows q, double q_scale, const double* tapered, double* flux, Index count, Index columns,
                        Index pitch) {
  const Index size = (count - 1) * g.step + pitch;
  run_along<Stencil::face_value>(g.first, {kFaceValue[kReach]}, flux, size);
  if (q_scale != 0) run_along<Stencil::face_slope>(q.first, {kFaceSlope[kReach], -q_scale}, flux, size);
  if (!tapered) return;
  for_tapered(columns, pitch, [=](Index column) {
    const Spread value(tapered + column, pitch), slope(tapered + kReach * pitch + column, pitch, -q_scale);
    for (Index i = column; i < size; i += g.step) {
      const Batch carried = once_along<Stencil::face_value>(value, g.first + i);
      store(flux + i, once_along<Stencil::face_slope>(slope, q.first + i, &carried));
    }
  });
}

void slopes_along(Rows q, const Weights& weights, const double* tapered, double factor, double* out, Index count,
                  Index columns, Index pitch) {
  const Index size = (count - 1) * q.step + pitch;
  run_along<Stencil::cell_slope>(q.first, {weights, factor}, out, size);
  if (!tapered) return;
  for_tapered(columns, pitch, [=](Index column) {
    const Spread w(tapered + column, pitch, factor);
    for (Index i = column; i < size; i += q.step) store(out + i, once_along<Stencil::cell_slope>(w, q.first + i));
  });
  for (Index r = 0; r < count; ++r) {
    out[r * q.step] = factor * (q[r][1] - q[r][0]);
    out[r * q.step + columns - 1] = factor * (q[r][columns - 1] - q[r][columns - 2]);
  }
}

void monotone_flux(const Window& g, const Window& p, const double* a_below, const double* a_above, const Window& q,
                   double q_scale, double* flux, Index size) {
  for (Index i = 0; i < size; i += kLanes) {
    const Batch speed = xsimd::max(xsimd::abs(load(a_below + i)), xsimd::abs(load(a_above + i)));
    const auto up = [&](int j) { return mul_add(speed, load(p[j] + i), load(g[j] + i)); };
    const auto down = [&](int j) { return mul_add(-speed, load(p[j] + i), load(g[j] + i)); };
    const Batch carried =
        monotone_value(up(1), up(2), up(3), up(4), up(5)) + monotone_value(down(6), down(5), down(4), down(3), down(2));
    store(flux + i, 0.5 * carried - q_scale * (load(q[kReach] + i) - load(q[kReach - 1] + i)));
  }
}

void finish(const double* inflow, const double* between, Rows flux, const double* state, Target target, Batch live,
            Index count, Index pitch) {
  static constexpr auto kLoops = []<int... k>(std::integer_sequence<int, k...>) {
    return std::array{finish_rows<bool(k & 1), bool(k & 2), bool(k & 4)>...};
  }(std::make_integer_sequence<int, 8>{});
  kLoops[bool(inflow) + 2 * target.recurs() + 4 * bool(target.sum)](inflow, between, flux, state, target, live, count,
                                                                    pitch);
}

}  // namespace driftwell::density
