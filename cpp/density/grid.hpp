/// The layout of a density in memory.
///
/// A state holds the mass of each cell (its centre's density times its volume, so units never matter), in rows along
/// the last axis that are padded with zeros to whole batches. After the cells come the atoms: for each absorbing wall,
/// the mass that has left through each of its faces.
#pragma once

#include <algorithm>
#include <array>

#include "core/threads.hpp"

namespace driftwell::density {

inline constexpr int kMostAxes = 4;
/// Masses below this are flushed to zero, since subnormal arithmetic is slow.
inline constexpr double kNegligible = 1e-290;

enum class Wall { reflecting, absorbing, periodic };
using Place = std::array<Index, kMostAxes>;

struct Axis {
  double lower, upper;
  Index cells;
  std::array<Wall, 2> walls;
  /// In rows. The last axis has none.
  Index stride = 0;
  /// Where each absorbing wall's atoms start in a state.
  std::array<Index, 2> atoms{};

  double spacing() const { return (upper - lower) / double(cells); }
  double centre(Index i) const { return lower + (double(i) + 0.5) * spacing(); }
  bool is_periodic() const { return walls[0] == Wall::periodic; }
  bool absorbs(int side) const { return walls[side] == Wall::absorbing; }
  /// The cell that stands for position i, which may lie beyond a wall.
  Index inside(Index i) const {
    if (i >= 0 && i < cells) return i;
    return is_periodic() ? (i % cells + cells) % cells : i < 0 ? 0 : cells - 1;
  }
};

struct Grid {
  explicit Grid(std::vector<Axis> axes);

  std::vector<Axis> axes;
  int dim, last;
  /// `span` is the length of the cells' part of a state, and `size` that of the whole.
  Index columns, pitch, rows, span, size;

  Index cells() const { return rows * columns; }
  double volume() const;
  bool absorbs() const { return size > span; }
  /// For the batch at that column, 1 in a cell and 0 in the padding.
  Batch live(Index column) const {
    static constexpr double kOnesThenZeros[16] = {1, 1, 1, 1, 1, 1, 1, 1};
    return load(kOnesThenZeros + 8 - std::min(kLanes, columns - column));
  }
  Place place_of(Index row) const;
  /// Of a cell, counted as in a plain array.
  Place place_of_cell(Index cell) const {
    Place place = place_of(cell / columns);
    place[last] = cell % columns;
    return place;
  }
  /// Of the cell at position `i` of one of the lines along an axis.
  Place place_on_line(int axis, Index line, Index i) const {
    const Index inner = axis == last ? 1 : axes[axis].stride * columns;
    return place_of_cell((line / inner * axes[axis].cells + i) * inner + line % inner);
  }
  /// Of a cell, in a state.
  Index index_of(const Place& place) const {
    Index row = 0;
    for (int k = 0; k < last; ++k) row += place[k] * axes[k].stride;
    return row * pitch + place[last];
  }
  /// The number of a row, counted as if that axis were not there.
  Index row_without(int axis, Index row) const {
    const Index stride = axes[axis].stride;
    return row / (stride * axes[axis].cells) * stride + row % stride;
  }
  Index atom_count(int axis) const { return axis == last ? round_up(rows, kLanes) : rows / axes[axis].cells * pitch; }

  /// From and to plain arrays of the grid's shape.
  void pack(const double* values, double* state) const;
  void unpack(const double* state, double scale, double* values) const;
  /// How many atoms `for_atoms` visits.
  Index wall_cells() const;
  /// Calls `visit(index in a state, axis, side, cell)` for every atom.
  void for_atoms(const std::function<void(Index, int, int, const Place&)>& visit) const;
  /// How many threads this grid can keep busy.
  Index useful_threads() const { return std::clamp<Index>(cells() / 8000, 1, dim == 1 ? 1 : axes[0].cells / 16 + 1); }
};

/// Sums `part(begin, end)` over fixed pieces of 0 to `size` in a fixed order, whatever the number of threads.
double sum_over(Team& team, Index size, const std::function<double(Index, Index)>& part);

/// Sums the batches `term(i)` for i from 0 to `size`, a whole number of batches.
template <class Term>
double sum_of(Team& team, Index size, Term term) {
  return sum_over(team, size, [&](Index i, Index end) {
    Batch even = 0.0, odd = 0.0;
    for (; i + kLanes < end; i += 2 * kLanes) {
      even += term(i);
      odd += term(i + kLanes);
    }
    return xsimd::reduce_add(i < end ? even + odd + term(i) : even + odd);
  });
}

double total(Team& team, const double* values, Index size);
double l1_norm(Team& team, const double* values, Index size);
double dot(Team& team, const double* a, const double* b, Index size);
void scale(Team& team, double* values, Index size, double factor);
/// to = from + factor values
void add_scaled(Team& team, double* to, const double* from, double factor, const double* values, Index size);

DRIFTWELL_INLINE Batch flushed(Batch x) { return xsimd::select(xsimd::abs(x) < kNegligible, Batch(0.0), x); }

}  // namespace driftwell::density
