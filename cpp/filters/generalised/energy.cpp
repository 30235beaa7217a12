#include "filters/generalised/energy.hpp"

#include "core/errors.hpp"
#include "core/linalg.hpp"
#include "filters/filter.hpp"

namespace driftwell {
namespace {

/// Sets `whitener` to L^-1, where L L' = cov, and returns the normal density's constant, -log N(0; 0, cov).
double invert_root(Matrix cov, Matrix& whitener, const char* what) {
  const double log_det = cholesky_in_place(cov);
  if (std::isnan(log_det)) {
    throw std::invalid_argument(
        std::string("Generalised needs a cov of ") + what +
        " that is not singular, at an order "
        "that its kernel can bear. Give every component some variance, lower the order, or use Kalman.");
  }
  whitener.setIdentity(cov.rows(), cov.rows());
  for (Index k = 0; k < cov.rows(); ++k) whiten(cov, whitener.col(k).data());
  return (log_det + double(cov.rows()) * std::log(2 * std::numbers::pi)) / 2;
}

Exprs factor_entries(Terms& terms, const Function& noise) {
  const Exprs w = terms.graph.variables(noise.results());
  return jacobian(terms.call(noise, terms.x, terms.t, {.draws = w}), w);
}

Matrix covariance_from(Coefficients& entries, Index size) {
  Matrix cov(size, size);
  multiply_transposed(entries.matrix(size, size), entries.matrix(size, size), cov);
  return cov;
}

}  // namespace

void Embedded::shift(double time) {
  for (Index k = 0; k + 1 < values.cols(); ++k) {
    double weight = 1;
    for (Index j = k + 1; j < values.cols(); ++j) values.col(k) += (weight *= time / double(j - k)) * values.col(j);
  }
}

/// The tape's results: the generalised outputs, the errors x^(k+1) - f^(k), their slopes, and the slopes' slopes.
struct Energy::Expansion {
  explicit Expansion(const GeneralisedModel& model) : terms(model.system) {
    const Index dim = model.system.dim(), causes = model.causes();
    Motion motion;
    Exprs states, unknown;
    for (Index k = 0; k <= model.order; ++k) {
      const Exprs x = k ? terms.graph.variables(dim) : terms.x;
      const Exprs v = !k                       ? terms.arguments.signals
                      : k <= model.cause_order ? terms.graph.variables(causes)
                                               : Exprs(causes, terms.graph.zero());
      motion.push_back(join({x, v}));
      states = join({states, x});
      if (k <= model.cause_order) unknown = join({unknown, v});
    }
    const Exprs mu = join({states, unknown});
    const auto entry_of = [&](Index variable, Index order) -> Index {
      if (variable < dim) return order <= model.order ? order * dim + variable : -1;
      return order <= model.cause_order ? std::ssize(states) + order * causes + variable - dim : -1;
    };
    entries.resize(mu.size());
    for (Index variable = 0; variable < dim + causes; ++variable) {
      for (Index k = 0; entry_of(variable, k) >= 0; ++k)
        entries[entry_of(variable, k)] = {variable, k, entry_of(variable, k + 1)};
    }

    motion = with_time(motion, terms.t);
    Exprs values, slopes;
    const auto add = [&](const Function& function, Index count, bool is_flow) {
      const Exprs level = terms.call(function, terms.x, terms.t),
                  series = stacked(generalised(level, motion, count, model.flow));
      const std::vector<Gradient> rows = generalised_jacobian(level, motion, count, model.flow, dim + causes);
      for (Index row = 0; row < std::ssize(series); ++row) {
        std::map<Index, Expr> own;
        if (is_flow) own.emplace(row + dim, terms.graph.constant(1));
        for (const auto& [column, slope] : rows[row]) {
          const Index entry = entry_of(column % (dim + causes), column / (dim + causes));
          if (entry >= 0) own.try_emplace(entry, terms.graph.zero()).first->second += is_flow ? -slope : slope;
        }
        for (const auto& [entry, slope] : own) {
          places.emplace_back(std::ssize(values), entry);
          slopes.push_back(slope);
        }
        values.push_back(is_flow ? states[row + dim] - series[row] : series[row]);
      }
    };
    add(model.system.observe, model.obs_order + 1, false);
    add(model.system.drift, model.order, true);
    Exprs results = join({values, slopes});
    if (model.flow == Flow::exact) {
      const SparseEntries second(sparse_jacobian(slopes, mu));
      results = join({results, second.values});
      bends = second.places;
    }
    function = Function(
        {.state = mu, .time = {terms.t}, .inputs = terms.arguments.inputs, .params = terms.arguments.params}, results);
  }

  Terms terms;
  Function function;
  std::vector<Entry> entries;
  std::vector<std::pair<Index, Index>> places, bends;
};

Energy::Energy(const GeneralisedModel& model) : Energy(model, Expansion(model)) {}

Energy::Energy(const GeneralisedModel& model, Expansion&& expansion)
    : model_(&model),
      dim_(model.system.dim()),
      outputs_(model.system.outputs()),
      size_(std::ssize(expansion.entries)),
      output_count_((model.obs_order + 1) * outputs_),
      flow_count_(model.order * dim_),
      entries_(std::move(expansion.entries)),
      machine_(Tape(expansion.function), 1),
      noise_(expansion.terms, factor_entries(expansion.terms, model.system.noise)),
      obs_noise_(expansion.terms, factor_entries(expansion.terms, model.system.obs_noise)),
      places_(std::move(expansion.places)),
      bends_(std::move(expansion.bends)),
      raw_slopes_(Matrix::Zero(output_count_ + flow_count_, size_)) {}

void Energy::load(Params params, const NoisePriors& priors) {
  machine_.load(params);
  noise_.load(params);
  obs_noise_.load(params);
  priors_ = priors;
  cause_constant_ = invert_root(priors.cause_cov, cause_whitener_, "each cause");
}

void Energy::read_noises(double time, const double* known) {
  if (noise_.refresh(nullptr, time, known)) {
    const Matrix spatial = covariance_from(noise_, dim_);
    Matrix cov(flow_count_, flow_count_);
    for (Index i = 0; i < flow_count_; ++i) {
      for (Index j = 0; j < flow_count_; ++j)
        cov(i, j) = priors_.noise_cov(i / dim_, j / dim_) * spatial(i % dim_, j % dim_);
    }
    noise_constant_ = invert_root(std::move(cov), noise_whitener_, "noise");
    noise_variances_ = spatial.diagonal();
  }
  if (obs_noise_.refresh(nullptr, time, known)) {
    error_cov_ = covariance_from(obs_noise_, outputs_);
    error_variances_ = error_cov_.diagonal();
    counts_.clear();
  }
}

void Energy::whiten_outputs(const Embedded& y) {
  counts_ = y.counts;
  seen_.clear();
  for (Index row = 0; row < output_count_; ++row) {
    if (row / outputs_ < counts_[row % outputs_]) seen_.push_back(row);
  }
  Matrix cov(output_rows(), output_rows());
  for (Index i = 0; i < cov.rows(); ++i) {
    for (Index j = 0; j < cov.rows(); ++j) {
      cov(i, j) = priors_.obs_cov(seen_[i] / outputs_, seen_[j] / outputs_) *
                  error_cov_(seen_[i] % outputs_, seen_[j] % outputs_);
    }
  }
  output_constant_ = invert_root(std::move(cov), output_whitener_, "obs_noise");
}

void Energy::evaluate(const Vector& mu, double time, const double* known, const Vector& units) {
  read_noises(time, known);
  std::copy_n(mu.data(), size_, machine_.argument(Arg::state));
  machine_.set(Arg::time, time);
  machine_.set(Arg::inputs, known);
  machine_.run();
  const double* slope = machine_.result(raw_slopes_.rows());
  for (const auto& [row, column] : places_) raw_slopes_(row, column) = *slope++ * units[column];
}

void Energy::linearise(const Vector& mu, double time, const double* known, const Embedded& y, const Vector& units) {
  evaluate(mu, time, known, units);
  if (counts_ != y.counts) whiten_outputs(y);
  const double* values = machine_.result(0);
  const Index seen = output_rows(), causes = priors_.cause_mean.size(), rows = seen + flow_count_ + causes;
  errors_.resize(rows);
  slopes_.resize(rows, size_);
  picked_.resize(seen, size_);
  raw_errors_.resize(seen);
  for (Index i = 0; i < seen; ++i) {
    const Index row = seen_[i];
    picked_.row(i) = raw_slopes_.row(row);
    raw_errors_[i] = wrapped(values[row] - y.values.data()[row], row < outputs_ ? model_->system.periods[row] : 0);
  }
  multiply(output_whitener_, raw_errors_, errors_.head(seen));
  multiply(output_whitener_, picked_, slopes_.topRows(seen));
  multiply(noise_whitener_, ConstVectorMap(values + output_count_, flow_count_), errors_.segment(seen, flow_count_));
  multiply(noise_whitener_, raw_slopes_.bottomRows(flow_count_), slopes_.middleRows(seen, flow_count_));
  if (causes == 0) return;
  multiply(cause_whitener_, mu.tail(causes) - priors_.cause_mean, errors_.tail(causes));
  slopes_.bottomRows(causes).setZero();
  for (Index k = 0; k < causes; ++k)
    slopes_.col(size_ - causes + k).tail(causes) = cause_whitener_.col(k) * units[size_ - causes + k];
}

void Energy::output_motion(const Embedded& y, double unit, Matrix& columns) {
  picked_.setZero(output_rows(), model_->obs_order);
  double power = 1;
  for (Index k = 1; k <= model_->obs_order; ++k) {
    power *= unit;
    for (Index i = 0; i < output_rows() && seen_[i] + k * outputs_ < output_count_; ++i) {
      picked_(i, k - 1) = -power * y.values.data()[seen_[i] + k * outputs_];
    }
  }
  columns.resize(output_rows(), model_->obs_order);
  multiply(output_whitener_, picked_, columns);
}

bool Energy::factor(const Vector& fallback) {
  const Vector floors = 1e-13 * slopes_.colwise().norm();
  triangulariser_.stack(slopes_.rows(), size_) = slopes_;
  root_ = triangulariser_.reduce(floors);
  if ((root_.diagonal().array() > 0).all()) return true;
  StridedRows stack = triangulariser_.stack(slopes_.rows() + dim_, size_);
  stack.topRows(slopes_.rows()) = slopes_;
  for (Index k = 0; k < dim_; ++k) stack(slopes_.rows() + k, k) = 1 / fallback[k];
  root_ = triangulariser_.reduce();
  return false;
}

const Matrix& Energy::inverse_root() {
  inverse_root_.setIdentity(size_, size_);
  for (Index k = 0; k < size_; ++k)
    back_substitute(root_.topLeftCorner(k + 1, k + 1), inverse_root_.col(k).head(k + 1));
  inverse_root_.transposeInPlace();
  return inverse_root_;
}

// With slopes = W J, the derivative of (1/2) log det (slopes' slopes) is the sum of (W' slopes H^-1) * dJ.
void Energy::add_log_det_gradient(const Vector& units, VectorRef gradient) {
  const Matrix& root = inverse_root();
  Matrix half(slopes_.rows(), size_), solved(slopes_.rows(), size_), weights = Matrix::Zero(raw_slopes_.rows(), size_);
  multiply(slopes_, root.transpose(), half);
  multiply(half, root, solved);
  picked_.resize(output_rows(), size_);
  multiply_transposed(output_whitener_, solved.topRows(output_rows()), picked_);
  for (Index i = 0; i < output_rows(); ++i) weights.row(seen_[i]) = picked_.row(i);
  multiply_transposed(noise_whitener_, solved.middleRows(output_rows(), flow_count_), weights.bottomRows(flow_count_));
  const double* bend = machine_.result(raw_slopes_.rows() + std::ssize(places_));
  for (const auto& [place, entry] : bends_) {
    const auto [row, column] = places_[place];
    gradient[entry] += weights(row, column) * units[column] * units[entry] * *bend++;
  }
}

}  // namespace driftwell
