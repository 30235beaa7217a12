#include "filters/mixture/grouping.hpp"

#include <numeric>

namespace driftwell::mixture {
namespace {

/// Costs see variances this much larger, which lets thin components merge.
constexpr double kThickening = 1.01;
constexpr double kNever = 1e300;

class Grouping {
 public:
  Grouping(const Table& moments, std::vector<double> shares)
      : count_(moments.count()),
        dim_(moments.cols()),
        padded_(round_up(count_, kLanes)),
        moments_(moments),
        shares_(shares.begin(), shares.end()),
        volumes_(padded_),
        costs_(count_ * padded_, kNever),
        lowest_(count_),
        partners_(count_),
        work_(dim_ * dim_ + 2 * dim_) {
    shares_.resize(padded_, 0.0);
    to_own_units();
    for (Index b = 0; b < moments_.blocks(); ++b) {
      const Block<Batch> own = moments_.block<Batch>(b);
      store(&volumes_[b * kLanes], log_determinant([&](Index i, Index j) { return own(1 + i, j); }));
    }
    for (Index i = 0; i < count_; ++i) price(i, ceil_div(i, kLanes));
    for (Index i = 0; i < count_; ++i) find_partner(i);
  }

  std::vector<Index> run(double tol, Index most, Pacer& pacer) {
    std::vector<Index> labels(count_);
    std::iota(labels.begin(), labels.end(), 0);
    for (Index left = count_; left > 1; --left) {
      const Index i = std::ranges::min_element(lowest_) - lowest_.begin(), j = partners_[i];
      if (!(lowest_[i] < (left > most ? kNever : tol))) break;
      labels[j] = i;
      join(i, j);
      pacer.tick(double(count_ * dim_ * dim_));
    }
    for (Index& label : labels) {
      while (labels[label] != label) label = labels[label];
    }
    return labels;
  }

 private:
  /// In units of the typical deviation, so that a determinant stays in range.
  void to_own_units() {
    Vector units(dim_);
    const double total = std::reduce(shares_.begin(), shares_.end());
    for (Index a = 0; a < dim_; ++a) {
      Batch sum = 0.0;
      for (Index b = 0; b < moments_.blocks(); ++b) {
        const Block<Batch> own = moments_.block<Batch>(b);
        sum += load(&shares_[b * kLanes]) * xsimd::log(own(1 + a, a) + 1e-20 * own(0, a) * own(0, a) + 1e-200);
      }
      units[a] = std::exp(-0.5 * xsimd::reduce_add(sum) / total);
    }
    for (Index b = 0; b < moments_.blocks(); ++b) {
      const Block<Batch> own = moments_.block<Batch>(b);
      for (Index j = 0; j < dim_; ++j) {
        own(0, j) *= units[j];
        for (Index i = 0; i <= j; ++i) own(1 + i, j) *= units[i] * units[j];
        own(1 + j, j) = kThickening * own(1 + j, j) + 1e-12;
      }
    }
  }

  template <class Entry>
  Batch log_determinant(Entry entry) {
    const Block<Batch> factor{work_.data(), dim_, dim_};
    Batch *const inverses = factor.col(dim_), product = 1.0, sum = 0.0;
    for (Index j = 0; j < dim_; ++j) {
      Batch pivot = entry(j, j);
      for (Index i = 0; i < j; ++i) {
        Batch rest = entry(i, j);
        for (Index l = 0; l < i; ++l) rest -= factor(l, j) * factor(i, l);
        pivot -= (factor(i, j) = rest) * (factor(j, i) = rest * inverses[i]);
      }
      if (j + 1 < dim_) inverses[j] = 1.0 / pivot;
      product *= pivot;
      if (j % 16 == 15) sum += xsimd::log(std::exchange(product, Batch(1.0)));
    }
    return sum + xsimd::log(product);
  }

  /// Sets the costs of component k with those in the first blocks.
  void price(Index k, Index blocks) {
    const auto own = moments_[k];
    Batch* const gaps = work_.data() + dim_ * dim_ + dim_;
    for (Index b = 0; b < blocks; ++b) {
      const Block<Batch> other = moments_.block<Batch>(b);
      const Batch shares = load(&shares_[b * kLanes]), total = shares + shares_[k], part = shares / total;
      if (!xsimd::any(shares > 0.0)) continue;
      const Batch rest = shares_[k] / total, both = part * rest;
      for (Index a = 0; a < dim_; ++a) gaps[a] = other(0, a) - own(0, a);
      const Batch volume = log_determinant([&](Index i, Index j) {
        return mul_add(both * gaps[i], gaps[j], mul_add(part, other(1 + i, j), rest * own(1 + i, j)));
      });
      const Batch bound = 0.5 * xsimd::abs(volume - part * load(&volumes_[b * kLanes]) - rest * volumes_[k]);
      const Batch apart = bound / (bound + both), cost = total * bound * apart * apart;
      double* const row = &costs_[k * padded_ + b * kLanes];
      store(row, xsimd::select((shares > 0.0) & (cost < kNever), cost, Batch(kNever)));
      for (Index j = b * kLanes; j < std::min(count_, (b + 1) * kLanes); ++j) costs_[j * padded_ + k] = row[j % kLanes];
    }
    costs_[k * padded_ + k] = kNever;
  }

  void find_partner(Index k) {
    const double* const row = &costs_[k * padded_];
    Batch least = kNever;
    for (Index j = 0; j < padded_; j += kLanes) least = xsimd::min(least, load(row + j));
    lowest_[k] = xsimd::reduce_min(least);
    Index first = 0;
    while (!xsimd::any(load(row + first) == lowest_[k])) first += kLanes;
    partners_[k] = first + std::countr_zero((load(row + first) == lowest_[k]).mask());
  }

  void join(Index k, Index gone) {
    const auto own = moments_[k];
    absorb(moments_, k, moments_, gone, shares_[gone] / (shares_[k] + shares_[gone]));
    shares_[k] += std::exchange(shares_[gone], 0);
    volumes_[k] = log_determinant([&](Index i, Index j) { return Batch(own(1 + i, j)); }).first();
    for (Index j = 0; j < count_; ++j) costs_[j * padded_ + gone] = kNever;
    lowest_[gone] = kNever;
    price(k, moments_.blocks());
    for (Index j = 0; j < count_; ++j) {
      if (shares_[j] > 0 && (j == k || partners_[j] == k || partners_[j] == gone)) find_partner(j);
    }
  }

  const Index count_, dim_, padded_;
  Table moments_;
  Buffer shares_, volumes_, costs_;
  /// Each one's cheapest partner, but for groups that have formed since, which know their own.
  std::vector<double> lowest_;
  std::vector<Index> partners_;
  Aligned<Batch> work_;
};

}  // namespace

std::vector<Index> group(const Table& moments, std::vector<double> shares, double tol, Index most, Pacer& pacer) {
  return Grouping(moments, std::move(shares)).run(tol, most, pacer);
}

}  // namespace driftwell::mixture
