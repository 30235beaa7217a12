#include "filters/mixture/components.hpp"

#include <numeric>

namespace driftwell::mixture {
namespace {

/// A component is an outlier past this mean square distance, in deviations of the whole.
constexpr double kUsualSquare = 4;
/// In units of `tol`. Merging less gains nothing, since light components then escape the splits that they need.
constexpr double kMergeTolerance = 3;

}  // namespace

void Components::transfer(Archive archive, const Rule& rule) {
  Matrix terms(count(), rule.cubic * rule.dim);
  for (Index k = 0; k < terms.rows(); ++k) terms.row(k) = Matrix(table[k]).reshaped().transpose();
  archive.rows("components", terms);
  weights.resize(terms.rows());
  archive("weights", weights);
  if (!archive.reads()) return;
  Archive::require(terms.rows() > 0, "components");
  table.reset(terms.rows(), rule.cubic, rule.dim);
  for (Index k = 0; k < terms.rows(); ++k) table[k] = terms.row(k).reshaped(rule.cubic, rule.dim);
  table.pad();
}

double Components::normalise() {
  const double total = std::reduce(weights.begin(), weights.end());
  for (double& weight : weights) weight /= total;
  return total;
}

void keep(Components& components, const std::vector<Index>& kept, const Setting& setting, Table* beside) {
  if (std::ssize(kept) == components.count()) return;
  if (setting.links) setting.links->push_back({Link::exact, components.count(), kept});
  for (Table* table : {&components.table, beside}) {
    if (!table) continue;
    Table picked;
    picked.pick(*table, kept);
    *table = std::move(picked);
  }
  for (std::size_t k = 0; k < kept.size(); ++k) components.weights[k] = components.weights[kept[k]];
  components.weights.resize(kept.size());
}

void stress_outliers(const Table& components, std::vector<double>& shares) {
  const Index count = components.count(), padded = round_up(count, kLanes);
  if (count == 1) return;
  Scratch<double> scratch;
  double *const weights = scratch(padded), *const squares = scratch(padded), *const worst = scratch(padded);
  const double total = std::reduce(shares.begin(), shares.end());
  for (Index k = 0; k < padded; ++k) weights[k] = k < count ? shares[k] / total : 0;
  std::fill_n(worst, padded, 1.0);
  for (Index a = 0; a < components.cols(); ++a) {
    for (Index b = 0; b < components.blocks(); ++b) store(squares + b * kLanes, components.block<Batch>(b)(0, a));
    const double mean = dot(weights, squares, count);
    for (Index b = 0; b < components.blocks(); ++b) {
      const Batch *const terms = components.block<Batch>(b).col(a), gap = terms[0] - mean;
      store(squares + b * kLanes, gap * gap + dot(terms + 1, terms + 1, components.rows() - 1));
    }
    const double unit = inverse(kUsualSquare * dot(weights, squares, count) + 1e-20 * mean * mean);
    for (Index k = 0; k < count; ++k) worst[k] = std::max(worst[k], squares[k] * unit);
  }
  for (Index k = 0; k < count; ++k) shares[k] *= worst[k];
}

void merge(Components& components, const Setting& setting) {
  if (components.count() == 1) return;
  std::vector<double> shares = components.weights;
  stress_outliers(components.table, shares);
  merge(components, std::move(shares), kMergeTolerance * setting.tol, setting.budget, setting);
}

void moments_of(const Table& components, Table& moments) {
  const Index dim = components.cols();
  moments.reset(components.count(), 1 + dim, dim);
  components.for_blocks([&]<class V>(Index b) {
    const Block<V> terms = components.block<V>(b), out = moments.block<V>(b);
    for (Index j = 0; j < dim; ++j) {
      out(0, j) = terms(0, j);
      for (Index i = 0; i < dim; ++i)
        out(1 + i, j) = i <= j ? dot(terms.col(i) + 1, terms.col(j) + 1, terms.rows - 1) : V(0.0);
    }
  });
}

void absorb(Table& moments, Index k, const Table& other, Index source, double part) {
  auto own = moments[k];
  const auto more = other[source];
  for (Index j = 0; j < own.cols(); ++j) {
    for (Index i = 0; i < own.cols(); ++i)
      own(1 + i, j) +=
          part * (more(1 + i, j) - own(1 + i, j) + (1 - part) * (more(0, i) - own(0, i)) * (more(0, j) - own(0, j)));
  }
  for (Index j = 0; j < own.cols(); ++j) own(0, j) += part * (more(0, j) - own(0, j));
}

double softmax(Eigen::ArrayXd& logs) {
  double top = -kInfinity, total = 0;
  for (double& value : logs) top = std::max(top, value = value < kInfinity ? value : -kInfinity);
  for (double& value : logs) total += value = value > -kInfinity ? std::exp(value - top) : 0;
  if (total > 0) logs /= total;
  return top + std::log(total);
}

}  // namespace driftwell::mixture
