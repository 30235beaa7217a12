#include "filters/generalised/window.hpp"

namespace driftwell {
namespace {

constexpr std::size_t kIntervals = 15;
/// In sampling intervals. Samples nearer than this make a polynomial wild, and one across a longer gap means little.
constexpr double kNearest = 0.3, kLongestGap = 4.5;

}  // namespace

Window::Window(std::vector<double> periods, Index order, Index lookahead, std::optional<Embedding> embedding)
    : periods_(std::move(periods)),
      order_(order),
      lookahead_(lookahead),
      embedding_(embedding),
      samples_(periods_.size()) {}

void Window::take(const Observation& row) {
  if (row.interval > 0) {
    intervals_.push_back(row.interval);
    if (intervals_.size() > kIntervals) intervals_.pop_front();
    values_.assign(intervals_.begin(), intervals_.end());
    std::ranges::nth_element(values_, values_.begin() + std::ssize(values_) / 2 - (values_.size() % 2 == 0));
    const double median = values_[(values_.size() - 1) / 2];
    if (!same_interval(median, unit_, row.time)) unit_ = median;
  }
  const Index outputs = std::ssize(periods_);
  while (embedding_ && taken_ahead_ < std::min(lookahead_, row.ahead)) {
    const Index later = ++taken_ahead_;
    for (Index k = 0; k < outputs; ++k) {
      const double value = row.y[later * outputs + k];
      if (!std::isnan(value)) samples_[k].push_front({later ? row.later_times[later - 1] : row.time, value});
      if (std::ssize(samples_[k]) > 4 * (order_ + 1) + lookahead_) samples_[k].pop_back();
    }
  }
  --taken_ahead_;
}

double Window::embed(const Observation& row, Embedded& y) {
  const Index outputs = std::ssize(periods_);
  y.values.setZero(outputs, order_ + 1);
  y.counts.assign(outputs, 0);
  double earliest = row.time - unit_;
  // Where the data end, the window shrinks on both sides: near its edge, a high-order polynomial amplifies the noise.
  const Index most =
      std::max(order_ + 1 - 2 * std::max<Index>(lookahead_ - row.ahead, 0), std::min<Index>(order_ + 1, 2));
  for (Index k = 0; k < outputs; ++k) {
    Index& count = y.counts[k];
    if (!embedding_) {
      for (; count <= order_ && !std::isnan(row.y[count * outputs + k]); ++count)
        y.values(k, count) = row.y[count * outputs + k];
      continue;
    }
    // Only samples that straddle the row will do: a polynomial is of no use beyond its ends.
    offsets_.clear();
    values_.clear();
    for (const auto& [time, value] : samples_[k]) {
      const double offset = time - row.time, gap = offsets_.empty() ? 0 : offsets_.back() - offset;
      if (!offsets_.empty() && gap <= kNearest * unit_) continue;
      if (gap > kLongestGap * unit_ || std::ssize(offsets_) == most) {
        if (offsets_.back() <= 0) break;
        const auto dropped = gap > kLongestGap * unit_ ? std::ssize(offsets_) : 1;
        offsets_.erase(offsets_.begin(), offsets_.begin() + dropped);
        values_.erase(values_.begin(), values_.begin() + dropped);
      }
      values_.push_back(
          offsets_.empty() || periods_[k] == 0 ? value : values_.back() + wrapped(value - values_.back(), periods_[k]));
      offsets_.push_back(offset);
    }
    if (offsets_.empty() || offsets_.front() < 0 || offsets_.back() > 0) continue;
    count = std::ssize(offsets_);
    earliest = std::min(earliest, row.time + offsets_.back());
    std::ranges::reverse(offsets_);
    std::ranges::reverse(values_);
    const auto same = [&](double a, double b) { return std::abs(a - b) <= 8 * kEpsilon * std::abs(row.time); };
    if (!std::ranges::equal(offsets_, weighed_, same)) {
      weights_.resize(order_ + 1, count);
      embedding_weights(weighed_ = offsets_, weights_, *embedding_);
    }
    for (Index j = 0; j < count; ++j) y.values.row(k) += values_[j] * weights_.col(j).transpose();
  }
  return earliest;
}

}  // namespace driftwell
