/// Smooth signals that are a fixed, finite sum of functions.
#pragma once

#include "noise/source.hpp"

namespace driftwell {

/// sum_i amplitudes[i] xi_i cos(frequencies[i] t), with normal xi. A cell spans up to two radians of any term.
std::shared_ptr<Source> cosine_source(double cell, Vector frequencies, Vector amplitudes);

/// sum_i xi_i b_i(t), where each cell from `origin` has `terms` rows of `table`, and column i holds the coefficients of
/// b_i. If it is not `random`, component i is b_i itself, in every lane.
std::shared_ptr<Source> table_source(double origin, double cell, Index terms, RowMatrix table, bool random);

}  // namespace driftwell
