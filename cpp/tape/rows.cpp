#include "tape/rows.hpp"

#include <algorithm>

#include "tape/machine.hpp"

namespace driftwell {
namespace {

/// to[j][i] = from[i][j], in tiles that are turned in registers.
void transpose(const double* from, Index from_stride, Index rows, Index columns, double* to, Index to_stride) {
  if (rows < kLanes || columns < kLanes) {
    for (Index i = 0; i < rows; ++i) {
      for (Index j = 0; j < columns; ++j) to[j * to_stride + i] = from[i * from_stride + j];
    }
    return;
  }
  // The last tile of each axis overlaps the one before.
  for (Index row = 0; row < rows; row += kLanes) {
    for (Index column = 0; column < columns; column += kLanes) {
      const Index i = std::min(row, rows - kLanes), j = std::min(column, columns - kLanes);
      [&]<Index... K>(std::integer_sequence<Index, K...>) {
        Batch tile[] = {load(from + (i + K) * from_stride + j)...};
        xsimd::transpose(tile, tile + kLanes);
        (store(to + (j + K) * to_stride + i, tile[K]), ...);
      }(std::make_integer_sequence<Index, kLanes>{});
    }
  }
}

Index count_not_finite(const double* block, Index results, Index width, Index live) {
  if (width == 1) return !std::all_of(block, block + results, [](double value) { return std::isfinite(value); });
  Index count = 0;
  for (Index i = 0; i < live; i += kLanes) {
    Bits poison(0);
    for (Index k = 0; k < results; ++k) poison |= to_bits(load(block + k * width + i) * 0.0);
    const Mask bad = xsimd::isnan(from_bits(poison));
    if (!xsimd::any(bad)) continue;
    for (Index lane = 0; lane < std::min(kLanes, live - i); ++lane) count += bad.get(lane);
  }
  return count;
}

}  // namespace

Index map_rows(const Tape& tape, const std::vector<Columns>& arguments, Params params, Index rows, double* results,
               Index threads, Monitor& monitor) {
  const Index width = tape.width_for(rows), blocks = ceil_div(rows, width);
  const double cost = (tape.cost + double(tape.arguments + tape.results)) * double(width);
  std::atomic<Index> failures = 0;
  Team team(std::clamp<Index>(Index(cost * double(blocks) / 2e5), 1, threads), monitor);
  team.for_ranges(blocks, [&](Index begin, Index end, Index) {
    Machine machine(tape, width);
    std::optional<Normals> normals;
    Pacer pacer(monitor);
    machine.load(params);
    for (Index first = begin * width; first < end * width; first += width) {
      const Index live = std::min(width, rows - first);
      std::array<Index, kGroups> filled{};
      for (const auto& [group, count, data, stride, key] : arguments) {
        double* const block = machine.argument(group, std::exchange(filled[int(group)], filled[int(group)] + count));
        if (data && stride == 0) {
          for (Index k = 0; k < count && first == begin * width; ++k) fill_row(block + k * width, width, data[k]);
        } else if (data) {
          transpose(data + first * stride, stride, live, count, block, width);
        } else {
          if (!normals) normals.emplace(width);
          normals->restart(key, first);
          normals->fill(block, count);
        }
      }
      machine.set_live(live);
      machine.run();
      if (const Index bad = count_not_finite(machine.result(0), tape.results, width, live)) failures += bad;
      transpose(machine.result(0), width, tape.results, live, results + first * tape.results, tape.results);
      pacer.tick(cost, 1 / double(blocks));
    }
  });
  return failures;
}

}  // namespace driftwell
