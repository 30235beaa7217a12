/// Samples of a signal, turned into its derivatives at one time.
#pragma once

#include <span>

#include "core/matrix.hpp"
#include "core/threads.hpp"

namespace driftwell {

/// `taylor` is the paper's (3.35): every derivative is that of the polynomial through all the samples.
/// `differences` is its (3.34): derivative k comes from the last k + 1 samples, as k! times their divided difference.
enum class Embedding { taylor, differences };

/// Sets weights(k, j) to the share of the sample at `offsets[j]` in the kth derivative at offset 0.
///
/// The offsets rise strictly. `weights` has a row for each derivative wanted and a column for each offset; derivatives
/// that there are too few samples for get zeros. The weights come from Lagrange's basis, with no matrix to invert.
void embedding_weights(std::span<const double> offsets, MatrixRef weights, Embedding method = Embedding::taylor);

/// Embeds each column of `y` (times, outputs) into `coords` (times, order + 1, outputs).
///
/// Row i uses the last order + 1 samples up to row i + lookahead that are not NaN, or as many as there are.
void embed(std::span<const double> times, const double* y, Index outputs, Index order, Index lookahead,
           Embedding method, double* coords, Monitor& monitor);

}  // namespace driftwell
