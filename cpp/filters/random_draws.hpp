#pragma once

#include <numeric>

#include "core/random.hpp"
#include "filters/filter.hpp"

namespace driftwell {

/// The random numbers behind one series' draws from a belief.
class RandomDraws {
 public:
  explicit RandomDraws(const Asked& asked) : state_(derived_seed(asked.seed, asked.series)) {
    normals_.restart({state_, Purpose::belief}, 0);
  }

  double uniform() { return to_uniform(split_mix(state_)); }

  Matrix normals(Index rows, Index columns) {
    Vector flat(round_up(rows * columns, kMostLanes));
    normals_.fill(flat.data(), flat.size() / kMostLanes);
    return Eigen::Map<Matrix>(flat.data(), rows, columns);
  }

  /// Places among some weights, in proportion to them: spread systematically, and in a random order.
  std::vector<Index> choose(std::span<const double> weights, Index count) {
    const double step = std::accumulate(weights.begin(), weights.end(), 0.0) / double(count), offset = uniform();
    Index last = std::ssize(weights) - 1, place = 0;
    while (last > 0 && !(weights[last] > 0)) --last;
    std::vector<Index> chosen(count);
    double end = weights[0];
    for (Index k = 0; k < count; ++k) {
      while (place < last && end <= (double(k) + offset) * step) end += weights[++place];
      chosen[k] = place;
      std::swap(chosen[k], chosen[Index(uniform() * double(k + 1))]);
    }
    return chosen;
  }

 private:
  Normals normals_{kMostLanes};
  std::uint64_t state_;
};

}  // namespace driftwell
