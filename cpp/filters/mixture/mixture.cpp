#include "filters/mixture/mixture.hpp"

#include <deque>

#include "filters/clusters.hpp"
#include "filters/mixture/analysis.hpp"
#include "filters/mixture/backward.hpp"
#include "filters/mixture/prediction.hpp"
#include "filters/mixture/summary.hpp"
#include "paths/sliding.hpp"
#include "tape/kinks.hpp"

namespace driftwell::mixture {
namespace {

/// A belief is not held if a change leaves more than this unresolved, if more than this leaves the finite numbers, or
/// if more than this lies beyond a bound.
constexpr double kMostUnresolved = 0.1, kMostLost = 0.01, kMostOutside = 0.02;
/// The default budget: as many components as take this many operations to settle, up to a limit.
constexpr Index kBudgetOfWork = 1 << 21, kMostByDefault = 256;
/// A prior with less than this beyond its bounds is left as it is.
constexpr double kLeastTruncated = 1e-4;

/// The model's prior is truncated to its bounds, which is an update with this likelihood.
System truncation(const System& model, const Extension& extension) {
  Terms terms(extension.system);
  Expr inside = terms.graph.constant(1);
  for (Index k = 0; k < model.dim(); ++k) {
    const Index own = extension.order[k];
    inside = inside * apply(Op::less_equal, terms.graph.constant(model.lower[own]), terms.x[k]) *
             apply(Op::less_equal, terms.x[k], terms.graph.constant(model.upper[own]));
  }
  System system = extension.system;
  system.periods = {0};
  system.obs_white = false;
  system.log_likelihood = terms.function({apply(Op::log, inside)}, {.data = terms.graph.variables(1)});
  return system;
}

/// Whether a normal observation's mean steps with the state, as a quantised sensor's does. Splits close in on a step
/// only slowly. A remainder does not count, since it is how angles are written.
bool has_stepped_outputs(const System& model) {
  Terms terms(model);
  Exprs steps;
  for (const NodeId id : terms.graph.needed_by(terms.call(model.observe, terms.x, terms.t))) {
    const auto [seam, jumps] = kink_of(terms.graph.nodes[id].op);
    if (jumps && seam != Seam::multiple && seam != Seam::elsewhere) steps.push_back(terms.graph.at(id));
  }
  return !model.log_likelihood && !steps.empty() && dependence(steps, terms.x) != Dependence::none;
}

class Mixture : public Filter {
 public:
  Mixture(const FilterSetup& setup, std::shared_ptr<const Extension> extension, Terms& terms,
          const MixtureOptions& options)
      : Filter(setup),
        model_(setup.system),
        extension_(std::move(extension)),
        rule_(model_->dim(), extension_->bent),
        options_(options),
        smoothing_(setup.smoothing),
        declines_rows_(options.gives_up && has_stepped_outputs(*model_)),
        analysis_(terms),
        summary_(setup, terms, *extension_),
        truncation_([model = model_, extension = extension_] {
          const System system = truncation(*model, *extension);
          Terms own(system);
          return Analysis(own);
        }) {
    const Index work = rule_.points * rule_.dim * rule_.dim;
    if (options_.budget == 0) options_.budget = std::clamp<Index>(kBudgetOfWork / work, 1, kMostByDefault);
    sizes.extras = 1;
    cost = 1e4 + double(work);
    const Jumps& jumps = terms.system.jumps;
    if (jumps.step) {
      step_.emplace(terms, terms.call(*jumps.step, terms.x, terms.t), true);
    } else {
      flow_.emplace(terms, rule_, options.tol, setup.dt, has_jumps(model_->drift));
    }
    for (const Exprs& next : resets_of(terms)) resets_.emplace_back(terms, next, false);
  }

  void start(Params params, const Start& prior) {
    params_.assign(params.begin(), params.end());
    step_ ? step_->load(params) : flow_->load(params);
    for (Map& reset : resets_) reset.load(params);
    analysis_.load(params);
    summary_.load(params);
    const Index dim = rule_.dim;
    const Matrix points = prior.points, spread = prior.root.cols() == 1 ? Matrix(Vector(prior.root).asDiagonal())
                                                                        : Matrix(prior.root.transpose());
    const std::vector<Cluster> clusters =
        find_clusters(points, Vector::Ones(points.rows()), double(points.rows()), options_.budget).clusters;
    Table rows;
    rows.reset(std::ssize(clusters), rule_.cubic + dim, dim);
    for (Index k = 0; const Cluster& cluster : clusters) {
      belief_.weights.push_back(cluster.share);
      for (Index a = 0; a < dim; ++a) {
        auto column = rows[k].col(a);
        column[0] = cluster.mean[extension_->order[a]];
        column.segment(1, spread.rows()) = spread.col(extension_->order[a]);
        column.tail(cluster.root.rows()) = cluster.root.col(extension_->order[a]);
      }
      ++k;
    }
    rows.pad();
    belief_.table.reset(rows.count(), rule_.cubic, dim);
    rows.for_blocks([&]<class V>(Index b) { rule_.settle<V>(rows.block<V>(b), {}, belief_.table.block<V>(b), {}); });
    needs_truncating_ = model_->is_bounded() && points.rows() == 1;
    at_row_ = belief_;
  }

  std::unique_ptr<Filter> clone() const override { return std::make_unique<Mixture>(*this); }

  void predict(double from, double to, const double* u, Context context) override {
    const Setting setting = begin(kPrediction, from, u, context);
    Strain strain;
    strain.review = [&](double time) { check(strain, time, u); };
    if (flow_) flow_->advance(belief_, from, to, u, setting, strain);
    const double period = model_->jumps.period;
    for (Index k = 0, steps = step_ ? Index(std::round((to - from) / period)) : 0; k < steps; ++k)
      step_->apply(belief_, from + double(k) * period, u, setting, strain);
    check(strain, to, u);
  }

  void fire(Index event, double time, const double* u, Context context) override {
    Strain strain;
    const Setting setting = begin(kReset, time, u, context);
    resets_[event - kTotals].apply(belief_, time, u, setting, strain);
    if (event == kTotals) at_row_ = belief_;
    check(strain, time, u);
  }

  double update(const Observation& row, const Report& report, Context context) override {
    const Setting setting = begin(kUpdate, row.time, row.u, context);
    if (declines_rows_) throw NumericalError(row.time, "the outputs jump with the state.");
    summary_.write_prediction(belief_, row, report, setting);
    const std::size_t links = links_.size();
    posterior_ = belief_;
    std::optional<Analysis::Outcome> outcome;
    try {
      outcome = analysis_.update(posterior_, row, setting);
      if (outcome) judge({outcome->unresolved}, summary_.outside(posterior_, rule_, row.time, row.u), row.time);
    } catch (...) {
      links_.resize(links);
      throw;
    }
    std::swap(belief_, posterior_);
    if (!model_->log_likelihood) analysis_.errors.widen(report);
    summary_.write_belief(belief_, row.time, row.u, sizes, report, setting);
    if (report.extras) *report.extras = double(belief_.count());
    at_row_ = belief_;
    row_time_ = row.time;
    row_inputs_.assign(row.u, row.u + sizes.inputs);
    if (smoothing_) past_.push_back({std::exchange(links_, {}), belief_, row_time_, row_inputs_});
    return outcome ? outcome->log_density : 0;
  }

  void smooth(std::span<const Report> reports, Context context) override {
    const Setting setting{rule_, options_.tol, options_.budget, context.pacer};
    const auto go_back = [&](auto& backward, auto write) {
      for (Index k = std::ssize(past_) - 1; k >= 0; --k) {
        write(past_[k], reports[k]);
        for (auto link = past_[k].links.rbegin(); k > 0 && link != past_[k].links.rend(); ++link) {
          backward.undo(*link);
          context.pacer.tick(100 * double(link->count_before * rule_.dim));
        }
      }
    };
    if (reports[0].draws) {
      RandomDraws random(*reports[0].asked);
      BackwardPaths paths(rule_, past_.back().belief, reports[0].asked->draws, random);
      return go_back(paths, [&](const Row& row, const Report& report) {
        report.set_draws(sizes, summary_.folded(paths.states(row.belief), row.time, row.inputs.data()));
      });
    }
    BackwardMoments moments(rule_, past_.back().belief);
    go_back(moments, [&](const Row& row, const Report& report) {
      if (report.is_wanted() && &row != &past_.back())
        summary_.write_belief(moments.smoothed(row.belief), row.time, row.inputs.data(), sizes, report, setting);
    });
  }
  void forget_row() override { past_.pop_front(); }

  void rewind() override { belief_ = at_row_; }

  Matrix cloud(Index count) override {
    RandomDraws random(Asked{});
    row_inputs_.resize(sizes.inputs);
    Matrix points = BackwardPaths(rule_, belief_, count, random).states(belief_);
    return (Matrix(count, rule_.dim + 1) << summary_.folded(points, row_time_, row_inputs_.data()), Vector::Ones(count))
        .finished();
  }

  void transfer(Archive archive) override {
    Matrix terms(belief_.count(), rule_.cubic * rule_.dim);
    for (Index k = 0; k < terms.rows(); ++k) terms.row(k) = Matrix(belief_.table[k]).reshaped().transpose();
    archive.rows("components", terms);
    belief_.weights.resize(terms.rows());
    archive("weights", belief_.weights);
    archive("needs_truncating", needs_truncating_);
    if (flow_) flow_->transfer(archive.within("flow"));
    if (!archive.reads()) return;
    Archive::require(terms.rows() > 0, "components");
    belief_.table.reset(terms.rows(), rule_.cubic, rule_.dim);
    for (Index k = 0; k < terms.rows(); ++k) belief_.table[k] = terms.row(k).reshaped(rule_.cubic, rule_.dim);
    belief_.table.pad();
    at_row_ = belief_;
  }

 private:
  /// A replay that has lost its place meets the wrong one.
  enum Marker { kPrediction = -1, kReset = -2, kUpdate = -3 };
  struct Row {
    /// Since the row before.
    std::vector<Link> links;
    Components belief;
    double time;
    std::vector<double> inputs;
  };

  Setting begin(Marker marker, double time, const double* u, Context context) {
    const Setting setting{rule_, options_.tol, options_.budget, context.pacer, smoothing_ ? &links_ : nullptr, script};
    if (setting.decide(double(marker)) != double(marker)) throw NumericalError(time, Script::kLost);
    if (needs_truncating_ && setting.decide(summary_.outside(belief_, rule_, time, u).any > kLeastTruncated)) {
      Analysis analysis = *truncation_;
      const double row = 0;
      analysis.load(params_);
      try {
        analysis.update(belief_, {time, 0, &row, u}, setting);
      } catch (const NumericalError&) {
        throw NumericalError(time, "the prior has almost no mass within the bounds. Centre it there.");
      }
      at_row_ = belief_;
    }
    needs_truncating_ = false;
    return setting;
  }

  void check(const Strain& strain, double time, const double* u) {
    judge(strain, summary_.outside(belief_, rule_, time, u), time);
  }

  void judge(const Strain& strain, const Summary::Outside& outside, double time) {
    const bool gives_up = options_.gives_up && !(script && script->replays);
    const auto warn = [&](const std::string& cause, bool others_would_hold_it) {
      if (gives_up && others_would_hold_it) throw NumericalError(time, cause);
      if (warning.empty()) warning = "At t = " + to_text(time) + " " + cause;
    };
    if (strain.unresolved > kMostUnresolved) {
      warn("the model bent too much across the belief for a budget of " + std::to_string(options_.budget) +
               " components. Give Mixture a larger budget, or use Particle or EnsembleKalman.",
           true);
    }
    if ((gives_up ? outside.any : outside.clamped) > kMostOutside)
      warn("mass had piled up on a bound, which a mixture cannot resolve. Use Particle or GridFilter.", true);
    if (strain.lost > kMostLost)
      warn("some of the belief had left the finite numbers, and was dropped. Give the model bounds or a tighter prior.",
           false);
  }

  std::shared_ptr<const System> model_;
  std::shared_ptr<const Extension> extension_;
  Rule rule_;
  MixtureOptions options_;
  bool smoothing_, declines_rows_, needs_truncating_ = false;
  std::vector<double> params_;
  std::optional<Flow> flow_;
  std::optional<Map> step_;
  std::vector<Map> resets_;
  Analysis analysis_;
  Summary summary_;
  Lazy<Analysis> truncation_;
  /// The belief after the last row outlives a failure, so that another method can take over from it.
  Components belief_, posterior_, at_row_;
  double row_time_ = 0;
  std::vector<double> row_inputs_;
  std::vector<Link> links_;
  std::deque<Row> past_;
};

}  // namespace
}  // namespace driftwell::mixture

namespace driftwell {

FilterPlan<Start> mixture_plan(const FilterSetup& setup, const MixtureOptions& options) {
  const auto extension = std::make_shared<const mixture::Extension>(*setup.system);
  Terms terms(extension->system);
  return plan_of(mixture::Mixture(setup, extension, terms, options));
}

}  // namespace driftwell
