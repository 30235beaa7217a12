/// One Runge-Kutta step on numbers, unrolled for its tableau.
#pragma once

#include "core/threads.hpp"
#include "stepping/tableaus.hpp"

namespace driftwell {

/// Calls `visit.operator()<k>()` for k from 0 to `count - 1`.
template <int count, class Visit>
DRIFTWELL_INLINE void unrolled(Visit&& visit) {
  [&]<int... k>(std::integer_sequence<int, k...>) {
    (visit.template operator()<k>(), ...);
  }(std::make_integer_sequence<int, count>{});
}

/// start + sum_j weights[j] term(j), with no work for the zero weights.
template <Weights weights, class V, class Term>
DRIFTWELL_INLINE V weighted_sum(V start, Term term) {
  [&]<int... j>(std::integer_sequence<int, j...>) {
    ((weights[j] != 0 ? void(start = mul_add(V(weights[j]), term(j), start)) : void()), ...);
  }(std::make_integer_sequence<int, kMostStages>{});
  return start;
}

/// Takes the stages of one step, wherever their vectors lie. `space.move_to<weights, stage>()` sets the point to the
/// start plus h times that sum of the slopes, and `space.evaluate<stage>(node)` takes the slope there. The point ends
/// at the result.
template <TableauId id, class Space>
DRIFTWELL_INLINE void run_stages(Space& space) {
  constexpr int kStages = kTableaus[id].stages;
  unrolled<kStages + 1>([&]<int stage> {
    space.template move_to<kTableaus[id].rows[stage], stage>();
    if constexpr (stage < kStages) {
      constexpr double kNode = kTableaus[id].node(stage);
      space.template evaluate<stage>(kNode);
    }
  });
}

/// Vectors of one size, a whole number of batches. They are made on demand, so that several schemes can share them.
class Workspace {
 public:
  explicit Workspace(Index size) : size(size) {}
  Buffer& operator[](std::size_t k) {
    vectors_[k].resize(size);
    return vectors_[k];
  }
  /// Gives back the vectors from `first` on.
  void release(std::size_t first) {
    for (; first < vectors_.size(); ++first) vectors_[first] = {};
  }
  const Index size;

 private:
  std::array<Buffer, 2 + kMostStages> vectors_;
};

/// rate(t, y, out)
using Rate = std::function<void(double, const double*, double*)>;

/// The space of one long vector, whose sums a team shares.
struct VectorSpace {
  Team& team;
  const Rate& rate;
  const double t, h, *const start;
  Workspace& work;
  std::array<double*, kMostStages> slopes{};

  template <Weights weights>
  void add_slopes(const double* base, double* out) {
    for_batches(team, work.size, [base, out, h = h, slopes = slopes](Index i) {
      const Batch sum = weighted_sum<weights>(Batch(0.0), [&](int j) { return load(slopes[j] + i); });
      store(out + i, mul_add(h, sum, base ? load(base + i) : 0.0));
    });
  }
  template <Weights weights, int stage>
  void move_to() {
    if constexpr (stage > 0) add_slopes<weights>(start, work[0].data());
  }
  template <int stage>
  void evaluate(double node) {
    slopes[stage] = work[2 + stage].data();
    rate(t + h * node, stage > 0 ? work[0].data() : start, slopes[stage]);
  }
};

/// Leaves the result in work[0] and its error in work[1], and returns the power of the step in that error.
template <TableauId id>
int runge_kutta_step(Team& team, const Rate& rate, double t, double h, const double* y, Workspace& work) {
  VectorSpace space{team, rate, t, h, y, work};
  run_stages<id>(space);
  if constexpr (kTableaus[id].error_order > 0) space.add_slopes<kTableaus[id].error>(nullptr, work[1].data());
  return kTableaus[id].error_order;
}

}  // namespace driftwell
