/// Walking along an axis, with neighbouring lines in the lanes of a batch.
#pragma once

#include "density/field.hpp"

namespace driftwell::density {

/// Up to a batch of parallel lines through the grid.
class Lines {
 public:
  Lines(const Grid& grid, int axis, Index bundle) : grid_(grid), axis_(axis), length(grid.axes[axis].cells) {
    if (axis == grid.last) {
      row_ = bundle * kLanes;
      live_ = std::min(kLanes, grid.rows - row_);
      atom = row_;
    } else {
      const Index batches = grid.pitch / kLanes, slab = bundle / batches, stride = grid.axes[axis].stride;
      row_ = slab / stride * stride * length + slab % stride;
      column_ = bundle % batches * kLanes;
      atom = bundle * kLanes;
    }
  }
  static Index count(const Grid& grid, int axis) { return grid.atom_count(axis) / kLanes; }

  /// `to` gets one batch a cell. Lanes without a line get zeros.
  void read(const double* state, double* to) const {
    if (axis_ != grid_.last) return copy(state + row_ * grid_.pitch + column_, step(), to, kLanes, length);
    gather([&](Index row) { return state + row * grid_.pitch; }, to);
  }
  void read(const Field& field, double* to) const {
    if (axis_ != grid_.last)
      return copy(field.row(grid_.place_of(row_)) + column_, field.stride(axis_), to, kLanes, length);
    gather([&](Index row) { return field.row(grid_.place_of(row)); }, to);
  }
  void write(const double* from, double* state) const {
    if (axis_ != grid_.last) return copy(from, kLanes, state + row_ * grid_.pitch + column_, step(), length);
    for (Index lane = 0, n = length; lane < live_; ++lane) {
      double* row = state + (row_ + lane) * grid_.pitch;
      for (Index i = 0; i < n; ++i) row[i] = from[i * kLanes + lane];
    }
  }

 private:
  Index step() const { return grid_.axes[axis_].stride * grid_.pitch; }
  static void copy(const double* from, Index from_step, double* to, Index to_step, Index count) {
    for (Index i = 0; i < count; ++i) store(to + i * to_step, load(from + i * from_step));
  }
  template <class Source>
  void gather(Source source, double* to) const {
    const Index n = length;
    if (live_ < kLanes) std::fill_n(to, n * kLanes, 0.0);
    for (Index lane = 0; lane < live_; ++lane) {
      const double* row = source(row_ + lane);
      for (Index i = 0; i < n; ++i) to[i * kLanes + lane] = row[i];
    }
  }

  const Grid& grid_;
  int axis_;
  Index row_, column_ = 0, live_ = kLanes;

 public:
  const Index length;
  /// The lines' place among the atoms of a wall across them.
  Index atom;
};

}  // namespace driftwell::density
