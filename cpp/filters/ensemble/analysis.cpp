#include "filters/ensemble/analysis.hpp"

#include "core/linalg.hpp"
#include "filters/observation_noise.hpp"

namespace driftwell {

void Subspace::find(ConstMatrixRef s, ConstMatrixRef probes) {
  const Index rank = std::min(s.rows(), s.cols());
  gram_.resize(rank, rank);
  basis.resize(s.rows(), rank);
  projected.resize(probes.rows(), rank);
  if (s.cols() < s.rows()) {
    multiply_transposed(s, s, gram_);
    symmetric_eigen(gram_, values, vectors_);
    multiply(s, vectors_, basis);
    multiply(probes, vectors_, projected);
    values = basis.colwise().squaredNorm();  // which keeps the digits of the small ones
    unexplained = 0;
    return;
  }
  work_ = s.transpose();
  multiply(s, work_, gram_);
  symmetric_eigen(gram_, values, vectors_);
  basis.resize(probes.rows(), rank);
  multiply(probes, work_, basis);
  multiply(basis, vectors_, projected);
  basis = vectors_;
  const double least = 8 * kEpsilon * values.maxCoeff();
  Vector blend = Vector::Zero(rank);
  for (Index k = 0; k < rank; ++k) {
    const double singular = values[k] > least ? std::sqrt(values[k]) : (values[k] = 0);
    if (singular > 0) blend += projected(0, k) / values[k] * basis.col(k);
    basis.col(k) *= singular;
    projected.col(k) *= singular > 0 ? 1 / singular : 0;
  }
  unexplained = (probes.row(0).transpose() - work_ * blend).squaredNorm();
}

// The transform is (I + r S S')^(-1/2). Newton-Schulz iteration of third order finds it in a few matrix products,
// provided that the row is not so sharp as to make the matrix ill conditioned.
bool Analysis::solve_by_products(ConstMatrixRef outputs, ConstMatrixRef innovation, double r) {
  const Index size = outputs.rows();
  work_ = outputs.transpose();
  gram_.resize(size, size);
  multiply(outputs, work_, gram_);
  sharpness_ = gram_.norm();
  if (r * sharpness_ > 40) return false;
  Vector pull = Vector::Zero(size), half = pull, shift = pull;
  const Vector misses = innovation.transpose();
  add_transposed_product(work_, misses.data(), pull.data());

  factor_ = gram_ + Matrix::Identity(size, size);
  const double log_determinant = cholesky_in_place(factor_);
  Vector explained = pull;
  whiten(factor_, explained.data());
  log_density_ = misses.squaredNorm() - explained.squaredNorm() + log_determinant;

  const double scale = 2 / (2 + r * sharpness_);
  gram_ *= r * scale;
  gram_.diagonal().array() += scale;
  work_.resize(size, size);
  const auto image = [](double w) { return w * std::pow((15 - 10 * w + 3 * w * w) / 8, 2); };
  for (double low = scale, high = 2 - scale, first = 1;; first = 0) {
    multiply(gram_, gram_, factor_);
    factor_ = (3 * factor_ - 10 * gram_) / 8;
    factor_.diagonal().array() += 15.0 / 8;
    if (first)
      weights_ = std::sqrt(scale) * factor_;
    else {
      multiply(weights_, factor_, work_);
      weights_.swap(work_);
    }
    low = image(low);
    high = image(high);
    if (!(high - low > 1e-13)) break;
    multiply(gram_, factor_, work_);
    multiply(work_, factor_, gram_);
  }
  add_transposed_product(weights_, pull.data(), half.data());
  add_transposed_product(weights_, half.data(), shift.data());
  weights_.diagonal().array() -= 1;
  weights_.rowwise() += r / std::sqrt(double(size - 1)) * shift.transpose();
  return true;
}

void Analysis::solve(ConstMatrixRef outputs, ConstMatrixRef probes, Index members, double r, double s) {
  const double constant = double(outputs.cols()) * std::log(2 * std::numbers::pi);
  const bool usual = s == 0 && probes.rows() == 1 && outputs.rows() == members && 3 * outputs.cols() > 2 * members;
  if ((by_products_ = usual && solve_by_products(outputs, probes, r)))
    return void(log_density_ = -(log_density_ + constant) / 2);
  subspace_.find(outputs, probes);
  sharpness_ = subspace_.values.maxCoeff();
  const auto& [basis, values, projected] = std::tie(subspace_.basis, subspace_.values, subspace_.projected);
  const double scale = 1 / std::sqrt(double(members - 1));
  weights_.resize(members, values.size());
  double misfit = subspace_.unexplained;
  for (Index k = 0; k < values.size(); ++k) {
    const double value = values[k], innovation = projected(0, k), noise_share = 1 / (1 + r * value);
    misfit += std::log1p(value) + innovation * innovation / (1 + value);
    const double gain = r * noise_share,
                 shift = scale * innovation * gain * (s == 0 ? 1 : gain_factor(noise_share, r, s));
    const auto own = basis.col(k).head(members).array();
    if (probes.rows() > 1) {
      weights_.col(k) = shift + gain * (scale / std::sqrt(r) * projected.col(k).tail(members).array() - own);
    } else {
      weights_.col(k) = shift - gain / (1 + std::sqrt(noise_share)) * own;  // ((1 + r value)^(-1/2) - 1) / value
    }
  }
  log_density_ = -(misfit + constant) / 2;
}

void Analysis::apply(ConstMatrixRef anomalies, MatrixRef points) {
  coordinates_.resize(weights_.cols(), anomalies.cols());
  change_.resize(points.rows(), points.cols());
  if (!by_products_) multiply_transposed(subspace_.basis, anomalies, coordinates_);
  by_products_ ? multiply(weights_, anomalies, change_) : multiply(weights_, coordinates_, change_);
  points += change_;
}

// Stewart's product of reflections is uniform over rotations of the last members - 1 coordinates. A first and a last
// reflection exchange the direction of the mean with the one coordinate that it leaves alone.
void rotate_anomalies(MatrixRef anomalies, Matrix& normals) {
  const Index members = anomalies.rows();
  RowMatrix rows = anomalies;
  Eigen::RowVectorXd sums(rows.cols());
  const auto reflect = [&](ConstVectorRef v) {
    const Index first = members - v.size();
    sums.setZero();
    for (Index i = 0; i < v.size(); ++i) sums += v[i] * rows.row(first + i);
    sums *= 2 / v.squaredNorm();
    for (Index i = 0; i < v.size(); ++i) rows.row(first + i) -= v[i] * sums;
  };
  Vector exchange = Vector::Ones(members);
  exchange[0] += std::sqrt(double(members));
  reflect(exchange);
  for (Index length = 1; length < members; ++length) {
    auto v = normals.col(length).head(length);
    const double sign = std::copysign(1.0, v[0]);
    rows.row(members - length) *= -sign;
    v[0] += sign * v.norm();
    reflect(v);
  }
  reflect(exchange);
  anomalies = rows;
}

}  // namespace driftwell
