#include "filters/particle/guide.hpp"

#include "filters/row_moments.hpp"

namespace driftwell {
namespace {

/// A row repays the proposal if it narrows the last move's noise by about this factor in volume.
constexpr double kLeastNarrowing = 2.5;
constexpr Index kJudged = 8, kLargestGraph = 100'000;
constexpr int kGaussNewtonSteps = 3;
/// The normal quantiles, and the shares, of the particles that keep the prior: a tenth, or half where the outputs are
/// nonlinear, since a linearisation finds only one of several peaks.
constexpr std::pair<double, double> kFewKept{-1.2815515655446004, 0.1}, kHalfKept{0, 0.5};

Expr dot(const Exprs& a, const Exprs& b) {
  Expr sum = a[0].graph->zero();
  for (std::size_t k = 0; k < a.size(); ++k) sum += a[k] * b[k];
  return sum;
}

/// A move and the row after it, on one graph. The data are the row, its interval, and the move's shared numbers.
class ProposalGraph {
 public:
  ProposalGraph(const System& system, const Guide::Move& move)
      : terms_(system),
        own_(graph_.variables(move.own)),
        normals_(graph_.variables(move.normals)),
        y_(graph_.variables(system.outputs())),
        interval_(graph_.variable()),
        shared_(graph_.variables(move.shared)) {
    const Exprs next = move.next(terms_, normals_, own_, shared_), moments = output_moments(terms_);
    const Index outputs = system.outputs();
    is_curved_ = dependence(slice(moments, 0, outputs), terms_.x) > Dependence::affine;
    const Exprs seen = terms_.at(moments, [&](Index k) { return next[k]; }, terms_.t), means = slice(seen, 0, outputs);
    is_affine_ = dependence(means, normals_) <= Dependence::affine;
    next_ = function(next, normals_);
    if (std::ssize(next_.nodes) * move.normals + outputs * outputs * (outputs + move.normals) < kLargestGraph)
      seen_ = function(join({seen, jacobian(means, normals_)}), normals_);
  }

  bool is_feasible() const { return seen_.results() > 0; }
  Index draws() const { return 2 * std::ssize(normals_) + std::ssize(y_) + 1; }

  /// About the log of the factor by which the row narrows the normals.
  Function gain() {
    Expr sum = graph_.zero();
    for (const Exprs& slope : linearise(normals_).slopes) sum += 0.5 * apply(Op::log1p, dot(slope, slope));
    return function({sum}, normals_);
  }

  Function proposal() {
    const Index count = std::ssize(normals_), outputs = std::ssize(y_);
    const Exprs all = graph_.variables(draws()), prior = slice(all, 0, count), zeros(count, graph_.zero());
    Linear linear = linearise(is_curved_ ? slice(all, count, count) : zeros);
    for (int step = 0; !is_affine_ && step < kGaussNewtonSteps; ++step) linear = linearise(linear.gain(linear.targets));
    // Matheron's rule turns a draw from the prior into one from the posterior.
    Exprs drawn = prior + linear.gain(linear.misses(prior) - slice(all, 2 * count, outputs));
    const bool is_exact = is_affine_ && !terms_.system.log_likelihood;
    const auto [quantile, share] = is_curved_ ? kHalfKept : kFewKept;
    for (Index k = 0; !is_exact && k < count; ++k)
      drawn[k] = where(all.back() < graph_.constant(quantile), prior[k], drawn[k]);
    const Exprs after = linear.misses(drawn), before = linear.whitened(linear.targets);
    Expr ratio = 0.5 * (dot(before, before) - dot(after, after));
    for (Index k = 0; k < outputs; ++k) ratio += apply(Op::log, linear.factor[k][k]);
    if (!is_exact) {
      const Expr top = max(ratio, graph_.zero());
      ratio = top + apply(Op::log, share * apply(Op::exp, -top) + (1 - share) * apply(Op::exp, ratio - top));
    }
    return function(join({at(next_, drawn), {-ratio}}), all);
  }

 private:
  /// The row as targets = slopes e + a standard normal error, and the Cholesky factor of I + slopes slopes'.
  struct Linear {
    std::vector<Exprs> slopes, factor;
    Exprs targets;

    Exprs misses(const Exprs& normals) const {
      Exprs left = targets;
      for (std::size_t k = 0; k < left.size(); ++k) left[k] -= dot(slopes[k], normals);
      return left;
    }
    Exprs whitened(Exprs values) const {
      for (std::size_t k = 0; k < values.size(); ++k) {
        for (std::size_t j = 0; j < k; ++j) values[k] -= factor[k][j] * values[j];
        values[k] = values[k] / factor[k][k];
      }
      return values;
    }
    Exprs gain(const Exprs& misses) const {
      Exprs values = whitened(misses), change(slopes[0].size(), misses[0].graph->zero());
      for (Index k = std::ssize(values) - 1; k >= 0; --k) {
        values[k] = values[k] / factor[k][k];
        for (Index j = 0; j < k; ++j) values[j] -= factor[k][j] * values[k];
        change = change + values[k] * slopes[k];
      }
      return change;
    }
  };

  Function function(const Exprs& results, const Exprs& normals) const {
    return terms_.function(results,
                           {.state = join({terms_.x, own_, normals}), .data = join({y_, {interval_}, shared_})});
  }
  Exprs at(const Function& own, const Exprs& normals) {
    return terms_.call(own, join({terms_.x, own_, normals}), terms_.t, {.data = join({y_, {interval_}, shared_})});
  }

  /// An entry that is missing, or whose linearisation is not finite, is left out. Errors count as independent.
  Linear linearise(const Exprs& normals) {
    const Index count = std::ssize(normals), outputs = std::ssize(y_);
    const Exprs seen = at(seen_, normals);
    Linear made;
    for (Index k = 0; k < outputs; ++k) {
      const Expr scale = sqrt((terms_.system.obs_white ? interval_ : graph_.constant(1)) / seen[outputs + k]);
      Expr miss = y_[k] - seen[k];
      if (const double period = terms_.system.periods[k]; period > 0)
        miss -= period * apply(Op::rint, 1 / period * miss);
      Exprs slope = scale * slice(seen, 2 * outputs + k * count, count);
      const Expr target = scale * miss + dot(slope, normals);
      const Expr is_sound = target * target + dot(slope, slope) < graph_.constant(1e100);
      for (Expr& entry : slope) entry = entry.is_zero() ? entry : where(is_sound, entry, graph_.zero());
      made.targets.push_back(where(is_sound, target, graph_.zero()));
      made.slopes.push_back(slope);
      Exprs& row = made.factor.emplace_back();
      for (Index j = 0; j <= k; ++j) {
        Expr rest = dot(slope, made.slopes[j]);
        for (Index i = 0; i < j; ++i) rest -= row[i] * made.factor[j][i];
        row.push_back(j < k ? rest / made.factor[j][j] : sqrt(max(rest, graph_.zero()) + 1.0));
      }
    }
    return made;
  }

  Terms terms_;
  Graph& graph_ = terms_.graph;
  const Exprs own_, normals_, y_;
  const Expr interval_;
  const Exprs shared_;
  /// Whether the outputs are nonlinear in the state, and whether they are affine in the normals.
  bool is_curved_, is_affine_;
  /// The next state; and the outputs' means, their variances and the slopes of the means.
  Function next_, seen_;
};

}  // namespace

std::optional<Guide> Guide::of(std::shared_ptr<const System> system, const Move& move) {
  if (system->observe.results() == 0 || move.normals == 0 || move.normals * system->dim() > kLargestGraph / 100)
    return {};
  if (system->drift.is_opaque() || system->noise.is_opaque() || system->observe.is_opaque()) return {};
  ProposalGraph graph(*system, move);
  if (!graph.is_feasible()) return {};
  const Lazy<PointMap> proposal(
      [system, move] { return PointMap(Tape(ProposalGraph(*system, move).proposal()), 128); });
  return Guide(PointMap(Tape(graph.gain()), kJudged), proposal, move.normals, graph.draws(), system->outputs());
}

void Guide::load(Params params) {
  params_.assign(params.begin(), params.end());
  gain_.load(params);
}

bool Guide::is_worthwhile(ConstMatrixRef origins, const Observation& row, std::span<const double> shared) {
  data_.assign(row.y, row.y + outputs_);
  data_.push_back(row.interval);
  data_.insert(data_.end(), shared.begin(), shared.end());
  Matrix probes(kJudged, origins.cols() + normals_), gains(kJudged, 1);
  for (Index i = 0; i < kJudged; ++i) {
    probes.row(i).head(origins.cols()) = origins.row(i * origins.rows() / kJudged);
    for (Index k = 0; k < normals_; ++k) probes(i, origins.cols() + k) = (double((i + 3 * k) % kJudged) - 3.5) / 3;
  }
  gain_.set_data(data_.data());
  gain_(probes, row.time, row.u, gains);
  return gains.mean() > std::log(kLeastNarrowing);
}

void Guide::prepare(Index workers) {
  while (std::ssize(workers_) < workers) workers_.emplace_back(*proposal_).load(params_);
  for (PointMap& map : workers_) map.set_data(data_.data());
}

void Guide::propose(Index worker, ConstMatrixRef origins, ConstMatrixRef normals, const Observation& row,
                    MatrixRef results) {
  workers_[worker]((Matrix(origins.rows(), origins.cols() + draws_) << origins, normals).finished(), row.time, row.u,
                   results);
}

}  // namespace driftwell
