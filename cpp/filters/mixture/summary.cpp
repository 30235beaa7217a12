#include "filters/mixture/summary.hpp"

#include <numbers>
#include <numeric>

#include "filters/row_moments.hpp"

namespace driftwell::mixture {
namespace {

/// Less mass than this beyond the bounds is not worth folding back.
constexpr double kUnfolded = 1e-5;
/// Moments are exact for far higher degrees than a bend holds, so predicted outputs need few splits.
constexpr double kOutputTolerance = 0.03;
/// Between two reflecting bounds, so many periods of images are counted on each side.
constexpr int kMostImages = 200;

double normal_below(double z) { return 0.5 * std::erfc(-z / std::numbers::sqrt2); }

/// One state of a component, as the mean + a s + b (s^2 - 1) that has its first three moments, for a standard normal s.
struct Marginal {
  Marginal(const Rule& rule, const Table& table, Index k, Index state) {
    Scratch<double> scratch;
    double* const terms = scratch(rule.cubic);
    VectorMap(terms, rule.cubic) = table[k].col(state);
    const Block<double> bend = scratch(rule.bent, rule.bent);
    rule.unpack(terms + rule.quadratic, bend);
    double third = 0;
    for (Index j = 0; j < rule.bent; ++j) {
      for (Index i = 0; i < rule.bent; ++i)
        third += bend(i, j) * (6 * terms[1 + i] * terms[1 + j] + 8 * dot(bend.col(i), bend.col(j), rule.bent));
    }
    const double variance = dot(terms + 1, terms + 1, rule.cubic - 1), scale = std::sqrt(2 * variance);
    mean = terms[0];
    b = third != 0 ? scale * std::sin(std::asin(std::clamp(third / scale / scale / scale, -1.0, 1.0)) / 3) : 0;
    a = std::sqrt(std::max(variance - 2 * b * b, 0.0));
  }

  double reach() const { return 10 * a + 100 * std::abs(b); }
  /// The chance of a value under x, or of one over it.
  double beyond(double x, double side) const {
    const double gap = side * (x - mean), curve = side * b, square = a * a + 4 * curve * (curve + gap);
    if (a == 0 && b == 0) return gap < 0;
    if (square <= 0) return curve > 0;
    const double sum = a + std::sqrt(square), near = 2 * (gap + curve) / sum, far = -sum / (2 * curve);
    return normal_below(-near) + (curve > 0 ? normal_below(far) : curve < 0 ? -normal_below(-far) : 0);
  }

  double mean, a, b;
};

/// The means of some columns of a table of coefficients, their variances, and their covariance unless that is null.
void pool(const Table& table, Index rows, const std::vector<double>& weights, std::span<const Index> columns,
          std::span<const double> periods, double* mean, double* variance, double* cov, Index cov_size) {
  const Index count = table.count(), heaviest = std::ranges::max_element(weights) - weights.begin();
  Scratch<double> scratch;
  const Block<double> gaps = scratch(round_up(count, kLanes), std::ssize(columns) + 1);
  double* const shares = gaps.col(gaps.cols - 1);
  gaps.fill(0.0);
  std::ranges::copy(weights, shares);
  for (Index j = 0; j < std::ssize(columns); ++j) {
    const double reference = table[heaviest](0, columns[j]);
    for (Index k = 0; k < count; ++k)
      gaps(k, j) = wrapped(table[k](0, columns[j]) - reference, periods.empty() ? 0 : periods[j]);
    const double offset = dot(shares, gaps.col(j), count);
    for (Index k = 0; k < count; ++k) gaps(k, j) -= offset;
    mean[j] = reference + offset;
    for (Index i = cov && j < cov_size ? 0 : j; i <= j; ++i) {
      double sum = 0;
      table.for_blocks([&]<class V>(Index b) {
        const Block<V> terms = table.block<V>(b);
        const Index first = b * kWidthOf<V>;
        const V own = dot(&terms(1, columns[i]), &terms(1, columns[j]), rows - 1) +
                      load<V>(&gaps(first, i)) * load<V>(&gaps(first, j));
        if constexpr (std::is_same_v<V, double>) {
          sum += shares[first] * own;
        } else {
          sum += xsimd::reduce_add(load(shares + first) * own);
        }
      });
      if (i == j) variance[j] = sum;
      if (cov && j < cov_size) cov[i * cov_size + j] = cov[j * cov_size + i] = sum;
    }
  }
}

std::vector<Index> first_numbers(Index count) {
  std::vector<Index> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

}  // namespace

Summary::Summary(const FilterSetup& setup, Terms& terms, const Extension& extension)
    : model_(setup.system),
      order_(extension.order),
      places_(order_.size()),
      fold_(terms, terms.call(extension.folded, terms.x, terms.t), 4 * kLanes),
      outputs_(terms,
               model_->log_likelihood ? output_moments(terms) : terms.call(terms.system.observe, terms.x, terms.t),
               4 * kLanes) {
  for (Index k = 0; k < std::ssize(order_); ++k) places_[order_[k]] = k;
}

void Summary::load(Params params) {
  fold_.load(params);
  outputs_.load(params);
}

Matrix Summary::folded(ConstMatrixRef points, double t, const double* u) {
  Matrix states(points.rows(), points.cols());
  fold_(points, t, u, states);
  return states;
}

const std::vector<double>& Summary::resolve(PointMap& map, std::span<const double> periods,
                                            std::span<const double> floors, const Components& components, double t,
                                            const double* u, const Setting& setting, double tol) {
  const Rule& rule = setting.rule;
  const Target target{map.results(), [&](const Components& some, Table& fits) {
                        some.table.for_blocks([&]<class V>(Index b) {
                          Scratch<V> scratch;
                          const Block<V> values = values_of(map, rule, some.table.block<V>(b), t, u, scratch);
                          unwrap(values, periods);
                          assess(rule, values, floors.empty() ? nullptr : floors.data(), false, fits.block<V>(b));
                        });
                      }};
  target.look(rule, components, fits_);
  if (components.count() == 1 && verdict(fits_, 0, kMisfit) < tol) return components.weights;
  copy_ = components;
  if (refine(copy_, fits_, target, {rule, tol, setting.budget, setting.pacer}) < kInfinity) copy_.normalise();
  return copy_.weights;
}

std::array<bool, 2> Summary::reflects(const Components& components, Index k, double t, const double* u) {
  const double lower = model_->lower[order_[k]], upper = model_->upper[order_[k]];
  const double step = std::min(1.0, (upper - lower) / 2);
  Matrix probes = components.table[0].row(0).replicate(2, 1);
  probes.col(k) << lower - step, upper + step;
  probes = folded(probes, t, u);
  return {std::isfinite(lower) && probes(0, order_[k]) > lower, std::isfinite(upper) && probes(1, order_[k]) < upper};
}

Summary::Outside Summary::outside(const Components& components, const Rule& rule, double t, const double* u) {
  Outside found;
  for (Index state = 0; state < rule.dim; ++state) {
    const std::array bounds{model_->lower[order_[state]], model_->upper[order_[state]]};
    std::array<double, 2> masses{};
    for (Index k = 0; (bounds[0] > -kInfinity || bounds[1] < kInfinity) && k < components.count(); ++k) {
      const double mean = components.table[k](0, state),
                   spread = components.table[k].col(state).tail(rule.cubic - 1).norm();
      if (mean - 8 * spread >= bounds[0] && mean + 8 * spread <= bounds[1]) continue;
      // A state that sits on a bound with no spread is held exactly.
      if (spread <= 1e-12 * std::abs(mean)) continue;
      const Marginal marginal(rule, components.table, k, state);
      for (const int side : {0, 1}) {
        if (std::isfinite(bounds[side]))
          masses[side] += components.weights[k] * marginal.beyond(bounds[side], 2 * side - 1);
      }
    }
    for (const int side : {0, 1}) {
      found.any = std::max(found.any, masses[side]);
      if (masses[side] > kUnfolded && !reflects(components, state, t, u)[side])
        found.clamped = std::max(found.clamped, masses[side]);
    }
  }
  return found;
}

void Summary::write_belief(const Components& components, double t, const double* u, const Sizes& sizes,
                           const Report& report, const Setting& setting) {
  const Rule& rule = setting.rule;
  if (report.mean) {
    if (model_->is_bounded() && outside(components, rule, t, u).any > kUnfolded) {
      const std::vector<double>& weights = resolve(fold_, {}, {}, components, t, u, setting, setting.tol);
      pool(fits_, rule.points, weights, first_numbers(sizes.shown), {}, report.mean, report.std, report.cov, sizes.dim);
    } else {
      pool(components.table, rule.cubic, components.weights, std::span(places_).first(sizes.shown), {}, report.mean,
           report.std, report.cov, sizes.dim);
    }
    for (Index k = 0; k < sizes.shown; ++k) {
      report.mean[k] = std::clamp(report.mean[k], model_->lower[k], model_->upper[k]);
      report.std[k] = std::sqrt(report.std[k]);
    }
  }
  for (Index state = 0; report.quantiles && state < sizes.shown; ++state) {
    const double lower = model_->lower[state], upper = model_->upper[state], period = 2 * (upper - lower);
    std::vector<Marginal> marginals;
    double least = kInfinity, most = -kInfinity;
    for (Index k = 0; k < components.count(); ++k) {
      const Marginal& marginal = marginals.emplace_back(rule, components.table, k, places_[state]);
      least = std::min(least, marginal.mean - marginal.reach());
      most = std::max(most, marginal.mean + marginal.reach());
    }
    const auto under = [&](double x) {
      double sum = 0;
      for (Index k = 0; k < components.count(); ++k) sum += components.weights[k] * marginals[k].beyond(x, -1);
      return sum;
    };
    const auto [low_mirror, high_mirror] = reflects(components, places_[state], t, u);
    const auto share_below = [&](double x) {
      if (!(low_mirror && high_mirror))
        return under(x) - (low_mirror ? under(2 * lower - x) : 0) + (high_mirror ? 1 - under(2 * upper - x) : 0);
      const int images = int(std::min<double>(std::max(most - lower, upper - least) / period + 1, kMostImages));
      double sum = 0;
      for (int n = -images; n <= images; ++n) sum += under(x + n * period) - under(2 * lower - x + n * period);
      return sum;
    };
    for (double* out = report.quantiles + state; const double level : report.asked->levels) {
      double low = std::clamp(high_mirror ? std::min(least, 2 * upper - most) : least, lower, upper);
      double high = std::clamp(low_mirror ? std::max(most, 2 * lower - least) : most, lower, upper);
      for (int halving = 0; halving < 44; ++halving)
        (share_below((low + high) / 2) < level ? low : high) = (low + high) / 2;
      *std::exchange(out, out + sizes.shown) = low;
      setting.pacer.tick(2000.0 * double(components.count()));
    }
  }
}

void Summary::write_prediction(const Components& components, const Observation& row, const Report& report,
                               const Setting& setting) {
  if (!report.predicted) return;
  const Index outputs = model_->outputs();
  std::vector<double> floors(outputs_.results(), kInfinity);
  std::fill_n(floors.begin(), outputs, 0.0);
  const std::vector<double>& weights = resolve(outputs_, model_->periods, floors, components, row.time, row.u, setting,
                                               std::max(kOutputTolerance, setting.tol));
  pool(fits_, setting.rule.points, weights, first_numbers(outputs), model_->periods, report.predicted,
       report.predicted_var, report.predicted_cov, outputs);
  for (Index j = 0; j < outputs_.results() - outputs; ++j) {
    double variance = 0;
    for (Index k = 0; k < fits_.count(); ++k) variance += weights[k] * fits_[k](0, outputs + j);
    // The fit of an infinite variance is NaN.
    if (!(variance >= 0)) variance = kInfinity;
    report.predicted_var[j] += variance;
    if (report.predicted_cov) report.predicted_cov[j * (outputs + 1)] += variance;
  }
}

}  // namespace driftwell::mixture
