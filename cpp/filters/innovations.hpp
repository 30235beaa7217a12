#pragma once

#include "filters/filter.hpp"

namespace driftwell {

/// Notices when the data contradict a filter's predictions, as they do once it has diverged.
///
/// If a filter is right, the mean square s of a row's standardised innovations has expectation 1, whatever their law
/// and their correlations. So a gambler who multiplies a stake by (1 + s / kSlack) / 2 cannot expect to gain. One
/// starts at each row n with 1 / (n (n + 1)), which is 1 in all. By Ville's inequality their wealth reaches kAlarm, in
/// a run of any length, with a chance under 1 / kAlarm. The slack leaves room for approximate filters.
class InnovationCheck {
 public:
  /// Returns a warning the first time that the data contradict the filter, and otherwise nothing.
  const char* take(const Filter& filter, const double* y, const Report& report, double log_density) {
    double sum = 0, largest = 0, count = 0;
    for (Index k = 0; k < filter.sizes.outputs; ++k) {
      const double miss = wrapped(y[k] - report.predicted[k], filter.periods[k]), variance = report.predicted_var[k];
      if (std::isnan(miss) || !(variance > kRounding * y[k] * y[k] && variance < kInfinity)) continue;
      const double square = std::min(miss * miss / variance, filter.gate * filter.gate);
      sum += square;
      largest = std::max(largest, square);
      ++count;
    }
    if (count == 0 || has_sounded_) return nullptr;
    ++rows_;
    wealth_ = (wealth_ + 1 / (rows_ * (rows_ + 1))) * (0.5 + 0.5 / kSlack * (count > 1 ? sum / count : sum));
    has_sounded_ = wealth_ > kAlarm ||
                   (largest > kGross && filter.has_normal_errors && is_gross(filter, y, report, log_density, count));
    return has_sounded_ ? " the data contradict the belief: they lie much further from their predictions than the "
                          "predicted variances allow. "
                        : nullptr;
  }

  void transfer(Archive archive) {
    archive("rows", rows_);
    archive("wealth", wealth_);
    archive("has_sounded", has_sounded_);
  }

 private:
  static constexpr double kSlack = 1.5, kAlarm = 200;
  /// Under normal errors, one square this large is enough, unless the belief has a tail that explains it.
  static constexpr double kGross = 200;
  static constexpr double kRounding = 1e-24;

  static bool is_gross(const Filter& filter, const double* y, const Report& report, double log_density, double count) {
    double surprise = -2 * log_density - count * (1 + std::log(2 * std::numbers::pi));
    for (Index k = 0; k < filter.sizes.outputs; ++k) {
      const double variance = report.predicted_var[k];
      if (!std::isnan(y[k]) && variance > 0 && variance < kInfinity) surprise -= std::log(variance);
    }
    return surprise > 0.75 * kGross;
  }

  double rows_ = 0, wealth_ = 0;
  bool has_sounded_ = false;
};

}  // namespace driftwell
