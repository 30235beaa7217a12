#include "filters/roots.hpp"

#include "core/threads.hpp"

namespace driftwell {

namespace {

constexpr int kPanel = 4;

/// Reflections I - scale v v', whose vectors are the columns of a matrix with `kPanel` entries a row.
struct Reflections {
  const double* vectors;
  Index length;
  std::array<double, kPanel> scales;
  /// Each vector's products with the earlier ones.
  std::array<std::array<double, kPanel>, kPanel> overlaps;
};

/// Applies them in turn, to `Count` batches of columns at once.
template <int Count>
void reflect(double* const rows, Index stride, const Reflections& by) {
  const double *const v = by.vectors, *const end = v + by.length * kPanel;
  Batch sums[kPanel][Count] = {};
  double* row = rows;
  for (const double* entry = v; entry < end; entry += kPanel, row += stride) {
#pragma GCC unroll 4
    for (int r = 0; r < kPanel; ++r) {
#pragma GCC unroll 4
      for (int b = 0; b < Count; ++b) sums[r][b] = mul_add(Batch(entry[r]), load(row + b * kLanes), sums[r][b]);
    }
  }
#pragma GCC unroll 4
  for (int r = 0; r < kPanel; ++r) {
#pragma GCC unroll 4
    for (int b = 0; b < Count; ++b) {
#pragma GCC unroll 4
      for (int earlier = 0; earlier < r; ++earlier)
        sums[r][b] = mul_add(Batch(by.overlaps[r][earlier]), sums[earlier][b], sums[r][b]);
      sums[r][b] *= -by.scales[r];
    }
  }
  row = rows;
  for (const double* entry = v; entry < end; entry += kPanel, row += stride) {
    Batch values[Count];
#pragma GCC unroll 4
    for (int r = 0; r < kPanel; ++r) {
#pragma GCC unroll 4
      for (int b = 0; b < Count; ++b)
        values[b] = mul_add(Batch(entry[r]), sums[r][b], r == 0 ? load(row + b * kLanes) : values[b]);
    }
#pragma GCC unroll 4
    for (int b = 0; b < Count; ++b) store(row + b * kLanes, values[b]);
  }
}

/// The products of a column with a batch of columns.
DRIFTWELL_INLINE Batch products(const double* column, const double* batch, Index stride, Index length) {
  Batch sums[4] = {};
  Index i = 0;
  for (; i + 4 <= length; i += 4) {
#pragma GCC unroll 4
    for (int k = 0; k < 4; ++k)
      sums[k] = mul_add(Batch(column[(i + k) * stride]), load(batch + (i + k) * stride), sums[k]);
  }
  for (; i < length; ++i) sums[0] = mul_add(Batch(column[i * stride]), load(batch + i * stride), sums[0]);
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

void reflect_together(double* rows, Index stride, Index columns, Reflections& by) {
  std::array<std::array<double, kPanel>, kPanel> overlaps{};
  for (const double* entry = by.vectors; entry < by.vectors + by.length * kPanel; entry += kPanel) {
#pragma GCC unroll 4
    for (int r = 1; r < kPanel; ++r) {
#pragma GCC unroll 4
      for (int earlier = 0; earlier < r; ++earlier) overlaps[r][earlier] += entry[r] * entry[earlier];
    }
  }
  by.overlaps = overlaps;
  Index k = 0;
  for (; k + 3 * kLanes <= columns; k += 3 * kLanes) reflect<3>(rows + k, stride, by);
  if (k + kLanes < columns) return reflect<2>(rows + k, stride, by);
  if (k < columns) reflect<1>(rows + k, stride, by);
}

}  // namespace

StridedRows Triangulariser::stack(Index rows, Index columns) {
  rows_ = rows;
  columns_ = columns;
  stride_ = round_up(columns, kLanes);
  entries_.assign(rows * stride_, 0);
  return {entries_.data(), rows, columns, Eigen::OuterStride<>(stride_)};
}

StridedRows Triangulariser::reduce(const Vector& floors) {
  constexpr Index kPanelWidth = round_up(kPanel, kLanes);
  const Index stride = stride_;
  result_.resize(columns_ * stride);
  reflectors_.resize(rows_ * kPanel);
  for (Index first = 0, top = 0; first < columns_; first += kPanel) {
    allow_interrupt(double(rows_ * columns_ * columns_));
    const Index left = first / kLanes * kLanes, right = std::min(left + kPanelWidth, stride);
    const Index last = std::min(first + kPanel, columns_);
    double* const panel = entries_.data() + top * stride;
    if (right < stride) std::fill_n(reflectors_.data(), (rows_ - top) * kPanel, 0.0);
    Reflections all;
    all.vectors = reflectors_.data();
    all.length = 0;
    all.scales = {};
    // For each column, its pivot and the sign of its row, or zero if it has no row.
    std::array<double, kPanel> norms{}, signs{};
    int count = 0;
    for (Index j = first; j < last && top < rows_; ++j) {
      double *const rows = &entries_[top * stride], *const column = rows + j,
                    *const v = &reflectors_[count * (kPanel + 1)];
      Index length = rows_ - top;
      while (length > 0 && column[(length - 1) * stride] == 0) --length;
      double sums[kPanelWidth];
      for (Index k = j / kLanes * kLanes; k < right; k += kLanes)
        store(sums + k - left, products(column, rows + k, stride, length));
      const double squares = sums[j - left], norm = std::sqrt(squares);
      if (norm <= (j < floors.size() ? floors[j] : 0)) continue;
      if (64 * column[0] * column[0] < squares) {
        Index pivot = 0;
        for (Index i = 1; i < length; ++i)
          pivot = std::abs(column[i * stride]) > std::abs(column[pivot * stride]) ? i : pivot;
        std::swap_ranges(rows + left, rows + stride, rows + pivot * stride + left);
        std::swap_ranges(v - count, v, v - count + pivot * kPanel);
      }
      double sign = std::copysign(1.0, column[0]);
      if (length > 1 && j + 1 < columns_) {
        const double lift = sign * norm, scale = all.scales[count] = 1 / (squares + lift * column[0]);
        all.length = std::max(all.length, count + length);
        v[0] = column[0] + lift;
        sign = -sign;
        // The column's own batch comes last, since that overwrites it.
        for (Index k = right - kLanes; k + kLanes > j; k -= kLanes) {
          const Batch pull = -scale * mul_add(Batch(lift), load(rows + k), load(sums + k - left));
          store(rows + k, mul_add(Batch(v[0]), pull, load(rows + k)));
          for (Index i = 1; i < length; ++i) {
            const double entry = v[i * kPanel] = column[i * stride];
            store(rows + i * stride + k, mul_add(Batch(entry), pull, load(rows + i * stride + k)));
          }
        }
      }
      norms[j - first] = norm;
      signs[j - first] = sign;
      ++count;
      ++top;
    }
    if (right < stride) reflect_together(panel + right, stride, stride - right, all);
    const double* row = panel;
    for (Index j = first; j < last; ++j) {
      double* const out = &result_[j * stride];
      const double sign = signs[j - first];
      const Index start = sign == 0 ? stride : j / kLanes * kLanes;
      for (Index k = 0; k < start; k += kLanes) store(out + k, Batch(0.0));
      if (sign == 0) continue;
      for (Index k = start; k < stride; k += kLanes) store(out + k, sign * load(row + k));
      std::fill(out + start, out + j, 0.0);
      out[j] = norms[j - first];
      row += stride;
    }
  }
  return {result_.data(), columns_, columns_, Eigen::OuterStride<>(stride)};
}

double whiten(ConstMatrixRef root, double* v, const double* floors) {
  double unexplained = 0;
  for (Index j = 0; j < root.cols(); ++j) {
    const double* column = root.data() + j * root.outerStride();
    double rest = v[j];
    if (j < 8) {
      for (Index k = 0; k < j; ++k) rest -= column[k] * v[k];
    } else {
      rest -= ConstVectorMap(column, j).dot(ConstVectorMap(v, j));
    }
    if (column[j] == 0 && floors && rest != 0) unexplained = std::max(unexplained, std::abs(rest) / floors[j]);
    v[j] = column[j] == 0 ? 0 : rest / column[j];
  }
  return unexplained;
}

void whiten_rows(ConstMatrixRef root, MatrixRef rows) {
  for (Index j = 0; j < root.cols(); ++j) {
    allow_interrupt(double(rows.rows() * root.size()));
    rows.col(j).noalias() -= rows.leftCols(j) * root.col(j).head(j);
    rows.col(j) *= root(j, j) == 0 ? 0 : 1 / root(j, j);
  }
}

void back_substitute(ConstMatrixRef root, MatrixRef right) {
  Matrix solved = right.transpose();
  for (Index j = root.cols() - 1; j >= 0; --j) {
    allow_interrupt(double(solved.rows() * root.size()));
    const Index later = root.cols() - 1 - j;
    solved.col(j).noalias() -= solved.rightCols(later) * root.row(j).tail(later).transpose();
    solved.col(j) *= root(j, j) == 0 ? 0 : 1 / root(j, j);
  }
  right = solved.transpose();
}

}  // namespace driftwell
