#include "filters/mixture/prediction.hpp"

namespace driftwell::mixture {
namespace {

/// The noise's misfit that a step may have, over the root of `tol`.
constexpr double kAllowedMisfit = 0.7;
/// One component's misfit counts up to this, so that a singular light one does not stop all.
constexpr double kMostMisfit = 3;
/// Within an interval, merging waits until the count has grown by this factor.
constexpr double kGrowthToMerge = 1.5;
/// A component under this many times `tol` is not worth many more steps than the others have ever needed.
constexpr double kLight = 3;
/// Under noise a step is short, so this many attempts at one mean that points are caught on a jump of the drift.
constexpr Index kChatter = 2000;
/// So many points move together.
constexpr Index kPointsAtOnce = 200;

void resolve(Components& components, Table& fits, const Target& target, double time, const Setting& setting,
             Strain& strain) {
  const double unresolved = refine(components, fits, target, setting);
  if (unresolved == kInfinity) {
    throw NumericalError(time,
                         "the prediction left the finite numbers. The model may explode or leave its domain within the "
                         "belief's spread: give it bounds or a tighter prior.");
  }
  strain.unresolved = std::max(strain.unresolved, unresolved);
  strain.lost += 1 - components.normalise();
}

/// Of each column, from the rows after the first.
template <class V>
V* deviations(Block<V> terms, Scratch<V>& scratch) {
  V* const found = scratch(terms.cols);
  for (Index a = 0; a < terms.cols; ++a) found[a] = xsimd::sqrt(dot(&terms(1, a), &terms(1, a), terms.rows - 1));
  return found;
}

System without_noise(Terms& terms) {
  System flow = terms.system;
  flow.noise = terms.function(Exprs(flow.dim(), terms.graph.zero()));
  return flow;
}

}  // namespace

Map::Map(Terms& terms, const Exprs& next, bool is_noisy)
    : next_(terms, next, 4 * kLanes), is_affine_(dependence(next, terms.x) <= Dependence::affine) {
  if (is_noisy && terms.noises() > 0) noise_.emplace(terms, false);
}

void Map::load(Params params) {
  next_.load(params);
  if (noise_) noise_->load(params);
}

void Map::apply(Components& components, double t, const double* u, const Setting& setting, Strain& strain) {
  const Rule& rule = setting.rule;
  // Noise that is the same everywhere hides as much of the map's nonlinearity.
  const double* const floors = noise_ && !noise_->uses_state() ? noise_->variances(t, u) : nullptr;
  const Target target{rule.dim, [&](const Components& some, Table& fits) {
                        some.table.for_blocks([&]<class V>(Index b) {
                          Scratch<V> scratch;
                          assess(rule, values_of(next_, rule, some.table.block<V>(b), t, u, scratch), floors, false,
                                 fits.block<V>(b));
                        });
                      }};
  target.look(rule, components, fits_);
  if (noise_ || !is_affine_) resolve(components, fits_, target, t, setting, strain);
  settle(components, rule.points + rule.dim, noise_ && noise_->uses_state(), setting,
         [&]<class V>(Index b, Block<V> terms, Block<V> slopes) {
           terms.slab(0, rule.points).assign(fits_.block<V>(b));
           if (!noise_) return rule.points;
           Scratch<V> scratch;
           const Block<V> root = noise_->read(rule, components.table.block<V>(b), t, u, 1, slopes, scratch).root;
           terms.slab(rule.points, root.rows).assign(root);
           return rule.points + root.rows;
         });
  merge(components, setting);
}

Flow::Flow(Terms& terms, const Rule& rule, double tol, double dt, bool has_jumps)
    : dt_(dt), exact_(has_exact_transition(terms) ? exact_predictor(terms) : nullptr), noise_(terms, !exact_) {
  if (exact_) return;
  const bool is_affine = dependence(terms.drift(terms.x, terms.t), terms.x) <= Dependence::affine;
  const System flow = without_noise(terms);
  for (const Index count : {Index(1), std::min(kPointsAtOnce / rule.points, kMostLanes)}) {
    if (count < 2 && !integrators_.empty()) break;
    integrators_.emplace_back(flow, std::nullopt, count * rule.points, is_affine ? 1e-9 : std::clamp(tol, 1e-9, 3e-4),
                              dt);
    if (has_jumps && noise_.is_present()) integrators_.back().chatter_attempts = kChatter;
    integrators_.back().cloud_spreads = Vector::Zero(rule.dim);
  }
}

void Flow::load(Params params) {
  if (exact_) exact_->load(params);
  noise_.load(params);
  for (Integrator& integrator : integrators_) integrator.load(params);
}

void Flow::transfer(Archive archive) {
  archive("step", controller_.proposal);
  archive("most_attempts", most_attempts_);
  if (exact_) exact_->transfer(archive);
  for (std::size_t k = 0; k < integrators_.size(); ++k)
    integrators_[k].transfer(archive.within("integrator", Index(k)));
}

void Flow::move_exactly(Components& components, double from, double to, const double* u, const Setting& setting) {
  const Rule& rule = setting.rule;
  Image image;
  exact_->advance(from, to, u, {Vector::Zero(rule.dim), Matrix::Identity(rule.dim, rule.dim)}, image, setting.pacer,
                  [](double) {});
  if (!image.slope.allFinite() || !image.rest.allFinite())
    throw NumericalError(to, "the prediction left the finite numbers. Check the model, and its bounds.");
  settle(components, rule.cubic + image.rest.rows(), false, setting, [&]<class V>(Index b, Block<V> terms, Block<V>) {
    const Block<V> component = components.table.block<V>(b);
    terms.fill(0.0);
    for (Index a = 0; a < rule.dim; ++a) {
      for (Index j = 0; j < rule.dim; ++j) add_scaled(terms.col(a), V(image.slope(j, a)), component.col(j), rule.cubic);
      terms(0, a) += image.mean[a];
      for (Index r = 0; r < image.rest.rows(); ++r) terms(rule.cubic + r, a) = image.rest(r, a);
    }
    return terms.rows;
  });
  merge(components, setting);
}

Target Flow::target(const Step& step, const double* u, const Setting& setting) {
  return {setting.rule.dim, [=, this, &setting](const Components& some, Table& fits) {
            const Rule& rule = setting.rule;
            points_.reset(some.count(), rule.points, rule.dim);
            some.table.for_blocks([&]<class V>(Index b) { rule.expand(some.table.block<V>(b), points_.block<V>(b)); });
            for (Index first = 0, count; first < some.count(); first += count) {
              Integrator& integrator = first + 1 < some.count() ? integrators_.back() : integrators_[0];
              const Index room = integrator.points().rows() / rule.points;
              const auto own = [&](Index k) { return integrator.points().middleRows(k * rule.points, rule.points); };
              count = std::min(room, some.count() - first);
              for (Index k = 0; k < room; ++k) own(k) = points_[first + std::min(k, count - 1)];
              const bool is_light =
                  std::ranges::max(std::span(some.weights).subspan(first, count)) < kLight * setting.tol;
              integrator.patient_attempts = is_light ? 2 * most_attempts_ + 10 : std::numeric_limits<Index>::max();
              integrator.run(step.from, step.to, u, setting.pacer);
              if (!is_light) most_attempts_ = std::max(most_attempts_, integrator.attempts_needed().value_or(0));
              for (Index k = 0; k < count; ++k) points_[first + k] = own(k);
            }
            points_.pad();
            some.table.for_blocks(
                [&]<class V>(Index b) { assess(rule, points_.block<V>(b), nullptr, false, fits.block<V>(b)); });
          }};
}

bool Flow::open(const Table& components, const Step& step, const double* u, const Rule& rule) {
  const Index count = components.count();
  openings_.resize(components.blocks());
  roots_.reset(count, rule.dim, rule.dim);
  ahead_.reset(count, rule.dim, rule.dim);
  jacobians_.reset(count, noise_.slope_count(), 1);
  slopes_.reset(count, rule.dim, noise_.uses_state() * rule.dim * rule.bent);
  before_.reset(count, noise_.most_rows(), rule.dim);
  paces_.reset(count, 1, 1);
  bool is_stiff = false;
  components.for_blocks([&]<class V>(Index b) {
    Scratch<V> scratch;
    const Block<V> component = components.block<V>(b);
    const auto local = noise_.read(rule, component, step.from, u, step.h / 2, slopes_.block<V>(b), scratch);
    roots_.block<V>(b).slab(0, local.root.rows).assign(local.root);
    std::copy_n(local.jacobian, jacobians_.rows(), jacobians_.block<V>(b).data);
    Block<V> ahead = ahead_.block<V>(b);
    const std::optional<Index> rows = noise_.carry(local, -step.h / 2, deviations(component, scratch),
                                                   before_.block<V>(b), &ahead, paces_.block<V>(b).data);
    openings_[b] = {local.root.rows, rows.value_or(0)};
    is_stiff |= !rows;
  });
  return !is_stiff;
}

double Flow::attempt(const Components& components, const Step& step, const double* u, const Setting& setting) {
  const Rule& rule = setting.rule;
  trial_ = components;
  is_stiff_ = noise_.is_present() && !open(trial_.table, step, u, rule);
  if (noise_.is_present() && !is_stiff_) {
    settle(trial_, rule.cubic + noise_.most_rows(), noise_.uses_state(), setting,
           [&]<class V>(Index b, Block<V> terms, Block<V> slopes) {
             terms.slab(0, rule.cubic).assign(trial_.table.block<V>(b));
             terms.slab(rule.cubic, openings_[b].rows).assign(before_.block<V>(b));
             slopes.assign(slopes_.block<V>(b));
             return rule.cubic + openings_[b].rows;
           });
  }
  target(step, u, setting).look(rule, trial_, fits_);
  if (!noise_.is_present()) return 0;
  double error = 0;
  fits_.for_blocks([&]<class V>(Index b) {
    Scratch<V> scratch;
    const Index rank = openings_[b].rank;
    const ProcessNoise::Local<V> local{roots_.block<V>(b).slab(0, rank), jacobians_.block<V>(b).data};
    const Block<V> end = fits_.block<V>(b).part(0, 0, rule.points, rule.dim), kicks = ahead_.block<V>(b);
    if (is_stiff_) noise_.carry_stiffly(local, step.h, kicks);
    std::array<double, kLanes> misfits;
    store(misfits.data(),
          noise_.misfit(local, end, kicks.slab(0, is_stiff_ ? rule.dim : rank), deviations(end, scratch),
                        is_stiff_ ? V(1.0) : paces_.block<V>(b)(0, 0), step.h, interval_ / step.h, step.to, u));
    for (Index first = b * kWidthOf<V>, k = first; k < std::min(first + kWidthOf<V>, trial_.count()); ++k) {
      const double misfit = misfits[k - first];
      error += misfit < kInfinity ? trial_.weights[k] * std::min(misfit, kMostMisfit) : kMostMisfit;
    }
  });
  return error / (kAllowedMisfit * std::sqrt(setting.tol));
}

void Flow::accept(Components& components, const Step& step, const double* u, const Setting& setting, Strain& strain) {
  const Rule& rule = setting.rule;
  resolve(trial_, fits_, target(step, u, setting), step.to, setting, strain);
  const double h = is_stiff_ ? step.h : step.h / 2;
  settle(trial_, rule.points + noise_.most_rows(), noise_.uses_state(), setting,
         [&]<class V>(Index b, Block<V> terms, Block<V> slopes) {
           const Block<V> end = terms.slab(0, rule.points), rows = terms.slab(rule.points, noise_.most_rows());
           end.assign(fits_.block<V>(b));
           if (!noise_.is_present()) return rule.points;
           Scratch<V> scratch;
           // The slopes know nothing of relaxation.
           if (is_stiff_) slopes.fill(0.0);
           const auto local =
               noise_.read(rule, end, step.to, u, h, is_stiff_ ? Block<V>{} : slopes, scratch, !is_stiff_);
           const std::optional<Index> count = noise_.carry(local, h, deviations(end, scratch), rows);
           if (!count) noise_.carry_stiffly(local, h, rows);
           return rule.points + count.value_or(rule.dim);
         });
  std::swap(components, trial_);
}

void Flow::advance(Components& components, double from, double to, const double* u, const Setting& setting,
                   Strain& strain) {
  if (exact_) return move_exactly(components, from, to, u, setting);
  interval_ = to - from;
  Index merged_count = components.count();
  const auto take = [&](const Step& step) {
    accept(components, step, u, setting, strain);
    strain.after_step();
    if (step.to < to && double(components.count()) < kGrowthToMerge * double(merged_count)) return;
    merge(components, setting);
    merged_count = components.count();
    if (step.to < to) strain.review(step.to);
  };
  if (!noise_.is_present() || (setting.script && setting.script->replays)) {
    for (Step step{.from = from, .h = 0, .to = from, .is_shortest = false}; step.to < to; take(step)) {
      const double share = noise_.is_present() ? setting.decide(1.0) : 1;
      step.from = std::exchange(step.to, std::lerp(from, to, share));
      step.h = step.to - step.from;
      attempt(components, step, u, setting);
    }
    return;
  }
  std::size_t links = setting.links ? setting.links->size() : 0;
  const StepLimits limits{
      .shortest = std::max(1e-7 * (to - from), 8 * kEpsilon * std::abs(to)),
      .longest = dt_,
      .most_left = 1e7,
      .complaint = "one prediction needs over 10 million steps",
      .remedy = "A fast, noisy state enters the drift nonlinearly. Average it out, or use Particle."};
  integrate(
      controller_, from, to, limits,
      [&](const Step& step) {
        if (setting.links) setting.links->resize(links);
        return StepError<double>{attempt(components, step, u, setting), 2};
      },
      [&](const Step& step) {
        setting.decide((step.to - from) / (to - from));
        take(step);
        if (setting.links) links = setting.links->size();
      });
}

}  // namespace driftwell::mixture
