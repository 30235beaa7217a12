// A vector store may alias anything, so each loop works on local copies of its pointers and weights.
#include "density/row_kernels.hpp"

namespace driftwell::density {
namespace {

struct Spread {
  Batch a, b, c, d;

  DRIFTWELL_INLINE Spread(const Weights& w, double factor = 1)
      : a(factor * w[0]), b(factor * w[1]), c(factor * w[2]), d(factor * w[3]) {}
  /// Each lane's own, from rows `pitch` apart.
  DRIFTWELL_INLINE Spread(const double* w, Index pitch)
      : a(load(w)), b(load(w + pitch)), c(load(w + 2 * pitch)), d(load(w + 3 * pitch)) {}
};

template <int sign>
DRIFTWELL_INLINE Batch pair(const double* above, const double* below) {
  return sign > 0 ? load(above) + load(below) : load(above) - load(below);
}

template <int sign>
DRIFTWELL_INLINE Batch across(const Spread& w, const Window& r, Index i) {
  return mul_add(w.a, pair<sign>(r[4] + i, r[3] + i),
                 mul_add(w.b, pair<sign>(r[5] + i, r[2] + i),
                         mul_add(w.c, pair<sign>(r[6] + i, r[1] + i), w.d * pair<sign>(r[7] + i, r[0] + i))));
}

template <int sign>
DRIFTWELL_INLINE Batch along(const Spread& w, const double* above, const double* below) {
  return mul_add(w.a, pair<sign>(above, below),
                 mul_add(w.b, pair<sign>(above + 1, below - 1),
                         mul_add(w.c, pair<sign>(above + 2, below - 2), w.d * pair<sign>(above + 3, below - 3))));
}

/// The batches of a row whose cells all have whole stencils.
std::pair<Index, Index> untapered(const double* tapered, Index columns, Index pitch) {
  if (!tapered) return {0, pitch};
  const Index from = std::min(pitch, round_up(kReach, kLanes));
  return {from, std::max(from, (columns - kReach) / kLanes * kLanes)};
}

}  // namespace

void multiply(Rows a, const double* b, double* out, Index out_step, Index count, Index pitch) {
  if (a.step == pitch && out_step == pitch) pitch *= std::exchange(count, 1);
  for (Index r = 0; r < count; ++r, a.first += a.step, b += pitch, out += out_step) {
    for (Index i = 0; i < pitch; i += kLanes) store(out + i, load(a.first + i) * load(b + i));
  }
}

void pass_through(double* below, const double* above, double* inflow, Index size) {
  for (Index i = 0; i < size; i += kLanes) {
    const Batch out = load(above + i);
    store(inflow + i, load(inflow + i) + (load(below + i) - out));
    store(below + i, out);
  }
}

void central_flux(const Window& currents, const Window& spreads, int reach, double q_scale, double* flux, Index size) {
  const Window g = currents, q = spreads;
  const Spread value(kFaceValue[reach]), slope(kFaceSlope[reach], q_scale);
  if (q_scale == 0) {
    for (Index i = 0; i < size; i += kLanes) store(flux + i, across<1>(value, g, i));
  } else {
    for (Index i = 0; i < size; i += kLanes) store(flux + i, across<1>(value, g, i) - across<-1>(slope, q, i));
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

void subtract_slopes(const Window& rows, const Weights& weights, double factor, double* g, Index size) {
  const Window q = rows;
  const Spread w(weights, factor);
  for (Index i = 0; i < size; i += kLanes) store(g + i, load(g + i) - across<-1>(w, q, i));
}

void central_flux_along(Rows g, Rows q, double q_scale, const double* tapered, double* flux, Index count, Index columns,
                        Index pitch) {
  const auto [from, to] = untapered(tapered, columns, pitch);
  const Spread value(kFaceValue[kReach]), slope(kFaceSlope[kReach], q_scale);
  for (Index row = 0; row < count * g.step; row += g.step) {
    for (Index i = row + from; i < row + to; i += kLanes)
      store(flux + i, along<1>(value, g.first + i + 1, g.first + i) - along<-1>(slope, q.first + i + 1, q.first + i));
  }
  for (Index column = 0; tapered && column < pitch; column += kLanes) {
    if (column == from && (column = to) == pitch) break;
    const Spread v(tapered + column, pitch), s(tapered + kReach * pitch + column, pitch);
    for (Index i = column; i < count * g.step; i += g.step) {
      const Batch gradient = along<-1>(s, q.first + i + 1, q.first + i);
      store(flux + i, along<1>(v, g.first + i + 1, g.first + i) - q_scale * gradient);
    }
  }
}

void subtract_slopes_along(const double* q, const Weights& weights, const double* tapered, double factor, double* g,
                           Index columns, Index pitch) {
  const auto [from, to] = untapered(tapered, columns, pitch);
  const Spread w(weights);
  for (Index i = from; i < to; i += kLanes)
    store(g + i, mul_add(-factor, along<-1>(w, q + i + 1, q + i - 1), load(g + i)));
  if (!tapered) return;
  for (Index i = 0; i < pitch; i += kLanes) {
    if (i == from && (i = to) == pitch) break;
    store(g + i, mul_add(-factor, along<-1>(Spread(tapered + i, pitch), q + i + 1, q + i - 1), load(g + i)));
  }
  g[0] -= factor * (q[1] - q[0]);
  g[columns - 1] -= factor * (q[columns - 1] - q[columns - 2]);
}

void finish(const double* inflow, const double* between, Rows flux, Target target, Batch live, Index count,
            Index pitch) {
  const Batch factor = target.factor, weight = target.weight, masked = factor * live;
  for (Index r = 0; r < count; ++r) {
    const double *const face = flux[r], *const below = between + r * pitch;
    double *const out = target.out + r * pitch, *const sum = target.sum ? target.sum + r * pitch : nullptr;
    for (Index i = 0; i < pitch; i += kLanes) {
      Batch rate = (load(below + i) - load(below + pitch + i)) + (load(face + i - 1) - load(face + i));
      if (inflow) rate += load(inflow + r * pitch + i);
      const Batch value = flushed((i + kLanes < pitch ? factor : masked) * rate);
      store(out + i, value);
      if (sum) store(sum + i, mul_add(weight, value, load(sum + i)));
    }
  }
}

}  // namespace driftwell::density
