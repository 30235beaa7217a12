/// A weighted sum of bent Gaussians, and what is common to every change of one.
#pragma once

#include "filters/filter.hpp"
#include "filters/mixture/rule.hpp"

namespace driftwell::mixture {

/// Shares under this much of `tol` are dropped. Tails must outlast the next surprising row.
inline constexpr double kNegligibleShare = 1e-6;

struct Components {
  Table table;
  std::vector<double> weights;

  Index count() const { return table.count(); }
  /// Makes the weights sum to 1, and returns their sum.
  double normalise();
  void transfer(Archive archive, const Rule& rule);
};

/// How the z of each component relates to those from before a change.
struct Link {
  enum Kind {
    /// The parent's z is a component's entry in `maps`: a shift in the first row, plus its own z times the other rows,
    /// C.
    exact,
    /// Plus independent noise of covariance I - C' C.
    noisy,
    /// The entry is a whole component, which gives the parent's z.
    bent,
    /// The other way round: `parents` has the successor of each earlier component. For each of the `members` that were
    /// merged, the successor's z is its map of its own z, plus noise whose covariance is in the rows below the map.
    merged,
  } kind = exact;
  Index count_before = 0;
  /// Empty if each component is its own parent.
  std::vector<Index> parents = {};
  /// Of the `members`, if only those have changed, and otherwise of all components.
  Table maps = {};
  std::vector<Index> members = {};
  /// Of the members of a merge.
  std::vector<double> weights = {};
};

/// What every change takes. Either pointer may be null.
struct Setting {
  const Rule& rule;
  double tol;
  Index budget;
  Pacer& pacer;
  std::vector<Link>* links = nullptr;
  Script* script = nullptr;

  template <class T>
  T decide(T choice) const {
    if (script) script->decide(choice);
    return choice;
  }
};

/// Keeps only some components, and the same entries of `beside` unless it is null.
void keep(Components& components, const std::vector<Index>& kept, const Setting& setting, Table* beside = nullptr);

/// Makes `count` new components. `fill<V>(b, terms, slopes)` writes the arguments of `Rule::settle` for block b, with
/// at most `rows` terms, and returns how many there are. `terms` may come from the table that is replaced.
template <class Fill>
void settle(Components& components, Index rows, bool has_slopes, const Setting& setting, Fill fill) {
  const Rule& rule = setting.rule;
  Table* const links =
      setting.links ? &setting.links->emplace_back(Link{Link::noisy, components.count()}).maps : nullptr;
  if (links) links->reset(components.count(), 1 + rule.dim, rule.dim);
  components.table.for_blocks([&]<class V>(Index b) {
    Scratch<V> scratch;
    const Block<V> terms = scratch(rows, rule.dim), slopes = scratch(rule.dim, has_slopes * rule.dim * rule.bent);
    const Index used = fill.template operator()<V>(b, terms, slopes);
    rule.settle(terms.slab(0, used), slopes, components.table.block<V>(b), links ? links->block<V>(b) : Block<V>{});
    setting.pacer.tick(double(rows * rule.dim * rule.dim));
  });
}

/// Merges the cheapest pair while its cost is under `tol`, or there are more than `most`. A component matters by its
/// share. Returns whether any were merged.
bool merge(Components& components, std::vector<double> shares, double tol, Index most, const Setting& setting);
void merge(Components& components, const Setting& setting);

/// Raises the shares of far and of wide components to what they add to a variance. A light, distant peak counts for
/// little in a divergence, but for much in a deviation.
void stress_outliers(const Table& components, std::vector<double>& shares);

/// The means and the covariances, in a first row and the upper triangle of the rest.
void moments_of(const Table& components, Table& moments);
/// Makes entry k of such moments those of a mixture, in which that of `other` has the weight `part`.
void absorb(Table& moments, Index k, const Table& other, Index source, double part);

/// Replaces logs by their normalised exponentials, and returns the log of the sum. NaN counts as nothing.
double softmax(Eigen::ArrayXd& logs);

}  // namespace driftwell::mixture
