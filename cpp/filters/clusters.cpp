#include "filters/clusters.hpp"

#include <numeric>

#include "core/linalg.hpp"
#include "filters/weighted_sums.hpp"

namespace driftwell {
namespace {

constexpr Index kBins = 64;
/// A cut must raise the classification log-likelihood of a point by this much, and by more if there are few.
constexpr double kLeastGain = 0.1, kChanceGain = 10;
/// A cluster needs this many independent points for each state, and for its mean.
constexpr double kPointsAState = 4;
/// Past so many states, only they are tried as directions.
constexpr Index kMostTurned = 32;

struct Cut {
  double gain = 0, place = 0;
};

/// The best cut of values with unit variance and no mean.
Cut best_cut(ConstVectorRef values, ConstVectorRef weights, double least_share) {
  const double low = values.minCoeff(), width = (values.maxCoeff() - low) / kBins * (1 + 1e-9);
  Eigen::Array<double, 3, kBins> bins = decltype(bins)::Zero();
  for (Index i = 0; i < values.size(); ++i) {
    const double weight = weights[i], value = values[i];
    bins.col(Index((value - low) / width)) += Eigen::Array3d(weight, weight * value, weight * value * value);
  }
  bins /= bins.row(0).sum();
  const Eigen::Array3d all = bins.rowwise().sum();
  const auto score = [&](const Eigen::Array3d& part) {
    const double variance = std::max(part[2] / part[0] - std::pow(part[1] / part[0], 2), width * width / 12);
    return part[0] * std::log(part[0] / std::sqrt(variance));
  };
  Cut best;
  Eigen::Array3d below = Eigen::Array3d::Zero();
  for (Index bin = 0; bin + 1 < kBins; ++bin) {
    below += bins.col(bin);
    if (std::min(below[0], 1 - below[0]) < least_share) continue;
    if (const double gain = score(below) + score(all - below) - score(all); gain > best.gain)
      best = {gain, low + double(bin + 1) * width};
  }
  return best;
}

}  // namespace

Clustering find_clusters(ConstMatrixRef points, ConstVectorRef weights, double distinct, Index most) {
  const Index dim = points.cols();
  const double total = weights.sum();
  Clustering found{{}, std::vector<std::int32_t>(points.rows())};
  std::vector<std::vector<Index>> parts(1, std::vector<Index>(points.rows()));
  std::iota(parts[0].begin(), parts[0].end(), 0);
  for (std::size_t next = 0; next < parts.size(); ++next) {
    const std::vector<Index> members = std::move(parts[next]);
    const Vector own = weights(members);
    Index heaviest;
    own.maxCoeff(&heaviest);
    Matrix offsets = points(members, Eigen::seqN(0, dim)).rowwise() - points.row(members[heaviest]);
    WeightedSums sums;
    sums.measure(offsets, own, true);
    const Matrix cov = sums.cov();
    const double share = sums.weight / total, count = share * distinct,
                 least_share = kPointsAState * double(dim + 1) / count;

    Cut best{kLeastGain + kChanceGain / count};
    Vector along;
    if (least_share < 0.5 && std::ssize(found.clusters) + Index(parts.size() - next) < most) {
      const Vector units = (cov.diagonal().array() > 0).select(cov.diagonal().cwiseSqrt().cwiseInverse(), 0.0);
      offsets = (offsets.rowwise() - sums.mean().transpose()) * units.asDiagonal();
      const auto consider = [&](ConstVectorRef values) {
        if (const Cut cut = best_cut(values, own, least_share); cut.gain > best.gain)
          std::tie(best, along) = std::pair(cut, Vector(values));
      };
      for (Index k = 0; k < dim; ++k) {
        if (units[k] > 0) consider(offsets.col(k));
      }
      if (dim > 1 && dim <= kMostTurned) {
        Vector variances;
        Matrix axes, turned(offsets.rows(), dim);
        symmetric_eigen(units.asDiagonal() * cov * units.asDiagonal(), variances, axes);
        multiply(offsets, axes, turned);
        for (Index k = 0; k < dim; ++k) {
          if (variances[k] > 1e-10) consider(turned.col(k) / std::sqrt(variances[k]));
        }
      }
    }
    if (along.size() == 0) {
      for (const Index member : members) found.labels[member] = std::int32_t(found.clusters.size());
      found.clusters.push_back({share, points.row(members[heaviest]).transpose() + sums.mean(), pivoted_root(cov)});
      continue;
    }
    parts.resize(parts.size() + 2);
    for (Index i = 0; i < along.size(); ++i) parts.end()[along[i] < best.place ? -2 : -1].push_back(members[i]);
  }
  return found;
}

}  // namespace driftwell
