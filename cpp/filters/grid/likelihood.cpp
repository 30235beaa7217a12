#include "filters/grid/likelihood.hpp"

#include <numbers>

#include "stepping/integrate.hpp"
#include "stepping/runge_kutta.hpp"

namespace driftwell {

using namespace density;

namespace {

Exprs data_row(Terms& terms) { return terms.graph.variables(terms.system.log_likelihood ? terms.system.outputs() : 0); }

PointMap point_map(const System& system, Index points) {
  Terms terms(system);
  const Exprs y = data_row(terms);
  return {terms, terms.call(system.log_likelihood.value_or(system.observe), terms.x, terms.t, {.data = y}), points, y};
}

}  // namespace

GridLikelihood::GridLikelihood(const System& system, const Grid& grid, double r, double s)
    : system_(&system),
      r_(r),
      s_(s),
      size_(grid.size),
      obs_noise_(system, true),
      map_(point_map(system, size_)),
      row_moments_(RowMoments::of(system, size_)) {}

void GridLikelihood::start(Params params, const Grid& grid) {
  obs_noise_.load(params);
  map_.load(params);
  if (row_moments_) row_moments_->load(params);
  points_.resize(size_, grid.dim);
  values_.resize(size_, map_.results());
  log_likelihoods_.resize(size_);
  const auto put = [&](Index i, const Place& place) {
    for (int k = 0; k < grid.dim; ++k) points_(i, k) = grid.axes[k].centre(place[k]);
  };
  for (Index i = 0; i < size_; ++i) {
    Place place = grid.place_of(i < grid.span ? i / grid.pitch : 0);
    place[grid.last] = std::min(i % grid.pitch, grid.columns - 1);
    put(i, place);
  }
  grid.for_atoms([&](Index i, int axis, int side, const Place& place) {
    put(i, place);
    points_(i, axis) = side ? grid.axes[axis].upper : grid.axes[axis].lower;
  });
}

bool GridLikelihood::read(const Observation& row, const double* masses, const Report& report, Team& team) {
  obs_noise_.read(row);
  if (row_moments_) row_moments_->write(points_, ConstVectorMap(masses, size_), row, report);
  if (system_->log_likelihood) {
    if (obs_noise_.count() == 0) return false;
    map_.set_data(row.y);
    map_(points_, row.time, row.u, values_);
    log_likelihoods_ = values_.col(0);
    return true;
  }
  if (!std::exchange(tabulated_, true) || system_->observe.uses(Arg::time) || system_->observe.uses(Arg::inputs)) {
    map_(points_, row.time, row.u, values_);
    if (!values_.allFinite()) {
      tabulated_ = false;
      throw NumericalError(row.time,
                           "observe is not finite in some cell or at an absorbing wall. Keep the grid where it is.");
    }
  }
  if (report.predicted) predict(masses, report, team);
  if (obs_noise_.count() > 0) whiten_errors(row);
  return obs_noise_.count() > 0;
}

void GridLikelihood::predict(const double* masses, const Report& report, Team& team) {
  const Index outputs = values_.cols(), mode = std::max_element(masses, masses + size_) - masses;
  errors_.resize(size_, outputs);
  for (Index k = 0; k < outputs; ++k) {
    errors_.col(k) = values_.col(k).array() - values_(mode, k);
    for (Index i = 0; system_->periods[k] > 0 && i < size_; ++i)
      errors_(i, k) = wrapped(errors_(i, k), system_->periods[k]);
    const double shift = dot(team, masses, &errors_(0, k), size_);
    errors_.col(k).array() -= shift;
    report.predicted[k] = values_(mode, k) + shift;
    for (Index j = report.predicted_cov ? 0 : k; j <= k; ++j) {
      const double *a = &errors_(0, k), *b = &errors_(0, j);
      const double cov = sum_of(team, size_, [=](Index i) { return load(masses + i) * load(a + i) * load(b + i); });
      if (j == k && report.predicted_var) report.predicted_var[k] = cov;
      if (report.predicted_cov) report.predicted_cov[k * outputs + j] = report.predicted_cov[j * outputs + k] = cov;
    }
  }
  obs_noise_.widen(report);
}

void GridLikelihood::whiten_errors(const Observation& row) {
  const Matrix& root = obs_noise_.root();
  errors_.resize(size_, values_.cols());
  log_likelihoods_.setZero();
  constant_ = 0;
  for (Index k = 0; k < obs_noise_.count(); ++k) {
    if (root(k, k) == 0)
      throw std::invalid_argument("GridFilter needs observation errors whose covariance is not singular. Use Kalman.");
    const Index output = obs_noise_.seen()[k];
    const double period = system_->periods[output];
    auto error = errors_.col(k).array();
    error = values_.col(output).array() - row.y[output];
    for (Index i = 0; period > 0 && i < size_; ++i) error[i] = wrapped(error[i], period);
    for (Index j = 0; j < k && !obs_noise_.is_diagonal(); ++j) error -= root(j, k) * errors_.col(j).array();
    error *= 1 / root(k, k);
    log_likelihoods_.array() -= 0.5 * error.square();
    constant_ -= std::log(std::abs(root(k, k))) + 0.5 * std::log(2 * std::numbers::pi);
  }
}

double GridLikelihood::weigh(double power, const double* tilt, const double* masses, double* weights,
                             Team& team) const {
  const double* logs = log_likelihoods_.data();
  for_batches(team, size_, [=](Index i) { store(weights + i, power * load(logs + i)); });
  for (Index k = 0; tilt && k < obs_noise_.count(); ++k)
    add_scaled(team, weights, weights, tilt[k], &errors_(0, k), size_);
  // Where there is no mass, the likelihood may be anything, NaN included.
  Batch tops = -kInfinity;
  for (Index i = 0; i < size_; i += kLanes) {
    const Batch value = xsimd::select(load(masses + i) > 0.0, load(weights + i), Batch(-kInfinity));
    if (!xsimd::all(value < kInfinity)) return kNaN;
    store(weights + i, value);
    tops = xsimd::max(tops, value);
  }
  const double top = xsimd::reduce_max(tops);
  if (top == -kInfinity) return top;
  for_batches(team, size_, [=](Index i) { store(weights + i, flushed(xsimd::exp(load(weights + i) - top))); });
  const double mean = dot(team, masses, weights, size_);
  scale(team, weights, size_, 1 / mean);
  return top + std::log(mean);
}

/// Under the fitness -(r/2) |e(x)|^2 + s e(x) . e(z), with e the whitened error, the density at pseudo-time u is the
/// prediction times exp(-(r u / 2) |e|^2 + tilt . e), where d(tilt)/du = s E[e]. That small equation is all there is
/// to integrate.
Buffer GridLikelihood::solve_tilt(const double* masses, double* weights, Team& team) const {
  const Index count = obs_noise_.count();
  Workspace work(round_up(count, kLanes));
  Buffer tilt(work.size);
  Vector spreads(count);
  const Rate rate = [&](double u, const double* now, double* out) {
    weigh(r_ * u, now, masses, weights, team);
    for (Index k = 0; k < count; ++k) {
      const double* e = &errors_(0, k);
      const auto share = [=](Index i) { return load(masses + i) * load(weights + i); };
      const double mean = sum_of(team, size_, [=](Index i) { return share(i) * load(e + i); });
      spreads[k] = std::sqrt(
          sum_of(team, size_, [=](Index i) { return share(i) * (load(e + i) - mean) * (load(e + i) - mean); }));
      out[k] = s_ * mean;
    }
  };
  Team alone(1, team.monitor());
  Controller<double> controller;
  const auto attempt = [&](const Step& step) {
    const int order = runge_kutta_step<kDormandPrince>(alone, rate, step.from, step.h, tilt.data(), work);
    team.monitor().poll();
    // An error in the tilt changes the density by that much times the spread of the errors.
    const double error = ConstVectorMap(work[1].data(), count).cwiseAbs().dot(spreads.cwiseMax(1e-3));
    return StepError<double>{error / 1e-8, double(order)};
  };
  integrate(controller, 0, 1, {}, attempt, [&](const Step&) { tilt.swap(work[0]); });
  return tilt;
}

double GridLikelihood::select(double time, double* masses, double* weights, Team& team) {
  const double log_density = constant_ + weigh(1, nullptr, masses, weights, team);
  if (std::isnan(log_density)) {
    throw NumericalError(time, obs_noise_.count() < system_->outputs()
                                   ? "log_likelihood is not finite on a partly missing row. Leave such entries out: "
                                     "np.where(np.isnan(y), 0, terms).sum()."
                                   : "log_likelihood is NaN or +inf where there is mass. At an absorbing wall it is "
                                     "called on the wall itself: write np.where(k > 0, k * np.log(x), 0) for k log x.");
  }
  if (log_density == -kInfinity)
    throw NumericalError(time,
                         "no cell with any mass could have given the observation. Check the likelihood and the grid.");
  if (r_ != 1 || s_ != 0)
    weigh(r_, s_ == 0 ? nullptr : solve_tilt(masses, weights, team).data(), masses, weights, team);
  for_batches(team, size_, [=](Index i) { store(masses + i, flushed(load(masses + i) * load(weights + i))); });
  return log_density;
}

}  // namespace driftwell
