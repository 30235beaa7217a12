/// Narrows a prior to the neighbourhood that the rows have found.
///
/// What a fit leaves out counts as noise, and is a fixed share of the belief's spread at that time. Where later rows
/// pin an early state down far more finely, as they do in a model with little noise, that false noise is all that the
/// variances show. So the run is repeated from the prior times a Gaussian window, which is several times as wide as the
/// smoothed prior and so hardly changes it.
#pragma once

#include "filters/mixture/components.hpp"

namespace driftwell::mixture {

/// What it takes to repeat a run.
struct History {
  enum Kind { kPrediction = -1, kReset = -2, kUpdate = -3 };
  struct Call {
    Kind kind;
    /// From and to; the time and the event; or the time and the interval.
    double first, second;
    std::vector<double> y, u;
  };

  Components prior;
  bool needs_truncating;
  /// Empty for none.
  std::vector<double> window = {};
  std::vector<Call> calls = {};
  /// The log-likelihood, and the worst sum of w (e^2 + e3), since the prior.
  double log_likelihood = 0, unresolved = 0;
  /// While a filter watches for false noise: its rows, how far they have narrowed the belief since it last looked back,
  /// and the pooled smoothed prior at that look and at its last repeat.
  bool is_watched = true;
  Index rows = 0;
  double narrowing = 1;
  Matrix seen = {}, tried = {};

  void transfer(Archive archive, const Rule& rule, const Sizes& sizes);
};

/// The mean, and then an upper root of the covariance.
Matrix pooled(const Components& components);
/// The most by which a deviation of one pooled belief exceeds that of another.
double shrinking(const Matrix& before, const Matrix& after);
/// The larger of that excess and of the shift of the mean, in deviations.
double separation(const Matrix& before, const Matrix& after);

/// A system whose log-likelihood is the window that its row describes.
System window_system(const System& extended);

struct Window {
  std::vector<double> row;
  /// In smoothed deviations.
  double width;
};
Window window_about(const Components& smoothed);

/// Whether a repeat might gain, if the rows have shrunk the prior of a run by that factor. An `eager` caller expects
/// false noise to have hidden some of that.
bool is_worth_repeating(const Window& window, double shrunk, double unresolved, bool eager);

}  // namespace driftwell::mixture
