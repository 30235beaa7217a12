/// The energy V = -log p(y, mu) of the paper's (3.14), for a generalised state mu and an embedded observation y.
#pragma once

#include "filters/coefficients.hpp"
#include "filters/roots.hpp"
#include "generalised/flow.hpp"

namespace driftwell {

struct GeneralisedModel {
  /// Its signals are the unknown causes. The noises are the Coloured ones, read as static errors.
  System system;
  Index order, obs_order, cause_order;
  Flow flow;

  Index causes() const { return system.count(Arg::signals); }
};

/// What the kernels say. The covariances are those of a noise's derivatives, at unit variance.
struct NoisePriors {
  Matrix noise_cov, obs_cov;
  /// Of the causes' orders, stacked order by order.
  Vector cause_mean;
  Matrix cause_cov;
};

/// An observation's derivatives at one time.
struct Embedded {
  /// One column an order.
  Matrix values;
  /// How many orders are known of each output.
  std::vector<Index> counts;

  /// Moves along the Taylor polynomial.
  void shift(double time);
};

/// mu holds the states' orders, then the causes', each order by order. V is half the squared norm of whitened errors,
/// and its Hessian is Gauss and Newton's, (3.29), which is never indefinite.
class Energy {
 public:
  explicit Energy(const GeneralisedModel& model);

  void load(Params params, const NoisePriors& priors);
  const NoisePriors& priors() const { return priors_; }

  Index size() const { return size_; }
  /// For each entry of mu: the state or cause that it is a derivative of, its order, and the entry of the next order.
  struct Entry {
    Index variable, order, next;
  };
  const std::vector<Entry>& entries() const { return entries_; }

  /// Sets `outputs`, `output_slope` and the variances alone.
  void evaluate(const Vector& mu, double time, const double* known, const Vector& units);
  /// Evaluates the errors, and their slopes in mu / `units`.
  void linearise(const Vector& mu, double time, const double* known, const Embedded& y, const Vector& units);

  /// Whitened. Rows for the outputs come first.
  const Vector& errors() const { return errors_; }
  const Matrix& slopes() const { return slopes_; }
  Index output_rows() const { return std::ssize(seen_); }
  /// The generalised outputs, order by order, and the slope of one of them in mu / `units`.
  const double* outputs() { return machine_.result(0); }
  Vector output_slope(Index output) const { return raw_slopes_.row(output); }
  /// The variances of the states' noise, and of the outputs' errors.
  const Vector& noise_variances() const { return noise_variances_; }
  const Vector& error_variances() const { return error_variances_; }

  /// The kth time derivative of the whitened outputs' errors, for k from 1, as y follows its polynomial. `unit` is the
  /// unit of time.
  void output_motion(const Embedded& y, double unit, Matrix& columns);

  /// -log p(y | mu) and -log p(mu), constants included.
  double misfit() const { return errors_.head(output_rows()).squaredNorm() / 2 + output_constant_; }
  double surprise() const {
    return errors_.tail(errors_.size() - output_rows()).squaredNorm() / 2 + noise_constant_ + cause_constant_;
  }

  /// Factors the Hessian. Returns false if it is singular; `fallback` then serves as each state's deviation.
  bool factor(const Vector& fallback);
  double log_det() const { return 2 * root_.diagonal().array().log().sum(); }
  /// A root of the Hessian's inverse, in mu / `units`.
  const Matrix& inverse_root();

  bool is_curved() const { return !bends_.empty(); }
  /// Adds the gradient of (1/2) log det of the Hessian, (3.25), after `factor`.
  void add_log_det_gradient(const Vector& units, VectorRef gradient);

 private:
  struct Expansion;
  Energy(const GeneralisedModel& model, Expansion&& expansion);
  void read_noises(double time, const double* known);
  void whiten_outputs(const Embedded& y);

  const GeneralisedModel* model_;
  NoisePriors priors_;
  Index dim_, outputs_, size_, output_count_, flow_count_;
  std::vector<Entry> entries_;
  Machine machine_;
  Coefficients noise_, obs_noise_;
  std::vector<std::pair<Index, Index>> places_;
  /// For each second derivative: the entry of `places_` that it belongs to, and the entry of mu.
  std::vector<std::pair<Index, Index>> bends_;

  Matrix error_cov_, output_whitener_, noise_whitener_, cause_whitener_;
  Vector noise_variances_, error_variances_;
  double output_constant_ = 0, noise_constant_ = 0, cause_constant_ = 0;
  std::vector<Index> counts_, seen_;

  Matrix raw_slopes_, slopes_, picked_, root_, inverse_root_;
  Vector errors_, raw_errors_;
  Triangulariser triangulariser_;
};

}  // namespace driftwell
