#include "filters/mixture/analysis.hpp"

#include <numbers>

namespace driftwell::mixture {
namespace {

constexpr int kMostSweeps = 16, kUndampedSweeps = 8;
/// In deviations of the prior: the most that a sweep moves the fit, and the least spread that it is taken over.
constexpr double kLongestStride = 8, kLeastSpread = 1e-5;
/// The curvature's effects are of first order, so they are kept within a shift of 1 and a stretch of 2.
constexpr double kMostShift = 1, kMostFlattening = 0.75;
/// An exact observation that misses what is exactly known by more than this many roundings contradicts it.
constexpr double kRounding = 1e-13, kContradiction = 1e5;
/// A search is taken up again if a posterior shows this many times the misfit that its prior did, and its square times
/// what `tol` allows. A change of 1 in the log evidence counts as a whole misfit.
constexpr double kBlindness = 10;
constexpr int kMostSearches = 4;
/// With no more components than this for each peak, their agreement says nothing.
constexpr double kStartsPerPeak = 4;
const double kLogRootTwoPi = std::log(2 * std::numbers::pi) / 2;

PointMap map_of(Terms& terms) {
  const System& system = terms.system;
  const Exprs y = terms.graph.variables(system.log_likelihood ? system.outputs() : 0);
  return {terms, terms.call(system.log_likelihood.value_or(system.observe), terms.x, terms.t, {.data = y}), 4 * kLanes,
          y};
}

template <class V>
void set_standard(const Rule& rule, Block<V> component) {
  component.fill(0.0);
  for (Index i = 0; i < rule.dim; ++i) component(1 + i, i) = 1.0;
}

/// Finds an upper F with F F' = a, which is the inverse of a root of a^-1. No pivot falls below `least`.
template <class V>
void factor_precision(Block<V> a, double least) {
  for (Index j = a.rows - 1; j >= 0; --j) {
    const V scale = 1.0 / (a(j, j) = xsimd::sqrt(xsimd::max(a(j, j), V(least))));
    for (Index i = 0; i < j; ++i) a(i, j) *= scale;
    for (Index l = 0; l < j; ++l) add_scaled(a.col(l), -a(l, j), a.col(j), l + 1);
    std::fill(&a(j + 1, j), a.col(j) + a.rows, V(0.0));
  }
}

/// With z = centre + v S, and a log-likelihood c + a v + v' H v - tr H + cubic terms T, the posterior of v has the
/// precision S S' - 2 H. To first order T bends it, as v + T:(v v' - I).
template <class V>
void condition_on_likelihood(const Rule& rule, Block<V> fit, Block<V> about, Block<V> posterior, Block<V> adjustment) {
  using std::numbers::sqrt2, std::numbers::sqrt3;
  const Index dim = rule.dim, bent = rule.bent;
  Scratch<V> scratch;
  const Block<V> spread = about.slab(1, dim), precision = scratch(dim, dim), pull = scratch(dim, 1);
  precision.fill(0.0);
  rule.unpack(&fit(rule.quadratic, 0), precision);
  for (Index i = bent; i < dim; ++i) precision(i, i) = fit(rule.straight + i - bent, 0) * (1 / sqrt2);
  V evidence = fit(0, 0) + 0.5 * dot(&fit(rule.cubic, 0), &fit(rule.cubic, 0), rule.straight - rule.cubic);
  for (Index j = 0; j < dim; ++j) {
    evidence -= precision(j, j) + 0.5 * about(0, j) * about(0, j);
    pull(j, 0) = fit(1 + j, 0);
    for (Index l = j; l < dim; ++l) pull(j, 0) -= spread(j, l) * about(0, l);
    for (Index i = 0; i <= j; ++i) {
      precision(i, j) *= -2.0;
      for (Index l = j; l < dim; ++l) precision(i, j) += spread(i, l) * spread(j, l);
    }
  }
  factor_precision(precision, 1 - kMostFlattening);
  posterior.fill(0.0);
  posterior.slab(1, dim).assign(spread);
  solve_upper(precision, posterior.slab(1, dim));
  solve_upper(precision, pull);
  V distance = 0.0;
  for (Index j = 0; j < dim; ++j) {
    posterior(0, j) = about(0, j) + dot(pull.data, &posterior(1, j), dim);
    evidence += xsimd::log(posterior(1 + j, j)) + 0.5 * pull(j, 0) * pull(j, 0);
    distance += posterior(0, j) * posterior(0, j);
  }
  verdict(fit, kEvidence) = evidence;
  verdict(fit, kNearness) = -0.5 * distance;

  set_standard(rule, adjustment);
  const Block<V> bend = adjustment.slab(rule.quadratic, rule.bends());
  const V* const cubic = &fit(rule.cubic, 0);
  for (Index i = 0; i < bent; ++i) bend(i, i) = cubic[i] * (1 / sqrt3);
  for (Index p = 0; const auto& [i, j] : rule.planes) {
    bend(bent + p, j) = sqrt2 * (bend(j, i) = cubic[bent + 2 * p] * (1.0 / 3));
    bend(bent + p, i) = sqrt2 * (bend(i, j) = cubic[bent + 2 * p + 1] * (1.0 / 3));
    ++p;
  }
  complement(bend, adjustment.slab(1, dim), 0.5);
}

/// Where to take the next fit, after `posterior`. Returns the square of the change, in the posterior's deviations. An
/// exact observation leaves no spread to fit over, and only Newton's method needs its spread to rest.
template <class V>
V move_fit(const Rule& rule, Block<V> posterior, double damping, bool is_normal, Block<V> about) {
  const Index dim = rule.dim;
  Scratch<V> scratch;
  const Block<V> stack = scratch(rule.cubic - 1 + dim, dim), stride = scratch(1, dim), spread = about.slab(1, dim);
  V *const before = scratch(dim), moved = 0.0;
  stack.slab(0, rule.cubic - 1).assign(posterior.slab(1, rule.cubic - 1));
  for (Index j = 0; j < dim; ++j) {
    for (Index i = 0; i < dim; ++i) stack(rule.cubic - 1 + i, j) = i == j && is_normal ? kLeastSpread : 0.0;
    stride(0, j) = finite_part(posterior(0, j) - about(0, j));
    before[j] = spread(j, j);
  }
  orthonormalise(stack, spread);
  const V scale = damping / xsimd::max(xsimd::sqrt(dot(stride.data, stride.data, dim)) * (1 / kLongestStride), V(1.0));
  for (Index j = 0; j < dim; ++j) {
    about(0, j) += scale * stride(0, j);
    const V change = before[j] / spread(j, j) - 1.0;
    if (!is_normal) moved += change * change;
  }
  divide_upper(stride, spread);
  return moved + dot(stride.data, stride.data, dim);
}

Eigen::ArrayXd log_weights(const Components& components, const Table& fits, Verdict which) {
  Eigen::ArrayXd logs(components.count());
  for (Index k = 0; k < logs.size(); ++k)
    logs[k] = verdict(fits, k, kKept) > 0 ? std::log(components.weights[k]) + verdict(fits, k, which) : -kInfinity;
  return logs;
}

}  // namespace

Analysis::Analysis(Terms& terms)
    : errors(terms.system, true),
      is_normal_(!terms.system.log_likelihood),
      periods_(is_normal_ ? terms.system.periods : std::vector<double>()),
      map_(map_of(terms)) {}

void Analysis::load(Params params) {
  errors.load(params);
  map_.load(params);
}

template <class V>
Block<V> Analysis::values_at(Block<V> states, const Observation& row, Scratch<V>& scratch) {
  const Block<V> values = scratch(states.rows, map_.results());
  map_(states.flat(), row.time, row.u, values.flat());
  unwrap(values, periods_);
  return values;
}

template <class V>
void Analysis::condition(const Rule& rule, Block<V> fit, const double* y, const Estimate<V>* estimate) {
  if (is_normal_) return condition_on_normal(rule, fit, y, estimate);
  if (estimate) return condition_on_likelihood(rule, fit, estimate->about, estimate->posterior, estimate->adjustment);
  Scratch<V> scratch;
  const Block<V> prior = scratch(rule.cubic, rule.dim);
  set_standard(rule, prior);
  condition_on_likelihood(rule, fit, prior, scratch(rule.cubic, rule.dim), scratch(rule.cubic, rule.dim));
}

// The joint root of the outputs and z has the rows: the bend H, the linear terms, the other terms, and the errors. What
// is left of z once the outputs are taken out is its posterior, whose first rows are its own bend, -K H.
template <class V>
void Analysis::condition_on_normal(const Rule& rule, Block<V> fit, const double* y, const Estimate<V>* estimate) {
  const Index dim = rule.dim, count = errors.count(), bends = rule.bends(), higher = rule.points - rule.cubic;
  const Matrix& root = errors.root();
  Scratch<V> scratch;
  const bool is_search = !estimate && count > 1;
  const Block<V> stack = scratch(rule.points - 1 + (1 + is_search) * count, count + (estimate ? dim : 0)),
                 joint = scratch(count, stack.cols);
  const Block<V> linear = stack.part(bends, 0, dim, count), misses = scratch(count, 1);
  V* const floors = scratch(count);
  for (Index k = 0; k < count; ++k) {
    const V* const terms = fit.col(errors.seen()[k]);
    V* column = std::copy_n(terms + rule.quadratic, bends, stack.col(k));
    column = std::copy_n(terms + rule.cubic, higher, std::copy_n(terms + 1, dim, column));
    for (Index j = 0; j < count; ++j) column[j] = root(j, k);
    // Between the points, what the fit leaves out may take the outputs in directions that none of its terms do.
    for (Index j = 0; is_search && j < count; ++j)
      column[count + j] = j == k ? xsimd::sqrt(dot(terms + rule.cubic, terms + rule.cubic, higher)) : V(0.0);
  }
  if (estimate) {
    solve_upper(estimate->about.slab(1, dim), linear);
    stack.part(0, count, stack.rows, dim).fill(0.0);
    for (Index i = 0; i < dim; ++i) stack(bends + i, count + i) = 1.0;
  }
  for (Index k = 0; k < count; ++k) {
    const Index output = errors.seen()[k];
    const V level = fit(0, output);
    misses(k, 0) = wrapped(y[output] - level, periods_[output]);
    for (Index i = 0; estimate && i < dim; ++i) misses(k, 0) += estimate->about(0, i) * linear(i, k);
    // A fit over the least spread magnifies its rounding.
    const double rounding = root(k, k) > 0 ? 0 : kRounding / (estimate ? kLeastSpread : 1);
    floors[k] = rounding * rounding * (dot(stack.col(k), stack.col(k), stack.rows) + level * level);
  }
  // The search for peaks takes the width of the prediction from its linear terms alone. The others widen it along every
  // output, although they would part the peaks only along the states.
  const Block<V> plain = scratch(is_search ? dim + count : 0, count),
                 widths = is_search ? scratch(count, count) : joint;
  if (is_search) {
    plain.slab(0, dim).assign(linear);
    plain.slab(dim, count).assign(stack.slab(rule.points - 1, count));
    orthonormalise(plain, widths, floors);
  }
  orthonormalise(stack, joint, floors);
  V squares = 0.0, evidence = 0.0;
  for (Index k = 0; k < count; ++k) {
    const V rest = misses(k, 0) - dot(joint.col(k), misses.data, k), pivot = joint(k, k);
    misses(k, 0) = rest * inverse(pivot);
    squares += misses(k, 0) * misses(k, 0);
    if (root(k, k) == 0)
      squares += only((pivot == 0.0) & (rest * rest > kContradiction * kContradiction * floors[k]), V(kInfinity));
    evidence -= only(pivot != 0.0, xsimd::log(xsimd::select(widths(k, k) > 0.0, widths(k, k), pivot)) + kLogRootTwoPi);
  }
  verdict(fit, kNearness) = -0.5 * squares;
  verdict(fit, kEvidence) = evidence - 0.5 * squares;
  if (!estimate) return;

  const auto [about, posterior, adjustment] = *estimate;
  const Block<V> bend = scratch(bends, dim), matrix = scratch(rule.bent, rule.bent);
  for (Index j = 0; j < dim; ++j) posterior(0, j) = dot(joint.col(count + j), misses.data, count);
  bend.assign(stack.part(0, count, bends, dim));
  posterior.slab(rule.quadratic, bends).assign(bend);
  orthonormalise(stack.part(bends, count, stack.rows - bends, dim), posterior.slab(1, dim));

  set_standard(rule, adjustment);
  divide_upper(bend.part(0, 0, bends, rule.bent), about.slab(1, dim));
  for (Index i = 0; i < rule.bent; ++i) {
    rule.unpack(bend.col(i), matrix);
    for (Index j = 0; j < rule.bent; ++j) adjustment(0, j) += 2.0 * matrix(i, j);
  }
  solve_upper(joint, misses);
  V* const curve = scratch(bends);
  std::fill_n(curve, bends, V(0.0));
  for (Index k = 0; k < count; ++k)
    add_scaled(curve, 2.0 * misses(k, 0), &fit(rule.quadratic, errors.seen()[k]), bends);
  rule.unpack(curve, matrix);
  const V size = xsimd::sqrt(dot(matrix.data, matrix.data, rule.bent * rule.bent));
  const V scale = -1.0 / xsimd::max(size * (1 / kMostFlattening), V(1.0));
  for (Index j = 0; j < rule.bent; ++j) {
    adjustment(0, j) = xsimd::clip(adjustment(0, j), V(-kMostShift), V(kMostShift));
    for (Index i = 0; i <= j; ++i) matrix(i, j) = scale * matrix(i, j) + double(i == j);
  }
  factor_precision(matrix, 1 - kMostFlattening);
  solve_upper(matrix, adjustment.part(1, 0, rule.bent, rule.bent));
}

template <class V>
V Analysis::best_likelihood(Block<V> values, const double* y) {
  Scratch<V> scratch;
  const Block<V> misses = scratch(values.rows, errors.count());
  V *const logs = is_normal_ ? scratch(values.rows) : values.data, best = -kInfinity;
  double constant = 0;
  if (is_normal_) std::fill_n(logs, values.rows, V(0.0));
  for (Index k = 0; is_normal_ && k < errors.count(); ++k) {
    const Matrix& root = errors.root();
    const Index output = errors.seen()[k];
    if (root(k, k) == 0) return kInfinity;
    constant -= std::log(root(k, k)) + kLogRootTwoPi;
    for (Index p = 0; p < values.rows; ++p) misses(p, k) = wrapped(y[output] - values(p, output), periods_[output]);
    for (Index j = 0; j < k && !errors.is_diagonal(); ++j)
      add_scaled(misses.col(k), V(-root(j, k)), misses.col(j), values.rows);
    const double scale = 1 / root(k, k);
    for (Index p = 0; p < values.rows; ++p) {
      misses(p, k) *= scale;
      logs[p] -= 0.5 * misses(p, k) * misses(p, k);
    }
  }
  for (Index p = 0; p < values.rows; ++p) best = xsimd::select(logs[p] > best, logs[p], best);
  return best + constant;
}

Eigen::ArrayXd Analysis::iterate(const Components& components, const Observation& row, const Setting& setting) {
  const Rule& rule = setting.rule;
  const Table& priors = components.table;
  for (Table* table : {&abouts_, &posteriors_, &adjustments_}) table->reset(priors.count(), rule.cubic, rule.dim);
  Eigen::ArrayXd moves(priors.blocks() * priors.lanes()), first;
  for (int sweep = 0;; ++sweep) {
    priors.for_blocks([&]<class V>(Index b) {
      const Estimate<V> estimate{abouts_.block<V>(b), posteriors_.block<V>(b), adjustments_.block<V>(b)};
      const Block<V> fit = fits_.block<V>(b);
      if (sweep == 0) {
        set_standard(rule, estimate.about);
      } else {
        Scratch<V> scratch;
        const Block<V> z = scratch(rule.points, rule.dim), states = scratch(rule.points, rule.dim);
        rule.expand(estimate.about, z);
        rule.evaluate(priors.block<V>(b), z, states);
        assess(rule, values_at(states, row, scratch), floors_.data(), !is_normal_, fit);
      }
      condition(rule, fit, row.y, &estimate);
      store(&moves[b * kWidthOf<V>],
            move_fit(rule, estimate.posterior, sweep < kUndampedSweeps ? 1 : 0.5, is_normal_, estimate.about));
      setting.pacer.tick(double(rule.points * rule.cubic * rule.dim));
    });
    Eigen::ArrayXd weights = log_weights(components, fits_, kEvidence);
    if (sweep == 0) first = weights;
    if (sweep == 0) continue;
    softmax(weights);
    const double moved = (weights > 0).select(weights * moves.head(weights.size()), 0.0).sum();
    if (setting.decide(sweep == kMostSweeps || moved < setting.tol)) return first;
  }
}

std::optional<Analysis::Outcome> Analysis::update(Components& components, const Observation& row,
                                                  const Setting& setting) {
  const Rule& rule = setting.rule;
  errors.read(row);
  if (errors.count() == 0) return {};
  floors_.assign(map_.results(), is_normal_ ? kInfinity : 1);
  for (Index k = 0; is_normal_ && k < errors.count(); ++k)
    floors_[errors.seen()[k]] = std::pow(errors.deviations()[errors.seen()[k]], 2);
  map_.set_data(row.y);
  const auto look = [&](const Components& some, Table& fits) {
    some.table.for_blocks([&]<class V>(Index b) {
      Scratch<V> scratch;
      const Block<V> states = scratch(rule.points, rule.dim);
      rule.expand(some.table.block<V>(b), states);
      const Block<V> values = values_at(states, row, scratch), fit = fits.block<V>(b);
      assess(rule, values, floors_.data(), !is_normal_, fit);
      condition<V>(rule, fit, row.y, nullptr);
      // A parabola through a steep log-likelihood may peak anywhere.
      if (!is_normal_) verdict(fit, kEvidence) = xsimd::min(verdict(fit, kEvidence), best_likelihood(values, row.y));
    });
  };
  const auto impossible = [&] {
    return NumericalError(
        row.time,
        "no part of the belief could have given the observation. Check it, the prior and the domain of "
        "observe, and give an exact observation some variance.");
  };
  const Target target{map_.results(), look, true, !is_normal_};
  target.look(rule, components, fits_);
  double unresolved = 0;
  // The prior's points may happen to lie on a line, as on a staircase. Those of the posterior then show the bend, or
  // give other evidence.
  for (int search = 1;; ++search) {
    if ((unresolved = refine(components, fits_, target, setting)) == kInfinity) throw impossible();
    Eigen::ArrayXd misfits(components.count());
    for (Index k = 0; k < misfits.size(); ++k) misfits[k] = verdict(fits_, k, kMisfit);
    Eigen::ArrayXd first = iterate(components, row, setting), last = log_weights(components, fits_, kEvidence);
    const Eigen::ArrayXd shifts = (last - first).square();
    softmax(first);
    softmax(last);
    bool was_blind = false;
    for (Index k = 0; k < misfits.size(); ++k) {
      const double misfit = std::fmax(verdict(fits_, k, kMisfit), shifts[k] > 1 ? 1 : 0);
      was_blind |= misfit > kBlindness * misfits[k] &&
                   std::max(first[k], last[k]) * misfit > kBlindness * kBlindness * setting.tol;
      misfits[k] = std::max(misfits[k], misfit);
    }
    if (!setting.decide(was_blind && search < kMostSearches && setting.budget > 1)) break;
    target.look(rule, components, fits_);
    for (Index k = 0; k < misfits.size(); ++k) verdict(fits_, k, kMisfit) = misfits[k];
  }

  states_.reset(components.count(), rule.points, rule.dim);
  maps_.reset(setting.links ? components.count() : 0, rule.cubic, rule.dim);
  components.table.for_blocks([&]<class V>(Index b) {
    Scratch<V> scratch;
    const Block<V> v = scratch(rule.points, rule.dim), z = scratch(rule.points, rule.dim),
                   states = scratch(rule.points, rule.dim);
    const Block<V> fit = fits_.block<V>(b);
    rule.expand(adjustments_.block<V>(b), v);
    rule.evaluate(posteriors_.block<V>(b), v, z);
    rule.evaluate(components.table.block<V>(b), z, states);
    rule.fit(states, states_.block<V>(b));
    // No evidence exceeds the best likelihood. That removes strays whose iteration failed.
    verdict(fit, kNearness) =
        xsimd::min(verdict(fit, kEvidence), best_likelihood(values_at(states, row, scratch), row.y));
    if (!setting.links) return;
    rule.fit(z, v);
    maps_.block<V>(b).assign(v);
  });
  Eigen::ArrayXd weights = log_weights(components, fits_, kEvidence),
                 capped = log_weights(components, fits_, kNearness);
  double log_density = softmax(weights);
  if (const double less = softmax(capped); setting.decide(!is_normal_ || less > log_density - 1)) {
    weights = capped;
    log_density = less;
  }
  if (!std::isfinite(log_density)) throw impossible();
  std::vector<Index> live;
  for (Index k = 0; k < weights.size(); ++k) {
    components.weights[k] = std::max(weights[k], 1e-300);
    if (weights[k] > kNegligibleShare * setting.tol) live.push_back(k);
  }
  if (setting.links) setting.links->push_back({Link::bent, components.count(), {}, maps_});
  keep(components, setting.decide(std::move(live)), setting, &states_);
  components.normalise();
  settle(components, rule.points, false, setting, [&]<class V>(Index b, Block<V> terms, Block<V>) {
    terms.assign(states_.block<V>(b));
    return terms.rows;
  });
  const auto concentration = [&] {
    return dot(components.weights.data(), components.weights.data(), components.count());
  };
  const double before = concentration();
  merge(components, setting);
  return Outcome{log_density, unresolved, std::min(kStartsPerPeak * before / concentration(), 1.0)};
}

}  // namespace driftwell::mixture
