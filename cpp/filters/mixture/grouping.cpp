#include "filters/mixture/grouping.hpp"

#include <numeric>

namespace driftwell::mixture {
namespace {

/// Costs see variances this much larger, which lets thin components merge.
constexpr double kThickening = 1.01;
constexpr double kNever = 1e300;

Index cheapest(const double* costs, Index padded) {
  Batch least = kNever;
  for (Index j = 0; j < padded; j += kLanes) least = xsimd::min(least, load(costs + j));
  const double lowest = xsimd::reduce_min(least);
  Index first = 0;
  while (!xsimd::any(load(costs + first) == lowest)) first += kLanes;
  return first + std::countr_zero((load(costs + first) == lowest).mask());
}

class Grouping {
 public:
  Grouping(const Table& moments, std::vector<double> shares)
      : count_(moments.count()),
        dim_(moments.cols()),
        padded_(round_up(count_, kLanes)),
        moments_(moments),
        shares_(shares.begin(), shares.end()),
        volumes_(padded_),
        costs_(padded_),
        lowest_(padded_, kNever),
        partners_(count_),
        priced_(count_),
        changed_(count_),
        work_(dim_ * dim_ + 2 * dim_) {
    shares_.resize(padded_, 0.0);
    to_own_units();
    for (Index b = 0; b < moments_.blocks(); ++b) {
      const Block<Batch> own = moments_.block<Batch>(b);
      store(&volumes_[b * kLanes], log_determinant([&](Index i, Index j) { return own(1 + i, j); }));
    }
    for (Index i = 1; i < count_; ++i) find_partner(i, ceil_div(i, kLanes));
  }

  std::vector<Index> run(double tol, Index most, Pacer& pacer) {
    std::vector<Index> labels(count_);
    std::iota(labels.begin(), labels.end(), 0);
    while (joins_ + 1 < count_) {
      const Index i = cheapest(lowest_.data(), padded_), j = partners_[i];
      if (!(lowest_[i] < (count_ - joins_ > most ? kNever : tol))) break;
      Index stale = i;
      if (changed_[j] <= priced_[i]) {
        const auto [k, gone] = std::minmax(i, j);
        join(stale = labels[gone] = k, gone);
      }
      find_partner(stale, moments_.blocks());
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

  /// Among the first blocks.
  void find_partner(Index k, Index blocks) {
    const auto own = moments_[k];
    Batch* const gaps = work_.data() + dim_ * dim_ + dim_;
    for (Index b = 0; b < blocks; ++b) {
      const Block<Batch> other = moments_.block<Batch>(b);
      const Batch shares = load(&shares_[b * kLanes]), total = shares + shares_[k], part = shares / total;
      store(&costs_[b * kLanes], Batch(kNever));
      if (!xsimd::any(shares > 0.0)) continue;
      const Batch rest = shares_[k] / total, both = part * rest;
      for (Index a = 0; a < dim_; ++a) gaps[a] = other(0, a) - own(0, a);
      const Batch volume = log_determinant([&](Index i, Index j) {
        return mul_add(both * gaps[i], gaps[j], mul_add(part, other(1 + i, j), rest * own(1 + i, j)));
      });
      const Batch bound = 0.5 * xsimd::abs(volume - part * load(&volumes_[b * kLanes]) - rest * volumes_[k]);
      const Batch apart = bound / (bound + both), cost = total * bound * apart * apart;
      store(&costs_[b * kLanes], xsimd::select((shares > 0.0) & (cost < kNever), cost, Batch(kNever)));
    }
    costs_[k] = kNever;
    lowest_[k] = costs_[partners_[k] = cheapest(costs_.data(), blocks * kLanes)];
    priced_[k] = joins_;
  }

  void join(Index k, Index gone) {
    const auto own = moments_[k];
    absorb(moments_, k, moments_, gone, shares_[gone] / (shares_[k] + shares_[gone]));
    shares_[k] += std::exchange(shares_[gone], 0);
    volumes_[k] = log_determinant([&](Index i, Index j) { return Batch(own(1 + i, j)); }).first();
    lowest_[gone] = kNever;
    changed_[k] = changed_[gone] = ++joins_;
  }

  const Index count_, dim_, padded_;
  Table moments_;
  Buffer shares_, volumes_, costs_;
  /// Each one's cheapest partner. It is enough that one of every pair has priced the other, and a cost whose partner
  /// has changed is a lower bound, which is priced again only when it comes first.
  Buffer lowest_;
  std::vector<Index> partners_;
  /// Counted in joins.
  std::vector<Index> priced_, changed_;
  Index joins_ = 0;
  Aligned<Batch> work_;
};

}  // namespace

std::vector<Index> group(const Table& moments, std::vector<double> shares, double tol, Index most, Pacer& pacer) {
  return Grouping(moments, std::move(shares)).run(tol, most, pacer);
}

}  // namespace driftwell::mixture
