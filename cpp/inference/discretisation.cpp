#include "inference/discretisation.hpp"

namespace driftwell {
namespace {

/// Enough for rounding at `kLongest`. A chain of integrators needs two terms a link before its last variance is there.
constexpr Index kFewestTerms = 11, kMostTerms = 18;
/// The share of a variance that rounding alone may leave in a pivot.
constexpr double kLeastPivot = 1e-15;
constexpr double kForgotten = 1e-9;

}  // namespace

Discretisation::Discretisation(Terms& terms) : terms_(terms), dim_(terms.system.dim()) {
  Graph& graph = terms.graph;
  const std::optional<Function>& step = terms.system.jumps.step;
  const Exprs rate = step ? terms.call(*step, terms.x, terms.t) - terms.x : terms.drift(terms.x, terms.t);
  slopes_ = jacobian(rate, terms.x);
  offset_ = terms.at(rate, [&](Index) { return graph.zero(); }, terms.t);
  identity_ = diffusion_ = Exprs(dim_ * dim_, graph.zero());
  for (Index i = 0; i < dim_; ++i) identity_[i * dim_ + i] = graph.constant(1);
  for (const Gradient& reached : transposed(terms.diffusion(terms.x, terms.t), terms.noises())) {
    for (const auto& [i, first] : reached) {
      for (const auto& [j, second] : reached) diffusion_[i * dim_ + j] += first * second;
    }
  }
  const auto pattern = [&](const Exprs& matrix) {
    return Matrix(Matrix::NullaryExpr(dim_, dim_, [&](Index i, Index j) { return !matrix[i * dim_ + j].is_zero(); }));
  };
  Matrix reach = pattern(slopes_) + pattern(identity_);
  for (Index length = 1; length < dim_; length *= 2) reach = Matrix(reach.lazyProduct(reach)).cwiseMin(1);
  const Matrix changes = pattern(slopes_).lazyProduct(reach);
  const Matrix shared = Matrix(reach.lazyProduct(pattern(diffusion_))).lazyProduct(reach.transpose());
  for (Index i = 0; i < dim_; ++i) {
    for (Index j = 0; j < dim_; ++j) {
      if (changes(i, j) > 0) places_[0].push_back(i * dim_ + j);
      if (reach(i, j) > 0 && !offset_[j].is_zero()) places_[1].push_back(i * dim_ + j);
      if (shared(i, j) > 0 && j <= i) places_[2].push_back(i * dim_ + j);
    }
  }
  for (const std::vector<Index>& places : places_) size_ += std::ssize(places);
}

Exprs Discretisation::packed(const Matrices& matrices) const {
  Exprs values;
  for (int k = 0; const Exprs* matrix : {&matrices.change, &matrices.integral, &matrices.cov}) {
    for (const Index place : places_[k++]) values.push_back((*matrix)[place]);
  }
  return values;
}

Discretisation::Matrices Discretisation::unpacked(const Exprs& coefficients) const {
  Matrices found;
  auto next = coefficients.begin();
  for (int k = 0; Exprs* matrix : {&found.change, &found.integral, &found.cov}) {
    matrix->assign(dim_ * dim_, terms_.graph.zero());
    for (const Index place : places_[k++]) (*matrix)[place] = *next++;
  }
  for (const Index place : places_[2]) found.cov[place % dim_ * dim_ + place / dim_] = found.cov[place];
  return found;
}

Exprs Discretisation::product(const Exprs& a, const Exprs& b, bool transposes_b) const {
  Exprs sums(dim_ * dim_, terms_.graph.zero());
  for (Index i = 0; i < dim_; ++i) {
    for (Index k = 0; k < dim_; ++k) {
      for (Index j = 0; j < dim_ && !a[i * dim_ + k].is_zero(); ++j)
        sums[i * dim_ + j] += a[i * dim_ + k] * b[transposes_b ? j * dim_ + k : k * dim_ + j];
    }
  }
  return sums;
}

Function Discretisation::series() const {
  Graph& graph = terms_.graph;
  const Expr h = graph.variable();
  if (terms_.system.jumps.step) {
    const Exprs step = (graph.zero() < h) * packed({slopes_, identity_, diffusion_});
    return terms_.function(join({step, {graph.zero()}}), {.step = {h}});
  }
  Expr norm = graph.constant(1e-100);
  for (Index i = 0; i < dim_; ++i) {
    Expr sum = graph.zero();
    for (const Expr slope : slice(slopes_, i * dim_, dim_)) sum += abs(slope);
    norm = max(norm, sum);
  }
  // In this unit of time no power overflows. It is rounded, so that it has no derivative.
  const Expr rate = apply(Op::exp, 0.25 * apply(Op::ceil, 4.0 * apply(Op::log, norm)));
  const Exprs scaled = (1.0 / rate) * slopes_;
  // The coefficients of h (rate h)^k / (k + 1)!, which need no h.
  std::vector<Exprs> terms;
  Matrices term{slopes_, identity_, diffusion_};
  for (Index k = 0; k < std::clamp(2 * dim_ + 2, kFewestTerms, kMostTerms); ++k) {
    terms.push_back(packed(term));
    const Exprs factor = 1 / double(k + 2) * scaled, half = product(factor, term.cov);
    term = {product(factor, term.change), product(factor, term.integral), half + product(identity_, half, true)};
  }
  Exprs sums(size_, graph.zero());
  for (auto next = terms.rbegin(); next != terms.rend(); ++next) sums = *next + (rate * h) * sums;
  return terms_.function(join({h * sums, {rate}}), {.step = {h}});
}

Function Discretisation::doubling() const {
  const Exprs coefficients = terms_.graph.variables(size_);
  const auto [change, integral, cov] = unpacked(coefficients);
  const Exprs moved = cov + product(change, cov);
  return {{.state = coefficients},
          packed({2.0 * change + product(change, change), 2.0 * integral + product(change, integral),
                  cov + moved + product(moved, change, true)})};
}

// These products do not hang on the states' units.
Expr Discretisation::has_forgotten(const Exprs& coefficients) const {
  const Exprs step = identity_ + unpacked(coefficients).change;
  Expr sum = terms_.graph.zero();
  for (Index i = 0; i < dim_; ++i) {
    for (Index j = 0; j < dim_; ++j) sum += abs(step[i * dim_ + j] * step[j * dim_ + i]);
  }
  return sum < terms_.graph.constant(kForgotten * kForgotten);
}

Factored Discretisation::predicted(const Factored& belief, const Exprs& coefficients) const {
  Graph& graph = terms_.graph;
  auto [change, integral, cov] = unpacked(coefficients);
  const Exprs step = identity_ + change;
  Exprs next(dim_, graph.zero());
  for (Index i = 0; i < dim_; ++i) {
    for (Index j = 0; j < dim_; ++j) next[i] += integral[i * dim_ + j] * offset_[j];
    for (Index j = 0; j < dim_; ++j) next[i] += step[i * dim_ + j] * terms_.x[j];
  }
  Factored image = belief.mapped(terms_, next, true);
  const Exprs whole = cov;
  for (Index j = 0; j < dim_; ++j) {
    const Expr pivot = cov[j * dim_ + j], is_rounding = pivot < kLeastPivot * whole[j * dim_ + j];
    if (pivot.is_zero()) continue;
    const Expr weight = pivot.id == whole[j * dim_ + j].id ? pivot : where(is_rounding, graph.zero(), pivot);
    const Expr inverse = where(weight, 1.0 / weight, graph.zero());
    Exprs entries(dim_, graph.zero());
    entries[j] = graph.constant(1);
    for (Index i = j + 1; i < dim_; ++i) {
      entries[i] = cov[i * dim_ + j] * inverse;
      for (Index k = j + 1; k <= i; ++k) cov[i * dim_ + k] -= entries[i] * cov[k * dim_ + j];
    }
    image.columns.push_back({entries, weight});
  }
  return image;
}

}  // namespace driftwell
