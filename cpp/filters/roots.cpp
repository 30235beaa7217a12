#include "filters/roots.hpp"

namespace driftwell {

StridedRows Triangulariser::stack(Index rows, Index columns) {
  rows_ = rows, columns_ = columns, stride_ = round_up(columns, kLanes);
  entries_.assign(rows * stride_, 0);
  reflector_.resize(rows);
  return {entries_.data(), rows, columns, Eigen::OuterStride<>(stride_)};
}

namespace {

/// rows -= scale v (v' rows), on `Count` batches of columns at once.
template <int Count>
void reflect(double* rows, Index stride, const double* v, Index length, double scale) {
  Batch sums[Count] = {};
  for (Index i = 0; i < length; ++i) {
#pragma GCC unroll 4
    for (int b = 0; b < Count; ++b) sums[b] = mul_add(Batch(v[i]), load(rows + i * stride + b * kLanes), sums[b]);
  }
#pragma GCC unroll 4
  for (int b = 0; b < Count; ++b) sums[b] *= -scale;
  for (Index i = 0; i < length; ++i) {
    const Batch weight(v[i]);
#pragma GCC unroll 4
    for (int b = 0; b < Count; ++b) {
      double* at = rows + i * stride + b * kLanes;
      store(at, mul_add(weight, sums[b], load(at)));
    }
  }
}

}  // namespace

StridedRows Triangulariser::reduce(const Vector& floors) {
  result_.assign(columns_ * stride_, 0);
  double* const v = reflector_.data();
  for (Index j = 0, top = 0; j < columns_ && top < rows_; ++j) {
    double* const rows = &entries_[top * stride_];
    Index length = rows_ - top, pivot = 0;
    while (length > 0 && rows[(length - 1) * stride_ + j] == 0) --length;
    double squares = 0, largest = 0;
    for (Index i = 0; i < length; ++i) {
      v[i] = rows[i * stride_ + j];
      const double square = v[i] * v[i];
      squares += square;
      if (square > largest) largest = square, pivot = i;
    }
    const double norm = std::sqrt(squares);
    if (norm <= (j < floors.size() ? floors[j] : 0)) continue;
    const Index first = j / kLanes * kLanes;
    if (pivot > 0)
      std::swap_ranges(rows + first, rows + stride_, rows + pivot * stride_ + first), std::swap(v[0], v[pivot]);
    double sign = std::copysign(1.0, v[0]);
    if (length > 1 && j + 1 < columns_) {
      const double scale = 1 / (norm * (norm + std::abs(v[0])));
      v[0] += sign * norm, sign = -sign;
      Index k = (j + 1) / kLanes * kLanes;
      for (; k + 4 * kLanes <= stride_; k += 4 * kLanes) reflect<4>(rows + k, stride_, v, length, scale);
      for (; k + 2 * kLanes <= stride_; k += 2 * kLanes) reflect<2>(rows + k, stride_, v, length, scale);
      if (k < stride_) reflect<1>(rows + k, stride_, v, length, scale);
    }
    double* const out = &result_[j * stride_];
    out[j] = norm;
    for (Index k = j + 1; k < columns_; ++k) out[k] = sign * rows[k];
    ++top;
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

void back_substitute(ConstMatrixRef root, MatrixRef right) {
  for (Index c = 0; c < right.cols(); ++c) {
    double* x = right.col(c).data();
    for (Index j = root.cols() - 1; j >= 0; --j) {
      const double* column = root.data() + j * root.outerStride();
      const double value = x[j] = column[j] == 0 ? 0 : x[j] / column[j];
      for (Index k = 0; k < j; ++k) x[k] -= value * column[k];
    }
  }
}

Matrix root_of(Matrix cov) {
  const Index size = cov.rows();
  const Vector variances = cov.diagonal();
  Matrix columns(size, size);
  Index rank = 0;
  for (; rank < size; ++rank) {
    Index pivot = -1;
    double best = 4 * double(size) * kEpsilon;
    for (Index k = 0; k < size; ++k) {
      if (variances[k] > 0 && cov(k, k) > best * variances[k] * (1 + 1e-9)) best = cov(k, k) / variances[k], pivot = k;
    }
    if (pivot < 0) break;
    double* column = columns.col(rank).data();
    const double scale = 1 / std::sqrt(cov(pivot, pivot));
    for (Index i = 0; i < size; ++i) column[i] = cov(i, pivot) * scale;
    for (Index k = 0; k < size; ++k) {
      double* target = cov.col(k).data();
      const double weight = column[k];
      for (Index i = 0; weight != 0 && i < size; ++i) target[i] -= weight * column[i];
    }
    cov.row(pivot).setZero(), cov.col(pivot).setZero();
  }
  return columns.leftCols(rank).transpose();
}

}  // namespace driftwell
