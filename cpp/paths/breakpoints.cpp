#include "paths/breakpoints.hpp"

#include <algorithm>
#include <set>

#include "core/errors.hpp"
#include "core/threads.hpp"
#include "tape/enclosure.hpp"
#include "tape/kinks.hpp"

namespace driftwell {
namespace {

constexpr Index kPiecesAtOnce = 16, kMostSweptRows = 1024;
/// In a whole timeline, and in one interval of a filter.
constexpr std::size_t kMostPieces = 1 << 21, kMostPiecesOfInterval = 1 << 17;
/// A piece is left alone once what it may hide is this share of a term's integral.
constexpr double kNegligibleDoubt = 1e-9;

/// Near zero, times count as no finer than they are a little later.
double rounding_at(double time, const Timeline& timeline) {
  return 2 * kEpsilon * std::max({std::abs(time), std::abs(timeline.knots[0]), 1e-4 * timeline.span()});
}

}  // namespace

Breakpoints::Functions Breakpoints::functions_of(const System& system, const std::optional<Function>& other,
                                                 std::optional<double> width) {
  Terms terms(system);
  Graph& graph = terms.graph;
  const Exprs draws = graph.variables(system.noises()), data = graph.variables(other ? other->count(Arg::data) : 0);
  const Exprs roots =
      join({terms.call(system.drift, terms.x, terms.t), terms.call(system.noise, terms.x, terms.t, {.draws = draws}),
            other ? terms.call(*other, terms.x, terms.t, {.data = data}) : Exprs{}});
  constexpr char kTime = 1, kPath = 2;
  std::vector<char> uses(graph.nodes.size());
  uses[terms.t.id] = kTime;
  for (const Expr variable : join({terms.x, terms.arguments.signals, draws, data})) uses[variable.id] = kPath;
  std::set<NodeId> largest;
  const auto keep_if_scheduled = [&](NodeId id) {
    if (uses[id] == kTime) largest.insert(id);
  };
  Exprs branches, scheduled;
  for (const NodeId id : graph.needed_by(roots)) {
    graph.for_operands(id, [&](NodeId operand) { uses[id] |= uses[operand]; });
    if (uses[id] & kPath) graph.for_operands(id, keep_if_scheduled);
    if (const auto piece = uses[id] == kTime ? piece_of(graph.at(id)) : std::nullopt) branches.push_back(*piece);
  }
  for (const Expr root : roots) keep_if_scheduled(root.id);
  for (const NodeId id : largest) scheduled.push_back(graph.at(id));

  const Expr end = graph.variable();
  Arguments clock = terms.arguments.with({.step = {end}});
  clock.state = clock.signals = {};
  Enclosure enclosure(graph, width.value_or(kInfinity), false);
  enclosure.move(terms.t, {terms.t, end});
  Exprs changes(2, graph.zero()), doubts, sizes;
  for (const Range& range : enclosure(branches)) changes[0] += range.low < range.high;
  for (const Expr branch : branches)
    changes[1] += graph.zero() < abs(enclosure.ends(branch)[1] - enclosure.ends(branch)[0]);
  for (const Range& range : enclosure(width ? scheduled : Exprs{})) {
    if (range.doubt.is_zero()) continue;
    doubts.push_back(range.doubt);
    sizes.push_back(range.clearance());
  }
  return {{clock, branches.empty() ? Exprs{} : changes}, {clock, join({doubts, sizes})}};
}

Breakpoints::Breakpoints(const System& system, const std::optional<Function>& other, std::optional<double> width)
    : Breakpoints(functions_of(system, other, width)) {}

Breakpoints::Breakpoints(const Functions& functions)
    : switches_(Tape(functions.switches), kPiecesAtOnce),
      features_(Tape(functions.features), kPiecesAtOnce),
      has_switches_(functions.switches.results() > 0),
      uses_inputs_(functions.switches.uses(Arg::inputs) || functions.features.uses(Arg::inputs)),
      uses_swept_(functions.switches.uses(Arg::swept) || functions.features.uses(Arg::swept)),
      terms_(functions.features.results() / 2) {}

void Breakpoints::load(Params params) {
  switches_.load(params);
  features_.load(params);
}

template <class Visit>
void Breakpoints::evaluate(Machine& machine, const Pieces& pieces, const Timeline& timeline, Visit visit) {
  for (Index first = 0; first < std::ssize(pieces); first += kPiecesAtOnce) {
    const Index live = std::min(kPiecesAtOnce, std::ssize(pieces) - first);
    for (Index i = 0; i < kPiecesAtOnce; ++i) {
      const Piece& piece = pieces[first + std::min(i, live - 1)];
      machine.argument(Arg::time)[i] = piece.from;
      machine.argument(Arg::step)[i] = piece.to;
      for (Index k = 0; uses_inputs_ && k < timeline.inputs.cols(); ++k)
        machine.argument(Arg::inputs, k)[i] = timeline.inputs_at(piece.knot)[k];
    }
    machine.set_live(live);
    machine.run();
    for (Index i = 0; i < live; ++i) visit(pieces[first + i], i);
    if (first % (1 << 14) == kPiecesAtOnce) poll_this_thread();
  }
}

Breakpoints::Pieces Breakpoints::switches(Pieces open, const Timeline& timeline, std::size_t most) {
  Pieces narrow, gaps;
  while (!open.empty()) {
    // So many pieces mean that the enclosure cannot decide, as where a term only touches its threshold.
    const bool is_crowded = open.size() > most;
    Pieces next;
    evaluate(switches_, open, timeline, [&](const Piece& piece, Index lane) {
      if (!(switches_.result(is_crowded)[lane] > 0 || switches_.result(1)[lane] > 0)) return;
      const double middle = (piece.from + piece.to) / 2, margin = rounding_at(middle, timeline);
      // The margin keeps the rounded end of a step on its own side of the switch.
      if (piece.to - piece.from <= margin)
        return narrow.push_back({piece.from - margin, piece.to + margin, piece.knot});
      next.insert(next.end(), {{piece.from, middle, piece.knot}, {middle, piece.to, piece.knot}});
    });
    if (is_crowded && next.size() > 2 * most) {
      throw std::invalid_argument("The model switches over " + std::to_string(most) +
                                  " times between t = " + to_text(timeline.knots[0]) + " and " +
                                  to_text(timeline.knots.back()) + ". Give dt, or fewer times at once.");
    }
    open.swap(next);
  }
  std::ranges::sort(narrow, {}, &Piece::from);
  evaluate(switches_, narrow, timeline, [&](const Piece& piece, Index lane) {
    if (!(switches_.result(1)[lane] > 0)) return;
    if (gaps.empty() || piece.from > gaps.back().to) gaps.push_back(piece);
    gaps.back().to = piece.to;
  });
  return gaps;
}

void Breakpoints::add_features(Pieces open, const Timeline& timeline, std::size_t most, std::vector<double>& found) {
  // Lower bounds on each term's integral, from the pieces that are settled.
  Vector settled = Vector::Zero(terms_);
  while (!open.empty() && open.size() <= most) {
    Pieces next;
    const Vector allowed = kNegligibleDoubt * settled;
    evaluate(features_, open, timeline, [&](const Piece& piece, Index lane) {
      const double length = piece.to - piece.from, middle = (piece.from + piece.to) / 2;
      bool is_doubtful = false;
      for (Index k = 0; k < terms_; ++k) is_doubtful |= length * features_.result(k)[lane] > allowed[k];
      if (is_doubtful && length > 8 * rounding_at(middle, timeline)) {
        next.insert(next.end(), {{piece.from, middle, piece.knot}, {middle, piece.to, piece.knot}});
        return found.push_back(middle);
      }
      for (Index k = 0; k < terms_; ++k) {
        if (const double part = length * features_.result(terms_ + k)[lane]; std::isfinite(part)) settled[k] += part;
      }
    });
    open.swap(next);
  }
}

std::vector<double> Breakpoints::search(const Timeline& timeline, std::size_t most) {
  Pieces spans;
  for (Index knot = 0, stride = uses_inputs_ ? 1 : timeline.size() - 1; knot + 1 < timeline.size(); knot += stride)
    spans.push_back({timeline.knots[knot], timeline.knots[knot + stride], knot});
  std::vector<double> found;
  const Pieces gaps = has_switches_ ? switches(spans, timeline, most + spans.size()) : Pieces();
  for (const Piece& gap : gaps) found.insert(found.end(), {gap.from, gap.to});
  if (terms_ > 0) {
    Pieces smooth;
    auto gap = gaps.begin();
    for (Piece rest : spans) {
      for (; gap != gaps.end() && gap->from < rest.to; ++gap) {
        if (gap->from > rest.from) smooth.push_back({rest.from, gap->from, rest.knot});
        rest.from = gap->to;
      }
      if (rest.from < rest.to) smooth.push_back(rest);
    }
    add_features(smooth, timeline, most + smooth.size(), found);
  }
  std::erase_if(found, [&](double time) { return time <= timeline.knots[0] || time >= timeline.knots.back(); });
  std::ranges::sort(found);
  found.erase(std::unique(found.begin(), found.end()), found.end());
  return found;
}

std::vector<double> Breakpoints::between(double from, double to, const double* inputs) {
  const std::array knots{from, to};
  return search({knots, {}, {inputs, 1, switches_.count(Arg::inputs)}, 0, {}}, kMostPiecesOfInterval);
}

std::vector<double> Breakpoints::along(const Timeline& timeline, const RowMatrix& swept) {
  expect(timeline.inputs.cols() == switches_.count(Arg::inputs) && swept.cols() == switches_.count(Arg::swept),
         "a source for each argument");
  std::vector<double> found;
  const Index stride = uses_swept_ ? ceil_div(swept.rows(), kMostSweptRows) : swept.rows();
  for (Index row = 0; row < swept.rows() && timeline.span() > 0 && found.size() < kMostPieces; row += stride) {
    for (Machine* machine : {&switches_, &features_}) machine->set(Arg::swept, swept.data() + row * swept.cols());
    const std::vector<double> more = search(timeline, kMostPieces);
    found.insert(found.end(), more.begin(), more.end());
  }
  return found;
}

}  // namespace driftwell
