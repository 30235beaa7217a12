#include "density/passage_times.hpp"

#include "core/functions.hpp"
#include "density/plan.hpp"

namespace driftwell::density {
namespace {

/// Of log(t + scale), at grade 0.
constexpr double kLongestLogStep = 0.22;
/// Of Alexander's (1977) L-stable method of second order, whose two stages share one matrix.
constexpr double kDiagonal = 0.2928932188134525;
/// Walls that have met are this share of their first distance apart, which leaves nothing between them.
constexpr double kClosed = 1e-6;
/// A start on a reflecting wall is moved in by this share of the width.
constexpr double kOffWall = 1e-4;

Function line_terms(const System& system) {
  Terms terms(system);
  const Exprs found = drift_and_diffusion(terms, terms.x);
  return terms.function({found[0], found[1], 1.0 / found[1]});
}

}  // namespace

TimeMesh::TimeMesh(std::vector<double> ends, double scale) : ends_(std::move(ends)), firsts_{0}, scale_(scale) {
  for (const double end : ends_) logs_.push_back(std::log(end + scale));
  for (std::size_t k = 1; k < logs_.size(); ++k)
    firsts_.push_back(firsts_.back() +
                      std::max<Index>(Index(std::ceil((logs_[k] - logs_[k - 1]) / kLongestLogStep)), 4));
}

double TimeMesh::time(int grade, double place) const {
  place /= double(1 << grade);
  const Index k = std::upper_bound(firsts_.begin() + 1, firsts_.end() - 1, place) - firsts_.begin() - 1;
  const double share = (place - double(firsts_[k])) / double(firsts_[k + 1] - firsts_[k]);
  return ends_[k] + (ends_[k] + scale_) * std::expm1(share * (logs_[k + 1] - logs_[k]));
}

TimeMesh::Stencil TimeMesh::around(int grade, double time) const {
  const Index k = std::upper_bound(ends_.begin() + 1, ends_.end() - 1, time) - ends_.begin() - 1;
  const Index count = (firsts_[k + 1] - firsts_[k]) << grade;
  const double place = (std::log(time + scale_) - logs_[k]) / (logs_[k + 1] - logs_[k]) * double(count) - 0.5;
  const Index first = std::clamp<Index>(Index(place) - 1, 0, count - 4);
  const double a = place - double(first), b = a - 1, c = a - 2, d = a - 3;
  return {
      (firsts_[k] << grade) + first, a, {b * c * d * (-1. / 6), a * c * d / 2, -a * b * d / 2, a * b * c * (1. / 6)}};
}

PassagePlan::PassagePlan(const System& system, const Function& given_walls, const Function& given_start,
                         const std::optional<Function>& given_log_start)
    : terms(line_terms(system), {Arg::swept}),
      walls(given_walls, {Arg::swept}),
      start(given_start, {Arg::swept}),
      uses_state(line_terms(system).uses(Arg::state)),
      uses_time(system.depends_on_time() || given_walls.uses(Arg::time)) {
  if (given_log_start) log_start.emplace(*given_log_start, std::initializer_list{Arg::swept});
}

PassageSolver::PassageSolver(const PassagePlan& plan, const TimeMesh& mesh, Params params, std::array<bool, 2> absorbs)
    : plan_(plan), mesh_(mesh), params_(params), absorbs_(absorbs) {}

void PassageSolver::set_swept(const double* swept) {
  swept_ = swept;
  walls_now_ = &machine_for(walls_, plan_.walls, 1);
}

Machine& PassageSolver::machine_for(std::map<Index, Machine>& machines, const Tape& tape, Index batches) {
  const auto [entry, is_new] = machines.try_emplace(batches, tape, batches * kLanes);
  Machine& machine = entry->second;
  if (is_new) machine.load(params_);
  for (Index k = 0; k < machine.count(Arg::swept); ++k) {
    for (Index j = 0; j < batches; ++j) store(machine.argument(Arg::swept, k) + j * kLanes, load(swept_ + k * kLanes));
  }
  machine.prepare();
  return machine;
}

std::array<Batch, 2> PassageSolver::walls_at(double t) {
  walls_now_->set(Arg::time, t);
  walls_now_->run();
  return {load(walls_now_->result(0)), load(walls_now_->result(1))};
}

// Cells grow away from the start, on the scale of its distance from the nearer absorbing wall.
void PassageSolver::place_nodes(int grade, Batch start, Batch width) {
  const Index side = kCellsASide << grade, count = 2 * side + 1;
  for (Aligned<Batch>* rows :
       {&nodes_, &samples_, &per_cell_, &per_gap_, &masses_, &up_, &down_, &pivots_, &lower_, &upper_, &stage_, &next_})
    rows->assign(count, 0.0);
  first_ = absorbs_[0];
  last_ = count - 1 - absorbs_[1];
  const Batch middle =
      xsimd::clip(start / width, Batch(absorbs_[0] ? 0 : kOffWall), Batch(absorbs_[1] ? 1 : 1 - kOffWall));
  const Batch scale = 4.0 / ((absorbs_[0] ? 1.0 / middle : 0.0) + (absorbs_[1] ? 1.0 / (1.0 - middle) : 0.0));
  for (const int sign : {-1, 1}) {
    const Batch growth = safe_exp(xsimd::asinh((sign > 0 ? 1.0 - middle : middle) / scale) / double(side));
    Batch power = 1.0;
    for (Index j = 0; j < side; ++j, power *= growth)
      nodes_[side + sign * j] = middle + sign / 2.0 * scale * (power - 1.0 / power);
  }
  nodes_.back() = 1.0;
  for (Index j = 0; j < count; ++j) {
    const Batch below = nodes_[std::max<Index>(j - 1, 0)], above = nodes_[std::min(j + 1, count - 1)];
    per_cell_[j] = 2.0 / (above - below);
    if (j + 1 < count) per_gap_[j] = 1.0 / (above - nodes_[j]);
    // The noise may vanish on a wall.
    samples_[j] = j == 0 ? above / 4.0 : j + 1 == count ? (below + 3.0) / 4.0 : nodes_[j];
  }
}

void PassageSolver::tabulate(double t, double h, std::array<Batch, 2> before, std::array<Batch, 2> after) {
  const Index count = std::ssize(nodes_), stride = plan_.uses_state ? kLanes : 0;
  const Batch low = 0.5 * (before[0] + after[0]), width = 0.5 * (before[1] + after[1]) - low;
  const Batch shift = (after[0] - before[0]) / h, stretch = (after[1] - before[1]) / h - shift;
  Machine& machine = *terms_now_;
  for (Index j = 0; j < count && plan_.uses_state; ++j)
    store(machine.argument(Arg::state) + j * kLanes, mul_add(width, samples_[j], low));
  machine.set(Arg::time, t);
  machine.run();
  const double *const drift = machine.result(0), *const diffusion = machine.result(1),
                      *const inverse = machine.result(2);
  const auto pull = [&](Index j) {
    return (load(drift + j * stride) - mul_add(stretch, samples_[j], shift)) * load(inverse + j * stride);
  };
  const Batch per_area = 1.0 / (width * width);
  const auto spread = [&](Index j) { return load(diffusion + j * stride) * per_area * per_cell_[j]; };
  Batch pull_below = pull(0), spread_below = spread(0);
  for (Index j = 0; j + 1 < count; ++j) {
    const Batch pull_above = pull(j + 1), spread_above = spread(j + 1);
    // Central differences, with just enough more diffusion that neither rate can be negative.
    const Batch lean = 0.25 * width * (pull_below + pull_above),
                even = xsimd::sqrt(mul_add(lean, lean, per_gap_[j] * per_gap_[j]));
    up_[j] = spread_below * (even + lean);
    down_[j + 1] = spread_above * (even - lean);
    pull_below = pull_above;
    spread_below = spread_above;
  }
}

std::array<Batch, 2> PassageSolver::step(double h, Batch shift) {
  // Pivots are built from column sums, so that a rare escape keeps its digits.
  const double part = kDiagonal * h;
  const Index first = first_, last = last_;
  const Batch *const up = up_.data(), *const down = down_.data();
  Batch *const pivots = pivots_.data(), *const lower = lower_.data(), *const upper = upper_.data();
  Batch *const masses = masses_.data(), *const stage = stage_.data(), *const next = next_.data();
  const Batch kept = 1.0 - xsimd::min(part * shift, Batch(0.9));
  Batch inherited = part * down[first], carried = 0.0;
  for (Index j = first; j <= last; ++j) {
    const Batch sum = kept + inherited, rise = part * up[j], fall = j < last ? part * down[j + 1] : 0.0;
    const Batch inverse = pivots[j] = 1.0 / (sum + rise);
    inherited = sum * fall * inverse;
    upper[j] = fall * inverse;
    stage[j] = masses[j] + carried;
    carried = (lower[j] = rise * inverse) * stage[j];
  }
  const auto substitute_back = [&](Batch* x) {
    Batch above = 0.0, sum = 0.0;
    for (Index j = last; j >= first; --j) sum += x[j] = above = mul_add(upper[j], above, x[j] * pivots[j]);
    return sum;
  };
  const Batch staged = substitute_back(stage);
  constexpr double kAhead = (1 - kDiagonal) / kDiagonal;
  carried = 0.0;
  for (Index j = first; j <= last; ++j) {
    const Batch right = mul_add(Batch(kAhead), stage[j] - masses[j], masses[j]);
    carried = next[j] = j == first ? right : mul_add(lower[j - 1], carried, right);
  }
  const Batch left = substitute_back(next);

  const auto mean = [](Batch early, Batch late) { return (1 - kDiagonal) * early + kDiagonal * late; };
  const Batch per_mass = 1.0 / mean(staged, left);
  const std::array hazards{xsimd::abs(down[first] * mean(stage[first], next[first]) * per_mass),
                           xsimd::abs(up[last] * mean(stage[last], next[last]) * per_mass)};
  // A step that is far too long for the decay changes the sign, which its first stage never does.
  const Mask is_sound = left > 0.05 * staged;
  const Batch factor = 1.0 / xsimd::select(is_sound, left, staged);
  for (Index j = first; j <= last; ++j)
    masses[j] = mul_add(xsimd::select(is_sound, next[j], stage[j]), factor, Batch(1e-250));
  return hazards;
}

// Each cell is sampled at several points, since a start may have edges.
void PassageSolver::spread_start(Batch low, Batch width) {
  constexpr int kSamplesASide = 8;
  const Index count = std::ssize(nodes_);
  Machine& machine = machine_for(log_start_, *plan_.log_start, count);
  Batch top = -kInfinity, sum = 0.0;
  masses_.assign(count, 0.0);
  for (int sample = 0; sample < 2 * kSamplesASide; ++sample) {
    const auto gap = [&](Index j) {
      return nodes_[std::clamp<Index>(j + (sample % 2 ? 1 : -1), 0, count - 1)] - nodes_[j];
    };
    const double share = (sample / 2 + 0.5) / (2 * kSamplesASide);
    for (Index j = 0; j < count; ++j)
      store(machine.argument(Arg::state) + j * kLanes, low + width * (nodes_[j] + share * gap(j)));
    machine.run();
    const Batch before = top;
    for (Index j = 0; j < count; ++j) top = xsimd::max(top, load(machine.result(0) + j * kLanes));
    const Batch shift = xsimd::select(top > -kInfinity, top, Batch(0.0)), shrink = safe_exp(before - shift);
    for (Index j = 0; j < count; ++j)
      masses_[j] = masses_[j] * shrink + xsimd::abs(gap(j)) * safe_exp(load(machine.result(0) + j * kLanes) - shift);
  }
  // The half cell on an absorbing wall leaves at once, which no later time sees.
  for (const Batch mass : masses_) sum += mass;
  for (Batch& mass : masses_) mass /= sum;
}

void PassageSolver::solve(int grade, Index steps, PassageCurves& curves, Pacer& pacer) {
  Machine& start = machine_for(start_, plan_.start, 1);
  start.run();
  std::array<Batch, 2> walls = walls_at(0);
  const Batch low = walls[0], width = walls[1] - low, offset = load(start.result(0)) - low;
  place_nodes(grade, offset, width);
  const Index count = std::ssize(nodes_), middle = count / 2;
  terms_now_ = &machine_for(terms_, plan_.terms, plan_.uses_state ? count : 1);
  tabulate(0, 1, walls, walls);
  const auto inverse = [&](Index j) { return load(terms_now_->result(2) + plan_.uses_state * j * kLanes); };
  distance.fill(0.0);
  for (Index j = 0; j + 1 < count; ++j)
    distance[j >= middle] += width / per_gap_[j] * xsimd::sqrt(0.5 * (inverse(j) + inverse(j + 1)));
  head_start = 0.5 * load(start.result(1)) * inverse(middle);

  masses_[middle] = 1.0;
  if (plan_.log_start) spread_start(low, width);

  const Mask is_valid = (width > 0.0) & (offset >= 0.0) & (offset <= width) & (head_start >= 0.0);
  Batch inside = 0.0, hazard = 0.0;
  for (Index j = first_; j <= last_; ++j) inside += masses_[j];
  Batch log_survival = xsimd::select(is_valid, safe_log(inside), Batch(kNaN));
  for (Aligned<Batch>& curve : curves) curve.resize(steps);
  Mask is_open(true);
  double t = 0;
  for (Index k = 0; k < steps; ++k) {
    const double to = mesh_.time(grade, double(k + 1)), h = to - t;
    if (plan_.uses_time) {
      std::array<Batch, 2> later = walls_at(to);
      is_open = is_open & (later[1] - later[0] > kClosed * width);
      const Batch centre = 0.5 * (walls[0] + walls[1]);
      for (const int side : {0, 1})
        later[side] = xsimd::select(is_open, later[side], centre + (side - 0.5) * kClosed * width);
      tabulate(t + h / 2, h, std::exchange(walls, later), later);
    }
    const std::array<Batch, 2> hazards = step(h, hazard);
    hazard = hazards[0] + hazards[1];
    curves[2][k] = log_survival - h / 2 * hazard;
    for (const int side : {0, 1}) curves[side][k] = curves[2][k] + safe_log(hazards[side] + 1e-300);
    log_survival -= h * hazard;
    t = to;
    pacer.tick(double(count) * (20 + plan_.terms.cost * kLanes));
  }
}

}  // namespace driftwell::density
