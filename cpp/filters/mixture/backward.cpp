#include "filters/mixture/backward.hpp"

#include "core/linalg.hpp"
#include "filters/roots.hpp"

namespace driftwell::mixture {
namespace {

/// The inverse of a symmetric matrix whose eigenvalues are kept within limits, and the log of its determinant.
std::pair<Matrix, double> limited_inverse(ConstMatrixRef a, double least, double most) {
  Vector values;
  Matrix vectors;
  symmetric_eigen(a, values, vectors);
  values = values.cwiseMax(least).cwiseMin(most).cwiseInverse();
  return {Matrix(vectors * values.asDiagonal()).lazyProduct(vectors.transpose()), values.array().log().sum()};
}

/// A successor may reach where none of its members does, and their bends do not hold that far out.
Matrix within_reach(const Matrix& z) {
  constexpr double kFarthest = 5;
  return z.cwiseMax(-kFarthest).cwiseMin(kFarthest);
}

void set_standard(Table& normals, Index k) {
  normals[k].row(0).setZero();
  normals[k].bottomRows(normals.cols()).setIdentity();
}

/// The members of each successor, by their place in the link.
std::map<Index, std::vector<Index>> groups_of(const Link& link) {
  std::map<Index, std::vector<Index>> groups;
  for (Index m = 0; m < std::ssize(link.members); ++m) groups[link.parents[link.members[m]]].push_back(m);
  return groups;
}

}  // namespace

BackwardMoments::BackwardMoments(const Rule& rule, const Components& last) : rule_(rule), weights_(last.weights) {
  normals_.reset(last.count(), 1 + last.table.cols(), last.table.cols());
  for (Index k = 0; k < last.count(); ++k) set_standard(normals_, k);
  normals_.pad();
}

void BackwardMoments::undo(const Link& link) {
  if (link.kind == Link::merged) return unmerge(link);
  const Index dim = normals_.cols();
  if (link.kind == Link::bent) {
    moments_of(composed(link.maps), normals_);
    return normals_.for_blocks([&]<class V>(Index b) {
      const Block<V> cov = normals_.block<V>(b).slab(1, dim);
      for (Index j = 0; j < dim; ++j) {
        for (Index i = 0; i < j; ++i) cov(j, i) = cov(i, j);
      }
    });
  }
  Table some;
  if (!link.members.empty()) some.pick(normals_, link.members);
  const Table& changed = link.members.empty() ? normals_ : some;
  link.maps.for_blocks([&]<class V>(Index b) {
    Scratch<V> scratch;
    const Block<V> normal = changed.block<V>(b), map = link.maps.block<V>(b), half = scratch(1 + dim, dim);
    const double rest = link.kind == Link::noisy;
    for (Index i = 0; i < dim; ++i) normal(1 + i, i) -= rest;
    product(normal, map.slab(1, dim), half);
    for (Index j = 0; j < dim; ++j) {
      normal(0, j) = map(0, j) + half(0, j);
      for (Index i = 0; i < dim; ++i) {
        normal(1 + i, j) = dot(&map(1, i), &half(1, j), dim) + rest * (i == j);
      }
    }
  });
  for (Index m = 0; m < some.count(); ++m) normals_.copy(link.members[m], some, m);
  if (!link.parents.empty()) pool(link);
}

void BackwardMoments::pool(const Link& link) {
  const Index dim = normals_.cols();
  std::vector<double> totals(link.count_before);
  Table pooled;
  pooled.reset(link.count_before, 1 + dim, dim);
  for (Index k = 0; k < pooled.count(); ++k) set_standard(pooled, k);
  for (Index k = 0; k < normals_.count(); ++k) {
    const Index parent = link.parents[k];
    if (weights_[k] > 0) absorb(pooled, parent, normals_, k, weights_[k] / (totals[parent] += weights_[k]));
  }
  pooled.pad();
  normals_ = std::move(pooled);
  weights_ = std::move(totals);
}

void BackwardMoments::unmerge(const Link& link) {
  const Index dim = normals_.cols();
  const Matrix identity = Matrix::Identity(dim, dim);
  Table before;
  before.pick(normals_, link.parents);
  std::vector<double> weights;
  for (const Index successor : link.parents) weights.push_back(weights_[successor]);
  for (const auto& [successor, members] : groups_of(link)) {
    if (weights_[successor] == 0) continue;
    // The likelihood is exp(pull z - z' precision z / 2), and the noise softens it. One that widened would
    // have no bound in the tails, where light members lie.
    Matrix precision = limited_inverse(Matrix(normals_[successor].bottomRows(dim)), 1e-12, 1).first;
    Matrix pull = normals_[successor].row(0).lazyProduct(precision);
    precision -= identity;
    if (const Matrix root = pivoted_root(Matrix(link.maps[members[0]].bottomRows(dim)), 1e-9); root.rows() > 0) {
      const Matrix seen = root.lazyProduct(precision);
      const Matrix inner = seen.lazyProduct(root.transpose()) + Matrix::Identity(root.rows(), root.rows());
      const Matrix gain = root.transpose().lazyProduct(limited_inverse(inner, 1, kInfinity).first);
      const Matrix soften = identity - gain.lazyProduct(seen);
      pull = Matrix(pull.lazyProduct(soften));
      precision = Matrix(precision.lazyProduct(soften));
    }
    Eigen::ArrayXd logs(std::ssize(members));
    for (Index j = 0; const Index m : members) {
      const Matrix shift = link.maps[m].row(0), slope = link.maps[m].middleRows(1, dim);
      const Matrix tilt = shift.lazyProduct(precision), seen = slope.lazyProduct(precision);
      const Matrix push = Matrix(pull - tilt).lazyProduct(slope.transpose());
      const auto [cov, log_volume] = limited_inverse(identity + seen.lazyProduct(slope.transpose()), 1, kInfinity);
      const Matrix mean = push.lazyProduct(cov);
      before[link.members[m]] << within_reach(mean), cov;
      logs[j++] = std::log(link.weights[m]) + (pull - tilt / 2).cwiseProduct(shift).sum() +
                  (mean.cwiseProduct(push).sum() + log_volume) / 2;
    }
    softmax(logs);
    for (Index j = 0; const Index m : members) weights[link.members[m]] *= logs[j++];
  }
  before.pad();
  normals_ = std::move(before);
  weights_ = std::move(weights);
}

Table BackwardMoments::composed(const Table& components) const {
  const Rule& rule = rule_;
  Table result = components;
  normals_.for_blocks([&]<class V>(Index b) {
    Scratch<V> scratch;
    const Block<V> law = scratch(rule.cubic, rule.dim), z = scratch(rule.points, rule.dim),
                   states = scratch(rule.points, rule.dim);
    law.fill(0.0);
    law.slab(0, 1 + rule.dim).assign(normals_.block<V>(b));
    cholesky(law.slab(1, rule.dim));
    rule.expand(law, z);
    rule.evaluate(components.block<V>(b), z, states);
    rule.fit(states, z);
    result.block<V>(b).assign(z);
  });
  return result;
}

Components BackwardMoments::smoothed(const Components& filtered) const {
  Components result{composed(filtered.table), weights_};
  result.normalise();
  return result;
}

BackwardPaths::BackwardPaths(const Rule& rule, const Components& last, Index count, RandomDraws& random)
    : rule_(rule),
      random_(random),
      components_(random.choose(last.weights, count)),
      z_(random.normals(count, last.table.cols())) {}

std::vector<std::vector<Index>> BackwardPaths::by_component(Index count) const {
  std::vector<std::vector<Index>> paths(count);
  for (Index path = 0; path < z_.rows(); ++path) paths[components_[path]].push_back(path);
  return paths;
}

void BackwardPaths::undo(const Link& link) {
  if (link.kind == Link::merged) return unmerge(link);
  if (link.kind == Link::bent) return void(z_ = evaluated(link.maps));
  const Index dim = z_.cols();
  const auto paths = by_component(std::max(link.maps.count(), std::ssize(link.parents)));
  for (Index m = 0; m < link.maps.count(); ++m) {
    const std::vector<Index>& own = paths[link.members.empty() ? m : link.members[m]];
    if (own.empty()) continue;
    const Matrix map = link.maps[m], slope = map.middleRows(1, dim), z = z_(own, Eigen::seqN(0, dim));
    Matrix moved = z.lazyProduct(slope).rowwise() + map.row(0);
    if (link.kind == Link::noisy) {
      Matrix root = Matrix::Identity(dim, dim) - slope.transpose().lazyProduct(slope);
      cholesky(Block<double>{root.data(), dim, dim}, 1e-12);
      moved += random_.normals(z.rows(), dim).lazyProduct(root);
    }
    z_(own, Eigen::seqN(0, dim)) = moved;
  }
  for (Index& component : components_) component = link.parents.empty() ? component : link.parents[component];
}

void BackwardPaths::unmerge(const Link& link) {
  const Index dim = z_.cols();
  const auto paths = by_component(std::ranges::max(link.parents) + 1);
  for (Index k = 0; k < link.count_before; ++k) {
    for (const Index path : paths[link.parents[k]]) components_[path] = k;
  }
  for (const auto& [successor, members] : groups_of(link)) {
    const std::vector<Index>& own = paths[successor];
    if (own.empty()) continue;
    const Index count = std::ssize(own);
    const Matrix z = z_(own, Eigen::seqN(0, dim)), normals = random_.normals(count, dim);
    Eigen::ArrayXd best = Eigen::ArrayXd::Constant(count, -kInfinity);
    for (const Index m : members) {
      // The joint root of the successor's z and the member's.
      const Matrix map = link.maps[m], slope = map.middleRows(1, dim), identity = Matrix::Identity(dim, dim);
      Matrix joint(2 * dim, 2 * dim);
      joint << slope.transpose().lazyProduct(slope) + map.bottomRows(dim) + 1e-9 * identity, slope.transpose(), slope,
          identity;
      cholesky(Block<double>{joint.data(), 2 * dim, 2 * dim});
      Matrix misses = z.rowwise() - map.row(0);
      whiten_rows(joint.topLeftCorner(dim, dim), misses);
      const double level = std::log(link.weights[m]) - joint.diagonal().head(dim).array().log().sum();
      for (Index j = 0; j < count; ++j) {
        // The largest of logs with Gumbel noise is a draw in proportion to their exponentials.
        const double score = level - misses.row(j).squaredNorm() / 2 - std::log(-std::log(random_.uniform()));
        if (!(score > best[j])) continue;
        best[j] = score;
        components_[own[j]] = link.members[m];
        z_.row(own[j]) = within_reach(misses.row(j).lazyProduct(joint.topRightCorner(dim, dim))) +
                         normals.row(j).lazyProduct(joint.bottomRightCorner(dim, dim));
      }
    }
  }
}

Matrix BackwardPaths::evaluated(const Table& components) const {
  const Rule& rule = rule_;
  Matrix states(z_.rows(), rule.dim);
  const auto paths = by_component(components.count());
  for (Index k = 0; k < components.count(); ++k) {
    const Index count = std::ssize(paths[k]);
    if (count == 0) continue;
    Matrix component = components[k], z = z_(paths[k], Eigen::seqN(0, rule.dim)), own(count, rule.dim);
    rule.evaluate<double>({component.data(), rule.cubic, rule.dim}, {z.data(), count, rule.dim},
                          {own.data(), count, rule.dim});
    states(paths[k], Eigen::seqN(0, rule.dim)) = own;
  }
  return states;
}

}  // namespace driftwell::mixture
