#pragma once

#include <map>
#include <mutex>

#include "core/matrix.hpp"
#include "core/simd.hpp"

namespace driftwell {

/// The count, means and centred sums of squares of some paths, at each saved time.
struct Moments {
  double count = 0;
  RowMatrix mean;
  /// A row holds dim x dim products, or the diagonal alone.
  RowMatrix scatter;

  Moments() = default;
  Moments(Index times, Index dim, bool full);

  /// Sets one time's row from a block of states. `keep` is 1 for the `count` lanes to use, and 0 for the others.
  /// `work` has the block's size.
  void measure(Index row, const double* states, const double* keep, Index width, double* work);

  /// By Chan's update, which does not cancel however far the mean lies from zero.
  void merge(const Moments& other);
};

/// Merges numbered leaves along a fixed binary tree as they arrive from any thread, so the rounding is always the same,
/// and a run of 2^k leaves that starts at a multiple of 2^k can be merged elsewhere.
class MomentTree {
 public:
  explicit MomentTree(Index leaves) : leaves_(leaves) {}

  void add(Index leaf, Moments moments);
  Moments& root() { return root_; }

 private:
  Index leaves_;
  std::mutex lock_;
  /// By level and place.
  std::map<std::pair<int, Index>, Moments> waiting_;
  Moments root_;
};

}  // namespace driftwell
