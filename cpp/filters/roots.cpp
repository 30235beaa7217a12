#include "filters/roots.hpp"

#include "core/threads.hpp"

namespace driftwell {

namespace {

constexpr int kPanel = 4;

/// Reflections I - scale v v', whose vectors are the columns of a matrix with `kPanel` entries a row.
struct Reflections {
  const double* vectors;
  Index length;
  std::array<double, kPanel> scales{};
  /// Each vector's products with the earlier ones.
  std::array<std::array<double, kPanel>, kPanel> overlaps{};
};

/// Applies the first `Depth` in turn, to `Count` batches of columns at once.
template <int Depth, int Count>
void reflect(double* const rows, Index stride, const Reflections& by) {
  const double *const v = by.vectors, *const end = v + by.length * kPanel;
  Batch sums[Depth][Count] = {};
  double* row = rows;
  for (const double* entry = v; entry < end; entry += kPanel, row += stride) {
#pragma GCC unroll 4
    for (int r = 0; r < Depth; ++r) {
#pragma GCC unroll 4
      for (int b = 0; b < Count; ++b) sums[r][b] = mul_add(Batch(entry[r]), load(row + b * kLanes), sums[r][b]);
    }
  }
#pragma GCC unroll 4
  for (int r = 0; r < Depth; ++r) {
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
    for (int r = 0; r < Depth; ++r) {
#pragma GCC unroll 4
      for (int b = 0; b < Count; ++b)
        values[b] = mul_add(Batch(entry[r]), sums[r][b], r == 0 ? load(row + b * kLanes) : values[b]);
    }
#pragma GCC unroll 4
    for (int b = 0; b < Count; ++b) store(row + b * kLanes, values[b]);
  }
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
  for (; k + 3 * kLanes <= columns; k += 3 * kLanes) reflect<kPanel, 3>(rows + k, stride, by);
  if (k + kLanes < columns) return reflect<kPanel, 2>(rows + k, stride, by);
  if (k < columns) reflect<kPanel, 1>(rows + k, stride, by);
}

}  // namespace

StridedRows Triangulariser::stack(Index rows, Index columns) {
  rows_ = rows, columns_ = columns, stride_ = round_up(columns, kLanes);
  entries_.assign(rows * stride_, 0);
  return {entries_.data(), rows, columns, Eigen::OuterStride<>(stride_)};
}

StridedRows Triangulariser::reduce(const Vector& floors) {
  constexpr int kPanelBatches = ceil_div(kPanel, kLanes);
  result_.assign(columns_ * stride_, 0);
  for (Index first = 0, top = 0; first < columns_ && top < rows_; first += kPanel) {
    const Index left = first / kLanes * kLanes, right = std::min(left + kPanelBatches * kLanes, stride_);
    allow_interrupt(double(rows_ * columns_ * columns_));
    reflectors_.assign((rows_ - top) * kPanel, 0);
    double* const panel = &entries_[top * stride_];
    Reflections all{reflectors_.data(), 0};
    std::array<std::pair<Index, double>, kPanel> finished;
    int count = 0;
    for (Index j = first; j < std::min(first + kPanel, columns_) && top < rows_; ++j) {
      double *const rows = &entries_[top * stride_], *const v = &reflectors_[count * kPanel + count];
      Index length = rows_ - top, pivot = 0;
      while (length > 0 && rows[(length - 1) * stride_ + j] == 0) --length;
      double squares = 0, largest = 0;
      for (Index i = 0; i < length; ++i) {
        const double square = rows[i * stride_ + j] * rows[i * stride_ + j];
        v[i * kPanel] = rows[i * stride_ + j], squares += square;
        if (square > largest) largest = square, pivot = i;
      }
      const double norm = std::sqrt(squares);
      if (norm <= (j < floors.size() ? floors[j] : 0)) {
        for (Index i = 0; i < length; ++i) v[i * kPanel] = 0;
        continue;
      }
      if (pivot > 0) {
        std::swap_ranges(rows + left, rows + stride_, rows + pivot * stride_ + left);
        std::swap_ranges(v - count, v + 1, v - count + pivot * kPanel);
      }
      double sign = std::copysign(1.0, v[0]);
      if (length > 1 && j + 1 < columns_) {
        all.scales[count] = 1 / (norm * (norm + std::abs(v[0])));
        all.length = std::max(all.length, count + length);
        v[0] += sign * norm, sign = -sign;
        const Reflections one{v, length, {all.scales[count]}};
        for (Index k = (j + 1) / kLanes * kLanes; k < right; k += kLanes) reflect<1, 1>(rows + k, stride_, one);
      }
      result_[j * stride_ + j] = norm;
      finished[count++] = {j, sign}, ++top;
    }
    if (right < stride_) reflect_together(panel + right, stride_, stride_ - right, all);
    for (int r = 0; r < count; ++r) {
      const auto [j, sign] = finished[r];
      for (Index k = j + 1; k < columns_; ++k) result_[j * stride_ + k] = sign * panel[r * stride_ + k];
    }
  }
  return {result_.data(), columns_, columns_, Eigen::OuterStride<>(stride_)};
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

Matrix root_of(ConstMatrixRef cov) {
  const Index size = cov.rows();
  const Vector variances = cov.diagonal();
  Vector left = variances, kept = Vector::Ones(size);
  Matrix columns(size, size);
  Index rank = 0;
  for (; rank < size; ++rank) {
    Index pivot = -1;
    double best = 4 * double(size) * kEpsilon;
    for (Index k = 0; k < size; ++k) {
      if (variances[k] > 0 && left[k] > best * variances[k] * (1 + 1e-9)) best = left[k] / variances[k], pivot = k;
    }
    if (pivot < 0) break;
    allow_interrupt(double(size * size * size));
    auto column = columns.col(rank);
    column = cov.col(pivot);
    if (rank > 0) column.noalias() -= columns.leftCols(rank) * columns.row(pivot).head(rank).transpose();
    column[pivot] = left[pivot];
    column.array() *= kept.array() * (1 / std::sqrt(left[pivot]));
    left -= column.cwiseAbs2();
    left[pivot] = kept[pivot] = 0;
  }
  return columns.leftCols(rank).transpose();
}

}  // namespace driftwell
