/// Dense decompositions. They stay in one unit, since Eigen's take long to compile.
#pragma once

#include "core/matrix.hpp"
#include "core/simd.hpp"

namespace driftwell {

/// Overwrites `right` with a^-1 right, by LU with partial pivoting.
void solve_in_place(ConstMatrixRef a, MatrixRef right);

/// out = a b. Eigen's general product is instantiated here, once.
void multiply(ConstMatrixRef a, ConstMatrixRef b, MatrixRef out);

/// The matrix exponential, by scaling and squaring after balancing, so that the units of the rows do not matter.
Matrix exponential(Matrix a);

/// Of a symmetric matrix, whose lower triangle is read. The values rise.
void symmetric_eigen(ConstMatrixRef a, Vector& values, Matrix& vectors);

}  // namespace driftwell
