/// The noise that enters a component during a step.
#pragma once

#include "core/transition.hpp"
#include "filters/coefficients.hpp"
#include "filters/mixture/rule.hpp"

namespace driftwell::mixture {

class ProcessNoise {
 public:
  /// The noise of a flow is carried by the drift's Jacobian, and that of a map is not.
  ProcessNoise(Terms& terms, bool is_flow);

  void load(Params params);

  bool is_present() const { return !noisy_.empty(); }
  bool uses_state() const { return uses_state_; }
  Index slope_count() const { return std::ssize(slopes_); }
  /// The most rows that `carry` writes.
  Index most_rows() const { return std::max(kNodes * std::ssize(noisy_), dim_); }

  /// Of each state, for a noise that does not use it.
  const double* variances(double t, const double* u);

  /// The noise across some components: a root of its mean covariance a unit of time, and the entries of the drift's
  /// Jacobian at their means.
  template <class V>
  struct Local {
    Block<V> root;
    V* jacobian;
  };
  /// Also writes `slopes` for `Rule::settle`, for a step of `h`, unless it is empty. If the step `ends` here, the
  /// covariance is averaged over that much of the noise too.
  template <class V>
  Local<V> read(const Rule& rule, Block<V> component, double t, const double* u, double h, Block<V> slopes,
                Scratch<V>& scratch, bool ends = false);

  /// Writes a root of the noise of a time |h|, carried to its end if h > 0 and otherwise back to its start, by
  /// Gauss-Legendre quadrature of a series. Returns its rows, or none if the drift is too stiff for the series.
  /// `spreads` has the deviation of each state. Unless they are null, `ahead` gets the local root carried on for |h|,
  /// and `pace` about |h| times the fastest rate that it meets.
  template <class V>
  std::optional<Index> carry(const Local<V>& local, double h, const V* spreads, Block<V> rows,
                             Block<V>* ahead = nullptr, V* pace = nullptr) const;
  /// The same forwards, for any stiffness, in `dim` rows.
  template <class V>
  void carry_stiffly(const Local<V>& local, double h, Block<V> rows);

  /// How far the drift and the noise at the end of a step are from those of `opening`, which carried it, across the
  /// `kicks` that it gave. It is in the `spreads` there, and counts as second order unless `pace` is large. The whole
  /// interval would take so many `steps`.
  template <class V>
  V misfit(const Local<V>& opening, Block<V> end, Block<V> kicks, const V* spreads, V pace, double h, double steps,
           double t, const double* u);

 private:
  static constexpr Index kNodes = 3;
  using Places = std::vector<std::pair<Index, Index>>;
  struct Parts;
  ProcessNoise(Terms& terms, const Parts& parts);

  /// out = rows J'.
  template <class V>
  void apply_jacobian(const V* jacobian, Block<V> rows, V scale, Block<V> out) const;

  Index dim_;
  bool uses_state_;
  std::vector<Index> noisy_;
  /// Of the covariance's upper triangle among the noisy states, and of the Jacobian.
  Places entries_, slopes_;
  /// Those entries and then the Jacobian's; the entries alone; the drift and then the variances.
  PointMap at_mean_, covariance_, probe_;
  Transition transition_;
  Vector variances_;
};

}  // namespace driftwell::mixture
