#include "generalised/embedding.hpp"

#include <algorithm>

namespace driftwell {

void embedding_weights(std::span<const double> offsets, MatrixRef weights, Embedding method) {
  const Index count = std::ssize(offsets), orders = std::min(weights.rows(), count);
  weights.setZero();
  for (Index j = 0; j < count; ++j) {
    // Multiplies the factors (t - offset) / (own - offset) together by Leibniz's rule, newest first.
    double* const column = &weights(0, j);
    double leading = 1;
    column[0] = method == Embedding::taylor || j == count - 1;
    for (Index m = count - 1, degree = 0; m >= 0; --m) {
      if (m != j) {
        const double scale = 1 / (offsets[j] - offsets[m]);
        leading *= double(++degree) * scale;
        if (method == Embedding::taylor) {
          for (Index k = std::min(degree, orders - 1); k >= 0; --k) {
            column[k] = ((k ? double(k) * column[k - 1] : 0) - offsets[m] * column[k]) * scale;
          }
        }
      }
      if (method == Embedding::differences && m <= j && degree < orders) column[degree] = leading;
    }
  }
}

void embed(std::span<const double> times, const double* y, Index outputs, Index order, Index lookahead,
           Embedding method, double* coords, Monitor& monitor) {
  const Index rows = std::ssize(times), size = order + 1;
  Pacer pacer(monitor);
  Matrix weights(size, size);
  std::vector<double> offsets, weighted;
  std::vector<std::vector<Index>> windows(outputs);
  for (Index row = 0, next = 0; row < rows; ++row) {
    for (; next < rows && next <= row + lookahead; ++next) {
      for (Index output = 0; output < outputs; ++output) {
        if (std::isnan(y[next * outputs + output])) continue;
        std::vector<Index>& window = windows[output];
        if (std::ssize(window) == size) window.erase(window.begin());
        window.push_back(next);
      }
    }
    const double gap = row > 0 ? times[row] - times[row - 1] : 0;
    const double rounding = std::min(4 * kEpsilon * std::abs(times[row]), 1e-9 * gap);
    for (Index output = 0; output < outputs; ++output) {
      const std::vector<Index>& window = windows[output];
      offsets.clear();
      for (const Index sample : window) offsets.push_back(times[sample] - times[row]);
      // Evenly spaced times differ by their own rounding, which is no reason for new weights.
      const auto same = [&](double a, double b) { return std::abs(a - b) <= rounding; };
      if (!std::ranges::equal(offsets, weighted, same)) {
        embedding_weights(weighted = offsets, weights.leftCols(std::ssize(offsets)), method);
      }
      // About the newest sample, so that a large mean costs the derivatives no digits.
      const double level = window.empty() ? kNaN : y[window.back() * outputs + output];
      for (Index k = 0; k < size; ++k) {
        double sum = window.empty() || k == 0 ? level : 0;
        for (Index j = 0; j < std::ssize(window); ++j) sum += weights(k, j) * (y[window[j] * outputs + output] - level);
        coords[(row * size + k) * outputs + output] = sum;
      }
    }
    pacer.tick(double(size * size * (size + outputs)));
  }
}

}  // namespace driftwell
