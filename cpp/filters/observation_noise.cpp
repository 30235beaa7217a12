#include "filters/observation_noise.hpp"

#include "core/errors.hpp"
#include "core/linalg.hpp"

namespace driftwell {
namespace {

SparseEntries error_matrix(Terms& terms) {
  const Exprs errors = terms.graph.variables(terms.system.obs_noises());
  return SparseEntries(
      sparse_jacobian(terms.call(terms.system.obs_noise, terms.x, terms.t, {.draws = errors}), errors));
}

}  // namespace

ObservationNoise::ObservationNoise(const System& system, bool weighs)
    : ObservationNoise(Terms(system), !(weighs && system.log_likelihood)) {}
ObservationNoise::ObservationNoise(Terms&& terms, bool is_needed)
    : ObservationNoise(terms, is_needed ? error_matrix(terms) : SparseEntries({})) {}

ObservationNoise::ObservationNoise(Terms& terms, SparseEntries entries)
    : entries_(terms, entries.values),
      places_(std::move(entries.places)),
      outputs_(terms.system.outputs()),
      noises_(terms.system.obs_noises()),
      white_(terms.system.obs_white),
      deviations_(outputs_) {
  std::vector<bool> taken(noises_);
  for (const auto& [output, noise] : places_) {
    diagonal_ = diagonal_ && !taken[noise];
    taken[noise] = true;
  }
}

bool ObservationNoise::read(const Observation& row, const double* x) {
  bool changed = entries_.refresh(x, row.time, row.u);
  if (white_ && !same_interval(row.interval, interval_, row.time)) {
    interval_ = row.interval;
    scale_ = interval_ > 0 ? 1 / std::sqrt(interval_) : 0;
    changed = true;
  }
  if (changed) {
    deviations_.setZero();
    const double* value = entries_.values();
    for (const auto& place : places_) {
      deviations_[place.first] += *value * *value;
      ++value;
    }
    deviations_ = scale_ * deviations_.cwiseSqrt();
    if (!deviations_.allFinite())
      throw NumericalError(row.time, "the cov of obs_noise is negative or not finite. Check its arguments.");
  }
  std::size_t count = 0;
  for (Index k = 0; k < outputs_; ++k) {
    if (std::isnan(row.y[k])) continue;
    if (count == seen_.size()) seen_.push_back(-1);
    changed |= std::exchange(seen_[count++], k) != k;
  }
  changed |= count < seen_.size();
  seen_.resize(count);
  has_root_ &= !changed;
  return changed;
}

Matrix ObservationNoise::full_root() {
  Matrix root = Matrix::Zero(noises_, outputs_);
  const double* value = entries_.values();
  for (const auto& [output, noise] : places_) root(noise, output) = scale_ * *value++;
  return root;
}

const Matrix& ObservationNoise::root() {
  if (std::exchange(has_root_, true)) return root_;
  if (diagonal_) {
    root_.setZero(count(), count());
    for (Index k = 0; k < count(); ++k) root_(k, k) = deviations_[seen_[k]];
  } else {
    const Matrix all = full_root();
    StridedRows stack = triangulariser_.stack(noises_, count());
    Vector floors(count());
    for (Index k = 0; k < count(); ++k) {
      stack.col(k) = all.col(seen_[k]);
      floors[k] = 1e-13 * deviations_[seen_[k]];
    }
    root_ = triangulariser_.reduce(floors);
  }
  return root_;
}

void ObservationNoise::widen(const Report& report) {
  if (report.predicted_var) VectorMap(report.predicted_var, outputs_) += deviations_.cwiseAbs2();
  if (!report.predicted_cov || noises_ == 0) return;
  const Matrix root = full_root();
  Matrix cov(outputs_, outputs_);
  multiply_transposed(root, root, cov);
  Eigen::Map<Matrix>(report.predicted_cov, outputs_, outputs_) += cov;
}

double gain_factor(double noise_share, double r, double s) {
  if (noise_share > 1 - 1e-14) return (r - s) / r;
  return -std::expm1((r - s) / r * std::log(std::max(noise_share, 0.0))) / (1 - noise_share);
}

}  // namespace driftwell
