/// Times that steps must land on, because the model itself does something there.
///
/// An error estimate sees a model only at the stages of its steps. It can pass over a dose that lasts a moment, or meet
/// a daily cycle at the same hour every time, and find nothing wrong.
#pragma once

#include "model/timeline.hpp"
#include "paths/schedule.hpp"
#include "tape/machine.hpp"

namespace driftwell {

class Breakpoints {
 public:
  /// The effort is shared out among that many `searches`.
  explicit Breakpoints(const Schedule& schedule, Index searches = 1);

  /// In rising order and within the timeline: just either side of each switch, and along any cycles. The schedule's
  /// known values are the timeline's inputs, then `swept`.
  std::vector<double> along(const Timeline& timeline, const double* swept, Index looks = 1 << 14);
  /// For one interval of a filter, so that a stream and a batch cut alike.
  std::vector<double> between(double from, double to, const double* u);

 private:
  using Times = std::vector<double>;

  /// One of the schedule's functions.
  class Reader {
   public:
    Reader(const Function& function, Index searches);
    /// One row a time.
    Matrix operator()(const Times& times, const Timeline& timeline, const double* swept);
    /// Irregular times, which no period can hide from, among the `known` ones; and the values there.
    std::pair<Times, Matrix> look(Index count, std::span<const double> known, const Timeline& timeline,
                                  const double* swept);

    const Index results, known_values;
    /// How many times it is worth reading.
    const Index affordable;

   private:
    Machine machine_;
  };

  Times switching_times(const Timeline& timeline, const double* swept, Index looks);
  void add_swings(const Timeline& timeline, const double* swept, Index looks, Times& found);

  Reader switches_, coefficients_;
};

/// Along a timeline, for a system whose held values are its inputs, a row of `swept`, then `signals` more.
std::vector<double> breakpoints(const System& system, const Timeline& timeline, const RowMatrix& swept, Index signals);

}  // namespace driftwell
