#include "inference/lane_filter.hpp"

#include "inference/discretisation.hpp"

namespace driftwell {
namespace {

/// For one lane, so many intervals are solved at once.
constexpr Index kLookAhead = 32;
/// From the shortest time scale, these reach a stationary law whose longest is 1e15 times that.
constexpr int kDoublingsForever = 60, kMostDoublings = 1000;
/// A product of variances is kept within this factor of 1.
constexpr double kLargestProduct = 1e50;

double interval_before(const Timeline& timeline, Index knot) {
  return timeline.knots[knot] - timeline.knots[std::max<Index>(knot - 1, 0)];
}

}  // namespace

Transitions::Transitions(const LanePlan::Tapes& tapes, Params params, Index width)
    : series(*tapes.series, width),
      doubling_(*tapes.doubling, width, true),
      size_(doubling_.count(Arg::state)),
      parts_(tapes.series->results - size_) {
  series.load(params);
  doubling_.load({});
}

const double* Transitions::solve(bool is_forever) {
  const Index width = series.width(), each = size_ / parts_;
  double* const steps = series.argument(Arg::step);
  series.run();
  const double* const rates = series.result(each);
  double longest = 0;
  for (Index i = 0; i < width; ++i) {
    if (is_forever) steps[i] = rates[i] > 0 ? Discretisation::kLongest / rates[i] : 1;
    if (steps[i] * rates[i] < kInfinity) longest = std::max(longest, steps[i] * rates[i]);
  }
  const int halvings = is_forever || longest <= Discretisation::kLongest
                           ? 0
                           : std::min(std::ilogb(longest / Discretisation::kLongest) + 1, kMostDoublings);
  const double scale = std::ldexp(1.0, -halvings);
  for (Index i = 0; i < width; ++i) steps[i] *= scale;
  if (halvings > 0 || is_forever) series.run();
  for (Index part = 0; part < parts_; ++part)
    std::copy_n(series.result(part * (each + 1)), each * width, doubling_.argument(Arg::state, part * each));
  for (int k = 0; k < (is_forever ? kDoublingsForever : halvings); ++k) doubling_.advance();
  return doubling_.argument(Arg::state);
}

LaneFilter::LaneFilter(const LanePlan& plan, Params params, bool with_tangents, Index width)
    : plan_(plan),
      tapes_(plan.tapes(with_tangents)),
      width_(width),
      parts_(1 + with_tangents),
      size_(tapes_.row.results / parts_),
      is_plain_(tapes_.is_plain),
      start_(tapes_.start, width),
      row_(tapes_.row, width, true),
      intervals_(width),
      last_row_(width),
      steps_(width) {
  start_.load(params);
  row_.load(params);
  if (tapes_.flow) flow_.emplace(*tapes_.flow, width, true).load(params);
  if (tapes_.series) transitions_.emplace(tapes_, params, width == 1 ? kLookAhead : width);
}

void LaneFilter::load_swept(Machine& machine) const {
  const Index count = plan_.system.count(Arg::swept);
  for (Index k = 0; k < count; ++k) {
    double *const values = machine.argument(Arg::swept, k), *const tangents = values + count * machine.width();
    for (Index i = 0; i < machine.width(); ++i) {
      const Lane& lane = lanes_[std::min(i, std::ssize(lanes_) - 1)];
      values[i] = lane.swept[k];
      if (has_tangents()) tangents[i] = lane.direction == k;
    }
  }
}

template <class Value>
DRIFTWELL_INLINE void LaneFilter::feed(double* row, Index knot, Value value) const {
  if (shares_timeline_) return fill_row(row, width_, value(*lanes_[0].series->timeline, knot));
  for (Index i = 0; i < width_; ++i) {
    const Timeline& timeline = *lanes_[std::min(i, std::ssize(lanes_) - 1)].series->timeline;
    row[i] = value(timeline, std::min(knot, timeline.size() - 1));
  }
}

DRIFTWELL_INLINE void LaneFilter::feed_inputs(double* rows, Index knot) const {
  for (Index k = 0; k < plan_.data.inputs; ++k)
    feed(rows + k * width_, knot, [&](const Timeline& timeline, Index own) { return timeline.inputs_at(own)[k]; });
}

void LaneFilter::begin() {
  const auto shares = [&](auto part) {
    return std::ranges::all_of(lanes_, [&](const Lane& lane) { return part(lane) == part(lanes_[0]); });
  };
  shares_timeline_ = shares([](const Lane& lane) { return lane.series->timeline; });
  shares_series_ = shares([](const Lane& lane) { return lane.series; });
  for (Machine* machine : {&start_, &row_, flow_ ? &*flow_ : nullptr}) {
    if (!machine) continue;
    load_swept(*machine);
    machine->set_live(std::ssize(lanes_));
    machine->prepare();
  }
  if (transitions_) load_swept(transitions_->series);
  start_.run();
  std::copy_n(start_.result(0), parts_ * size_ * width_, row_.argument(Arg::state));
  feed(last_row_.data(), 0, [](const Timeline& timeline, Index) { return timeline.knots[0]; });
  ahead_ = -kLookAhead;
}

DRIFTWELL_INLINE void LaneFilter::feed_row(Index knot) {
  using Data = LanePlan::Data;
  const Data& layout = plan_.data;
  double* const data = row_.argument(Arg::data);
  const auto entry = [&](const Series& series, Index k) {
    const Index row = knot < series.timeline->size() ? series.timeline->rows[knot] : -1;
    return row < 0 ? kNaN : series.y[row * layout.outputs + k];
  };
  for (Index k = 0; k < layout.outputs; ++k) {
    if (shares_series_) fill_row(data + k * width_, width_, entry(*lanes_[0].series, k));
    for (Index i = 0; !shares_series_ && i < std::ssize(lanes_); ++i)
      data[k * width_ + i] = entry(*lanes_[i].series, k);
  }
  if (is_plain_) return;
  const Index before = std::max<Index>(knot - 1, 0);
  feed(row_.argument(Arg::time), before, [](const Timeline& timeline, Index own) { return timeline.knots[own]; });
  feed(row_.argument(Arg::step), knot, interval_before);
  feed_inputs(row_.argument(Arg::inputs), before);
  feed_inputs(data + layout.outputs * width_, knot);
  for (Index event = 0; event < layout.events; ++event) {
    feed(data + (layout.outputs + layout.inputs + event) * width_, knot, [&](const Timeline& timeline, Index own) {
      return double(std::ranges::count(timeline.due_at(own), event, &std::pair<Index, Index>::second));
    });
  }
  const auto row_of = [&](Data::Last last) { return data + layout.at(last) * width_; };
  double *const time = row_of(Data::time), *const has_row = row_of(Data::has_row);
  feed(time, knot, [](const Timeline& timeline, Index own) { return timeline.knots[own]; });
  feed(has_row, knot, [](const Timeline& timeline, Index own) { return double(timeline.rows[own] >= 0); });
  for (Index i = 0; plan_.system.obs_white && i < width_; ++i) {
    row_of(Data::since_row)[i] = time[i] - last_row_[i];
    if (has_row[i] > 0) last_row_[i] = time[i];
  }
}

DRIFTWELL_INLINE bool LaneFilter::keeps_coefficients(Index knot) const {
  for (Index i = 0; i < (shares_timeline_ ? 1 : std::ssize(lanes_)); ++i) {
    const Timeline& timeline = *lanes_[i].series->timeline;
    if (knot >= timeline.size()) continue;
    const double time = timeline.knots[knot];
    if (knot < 2 || !same_interval(time - timeline.knots[knot - 1], intervals_[i], time)) return false;
    for (const Index k : inputs_of_step_) {
      if (timeline.inputs_at(knot - 1)[k] != timeline.inputs_at(knot - 2)[k]) return false;
    }
  }
  return true;
}

void LaneFilter::update_coefficients(Index knot) {
  Machine& series = transitions_->series;
  const Index width = series.width();
  const bool is_forever = knot == 0 && plan_.is_stationary;
  feed(intervals_.data(), knot, interval_before);
  if (width_ > 1 || knot >= ahead_ + kLookAhead) {
    for (Index i = 0; i < width; ++i) {
      const Timeline& timeline = *lanes_[std::min(i, std::ssize(lanes_) - 1)].series->timeline;
      const Index own = std::min(knot + (width_ == 1) * i, timeline.size() - 1);
      series.argument(Arg::step)[i] = interval_before(timeline, own);
      for (const Index k : inputs_of_step_)
        series.argument(Arg::inputs, k)[i] = timeline.inputs_at(std::max<Index>(own - 1, 0))[k];
    }
    if (knot == 0 || !inputs_of_step_.empty()) series.prepare();
    coefficients_ = transitions_->solve(is_forever);
    if (!is_forever) ahead_ = knot;
  }
  double* const signals = row_.argument(Arg::signals);
  const Index count = row_.count(Arg::signals);
  if (width_ > 1) std::copy_n(coefficients_, count * width_, signals);
  for (Index k = 0; width_ == 1 && k < count; ++k)
    signals[k] = coefficients_[k * width + (is_forever ? 0 : knot - ahead_)];
  row_.prepare();
}

// A lane that has taken its steps goes on with steps of zero, so it does not hang on the others.
void LaneFilter::flow(Index knot, double dt, Index pieces, Pacer& pacer) {
  feed(steps_.data(), knot, [&](const Timeline& timeline, Index own) {
    return own < knot ? 0 : double(pieces * step_count(interval_before(timeline, own), dt));
  });
  const double most = std::ranges::max(steps_);
  if (most == 0) return;
  double *const time = flow_->argument(Arg::time), *const h = flow_->argument(Arg::step);
  feed(time, knot - 1, [](const Timeline& timeline, Index own) { return timeline.knots[own]; });
  feed(h, knot, interval_before);
  for (Index i = 0; i < width_; ++i) h[i] = steps_[i] > 0 ? h[i] / steps_[i] : 0;
  feed_inputs(flow_->argument(Arg::inputs), knot - 1);
  const Index size = parts_ * size_ * width_;
  std::copy_n(row_.argument(Arg::state), size, flow_->argument(Arg::state));
  for (double step = 1; step <= most; ++step) {
    flow_->advance();
    for (Index i = 0; step < most && i < width_; ++i) {
      time[i] += h[i];
      if (steps_[i] == step) h[i] = 0;
    }
    pacer.tick(tapes_.flow->cost * double(width_));
  }
  std::copy_n(flow_->argument(Arg::state), size, row_.argument(Arg::state));
}

DRIFTWELL_INLINE void LaneFilter::take_logs() {
  double *const sum = row_.argument(Arg::state, size_ - LanePlan::kTotals), *const product = sum + width_;
  const auto is_far = [](auto value) { return (value > kLargestProduct) | (value < 1 / kLargestProduct); };
  for (Index first = 0; first < width_; first += kLanes) {
    if (!(width_ == 1 ? is_far(*product) : xsimd::any(is_far(load(product + first))))) continue;
    for (Index i = first, tangent = size_ * width_; i < std::min(first + kLanes, width_); ++i) {
      if (!is_far(product[i])) continue;
      if (has_tangents()) sum[tangent + i] += std::exchange(product[tangent + i], 0) / product[i];
      sum[i] += std::log(std::exchange(product[i], 1));
    }
  }
}

void LaneFilter::finish(Index knot) {
  const double* const sum = row_.argument(Arg::state, size_ - LanePlan::kTotals);
  for (Index i = 0; i < std::ssize(lanes_); ++i) {
    if (lanes_[i].series->timeline->size() != knot + 1) continue;
    lanes_[i].log_likelihood = -0.5 * (sum[i] + std::log(sum[width_ + i]));
    if (has_tangents())
      lanes_[i].slope = -0.5 * (sum[size_ * width_ + i] + sum[(size_ + 1) * width_ + i] / sum[width_ + i]);
  }
}

void LaneFilter::run(std::span<Lane> lanes, double dt, Index pieces, Pacer& pacer) {
  lanes_ = lanes;
  begin();
  Index knots = 0;
  for (const Lane& lane : lanes) knots = std::max(knots, lane.series->timeline->size());
  double* const is_first = row_.argument(Arg::data, plan_.data.at(LanePlan::Data::is_first));
  const double cost = tapes_.row.cost * double(width_);
  for (Index knot = 0; knot < knots; ++knot) {
    if (knot < 2) fill_row(is_first, width_, knot == 0);
    if (transitions_ && !keeps_coefficients(knot)) update_coefficients(knot);
    if (flow_) flow(knot, dt, pieces, pacer);
    feed_row(knot);
    row_.advance();
    take_logs();
    if (!shares_timeline_ || knot + 1 == knots) finish(knot);
    pacer.tick(cost);
  }
}

}  // namespace driftwell
