#include "tape/product.hpp"

#include <algorithm>
#include <stdexcept>

#include "core/threads.hpp"

namespace driftwell {
namespace {

/// out[r][v] = sum_k scalars[r][k] vectors[k][v], for a tile of results that stays in registers.
template <int Rows, int Batches>
void tile(const double* scalars, const double* vectors, Index depth, Index stride, double* out) {
  Batch sums[Rows][Batches] = {};
  for (Index k = 0; k < depth; ++k, vectors += stride) {
#pragma GCC unroll 8
    for (int r = 0; r < Rows; ++r) {
      const Batch scalar(scalars[r * depth + k]);
#pragma GCC unroll 8
      for (int v = 0; v < Batches; ++v) sums[r][v] = mul_add(scalar, load(vectors + v * kLanes), sums[r][v]);
    }
  }
#pragma GCC unroll 8
  for (int r = 0; r < Rows; ++r) {
#pragma GCC unroll 8
    for (int v = 0; v < Batches; ++v) store(out + r * stride + v * kLanes, sums[r][v]);
  }
}

template <int Rows, int Batches>
void tile_row(const double* scalars, const double* vectors, Index depth, Index stride, double* out, Index i = 0) {
  for (; i + Batches * kLanes <= stride; i += Batches * kLanes) {
    tile<Rows, Batches>(scalars, vectors + i, depth, stride, out + i);
  }
  if constexpr (Batches > 1) tile_row<Rows, Batches / 2>(scalars, vectors, depth, stride, out, i);
}

/// One vector is multiplied by this many rows at a time.
constexpr Index kPanel = 8 * kLanes;

/// A matrix with a smaller share of nonzero entries, or a vector with fewer of them, is quicker as sums of products.
constexpr double kLeastDensity = 0.2;
constexpr Index kFewestTerms = 4;

Index count_nonzero(const Exprs& values) { return std::ssize(values) - std::ranges::count_if(values, &Expr::is_zero); }

template <class Entry>
Exprs expand(Index rows, const Exprs& vector, Entry entry) {
  Exprs sums(rows, vector[0].graph->zero());
  for (Index j = 0; j < std::ssize(vector); ++j) {
    for (Index i = 0; i < rows && !vector[j].is_zero(); ++i) sums[i] += entry(i, j) * vector[j];
  }
  return sums;
}

Exprs expand(const RowMatrix& matrix, const Exprs& vector) {
  return expand(matrix.rows(), vector, [&](Index i, Index j) { return vector[0].graph->constant(matrix(i, j)); });
}

}  // namespace

Product::Product(RowMatrix matrix) : matrix_(std::move(matrix)) {
  const Index padded = round_up(matrix_.rows(), kLanes);
  columns_.resize(padded * matrix_.cols());
  for (Index first = 0; first < padded; first += kPanel) {
    const Index rows = std::min(kPanel, matrix_.rows() - first);
    Eigen::Map<Matrix> panel(&columns_[first * matrix_.cols()], round_up(rows, kLanes), matrix_.cols());
    panel.topRows(rows) = matrix_.middleRows(first, rows);
  }
}

// A machine leaves room for a whole batch after `out`.
void Product::run(const double* in, double* out, Index width, Index) const {
  const Index rows = matrix_.rows(), depth = matrix_.cols();
  if (width == 1) {
    for (Index first = 0; first < rows; first += kPanel) {
      tile_row<1, 8>(in, &columns_[first * depth], depth, round_up(std::min(kPanel, rows - first), kLanes),
                     out + first);
    }
    return;
  }
  Index i = 0;
  for (; i + 6 <= rows; i += 6) {
    tile_row<6, 2>(&matrix_(i, 0), in, depth, width, out + i * width);
    allow_interrupt(double(rows * depth * width));
  }
  for (; i < rows; ++i) tile_row<1, 4>(&matrix_(i, 0), in, depth, width, out + i * width);
}

Exprs Product::apply(const Exprs& vector) const {
  const auto varying = std::count_if(vector.begin(), vector.end(), [](Expr entry) { return !entry.constant(); });
  if (count_nonzero(vector) < kFewestTerms) return expand(matrix_, vector);
  if (varying > 0) return vector[0].graph->call(shared_from_this(), vector);
  Buffer in, out(results() + kLanes);
  for (const Expr entry : vector) in.push_back(*entry.constant());
  run(in.data(), out.data(), 1, 1);
  Exprs values;
  for (Index i = 0; i < results(); ++i) values.push_back(vector[0].graph->constant(out[i]));
  return values;
}

void PendingProduct::run(const double*, double*, Index, Index) const { throw std::logic_error("Unbound product."); }

std::shared_ptr<const Routine> PendingProduct::with(const std::vector<double>& entries) const {
  return std::make_shared<Product>(ConstRowMatrixMap(entries.data(), rows_, columns_));
}

Exprs PendingProduct::tangent(const Exprs& arguments, const Exprs& direction) const {
  return product(slice(arguments, 0, rows_ * columns_), slice(direction, rows_ * columns_, columns_));
}

bool is_large_product(Index rows, Index columns) { return rows >= 6 && columns >= 6; }

Exprs product(const RowMatrix& matrix, const Exprs& vector) {
  const bool dense = double((matrix.array() != 0).count()) > kLeastDensity * double(matrix.size());
  if (!dense || !is_large_product(matrix.rows(), matrix.cols())) return expand(matrix, vector);
  return std::make_shared<Product>(matrix)->apply(vector);
}

Exprs product(const Exprs& entries, const Exprs& vector) {
  const Index columns = std::ssize(vector), rows = std::ssize(entries) / columns;
  if (!std::all_of(entries.begin(), entries.end(), [](Expr entry) { return entry.constant().has_value(); })) {
    const bool fixed =
        std::ranges::all_of(entries, [](Expr entry) { return entry.constant() || entry.is_parameter(); });
    const bool dense = double(count_nonzero(entries)) > kLeastDensity * double(entries.size());
    if (fixed && dense && is_large_product(rows, columns) && count_nonzero(vector) >= kFewestTerms)
      return vector[0].graph->call(std::make_shared<PendingProduct>(rows, columns), join({entries, vector}));
    return expand(rows, vector, [&](Index i, Index j) { return entries[i * columns + j]; });
  }
  RowMatrix matrix(rows, columns);
  std::transform(entries.begin(), entries.end(), matrix.data(), [](Expr entry) { return *entry.constant(); });
  return product(matrix, vector);
}

}  // namespace driftwell
