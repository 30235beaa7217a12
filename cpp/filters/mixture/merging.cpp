// A merged component has its members' mean and covariance, and is bent to match their third moments. That is done along
// the principal axes of its correlations: thin axes bend along longer ones, and then along themselves.
#include "filters/mixture/components.hpp"
#include "filters/mixture/grouping.hpp"

namespace driftwell::mixture {
namespace {

/// The share of any direction's variance that the bend leaves, which keeps the linear part regular.
constexpr double kLeastStraight = 0.1;
/// The axes need only be roughly principal.
constexpr int kJacobiSweeps = 2;

/// From an upper root to one along the principal axes of the bent states, the longest first, by one-sided Jacobi
/// rotations of its rows. `white` gets its generalised inverse.
template <class V>
void turn_to_axes(Block<V> root, Index bent, Block<V> white) {
  const Index dim = root.rows;
  Scratch<V> scratch;
  V* const units = scratch(bent);
  for (Index a = 0; a < bent; ++a) units[a] = inverse(dot(root.col(a), root.col(a), a + 1));
  white.fill(0.0);
  for (Index a = 0; a < dim; ++a) white(a, a) = 1.0;
  divide_upper(white, root);
  for (int sweep = 0; sweep < (bent > 2 ? kJacobiSweeps : 1); ++sweep) {
    for (Index i = 0; i < bent; ++i) {
      for (Index j = i + 1; j < bent; ++j) {
        V gap = 0.0, shared = 0.0;
        for (Index a = 0; a < bent; ++a) {
          gap += units[a] * (root(i, a) * root(i, a) - root(j, a) * root(j, a));
          shared += 2.0 * units[a] * root(i, a) * root(j, a);
        }
        // Ties and rounding must not decide the angle.
        gap += 1e-6;
        const V length = xsimd::sqrt(gap * gap + shared * shared);
        const V along = xsimd::select(gap > 0.0, gap + length, xsimd::abs(shared));
        const V across = xsimd::select(gap > 0.0, shared, xsimd::select(shared < 0.0, gap - length, length - gap));
        const V scale = 1.0 / xsimd::sqrt(along * along + across * across), c = along * scale, s = across * scale;
        const auto rotate = [&](V& x, V& y) { y = c * y - s * std::exchange(x, c * x + s * y); };
        for (Index a = 0; a < dim; ++a) {
          rotate(root(i, a), root(j, a));
          rotate(white(a, i), white(a, j));
        }
      }
    }
  }
}

/// Adds `sign` times the third central moments of states (a, i, j) to entry (i, j) of column a, for i <= j <= a. With
/// `own_axis`, only those with j = a.
template <class V>
void add_third_moments(const Rule& rule, Block<V> component, double sign, bool own_axis, Block<V> moments) {
  const Index bent = rule.bent, size = bent * bent;
  Scratch<V> scratch;
  const Block<V> bends = scratch(size, rule.dim), both = scratch(bent, bent);
  V* const pull = scratch(bent);
  const auto bend = [&](Index a) { return Block<V>{bends.col(a), bent, bent}; };
  const auto linear = [&](Index a) { return component.col(a) + 1; };
  for (Index a = 0; a < rule.dim; ++a) rule.unpack(component.col(a) + rule.quadratic, bend(a));
  for (Index j = 0; j < bent; ++j) {
    for (Index i = 0; i <= j; ++i) {
      for (Index r = 0; r < bent; ++r) {
        pull[r] = dot(bend(i).col(r), linear(j), bent) + dot(bend(j).col(r), linear(i), bent);
        for (Index s = 0; s < bent; ++s)
          both(s, r) = linear(i)[s] * linear(j)[r] + 4.0 * dot(bend(i).col(s), bend(j).col(r), bent);
      }
      for (Index a = j; a < (own_axis ? j + 1 : rule.dim); ++a)
        moments(i + bent * j, a) += 2 * sign * (dot(bends.col(a), both.data, size) + dot(linear(a), pull, bent));
    }
  }
}

/// The third moments of a whitened member about its group's mean, which is zero.
template <class V>
void third_moments(const Rule& rule, Block<V> member, Block<V> moments) {
  Scratch<V> scratch;
  const Block<V> cov = scratch(rule.bent, rule.dim);
  for (Index a = 0; a < rule.dim; ++a) {
    for (Index i = 0; i <= std::min(a, rule.bent - 1); ++i)
      cov(i, a) = dot(&member(1, i), &member(1, a), rule.cubic - 1);
  }
  moments.fill(0.0);
  for (Index a = 0; a < rule.dim; ++a) {
    for (Index j = 0; j <= std::min(a, rule.bent - 1); ++j) {
      for (Index i = 0; i <= j; ++i) {
        moments(i + rule.bent * j, a) = member(0, a) * (cov(i, j) + member(0, i) * member(0, j)) +
                                        member(0, i) * cov(j, a) + member(0, j) * cov(i, a);
      }
    }
  }
  add_third_moments(rule, member, 1, false, moments);
}

/// The component with no mean and unit covariance that has nearly those third moments, which it spoils.
template <class V>
void bend_to(const Rule& rule, Block<V> wanted, Block<V> component) {
  Scratch<V> scratch;
  const Block<V> bend = scratch(rule.bent, rule.bent), rows = component.slab(rule.quadratic, rule.bends());
  component.fill(0.0);
  for (const bool own_axis : {false, true}) {
    if (own_axis) add_third_moments(rule, component, -1, true, wanted);
    for (Index a = 0; a < (own_axis ? rule.bent : rule.dim); ++a) {
      rule.unpack(rows.col(a), bend);
      for (Index j = own_axis ? a : 0; j < std::min(a + own_axis, rule.bent); ++j) {
        for (Index i = 0; i <= j; ++i)
          bend(j, i) = bend(i, j) = wanted(i + rule.bent * j, a) * (0.5 / (1 + (i == a) + (j == a)));
      }
      rule.pack(bend, rows.col(a));
    }
    complement(rows, component.slab(1, rule.dim), kLeastStraight);
  }
}

/// How each member's z enters its successor's, from both in whitened form.
Table member_maps(const Rule& rule, const Table& members, const Table& merged, const std::vector<Index>& groups) {
  const Index dim = rule.dim;
  Table successors, maps;
  successors.pick(merged, groups);
  maps.reset(members.count(), 1 + 2 * dim, dim);
  members.for_blocks([&]<class V>(Index b) {
    const Block<V> member = members.block<V>(b), linear = successors.block<V>(b).slab(1, dim), map = maps.block<V>(b);
    map.fill(0.0);
    for (Index j = 0; j < dim; ++j) {
      map(1 + dim + j, j) = 1.0;
      for (Index a = j; a < dim; ++a) {
        add_scaled(map.col(j), linear(j, a), member.col(a), 1 + dim);
        add_scaled(map.col(j) + 1 + dim, -linear(j, a), linear.col(a), dim);
      }
    }
  });
  return maps;
}

}  // namespace

bool merge(Components& components, std::vector<double> shares, double tol, Index most, const Setting& setting) {
  const Rule& rule = setting.rule;
  const Index count = components.count(), dim = rule.dim;
  if (count == 1) return false;
  Table moments;
  moments_of(components.table, moments);
  const bool replays = setting.script && setting.script->replays;
  const std::vector<Index> labels =
      setting.decide(replays ? std::vector<Index>() : group(moments, std::move(shares), tol, most, setting.pacer));

  // The lone components come first, and then the groups.
  std::vector<Index> sizes(count), places(count), leaders, lone, members, groups;
  for (const Index label : labels) ++sizes[label];
  for (Index k = 0; k < count; ++k) {
    std::vector<Index>& kind = sizes[k] > 1 ? leaders : lone;
    places[k] = std::ssize(kind);
    if (sizes[k] > 0) kind.push_back(k);
  }
  if (leaders.empty()) return false;
  std::vector<double> totals(leaders.size()), weights;
  for (Index k = 0; k < count; ++k) {
    if (sizes[labels[k]] == 1) continue;
    members.push_back(k);
    totals[groups.emplace_back(places[labels[k]])] += weights.emplace_back(components.weights[k]);
  }
  const auto for_members = [&](auto visit) {
    for (Index m = 0; m < std::ssize(members); ++m) visit(m, groups[m], weights[m] / totals[groups[m]]);
  };

  Table pooled, whites, whitened, thirds, wanted, merged;
  pooled.pick(moments, leaders);
  std::vector<double> so_far(leaders.size());
  for_members(
      [&](Index m, Index g, double part) { absorb(pooled, g, moments, members[m], part / (so_far[g] += part)); });
  pooled.pad();
  whites.reset(pooled.count(), dim, dim);
  pooled.for_blocks([&]<class V>(Index b) {
    const Block<V> root = pooled.block<V>(b).slab(1, dim);
    cholesky(root);
    turn_to_axes(root, rule.bent, whites.block<V>(b));
  });

  Table own_whites;
  own_whites.pick(whites, groups);
  whitened.pick(components.table, members);
  for_members([&](Index m, Index g, double) { whitened[m].row(0) -= pooled[g].row(0); });
  whitened.pad();
  thirds.reset(whitened.count(), rule.bent * rule.bent, dim);
  whitened.for_blocks([&]<class V>(Index b) {
    Scratch<V> scratch;
    const Block<V> member = whitened.block<V>(b), plain = scratch(rule.cubic, dim);
    plain.assign(member);
    product(plain, own_whites.block<V>(b), member);
    third_moments(rule, member, thirds.block<V>(b));
    setting.pacer.tick(double(rule.bends() * rule.cubic * dim));
  });
  wanted.reset(pooled.count(), thirds.rows(), dim);
  for_members([&](Index m, Index g, double part) { wanted[g] += part * thirds[m]; });
  merged.reset(pooled.count(), rule.cubic, dim);
  merged.for_blocks([&]<class V>(Index b) { bend_to(rule, wanted.block<V>(b), merged.block<V>(b)); });

  if (setting.links) {
    std::vector<Index> successors;
    for (const Index label : labels) successors.push_back(places[label] + (sizes[label] > 1) * std::ssize(lone));
    setting.links->push_back(
        {Link::merged, count, successors, member_maps(rule, whitened, merged, groups), members, weights});
  }
  merged.for_blocks([&]<class V>(Index b) {
    Scratch<V> scratch;
    const Block<V> component = merged.block<V>(b), white = scratch(rule.cubic, dim), own = pooled.block<V>(b);
    white.assign(component);
    product(white, own.slab(1, dim), component);
    component.slab(0, 1).assign(own);
  });
  Components result;
  result.table.reset(std::ssize(lone) + merged.count(), rule.cubic, dim);
  for (const Index k : lone) {
    result.table.copy(places[k], components.table, k);
    result.weights.push_back(components.weights[k]);
  }
  for (Index g = 0; g < merged.count(); ++g) result.table.copy(std::ssize(lone) + g, merged, g);
  result.weights.insert(result.weights.end(), totals.begin(), totals.end());
  result.table.pad();
  components = std::move(result);
  return true;
}

}  // namespace driftwell::mixture
