#pragma once

#include "core/matrix.hpp"
#include "core/random.hpp"

namespace driftwell {

/// Where paths or particles begin: point number (index mod count), plus `root` times a standard normal vector.
struct Start {
  RowMatrix points;
  /// Square, or one column for a diagonal, or empty.
  RowMatrix root;

  Index dim() const { return points.cols(); }

  /// Writes one row a state, with a lane for each index. If `normals` has fewer lanes, by a whole factor, the
  /// streams of the first indices serve them all.
  void draw(StreamKey key, std::span<const std::uint64_t> indices, Normals& normals, double* rows) const;
};

}  // namespace driftwell
