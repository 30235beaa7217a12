#include "paths/step_choice.hpp"

#include <algorithm>

#include "core/errors.hpp"
#include "paths/pilot.hpp"
#include "stepping/sparse_lu.hpp"

namespace driftwell {
namespace {

constexpr Index kFewestPaths = 16, kUsualPaths = 512, kMostPaths = 8192, kMostExplorers = 256;
/// Few paths underrate the spread under root noise several times over.
constexpr Index kPathsForHeavyTails = 256;
/// The pilot has a path for this many of the job's, or else about that many nanoseconds a trial.
constexpr double kPathsPerPilotPath = 64, kQuickTrial = 3e4, kPathsPerExplorer = 256;
/// Past this many nanoseconds a trial, a step stands if no bias shows twice in a row, though chance may hide one.
constexpr double kLongTrial = 4e7;
/// But not if a gap of this many times its limit could be hidden.
constexpr double kMostUnproven = 100;
constexpr double kMostStoredValues = 1 << 22;
constexpr double kFewestSteps = 32, kMostChosenSteps = 1 << 27;
/// The bias is this many gaps at weak order 1, and fewer at order 2.
constexpr double kBiasPerGap = 2;
/// Smooth models show gaps of a quarter to a tenth of how far their copies have lately parted, at the usual
/// tolerance. Copies part as h while their bias falls as h^2, so a finer one needs only the root of that.
constexpr double kUsualTolerance = 1e-2, kRecentPerTolerance = 1.5, kRecentAtRoot = 0.2;
/// Beyond this many steps, it pays to ask what holds them back: stiffness, a few hard spells, or the drift's error,
/// which is far less with rk4.
constexpr double kManySteps = 2000, kCostOfRk4 = 2;
/// Own steps must be this much cheaper, as the rule first has them, since the tolerance may yet refine them.
constexpr double kMarginOfOwnSteps = 2;
/// Between events, a shared step is at least this share of the mean own one.
constexpr double kMostRefining = 32;
constexpr double kFirstFactor = 0.3;
constexpr const char *kExplicit = "ri6", *kImplicit = "implicit_ri6";

class Chooser {
 public:
  Chooser(const WhitePlans& plans, const Ensemble& whole, const StepRequest& request, Index threads, Monitor& monitor)
      : plans_(plans),
        whole_(whole),
        request_(request),
        dim_(plans.system.dim()),
        span_(whole.timeline.span()),
        pilot_(plans.system, whole,
               Index(std::clamp(
                   kMostStoredValues / double(3 * dim_ * kUsualPaths * std::min<Index>(whole.swept.rows(), 9)), 12.0,
                   512.0)),
               threads, monitor) {}

  StepChoice choose() {
    const bool is_white = plans_.system.noises() > 0;
    StepChoice choice{!request_.method.empty() ? request_.method : is_white ? kExplicit : "rk4"};
    double gap = 0;
    for (Index k = 1; k < whole_.timeline.size(); ++k)
      gap = std::max(gap, whole_.timeline.knots[k] - whole_.timeline.knots[k - 1]);
    choice.dt = span_ > 0 ? std::min({span_ / kFewestSteps, gap, request_.longest}) : 1;
    if (span_ == 0) return choice;
    if (choice.method == kImplicit && !plans_.allows_own_steps()) {
      throw std::invalid_argument(
          "Implicit steps need white noise alone, and a model with no callback or large dense matrix. Leave method "
          "out.");
    }
    const bool needs_own = choice.method == kImplicit || request_.needs_own_steps;
    if (needs_own || plans_.stop || plans_.system.may_hide()) explore(choice);
    if (needs_own && !choice.own) choice.own = explored_;
    refine(choice);
    if (pilot_.take_hardest_values(paired(choice))) refine(choice);
    if (choice.own) choice.dt = kNaN;
    return choice;
  }

 private:
  Pilot::MakeScheme paired(const StepChoice& choice) const {
    return [this, choice](const Ensemble& ensemble) {
      const WhitePlan& plan = plans_.get(choice.method, choice.own ? Sizing::own : Sizing::shared, true);
      return choice.own ? own_scheme(plan, ensemble, *choice.own) : white_scheme(plan, ensemble, choice.dt);
    };
  }

  NumericalError too_many_steps() const {
    return NumericalError(
        "No step above " + to_text(span_ / kMostChosenSteps) + " met tol=" + to_text(request_.tolerance) +
        " between t = " + to_text(whole_.timeline.knots[0]) + " and " + to_text(whole_.timeline.knots.back()) +
        ". Raise tol, shorten the times, or choose dt yourself.");
  }

  static NumericalError all_failed(const Tally& tally) {
    return NumericalError(tally.first_failure,
                          "every trial path had failed, however short its steps. The model explodes, leaves its domain "
                          "or is extremely stiff: check it, or give bounds, a stop or dt.");
  }

  /// What one of a path's own steps costs, in shared ones.
  double cost_of_own_step(const std::string& method) const {
    const WhitePlan& shared = plans_.get(method == kImplicit ? kExplicit : method, Sizing::shared, false);
    return own_step_cost(plans_.get(method, Sizing::own, false)) / shared_step_cost(shared);
  }

  /// Takes some paths by their own steps. Returns none if one is over the budget, and sets `needed` to its likely
  /// steps.
  std::optional<Pilot::Run> try_own(const std::string& method, OwnSteps setting, Index paths, double budget,
                                    OverBudget& needed) {
    setting.budget = budget + 2 * double(pilot_.ensemble.timeline.size());
    try {
      const WhitePlan& plan = plans_.get(method, Sizing::own, false);
      return pilot_.run(paths, [&](const Ensemble& ensemble) { return own_scheme(plan, ensemble, setting); });
    } catch (const OverBudget& over) {
      needed = over;
    }
    return {};
  }

  /// Explicit and implicit steps race on a budget that grows. Implicit ones win if they finish at less cost than shared
  /// explicit ones would.
  Pilot::Run race(StepChoice& choice, const OwnSteps& setting, Index paths) {
    if (explicit_steps_ < kInfinity) choice.method = kExplicit;
    explicit_steps_ = kInfinity;
    bool may_switch = request_.method.empty() && !request_.shares_step && choice.method == kExplicit;
    OverBudget first{}, second{kInfinity, kInfinity};
    for (double budget = kManySteps;; budget *= 8) {
      if (auto run = try_own(choice.method, setting, paths, budget, first)) return std::move(*run);
      try {
        const double steps = std::max(first.at_mean_pace, first.at_last_pace);
        const double worth = may_switch ? steps / (kMarginOfOwnSteps * cost_of_own_step(kImplicit)) : 0;
        if (auto run =
                may_switch ? try_own(kImplicit, setting, paths, std::min(worth, budget), second) : std::nullopt) {
          choice.method = kImplicit;
          explicit_steps_ = steps;
          return std::move(*run);
        }
      } catch (const TooDense&) {
        may_switch = false;
      }
      // A path that stops may need only a small part of the span.
      const double needed = plans_.stop ? 8 * budget : std::min(first.at_mean_pace, second.at_mean_pace);
      if (budget > 1e5 && needed > kMostChosenSteps) throw too_many_steps();
    }
  }

  /// Lets some paths take their own steps, and keeps those if they are uneven enough to beat a shared one. The first
  /// run knows no spreads, so it heeds only the rates.
  void explore(StepChoice& choice) {
    if (std::exchange(has_explored_, true) || !plans_.allows_own_steps()) return;
    // At stops and roots, few paths cannot show a bias as small as the tolerance, so the rule must be fine enough.
    const double fineness = plans_.stop ? 2 : *plans_.has_roots ? 3 : kInfinity;
    const double factor = std::min(kFirstFactor, fineness * std::sqrt(request_.tolerance));
    OwnSteps setting{factor, std::vector(dim_, kInfinity), std::vector(dim_, 0.0)};
    const bool may_hide = plans_.stop || plans_.system.may_hide();
    Pilot::Run run = race(choice, setting, *plans_.has_roots ? kPathsForHeavyTails : kFewestPaths);
    const auto has_failed = [&] {
      return std::ranges::all_of(run.samples, [](auto& some) { return some.paths.empty(); });
    };
    const bool is_blind = has_failed();
    for (Index state = 0; state < dim_; ++state) {
      // A start without spread that explodes under long steps gives no scale but its own size.
      if (is_blind) setting.spreads[state] = 1e-2 * pilot_.ensemble.start.points.col(state).cwiseAbs().maxCoeff();
      if (!is_blind) measure(run, state, setting);
    }
    Index paths = pilot_.ensemble.paths;
    if (may_hide || is_blind || choice.method == kImplicit) {
      // A feature that few paths come near matters only to a large ensemble.
      paths = std::clamp(round_up(Index(double(whole_.paths) / kPathsPerExplorer), kFewestPaths), kFewestPaths,
                         kMostExplorers);
      run = race(choice, setting, paths);
      if (has_failed()) throw all_failed(run.tally);
      for (Index state = 0; state < dim_ && (is_blind || !*plans_.has_roots); ++state) measure(run, state, setting);
    }
    explored_ = setting;
    const double steps = run.tally.steps / double(paths * std::ssize(run.samples));
    const auto [shortest, hiding] = run.tally.refused;
    if (request_.shares_step) {
      // A spike may shoot to its threshold in steps that are too short to share. Those last too briefly to matter.
      choice.dt = std::min({choice.dt, hiding / 2, run.lived / steps});
      least_dt_ = choice.dt / kMostRefining;
      return;
    }
    choice.dt = std::min({choice.dt, hiding / 2, 2 * run.lived / steps, 4 * shortest});
    // A block of paths that stop runs for as long as its last.
    const double shared_steps = (plans_.stop ? run.longest_lived : span_) / std::min(choice.dt, shortest);
    const bool are_uneven = shared_steps > kMarginOfOwnSteps * cost_of_own_step(choice.method) * steps;
    if (are_uneven || run.tally.failures > 0 || choice.method == kImplicit) choice.own = setting;
    stable_dt_ = shortest / 2;
    meets_features_ = hiding < kInfinity;
  }

  void measure(const Pilot::Run& run, Index state, OwnSteps& setting) const {
    double spread = kInfinity, centre = 0, count = 0;
    for (const Sample& sample : run.samples) {
      if (sample.paths.empty()) continue;
      const std::vector<double> spreads = spreads_of(sample, state);
      double travel = 0;
      for (std::size_t path = 0; path < sample.paths.size(); ++path) {
        travel += std::abs(sample.at(path, sample.times - 1, state) - sample.at(path, 0, state)) /
                  double(sample.paths.size());
        centre += (sample.at(path, sample.times - 1, state) - centre) / ++count;
      }
      // Paths that have all stopped on one boundary have no spread left.
      spread = std::min(spread, std::max({*std::min_element(spreads.begin() + 1, spreads.end()),
                                          0.1 * std::ranges::max(spreads), plans_.stop ? 0.5 * travel : 0}));
    }
    setting.spreads[state] = spread;
    setting.centres[state] = centre;
  }

  Index pilot_paths(const StepChoice& choice) const {
    const double rows = double(pilot_.ensemble.swept.rows()), cost = paired(choice)(pilot_.ensemble).cost;
    const double quick = std::min(kQuickTrial / (cost * rows), double(kUsualPaths));
    const double wanted = std::max({quick, double(kFewestPaths), double(whole_.paths) / kPathsPerPilotPath});
    const double room = kMostStoredValues / (rows * double(3 * dim_ * pilot_.ensemble.timeline.saved));
    return round_up(Index(std::max(std::min({wanted, double(kMostPaths), room}), 1.0)), kFewestPaths);
  }

  /// At a root the copies part by errors of mean zero. The rule has then settled the step, if it was asked and met one.
  double recent_limit() const {
    const double smooth =
        kRecentPerTolerance * std::max(request_.tolerance, std::sqrt(kUsualTolerance * request_.tolerance));
    if (!*plans_.has_roots || (explored_ && !meets_features_)) return smooth;
    return explored_ ? kInfinity : kRecentAtRoot * std::sqrt(request_.tolerance);
  }

  /// Shrinks the steps until the gap between whole and half ones is within its share of the tolerance.
  void refine(StepChoice& choice) {
    bool may_try_rk4 = request_.method.empty() && choice.method == kExplicit && !plans_.system.noise.uses(Arg::state);
    bool was_clear = false;
    for (double lost_before = kInfinity, fallback_dt = 0;;) {
      const Index paths = pilot_paths(choice);
      const Pilot::Run run = pilot_.run(paths, paired(choice));
      const double total = double(paths * std::ssize(run.samples)), lost = double(run.tally.failures) / total;
      const double steps = choice.own ? run.tally.steps / total : span_ / choice.dt;
      // Paths fail because a shared step is unstable, which shorter ones cure, or because the model itself explodes.
      if (lost == 1 && (choice.own || steps > 1e6) && least_dt_ == 0) throw all_failed(run.tally);
      if (lost > 0 && !choice.own && choice.dt > least_dt_ &&
          (explored_ || lost == 1 || steps < 1e4 || lost < 0.7 * lost_before)) {
        lost_before = lost;
        // What the rule allowed most paths has lost others, as a pole does.
        if (!request_.shares_step && (choice.dt <= stable_dt_ || steps > kManySteps)) choice.own = explored_;
        choice.dt = std::max({choice.dt / 8, stable_dt_, least_dt_});
        if (span_ / choice.dt > kManySteps) explore(choice);
        continue;
      }

      const GapLimits limits{request_.tolerance / kBiasPerGap, recent_limit()};
      Gaps gaps;
      for (const Sample& sample : run.samples) {
        if (!sample.paths.empty()) gaps.add(gaps_of(sample, plans_.system, plans_.stop.has_value(), limits));
      }
      choice.bias = kBiasPerGap * gaps.measured;
      choice.bias_error = kBiasPerGap * gaps.error;
      double excess = gaps.excess;
      const bool is_clear = gaps.measured <= limits.gap;
      const double cost =
          choice.own ? run.tally.steps * plans_.get(choice.method, Sizing::own, true).tape.cost : run.cost;
      if (is_clear && was_clear && cost > kLongTrial && excess < kMostUnproven) excess = std::min(excess, 1.0);
      was_clear = is_clear;
      // The bridge takes a stop for flat, so a passage must take many shared steps.
      if (!choice.own) excess = std::max(excess, std::pow(choice.dt / (2 * request_.tolerance * gaps.lived), 2));
      if (excess <= 1 || choice.dt <= least_dt_ || (lost > 0 && steps > 1e5)) return;

      const double needed = steps * std::sqrt(excess);
      if (choice.own && needed * cost_of_own_step(choice.method) > explicit_steps_) {
        choice = {kExplicit, span_ / std::exchange(explicit_steps_, kInfinity)};
        continue;
      }
      const bool is_slow = !choice.own && needed > kManySteps && steps > kManySteps / 8;
      if (is_slow && !has_explored_) {
        const double dt = choice.dt;
        explore(choice);
        if (choice.own || choice.dt < dt) continue;
      }
      if (is_slow && std::exchange(may_try_rk4, false)) {
        fallback_dt = span_ / needed;
        choice.method = "rk4";
        continue;
      }
      if (steps * std::min(std::sqrt(excess), 32.0) > kMostChosenSteps && fallback_dt == 0) throw too_many_steps();
      const double shrink = std::clamp(0.85 * std::pow(excess, fallback_dt > 0 ? -0.3 : -0.5), 0.2, 0.7);
      (choice.own ? choice.own->factor : choice.dt) *= shrink;
      choice.dt = std::max(choice.dt, least_dt_);
      if (choice.dt < kCostOfRk4 * fallback_dt) {
        choice.method = kExplicit;
        choice.dt = std::exchange(fallback_dt, 0);
      }
    }
  }

  const WhitePlans& plans_;
  const Ensemble& whole_;
  const StepRequest& request_;
  const Index dim_;
  const double span_;
  Pilot pilot_;
  bool has_explored_ = false, meets_features_ = false;
  /// What exploring found: the setting of own steps, and a shared step that all its paths could take.
  std::optional<OwnSteps> explored_;
  double stable_dt_ = 0, least_dt_ = 0;
  /// Once implicit steps have won the race: how many explicit ones they save.
  double explicit_steps_ = kInfinity;
};

}  // namespace

StepChoice choose_steps(const ChoosingPlans& plans, const Ensemble& ensemble, const StepRequest& request, Index threads,
                        Monitor& monitor) {
  const auto choose = [&] { return Chooser(plans, ensemble, request, threads, monitor).choose(); };
  // Neither signals nor hidden code can be compared with those of the last call.
  if (!plans.allows_own_steps()) return choose();
  const auto& [timeline, start, seed, first, paths, swept, params, signals, errors, share, is_antithetic] = ensemble;
  std::vector<double> key{request.tolerance, request.longest, double(request.needs_own_steps),
                          double(request.shares_step), double(paths)};
  const auto add = [&](const auto& values) {
    key.push_back(double(values.size()));
    key.insert(key.end(), values.data(), values.data() + values.size());
  };
  add(request.method), add(timeline.knots), add(timeline.rows), add(timeline.inputs);
  add(start.points), add(start.root), add(swept), add(params);
  for (const auto& [knot, event] : timeline.due) key.insert(key.end(), {double(knot), double(event)});
  if (const std::lock_guard lock(plans.lock); plans.last_choice.first == key) return plans.last_choice.second;
  const StepChoice choice = choose();
  const std::lock_guard lock(plans.lock);
  plans.last_choice = {std::move(key), choice};
  return choice;
}

}  // namespace driftwell
