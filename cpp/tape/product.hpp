#pragma once

#include "core/matrix.hpp"
#include "tape/graph.hpp"

namespace driftwell {

/// A dense, constant matrix times a vector, as one operation.
///
/// Every entry is summed in column order whatever the block's width. Eigen's kernels change their order with the shape,
/// which would make a path depend on how many others run beside it.
class Product : public Routine {
 public:
  explicit Product(RowMatrix matrix);

  const RowMatrix& matrix() const { return matrix_; }
  Index results() const override { return matrix_.rows(); }
  bool is_linear() const override { return true; }
  double cost() const override { return 0.3 * double(matrix_.size()); }
  void run(const double* in, double* out, Index width, Index live) const override;
  Exprs apply(const Exprs& vector) const override;
  Exprs tangent(const Exprs&, const Exprs& direction) const override { return apply(direction); }

 private:
  RowMatrix matrix_;
  /// In panels of rows, each column by column and padded to whole batches.
  Buffer columns_;
};

/// A traced product whose matrix may hold parameters: its arguments are the entries, row by row, then the vector.
/// Calling the traced function turns it into `product`, so it is never run or differentiated itself.
class PendingProduct : public Routine {
 public:
  explicit PendingProduct(Index rows) : rows_(rows) {}

  Index results() const override { return rows_; }
  bool is_linear() const override { return true; }
  double cost() const override { return 0; }
  void run(const double*, double*, Index, Index) const override;
  Exprs apply(const Exprs& arguments) const override;
  Exprs tangent(const Exprs&, const Exprs&) const override;

 private:
  Index rows_;
};

/// Whether a product of this shape can gain from being one operation.
bool is_large_product(Index rows, Index columns);

/// `entries` (row by row) times `vector`: a Product if the matrix is large, dense and constant, else sums of products.
Exprs product(const Exprs& entries, const Exprs& vector);
Exprs product(const RowMatrix& matrix, const Exprs& vector);

}  // namespace driftwell
