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
  explicit Breakpoints(const System& system) : Breakpoints(schedule_of(system)) {}

  void load(Params params);

  /// In rising order and within the timeline: just either side of each switch, and along any cycles. They serve
  /// every row of `swept`.
  std::vector<double> along(const Timeline& timeline, const RowMatrix& swept);
  /// For one interval of a filter, so that a stream and a batch cut alike.
  std::vector<double> between(double from, double to, const double* inputs);

 private:
  using Times = std::vector<double>;

  /// One of the schedule's functions.
  class Reader {
   public:
    explicit Reader(const Function& function);
    /// One row a time.
    Matrix operator()(const Times& times, const Timeline& timeline, const double* swept);
    /// Irregular times, which no period can hide from, among the `known` ones; and the values there.
    std::pair<Times, Matrix> look(Index count, std::span<const double> known, const Timeline& timeline,
                                  const double* swept);

    const Index results;
    const bool uses_swept;
    /// How many times it is worth reading, for each row of a sweep.
    Index affordable;
    Machine machine;
  };

  explicit Breakpoints(const Schedule& schedule) : switches_(schedule.switches), coefficients_(schedule.coefficients) {}

  Times search(const Timeline& timeline, const double* swept, Index looks);
  Times switching_times(const Timeline& timeline, const double* swept, Index looks);
  void add_swings(const Timeline& timeline, const double* swept, Index looks, Times& found);

  Reader switches_, coefficients_;
};

}  // namespace driftwell
