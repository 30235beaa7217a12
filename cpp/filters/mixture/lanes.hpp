/// Small dense algebra on many components at once. `V` is a Batch with one component a lane, or double for a lone one.
#pragma once

#include "core/matrix.hpp"
#include "stepping/integrate.hpp"

namespace driftwell::mixture {

/// A view of a column-major matrix.
template <class V>
struct Block {
  V* data;
  Index rows, cols, stride = rows;

  V& operator()(Index i, Index j) const { return data[j * stride + i]; }
  V* col(Index j) const { return data + j * stride; }
  Block part(Index row, Index column, Index height, Index width) const {
    return {col(column) + row, height, width, stride};
  }
  Block slab(Index row, Index height) const { return part(row, 0, height, cols); }

  void fill(V value) const {
    for (Index j = 0; j < cols; ++j) std::fill_n(col(j), rows, value);
  }
  void assign(Block other) const {
    for (Index j = 0; j < cols; ++j) {
      for (Index i = 0; i < rows; ++i) (*this)(i, j) = other(i, j);
    }
  }
  /// With a row for each row and lane.
  auto flat() const {
    return Eigen::Map<Matrix, 0, Eigen::OuterStride<>>(reinterpret_cast<double*>(data), rows * kWidthOf<V>, cols,
                                                       Eigen::OuterStride<>(stride * kWidthOf<V>));
  }
};

/// The memory of a thread's temporaries, which end in the reverse order of their making.
struct Workspace {
  std::vector<Buffer> slots;
  std::size_t used = 0;

  static Workspace& own() {
    thread_local Workspace workspace;
    return workspace;
  }
  double* take(Index size) {
    if (used == slots.size()) slots.emplace_back();
    if (std::ssize(slots[used]) < size) slots[used].resize(size);
    return slots[used++].data();
  }
};

/// Hands out blocks, whose entries are arbitrary, for as long as it lives.
template <class V>
class Scratch {
 public:
  Scratch() = default;
  Scratch(const Scratch&) = delete;
  ~Scratch() { space_.used = before_; }

  Block<V> operator()(Index rows, Index cols) {
    return {reinterpret_cast<V*>(space_.take(rows * cols * kWidthOf<V>)), rows, cols};
  }
  V* operator()(Index size) { return (*this)(size, 1).data; }

 private:
  Workspace& space_ = Workspace::own();
  const std::size_t before_ = space_.used;
};

/// A matrix for each of some components, interleaved by lanes. Spare lanes repeat a component once it is padded.
class Table {
 public:
  Index count() const { return count_; }
  Index rows() const { return rows_; }
  Index cols() const { return cols_; }
  Index lanes() const { return count_ > 1 ? kLanes : 1; }
  Index blocks() const { return ceil_div(count_, lanes()); }

  void reset(Index count, Index rows, Index cols) {
    count_ = count;
    rows_ = rows;
    cols_ = cols;
    data_.resize(blocks() * lanes() * rows * cols);
  }
  /// Keeps the components that it has.
  void grow(Index count) {
    const Buffer lone = count_ == 1 ? data_ : Buffer();
    reset(count, rows_, cols_);
    for (std::size_t j = 0; j < lone.size(); ++j) data_[j * lanes()] = lone[j];
  }

  template <class V>
  Block<V> block(Index b) const {
    return {reinterpret_cast<V*>(first_of(b * kWidthOf<V>)), rows_, cols_};
  }
  /// The matrix of component k.
  auto operator[](Index k) const {
    using Stride = Eigen::Stride<Eigen::Dynamic, Eigen::Dynamic>;
    return Eigen::Map<Matrix, 0, Stride>(first_of(k), rows_, cols_, Stride(rows_ * lanes(), lanes()));
  }

  void copy(Index k, const Table& from, Index source) {
    double* const to = first_of(k);
    const double* const entries = from.first_of(source);
    for (Index j = 0, own = lanes(), other = from.lanes(); j < rows_ * cols_; ++j) to[j * own] = entries[j * other];
  }
  void pad() {
    const Index used = count_ % lanes();
    if (used == 0) return;
    double* row = first_of(count_ - used);
    const Mask is_used = Mask::from_mask((std::uint64_t(1) << used) - 1);
    for (Index j = 0; j < rows_ * cols_; ++j, row += kLanes) store(row, xsimd::select(is_used, load(row), Batch(*row)));
  }
  void pick(const Table& from, std::span<const Index> sources) {
    reset(std::ssize(sources), from.rows_, from.cols_);
    for (Index k = 0; k < count_; ++k) copy(k, from, sources[k]);
    pad();
  }

  /// Calls `work<V>(b)` for each block.
  template <class Work>
  void for_blocks(Work work) const {
    if (count_ == 1) return work.template operator()<double>(0);
    for (Index b = 0; b < blocks(); ++b) work.template operator()<Batch>(b);
  }

 private:
  double* first_of(Index k) const {
    return const_cast<double*>(data_.data()) + (k - k % kLanes) * rows_ * cols_ + k % kLanes;
  }

  Index count_ = 0, rows_ = 0, cols_ = 0;
  Buffer data_;
};

/// `value` where a condition holds, and otherwise zero.
template <class Truth, class V>
V only(Truth holds, V value) {
  return xsimd::select(holds, value, V(0.0));
}
/// Zero for zero, as in a generalised inverse.
template <class V>
V inverse(V value) {
  return only(value > 0.0, 1.0 / value);
}
template <class V>
V finite_part(V value) {
  return only(xsimd::abs(value) < 1e100, value);
}

template <class V>
DRIFTWELL_INLINE V dot(const V* a, const V* b, Index size) {
  V even = 0.0, odd = 0.0;
  Index i = 0;
  if constexpr (std::is_same_v<V, double>) {
    if (size >= kLanes) {
      Batch sums = 0.0;
      for (; i + kLanes <= size; i += kLanes) sums = mul_add(load(a + i), load(b + i), sums);
      even = xsimd::reduce_add(sums);
    }
  }
  for (; i + 1 < size; i += 2) {
    even = mul_add(a[i], b[i], even);
    odd = mul_add(a[i + 1], b[i + 1], odd);
  }
  return i < size ? mul_add(a[i], b[i], even) + odd : even + odd;
}

/// y += scale x.
template <class V>
DRIFTWELL_INLINE void add_scaled(V* __restrict y, V scale, const V* __restrict x, Index size) {
  for (Index i = 0; i < size; ++i) y[i] = mul_add(scale, x[i], y[i]);
}

/// out = a b.
template <class V>
void product(Block<V> a, Block<V> b, Block<V> out) {
  for (Index j = 0; j < out.cols; ++j) {
    for (Index i = 0; i < out.rows; ++i) {
      V sum = 0.0;
      for (Index l = 0; l < a.cols; ++l) sum = mul_add(a(i, l), b(l, j), sum);
      out(i, j) = sum;
    }
  }
}

/// rows <- rows upper.
template <class V>
void multiply_upper(Block<V> rows, Block<V> upper) {
  for (Index j = rows.cols - 1; j >= 0; --j) {
    const V pivot = upper(j, j);
    for (Index i = 0; i < rows.rows; ++i) rows(i, j) *= pivot;
    for (Index l = 0; l < j; ++l) add_scaled(rows.col(j), upper(l, j), rows.col(l), rows.rows);
  }
}

/// rows <- rows upper^-1, with zeros for the zero pivots.
template <class V>
void divide_upper(Block<V> rows, Block<V> upper) {
  for (Index j = 0; j < rows.cols; ++j) {
    for (Index l = 0; l < j; ++l) add_scaled(rows.col(j), -upper(l, j), rows.col(l), rows.rows);
    const V scale = inverse(upper(j, j));
    for (Index i = 0; i < rows.rows; ++i) rows(i, j) *= scale;
  }
}

/// columns <- upper^-1 columns, likewise.
template <class V>
void solve_upper(Block<V> upper, Block<V> columns) {
  for (Index i = columns.rows - 1; i >= 0; --i) {
    const V scale = inverse(upper(i, i));
    for (Index j = 0; j < columns.cols; ++j) add_scaled(columns.col(j), -(columns(i, j) *= scale), upper.col(i), i);
  }
}

/// Modified Gram-Schmidt on as many columns as `root` has rows, which are also taken out of the later columns. What is
/// left of column j counts as nothing if its square is no more than `floors[j]`.
template <class V>
void orthonormalise(Block<V> a, Block<V> root, const V* floors = nullptr) {
  for (Index j = 0; j < root.rows; ++j) {
    V* const own = a.col(j);
    const V square = dot(own, own, a.rows);
    const V scale = inverse(root(j, j) = only(!(square <= (floors ? floors[j] : V(0.0))), xsimd::sqrt(square)));
    for (Index i = 0; i < a.rows; ++i) own[i] *= scale;
    for (Index l = 0; l < j; ++l) root(j, l) = 0.0;
    for (Index l = j + 1; l < a.cols; ++l)
      add_scaled(a.col(l), -(root(j, l) = dot(own, a.col(l), a.rows)), own, a.rows);
  }
}

/// Replaces a covariance, of which the upper triangle is read, by its upper root. A variable that the earlier ones
/// determine, or leave less variance than `least`, gets a row of zeros.
template <class V>
void cholesky(Block<V> a, double least = 0) {
  for (Index j = 0; j < a.rows; ++j) {
    const V rest = a(j, j) - dot(a.col(j), a.col(j), j);
    const V scale = inverse(a(j, j) = only(rest > 1e-13 * xsimd::abs(a(j, j)) + least, xsimd::sqrt(rest)));
    for (Index l = j + 1; l < a.rows; ++l) {
      a(j, l) = (a(j, l) - dot(a.col(j), a.col(l), j)) * scale;
      a(l, j) = 0.0;
    }
  }
}

/// The upper root of I - bend' bend. A column of `bend` that would leave less than `least` is scaled down.
template <class V>
void complement(Block<V> bend, Block<V> root, double least) {
  Scratch<V> scratch;
  V* const inverses = scratch(bend.cols);
  for (Index j = 0; j < bend.cols; ++j) {
    V *const own = root.col(j), *const column = bend.col(j);
    for (Index l = 0; l < j; ++l)
      own[l] = -(dot(bend.col(l), column, bend.rows) + dot(root.col(l), own, l)) * inverses[l];
    const V taken = dot(column, column, bend.rows) + dot(own, own, j);
    if (any_lane(taken > 1 - least)) {
      const V scale = xsimd::sqrt((1 - least) / xsimd::max(taken, V(1 - least)));
      for (Index l = 0; l < j; ++l) own[l] *= scale;
      for (Index i = 0; i < bend.rows; ++i) column[i] *= scale;
    }
    inverses[j] = 1.0 / (own[j] = xsimd::sqrt(xsimd::max(1.0 - taken, V(least))));
    std::fill(own + j + 1, own + bend.cols, V(0.0));
  }
}

}  // namespace driftwell::mixture
