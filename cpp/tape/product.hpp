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

/// A product whose arguments are the matrix's entries, row by row, and then the vector. In a trace they may be
/// anything, and calling the traced function turns it into `product`. That keeps it only for a matrix of parameters and
/// constants, and a machine then runs the Product of their values.
class PendingProduct : public Routine {
 public:
  PendingProduct(Index rows, Index columns) : rows_(rows), columns_(columns) {}

  Index results() const override { return rows_; }
  bool is_linear() const override { return true; }
  double cost() const override { return 0.3 * double(rows_ * columns_); }
  void run(const double*, double*, Index, Index) const override;
  Exprs apply(const Exprs& arguments) const override { return tangent(arguments, arguments); }
  Index bound_arguments() const override { return rows_ * columns_; }
  std::shared_ptr<const Routine> with(const std::vector<double>& entries) const override;
  /// Nothing is differentiated in a parameter.
  Exprs tangent(const Exprs& arguments, const Exprs& direction) const override;

 private:
  Index rows_, columns_;
};

/// Whether a product of this shape can gain from being one operation.
bool is_large_product(Index rows, Index columns);

/// `entries` (row by row) times `vector`: one operation if the matrix is large, dense and fixed, else sums of products.
Exprs product(const Exprs& entries, const Exprs& vector);
Exprs product(const RowMatrix& matrix, const Exprs& vector);

}  // namespace driftwell
