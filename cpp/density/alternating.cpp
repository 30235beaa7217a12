#include "density/alternating.hpp"

#include "density/lines.hpp"
#include "density/stencils.hpp"

namespace driftwell::density {
namespace {

/// A row of batches.
struct Cells {
  double* first;
  Batch operator[](Index i) const { return load(first + i * kLanes); }
  void set(Index i, Batch value) const { store(first + i * kLanes, value); }
};

/// One bundle's LU factors, with the pivots divided out. On a periodic axis the last cell is eliminated last, and
/// `corner_row` and `corner_column` hold the fill that this brings.
struct Factors {
  Factors(double* first, Index n)
      : escapes{first},
        inverse{first + 2 * kLanes},
        lower{inverse.first + n * kLanes},
        upper{lower.first + n * kLanes},
        corner_row{upper.first},
        corner_column{upper.first} {}
  Factors& with_corners(Index n) {
    corner_row.first += n * kLanes;
    corner_column.first += 2 * n * kLanes;
    return *this;
  }
  Cells escapes, inverse, lower, upper, corner_row, corner_column;
};

}  // namespace

void AlternatingSolver::for_bundles(Team& team, int axis, const std::function<void(Index, double*)>& work) {
  scratch_.resize(std::max<std::size_t>(scratch_.size(), team.size()));
  team.for_ranges(Lines::count(grid_, axis), [&](Index begin, Index end, Index worker) {
    scratch_[worker].resize(std::max<std::size_t>(scratch_[worker].size(), 3 * grid_.axes[axis].cells * kLanes));
    for (Index bundle = begin; bundle < end; ++bundle) work(bundle, scratch_[worker].data());
  });
}

void AlternatingSolver::factor(Team& team, double h, bool transposed, const double* growth) {
  h_ = h;
  transposed_ = transposed;
  for (int k = 0; k < grid_.dim; ++k) {
    factors_[k].resize(Lines::count(grid_, k) * bundle_size(k));
    for_bundles(team, k,
                [&](Index bundle, double* scratch) { factor_lines(k, bundle, k == 0 ? growth : nullptr, scratch); });
  }
}

void AlternatingSolver::factor_lines(int k, Index bundle, const double* growth, double* scratch) {
  const Axis& axis = grid_.axes[k];
  const Lines lines(grid_, k, bundle);
  const Index n = lines.length;
  const bool periodic = axis.is_periodic();
  const Cells a{scratch}, d{scratch + n * kLanes}, rates{scratch + 2 * n * kLanes};
  lines.read(mutation_.drift(k), a.first);
  lines.read(mutation_.diffusion(k, k), d.first);
  if (growth) lines.read(growth, rates.first);
  Factors f(factors_[k].data() + bundle * bundle_size(k), n);
  if (periodic) f.with_corners(n);

  // The eighth-order second difference is up to 1.63 times the three-point one, which must not fall short of it.
  // Every term is scaled alike, so that W and L agree on the equilibrium.
  constexpr double kCover = 1.7;
  const Batch zero = 0.0;
  const auto exchange = [&](Index below, Index above) -> std::array<Batch, 2> {
    const auto [up, down] = exchange_rates(a[below], a[above], d[below], d[above]);
    return {kCover * h_ * up, kCover * h_ * down};
  };
  f.escapes.set(0, axis.absorbs(0) ? kCover * h_ * escape_rate(-a[0], d[0]) : zero);
  f.escapes.set(1, axis.absorbs(1) ? kCover * h_ * escape_rate(a[n - 1], d[n - 1]) : zero);
  const auto kept = [&](Index i) { return growth ? 1.0 - kCover * h_ * xsimd::min(rates[i], zero) : Batch(1.0); };

  // Pivots are built from column sums (Grassmann, Taksar and Heyman), so nothing cancels however long the step.
  const auto wrap = periodic ? exchange(n - 1, 0) : std::array{zero, zero};
  Batch inherited = f.escapes[0], last_inherited = f.escapes[1], from_last = wrap[0], to_last = wrap[1];
  for (Index i = 0; i < n - 1; ++i) {
    const auto [up, down] = exchange(i, i + 1);
    const Batch sum = kept(i) + inherited, inverse = 1.0 / (sum + up + to_last);
    f.inverse.set(i, inverse);
    f.lower.set(i, up * inverse);
    f.upper.set(i, down * inverse);
    inherited = sum * down * inverse;
    if (!periodic) continue;
    f.corner_row.set(i, to_last * inverse);
    f.corner_column.set(i, from_last * inverse);
    last_inherited += sum * from_last * inverse;
    to_last = flushed(to_last * down * inverse);
    from_last = flushed(from_last * up * inverse);
  }
  f.inverse.set(n - 1, 1.0 / (kept(n - 1) + inherited + last_inherited));
}

void AlternatingSolver::solve(Team& team, double* state) {
  for (int k = 0; k < grid_.dim; ++k)
    for_bundles(team, k, [&](Index bundle, double* scratch) { solve_lines(k, bundle, state, scratch); });
}

void AlternatingSolver::solve_lines(int k, Index bundle, double* state, double* scratch) const {
  const Axis& axis = grid_.axes[k];
  const Lines lines(grid_, k, bundle);
  const Index n = lines.length;
  const Cells x{scratch};
  const bool periodic = axis.is_periodic();
  lines.read(state, scratch);
  Factors f(const_cast<double*>(factors_[k].data()) + bundle * bundle_size(k), n);
  if (periodic) f.with_corners(n);
  if (transposed_) {
    std::swap(f.lower, f.upper);
    std::swap(f.corner_row, f.corner_column);
  }

  // This keeps the recurrences clear of subnormals in an empty tail, and is flushed at the end.
  constexpr double kFloor = 1e-8 * kNegligible;
  Batch carried = x[0];
  for (Index i = 1; i < n; ++i) x.set(i, carried = mul_add(f.lower[i - 1], carried, x[i] + kFloor));
  for (Index i = 0; i < n - 1 && periodic; ++i) carried = mul_add(f.corner_row[i], x[i], carried);
  const Batch last = carried *= f.inverse[n - 1];
  x.set(n - 1, last);
  for (Index i = n - 2; i >= 0; --i) {
    const Batch own = periodic ? mul_add(f.corner_column[i], last, x[i] * f.inverse[i]) : x[i] * f.inverse[i];
    x.set(i, flushed(carried = mul_add(f.upper[i], carried, own)));
  }
  lines.write(scratch, state);
  for (const int side : {0, 1}) {
    if (!axis.absorbs(side) || transposed_) continue;
    double* atoms = state + axis.atoms[side] + lines.atom;
    store(atoms, mul_add(f.escapes[side], x[side * (n - 1)], load(atoms)));
  }
}

}  // namespace driftwell::density
