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
/// A filter watches for false noise over this many rows. It looks back each time that they have narrowed the belief by
/// the first factor, and a model with noise is watched until that no longer shrinks the prior by the second.
constexpr Index kWatchedRows = 64;
constexpr std::size_t kMostLinks = 2000;
constexpr double kNarrowingToLook = 2, kShrinkingToWatch = 1.2;
/// A filter's repeat waits for the prior to shrink by the first factor. It stands if it changes the belief by the
/// second, in deviations, which the window alone does not, and loses less than the third in log-likelihood.
constexpr double kShrinkingToRepeat = 2, kLeastGain = 0.06, kMostLoss = 0.3;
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
    if (rule_.bent > 0) blank_ = std::make_shared<const Mixture>(*this);
    note_origin(true);
  }

  std::unique_ptr<Filter> clone() const override { return std::make_unique<Mixture>(*this); }

  void predict(double from, double to, const double* u, Context context) override {
    record(kPrediction, from, to, nullptr, u);
    const Setting setting = begin(kPrediction, from, u, context);
    Strain strain;
    strain.review = [&](double time) { check(strain, time, u); };
    strain.after_step = [&] { limit_history(); };
    if (flow_) flow_->advance(belief_, from, to, u, setting, strain);
    const double period = model_->jumps.period;
    for (Index k = 0, steps = step_ ? Index(std::round((to - from) / period)) : 0; k < steps; ++k) {
      step_->apply(belief_, from + double(k) * period, u, setting, strain);
      limit_history();
    }
    limit_history();
    check(strain, to, u);
  }

  void fire(Index event, double time, const double* u, Context context) override {
    record(kReset, time, double(event), nullptr, u);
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
      if (outcome) {
        judge({outcome->unresolved}, summary_.outside(posterior_, rule_, row.time, row.u), row.time,
              outcome->unconfirmed);
      }
    } catch (...) {
      links_.resize(links);
      throw;
    }
    std::swap(belief_, posterior_);
    row_time_ = row.time;
    row_inputs_.assign(row.u, row.u + sizes.inputs);
    record(kUpdate, row.time, row.interval, row.y, row.u);
    if (keeps_links()) past_.push_back({std::exchange(links_, {}), belief_, row_time_, row_inputs_});
    double log_density = outcome ? outcome->log_density : 0;
    if (history_) history_->log_likelihood += log_density;
    if (history_ && history_->is_watched) log_density += watch(setting, context);
    if (!model_->log_likelihood) analysis_.errors.widen(report);
    summary_.write_belief(belief_, row.time, row.u, sizes, report, setting);
    if (report.extras) *report.extras = double(belief_.count());
    at_row_ = belief_;
    return log_density;
  }

  void smooth(std::span<const Report> reports, Context context) override {
    const bool draws = reports[0].draws;
    Components origin = smooth_moments(draws ? std::span<const Report>() : reports, false, context);
    std::unique_ptr<Mixture> focused;
    for (int repeat = 0; has_origin() && repeat < kMostRepeats; ++repeat) {
      const Mixture& last = focused ? *focused : *this;
      const Window window = window_about(origin);
      if (!last.may_gain(window, pooled(origin))) break;
      std::unique_ptr<Mixture> next = repeated(window.row, nullptr, context);
      if (!next || !(next->history_->log_likelihood > last.history_->log_likelihood - 1)) break;
      focused = std::move(next);
      origin = focused->smooth_moments(draws ? std::span<const Report>() : reports, true, context);
    }
    if (draws) (focused ? *focused : *this).draw_paths(reports, context);
  }
  void forget_row() override {
    past_.pop_front();
    has_whole_past_ = false;
    if (history_ && !history_->is_watched) history_.reset();
  }

  void rewind() override {
    belief_ = at_row_;
    history_.reset();
  }

  Matrix cloud(Index count) override {
    RandomDraws random(Asked{});
    row_inputs_.resize(sizes.inputs);
    Matrix points = BackwardPaths(rule_, belief_, count, random).states(belief_);
    return (Matrix(count, rule_.dim + 1) << summary_.folded(points, row_time_, row_inputs_.data()), Vector::Ones(count))
        .finished();
  }

  void transfer(Archive archive) override {
    belief_.transfer(archive, rule_);
    archive("needs_truncating", needs_truncating_);
    if (flow_) flow_->transfer(archive.within("flow"));
    bool is_watched = history_ && history_->is_watched;
    if (!archive.reads() || archive.has("is_watched")) {
      archive("is_watched", is_watched);
    } else {
      is_watched = false;
    }
    if (archive.reads()) note_origin(is_watched);
    if (!is_watched || !(archive.reads() ? archive.has("history.calls") : !history_->calls.empty())) return;
    Archive::require(history_.has_value(), "history");
    history_->transfer(archive.within("history"), rule_, sizes);
    if (archive.reads()) has_whole_past_ = false;
  }

 private:
  // A replay that has lost its place meets the wrong kind.
  using enum History::Kind;
  struct Row {
    /// Since the row before.
    std::vector<Link> links;
    Components belief;
    double time;
    std::vector<double> inputs;
  };

  void note_origin(bool is_watched) {
    at_row_ = origin_ = belief_;
    history_.reset();
    if (blank_ && (is_watched || smoothing_))
      history_ = History{.prior = belief_, .needs_truncating = needs_truncating_, .is_watched = is_watched};
  }
  bool has_origin() const { return history_ && has_whole_past_; }
  bool keeps_links() const { return smoothing_ || has_origin(); }
  void record(History::Kind kind, double first, double second, const double* y, const double* u) {
    if (!history_) return;
    history_->calls.push_back({kind, first, second, std::vector<double>(sizes.outputs), {u, u + sizes.inputs}});
    if (y) std::copy_n(y, sizes.outputs, history_->calls.back().y.begin());
  }

  /// A filter's memory must not grow with its steps.
  void limit_history() {
    if (smoothing_) return;
    if (history_ && history_->is_watched && std::max(links_.size(), history_->calls.size()) > kMostLinks)
      forget_history();
    if (!history_) links_.clear();
  }
  void forget_history() {
    history_.reset();
    if (!smoothing_) past_.clear();
  }

  bool may_gain(const Window& window, const Matrix& smoothed) const {
    const bool eager = history_->window.empty() && !model_->noise.uses(Arg::draws);
    return is_worth_repeating(window, shrinking(pooled(origin_), smoothed), history_->unresolved, eager);
  }

  /// The same run from the prior times a window, if there is one, or null if that fails.
  std::unique_ptr<Mixture> repeated(const std::vector<double>& window, Script* decisions, Context context) const {
    auto other = std::make_unique<Mixture>(*blank_);
    other->options_.gives_up = false;
    other->script = decisions;
    other->belief_ = history_->prior;
    other->needs_truncating_ = history_->needs_truncating;
    History& history = other->history_.emplace(History{history_->prior, history_->needs_truncating, window});
    history.is_watched = false;
    try {
      if (!window.empty()) {
        Analysis analysis = *window_;
        analysis.load(params_);
        const Setting setting{rule_, options_.tol, options_.budget, context.pacer, nullptr, decisions};
        history.log_likelihood =
            analysis.update(other->belief_, {0, 0, window.data(), row_inputs_.data()}, setting)->log_density;
      }
      other->origin_ = other->belief_;
      for (const auto& [kind, first, second, y, u] : history_->calls) {
        if (kind == kPrediction) other->predict(first, second, u.data(), context);
        if (kind == kReset) other->fire(Index(second), first, u.data(), context);
        if (kind == kUpdate) other->update({first, second, y.data(), u.data()}, {}, context);
      }
    } catch (const NumericalError&) {
      return nullptr;
    }
    return other;
  }

  /// After an update, repeats the run if false noise has come to matter. Returns the change in the log-likelihood.
  double watch(const Setting& setting, Context context) {
    History& history = *history_;
    const double before = history.log_likelihood;
    // Nothing has been left out before the first update.
    if (history.calls.size() > 1) history.narrowing *= std::max(shrinking(pooled(posterior_), pooled(belief_)), 1.0);
    if (setting.decide(history.narrowing > kNarrowingToLook)) {
      history.narrowing = 1;
      for (int repeat = 0; repeat < kMostRepeats && refocus(setting, context);) ++repeat;
    }
    const double change = history.log_likelihood - before;
    if (++history.rows == kWatchedRows) history.is_watched = false;
    if (!history.is_watched && !(smoothing_ && has_whole_past_)) forget_history();
    return change;
  }

  /// Returns whether a repeat has taken the place of this run.
  bool refocus(const Setting& setting, Context context) {
    History& history = *history_;
    const std::unique_ptr<Mixture> rebuilt = has_whole_past_ ? nullptr : repeated(history.window, nullptr, context);
    Mixture& whole = rebuilt ? *rebuilt : *this;
    if (!whole.has_whole_past_) return history.is_watched = false;
    const Components origin = whole.smooth_moments({}, false, context);
    const Matrix found = pooled(origin), seen = std::exchange(history.seen, found);
    const auto has_shrunk = [&](const Matrix& from, double by) { return !from.size() || shrinking(from, found) > by; };
    history.is_watched = setting.decide(!model_->noise.uses(Arg::draws) || has_shrunk(seen, kShrinkingToWatch));

    const Window window = window_about(origin);
    const bool replays = script && script->replays;
    Script decisions;
    std::unique_ptr<Mixture> next;
    if (!replays && whole.may_gain(window, found) && has_shrunk(history.tried, kShrinkingToRepeat)) {
      history.tried = found;
      next = repeated(window.row, &decisions, context);
    }
    if (!setting.decide(next && next->history_->log_likelihood > history.log_likelihood - kMostLoss &&
                        separation(pooled(belief_), pooled(next->belief_)) > kLeastGain))
      return false;
    if (replays && !(next = repeated(window.row, script, context))) throw NumericalError(row_time_, Script::kLost);
    if (script) script->values.insert(script->values.end(), decisions.values.begin(), decisions.values.end());

    history.window = window.row;
    history.log_likelihood = next->history_->log_likelihood;
    history.unresolved = next->history_->unresolved;
    history.seen.resize(0, 0);
    belief_ = next->belief_;
    origin_ = next->origin_;
    if (flow_) flow_.emplace(*next->flow_);
    // A smoother with a lag holds only its last rows.
    const Index kept = smoothing_ ? std::ssize(past_) : std::ssize(next->past_);
    past_.assign(next->past_.end() - kept, next->past_.end());
    has_whole_past_ = kept == std::ssize(next->past_);
    return true;
  }

  void go_back(auto& backward, auto write, Pacer& pacer) const {
    for (Index k = std::ssize(past_) - 1; k >= 0; --k) {
      write(k, past_[k]);
      for (auto link = past_[k].links.rbegin(); (k > 0 || has_origin()) && link != past_[k].links.rend(); ++link) {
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
    return has_origin() ? moments.smoothed(origin_) : Components();
  }

  void draw_paths(std::span<const Report> reports, Context context) {
    RandomDraws random(*reports[0].asked);
    BackwardPaths paths(rule_, past_.back().belief, reports[0].asked->draws, random);
    const auto write = [&](Index k, const Row& row) {
      reports[k].set_draws(sizes, summary_.folded(paths.states(row.belief), row.time, row.inputs.data()));
    };
    go_back(paths, write, context.pacer);
  }

  Setting begin(History::Kind marker, double time, const double* u, Context context) {
    const Setting setting{rule_, options_.tol, options_.budget, context.pacer, keeps_links() ? &links_ : nullptr,
                          script};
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

  void judge(const Strain& strain, const Summary::Outside& outside, double time, double unconfirmed = 1) {
    if (history_) history_->unresolved = std::max(history_->unresolved, strain.unresolved);
    const bool gives_up = options_.gives_up && !(script && script->replays);
    const auto warn = [&](const std::string& cause, bool others_would_hold_it) {
      if (gives_up && others_would_hold_it) throw NumericalError(time, cause);
      if (warning.empty()) warning = "At t = " + to_text(time) + " " + cause;
    };
    if (unconfirmed * strain.unresolved > kMostUnresolved) {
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
  /// For repeats: the filter before any call, and the prior of this run. A checkpoint or a lag loses some of the past.
  std::shared_ptr<const Mixture> blank_;
  std::optional<History> history_;
  Components origin_;
  bool has_whole_past_ = true;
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
