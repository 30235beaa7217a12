#include "density/grid.hpp"

#include <algorithm>
#include <numeric>

namespace driftwell::density {

Grid::Grid(std::vector<Axis> given)
    : axes(std::move(given)), dim(int(axes.size())), last(dim - 1), columns(axes[last].cells), rows(1) {
  pitch = round_up(columns, kLanes);
  for (int k = last - 1; k >= 0; --k) axes[k].stride = std::exchange(rows, rows * axes[k].cells);
  size = span = rows * pitch;
  for (int k = 0; k < dim; ++k) {
    for (const int side : {0, 1}) {
      if (axes[k].absorbs(side)) axes[k].atoms[side] = std::exchange(size, size + atom_count(k));
    }
  }
}

double Grid::volume() const {
  double product = 1;
  for (const Axis& axis : axes) product *= axis.spacing();
  return product;
}

Place Grid::place_of(Index row) const {
  Place place{};
  for (int k = last - 1; k > 0; --k) {
    place[k] = row % axes[k].cells;
    row /= axes[k].cells;
  }
  place[0] = row;
  return place;
}

void Grid::pack(const double* values, double* state) const {
  for (Index row = 0; row < rows; ++row) std::copy_n(values + row * columns, columns, state + row * pitch);
}

void Grid::unpack(const double* state, double scale, double* values) const {
  for (Index row = 0; row < rows; ++row) {
    for (Index i = 0; i < columns; ++i) values[row * columns + i] = scale * state[row * pitch + i];
  }
}

Index Grid::wall_cells() const {
  Index count = 0;
  for (const Axis& axis : axes) count += (axis.absorbs(0) + axis.absorbs(1)) * cells() / axis.cells;
  return count;
}

void Grid::for_atoms(const std::function<void(Index, int, int, const Place&)>& visit) const {
  for (int k = 0; k < dim; ++k) {
    for (const int side : {0, 1}) {
      for (Index row = 0; axes[k].absorbs(side) && row < rows; ++row) {
        Place place = place_of(row);
        if (k == last) {
          place[k] = side * (columns - 1);
          visit(axes[k].atoms[side] + row, k, side, place);
        } else if (place[k] == side * (axes[k].cells - 1)) {
          const Index first = axes[k].atoms[side] + row_without(k, row) * pitch;
          for (; place[last] < columns; ++place[last]) visit(first + place[last], k, side, place);
        }
      }
    }
  }
}

double sum_over(Team& team, Index size, const std::function<double(Index, Index)>& part) {
  constexpr Index kPiece = 2048;
  if (size <= kPiece) return part(0, size);
  std::vector<double> sums(ceil_div(size, kPiece));
  team.for_ranges(std::ssize(sums), [&](Index begin, Index end, Index) {
    for (Index k = begin; k < end; ++k) sums[k] = part(k * kPiece, std::min(size, (k + 1) * kPiece));
  });
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

double total(Team& team, const double* values, Index size) {
  return sum_of(team, size, [=](Index i) { return load(values + i); });
}

double l1_norm(Team& team, const double* values, Index size) {
  return sum_of(team, size, [=](Index i) { return xsimd::abs(load(values + i)); });
}

double dot(Team& team, const double* a, const double* b, Index size) {
  return sum_of(team, size, [=](Index i) { return load(a + i) * load(b + i); });
}

void scale(Team& team, double* values, Index size, double factor) {
  for_batches(team, size, [=](Index i) { store(values + i, flushed(factor * load(values + i))); });
}

void add_scaled(Team& team, double* to, const double* from, double factor, const double* values, Index size) {
  for_batches(team, size, [=](Index i) { store(to + i, mul_add(factor, load(values + i), load(from + i))); });
}

}  // namespace driftwell::density
