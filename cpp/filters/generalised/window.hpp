#pragma once

#include <deque>

#include "filters/filter.hpp"
#include "filters/generalised/energy.hpp"
#include "generalised/embedding.hpp"

namespace driftwell {

/// The latest samples of each output, and the sampling interval that they keep.
class Window {
 public:
  /// With no `embedding`, a row holds the derivatives themselves, order by order.
  Window(std::vector<double> periods, Index order, Index lookahead, std::optional<Embedding> embedding);

  /// Takes in a row, and those that it may look ahead to.
  void take(const Observation& row);

  void transfer(Archive archive) {
    archive("unit", unit_);
    archive("taken_ahead", taken_ahead_);
    archive.length("intervals", intervals_, 1000);
    for (Index k = 0; double& interval : intervals_) archive.within("interval", k++)("length", interval);
    for (Index k = 0; std::deque<Sample>& own : samples_) {
      Matrix rows(std::ssize(own), 2);
      for (Index i = 0; i < rows.rows(); ++i) rows.row(i) << own[i].time, own[i].value;
      archive.within("output", k++).rows("samples", rows);
      own.resize(rows.rows());
      for (Index i = 0; i < rows.rows(); ++i) own[i] = {rows(i, 0), rows(i, 1)};
    }
  }

  /// The median of the last few intervals, so that a stream knows it as soon as a batch does. Zero before the first.
  double unit() const { return unit_; }

  /// The derivatives at the row's time, of the outputs whose samples reach that time. Returns how far back those
  /// samples go without a break, as a time.
  double embed(const Observation& row, Embedded& y);

 private:
  struct Sample {
    double time, value;
  };

  std::vector<double> periods_;
  Index order_, lookahead_, taken_ahead_ = -1;
  std::optional<Embedding> embedding_;
  std::vector<std::deque<Sample>> samples_;
  std::deque<double> intervals_;
  double unit_ = 0;
  std::vector<double> offsets_, values_, weighed_;
  Matrix weights_;
};

}  // namespace driftwell
