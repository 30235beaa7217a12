#include "filters/mixture/mixture.hpp"

#include <deque>

#include "filters/clusters.hpp"
#include "filters/mixture/analysis.hpp"
#include "filters/mixture/backward.hpp"
#include "filters/mixture/focus.hpp"
#include "filters/mixture/prediction.hpp"
#include "filters/mixture/summary.hpp"
#include "paths/sliding.hpp"
#include "tape/kinks.hpp"

namespace driftwell::mixture {
namespace {

/// A belief is not held if a change leaves more than this unresolved, if more than this leaves the finite numbers, or
/// if more than this lies beyond a bound.
constexpr double kMostUnresolved = 0.1, kMostLost = 0.01, kMostOutside = 0.02;
constexpr int kMostRepeats = 6;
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

Analysis analysis_of(const System& system) {
  Terms terms(system);
  return Analysis(terms);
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
        truncation_([model = model_, extension = extension_] { return analysis_of(truncation(*model, *extension)); }),
        window_([extension = extension_] { return analysis_of(window_system(extension->system)); }) {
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
    note_origin();
  }

  std::unique_ptr<Filter> clone() const override { return std::make_unique<Mixture>(*this); }

  void predict(double from, double to, const double* u, Context context) override {
    record([=, inputs = copy_of(u, sizes.inputs)](Mixture& other, Context own) {
      other.predict(from, to, inputs.data(), own);
    });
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
    record([=, inputs = copy_of(u, sizes.inputs)](Mixture& other, Context own) {
      other.fire(event, time, inputs.data(), own);
    });
    Strain strain;
    const Setting setting = begin(kReset, time, u, context);
    resets_[event - kTotals].apply(belief_, time, u, setting, strain);
    if (event == kTotals) at_row_ = belief_;
    check(strain, time, u);
  }

  double update(const Observation& row, const Report& report, Context context) override {
    record(
        [row, y = copy_of(row.y, sizes.outputs), inputs = copy_of(row.u, sizes.inputs)](Mixture& other, Context own) {
          other.update({row.time, row.interval, y.data(), inputs.data()}, {}, own);
        });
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
    if (run_ && outcome) run_->log_likelihood += outcome->log_density;
    return outcome ? outcome->log_density : 0;
  }

  void smooth(std::span<const Report> reports, Context context) override {
    const bool draws = reports[0].draws;
    Components origin = smooth_moments(draws ? std::span<const Report>() : reports, false, context);
    std::unique_ptr<Mixture> focused;
    for (int repeat = 0; run_ && rule_.bent > 0 && repeat < kMostRepeats; ++repeat) {
      const Run& last = *(focused ? focused->run_ : run_);
      const auto window =
          window_about(origin, last.origin, last.unresolved, repeat == 0 && !model_->noise.uses(Arg::draws));
      std::unique_ptr<Mixture> next = window ? repeated(*window, context) : nullptr;
      // A window about the right place can only make the rows likelier.
      if (!next || !(next->run_->log_likelihood > last.log_likelihood - 1)) break;
      focused = std::move(next);
      origin = focused->smooth_moments(draws ? std::span<const Report>() : reports, true, context);
    }
    if (draws) (focused ? *focused : *this).draw_paths(reports, context);
  }
  void forget_row() override {
    past_.pop_front();
    run_.reset();
  }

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
    note_origin();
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

  /// What it takes to repeat a smoother's run, while it has kept every row.
  struct Run {
    Components origin;
    bool needs_truncating;
    std::vector<std::function<void(Mixture&, Context)>> calls = {};
    double log_likelihood = 0, unresolved = 0;
  };

  void note_origin() {
    at_row_ = belief_;
    if (smoothing_) run_ = Run{belief_, needs_truncating_};
  }
  std::vector<double> copy_of(const double* values, Index count) const { return {values, values + (run_ ? count : 0)}; }
  void record(auto call) {
    if (run_) run_->calls.emplace_back(std::move(call));
  }

  /// The same run from the prior times a window, or null if that fails.
  std::unique_ptr<Mixture> repeated(const std::vector<double>& window, Context context) {
    auto past = std::exchange(past_, {});
    auto other = std::make_unique<Mixture>(*this);
    past_ = std::move(past);
    other->options_.gives_up = false;
    other->script = nullptr;
    other->belief_ = run_->origin;
    other->needs_truncating_ = run_->needs_truncating;
    Analysis analysis = *window_;
    analysis.load(params_);
    try {
      analysis.update(other->belief_, {0, 0, window.data(), row_inputs_.data()},
                      {rule_, options_.tol, options_.budget, context.pacer});
      other->note_origin();
      for (const auto& call : run_->calls) call(*other, context);
    } catch (const NumericalError&) {
      return nullptr;
    }
    return other;
  }

  void go_back(auto& backward, auto write, Pacer& pacer) const {
    for (Index k = std::ssize(past_) - 1; k >= 0; --k) {
      write(k, past_[k]);
      for (auto link = past_[k].links.rbegin(); (k > 0 || run_) && link != past_[k].links.rend(); ++link) {
        backward.undo(*link);
        pacer.tick(100 * double(link->count_before * rule_.dim));
      }
    }
  }

  /// Writes any reports, the last only if asked. Returns the smoothed origin, if the whole run was kept.
  Components smooth_moments(std::span<const Report> reports, bool with_last, Context context) {
    const Setting setting{rule_, options_.tol, options_.budget, context.pacer};
    BackwardMoments moments(rule_, past_.back().belief);
    const auto write = [&](Index k, const Row& row) {
      if (k + !with_last < std::ssize(reports) && reports[k].is_wanted())
        summary_.write_belief(moments.smoothed(row.belief), row.time, row.inputs.data(), sizes, reports[k], setting);
    };
    go_back(moments, write, context.pacer);
    return run_ ? moments.smoothed(run_->origin) : Components();
  }

  void draw_paths(std::span<const Report> reports, Context context) {
    RandomDraws random(*reports[0].asked);
    BackwardPaths paths(rule_, past_.back().belief, reports[0].asked->draws, random);
    const auto write = [&](Index k, const Row& row) {
      reports[k].set_draws(sizes, summary_.folded(paths.states(row.belief), row.time, row.inputs.data()));
    };
    go_back(paths, write, context.pacer);
  }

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
    if (run_) run_->unresolved = std::max(run_->unresolved, strain.unresolved);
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
  Lazy<Analysis> truncation_, window_;
  /// The belief after the last row outlives a failure, so that another method can take over from it.
  Components belief_, posterior_, at_row_;
  double row_time_ = 0;
  std::vector<double> row_inputs_;
  std::vector<Link> links_;
  std::deque<Row> past_;
  std::optional<Run> run_;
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
