#pragma once

#include "core/matrix.hpp"
#include "core/random.hpp"
#include "model/system.hpp"

namespace driftwell {

/// Which of `count` samples path `index` of `total` starts from. Whole rounds take the samples in turn. The paths that
/// are left over each draw from one of as many equal strata, so no sample is favoured whatever their order.
Index chosen_sample(StreamKey key, Index index, Index count, Index total);

/// Where paths or particles begin: one of the points, plus `root` times a standard normal vector.
struct Start {
  RowMatrix points;
  /// Square, or one column for a diagonal, or empty.
  RowMatrix root;
  /// How many are drawn in all, on every thread and worker.
  Index total;

  Index dim() const { return points.cols(); }

  /// Writes one row a state, with a lane for each index. If `normals` has fewer lanes, by a whole factor, the
  /// streams of the first indices serve them all. The normal is truncated to the system's bounds.
  void draw(const System& system, StreamKey key, std::span<const std::uint64_t> indices, Normals& normals,
            double* rows) const;
};

}  // namespace driftwell
