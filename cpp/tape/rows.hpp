/// One function over many rows, such as the zigzag over paths or the Lagrangian over states.
#pragma once

#include "core/random.hpp"
#include "core/threads.hpp"
#include "tape/tape.hpp"

namespace driftwell {

/// The next arguments of a group: `count` values a row, read from `data`, or normal draws if that is null.
struct Columns {
  Arg group;
  Index count;
  const double* data = nullptr;
  /// From one row of `data` to the next. Zero gives every row the same values.
  Index stride = 0;
  /// Row i draws from stream i.
  StreamKey key{};
};

/// Writes the tape's results for each of `rows` rows. Arguments that no columns fill are zero. Returns how many rows
/// have a result that is not finite.
Index map_rows(const Tape& tape, const std::vector<Columns>& arguments, Params params, Index rows, double* results,
               Index threads, Monitor& monitor);

}  // namespace driftwell
