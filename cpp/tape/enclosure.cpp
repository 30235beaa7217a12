#include "tape/enclosure.hpp"

#include <numbers>

#include "tape/kinks.hpp"
#include "tape/product.hpp"
#include "tape/table.hpp"

namespace driftwell {
namespace {

/// These pass over a NaN, which is the value of a function beyond its domain.
Expr lesser(Expr a, Expr b) { return where(apply(Op::equal, a, a), where(b < a, b, a), b); }
Expr greater(Expr a, Expr b) { return where(apply(Op::equal, a, a), where(a < b, b, a), b); }

Expr straddles_zero(const Range& a) { return (a.low < a.low.graph->zero()) * (a.low.graph->zero() < a.high); }

/// The share of an operand's range that is in doubt is taken to be that of the result's.
Expr share_of(const Range& a, Expr span) { return guarded_product(guarded_product(a.doubt, 1.0 / a.span()), span); }

std::pair<Expr, Expr> product_range(const Range& a, const Range& b) {
  const Expr p = guarded_product(a.low, b.low), q = guarded_product(a.low, b.high);
  const Expr r = guarded_product(a.high, b.low), s = guarded_product(a.high, b.high);
  return {min(min(p, q), min(r, s)), max(max(p, q), max(r, s))};
}

/// Whether the range holds a point of the form (k + phase) period.
Expr holds_phase(const Range& a, double period, double phase) {
  return apply(Op::floor, 1 / period * a.low - phase) < apply(Op::floor, 1 / period * a.high - phase);
}

}  // namespace

void Enclosure::move(Expr variable, const Exprs& points, Expr radius) {
  point_count_ = points.size();
  Entry made = affine(points, radius, {points.front(), points.back()});
  if (!radius.is_zero()) made.ends = {made.range.low, made.range.high};
  entries_.insert_or_assign(variable.id, std::move(made));
}

std::vector<Range> Enclosure::operator()(const Exprs& values) {
  // In order of evaluation, so that the recursion stays shallow.
  for (const NodeId id : graph_.needed_by(values)) {
    if (graph_.nodes[id].op != Op::call) entry(graph_.at(id));
  }
  std::vector<Range> ranges;
  for (const Expr value : values) ranges.push_back(entry(value).range);
  return ranges;
}

const Enclosure::Entry& Enclosure::entry(Expr y) {
  if (const auto known = entries_.find(y.id); known != entries_.end()) return known->second;
  const auto [op, in] = graph_.nodes[y.id];
  Entry made{{y, y, graph_.zero()}, {y, y}, false};
  if (op == Op::result) {
    if (!calls_.contains(in[0])) calls_.emplace(in[0], call(in[0]));
    if (const std::vector<Entry>& results = calls_.at(in[0]); !results.empty()) made = results[in[1]];
  } else if (arity(op) > 0) {
    const Entry &a = entry(graph_.at(in[0])), &b = entry(graph_.at(in[1])), &c = entry(graph_.at(in[2]));
    if (a.moves || b.moves || c.moves) {
      std::array<Expr, 2> ends;
      for (const int k : {0, 1}) ends[k] = graph_.apply(op, a.ends[k].id, b.ends[k].id, c.ends[k].id);
      const std::optional<Entry> exact = affine_operation(op, a, b, ends);
      made = exact ? *exact : Entry{operation(y, ends), ends, true};
    }
  }
  if (const auto pin = pins_.find(y.id); pin != pins_.end() && made.moves) {
    const auto [low, high, doubt] = made.range;
    const Expr holds = pin->second, first = made.ends[0];
    made.range = {where(holds, first, low), where(holds, first, high), where(holds, graph_.zero(), doubt)};
  }
  return entries_.emplace(y.id, std::move(made)).first->second;
}

Enclosure::Entry Enclosure::affine(Exprs points, Expr radius, std::array<Expr, 2> ends) const {
  Expr low = points[0], high = points[0];
  for (const Expr point : slice(points, 1, std::ssize(points) - 1)) {
    low = min(low, point);
    high = max(high, point);
  }
  return {{low - radius, high + radius, graph_.zero()}, ends, true, std::move(points), radius};
}

std::optional<Enclosure::Entry> Enclosure::affine_operation(Op op, const Entry& a, const Entry& b,
                                                            std::array<Expr, 2> ends) const {
  const bool scales = (op == Op::multiply && !(a.moves && b.moves)) || (op == Op::divide && !b.moves);
  const bool sums = op == Op::add || op == Op::subtract || op == Op::negative;
  if (!(scales || sums) || (a.moves && a.points.empty()) || (b.moves && b.points.empty())) return {};
  Exprs points;
  for (std::size_t k = 0; k < point_count_; ++k)
    points.push_back(graph_.apply(op, (a.moves ? a.points[k] : a.ends[0]).id, (b.moves ? b.points[k] : b.ends[0]).id));
  const Expr first = a.moves ? a.radius : graph_.zero(), second = b.moves ? b.radius : graph_.zero();
  const Expr factor = abs((a.moves ? b : a).ends[0]);
  return affine(std::move(points),
                sums               ? first + second
                : op == Op::divide ? first / factor
                                   : (first + second) * factor,
                ends);
}

Range Enclosure::judged(Expr low, Expr high, Expr passed_on, Expr is_unresolved) {
  Range made{low, high, graph_.zero()};
  const Expr span = made.span();
  made.doubt = where(is_unresolved, span, passed_on.is_zero() ? passed_on : where(passed_on < span, passed_on, span));
  unresolved_ += is_unresolved;
  return made;
}

Range Enclosure::operation(Expr y, const std::array<Expr, 2>& ends) {
  const auto [op, in] = graph_.nodes[y.id];
  const Expr first = graph_.at(in[0]), second = graph_.at(in[1]), never = graph_.zero();
  const Range a = entry(first).range, b = entry(second).range;
  if (kink_of(op).seam != Seam::none) return branch(y);
  switch (op) {
    case Op::add:
      return {a.low + b.low, a.high + b.high, a.doubt + b.doubt};
    case Op::subtract:
      return {a.low - b.high, a.high - b.low, a.doubt + b.doubt};
    case Op::negative:
      return {-a.high, -a.low, a.doubt};
    case Op::multiply:
    case Op::guarded_multiply: {
      const Expr doubt = guarded_product(a.size(), b.doubt) + guarded_product(b.size(), a.doubt);
      if (in[0] == in[1]) return judged(a.clearance() * a.clearance(), a.size() * a.size(), doubt, never);
      const auto [low, high] = product_range(a, b);
      return judged(low, high, doubt, never);
    }
    case Op::divide:
      return quotient(entry(first), entry(second), ends);
    case Op::hypot:
      return entry(sqrt(first * first + second * second)).range;
    case Op::log1p:
      return entry(apply(Op::log, first + 1.0)).range;
    case Op::power:
      if (entry(second).moves) return entry(apply(Op::exp, second * apply(Op::log, first))).range;
      return function(op, a, second);
    case Op::arctan2: {
      const auto angle = [](Expr rise, Expr run) { return apply(Op::arctan2, rise, run); };
      const Expr p = angle(a.low, b.low), q = angle(a.low, b.high), r = angle(a.high, b.low), s = angle(a.high, b.high);
      const Range corners{min(min(p, q), min(r, s)), max(max(p, q), max(r, s)), never};
      const Expr doubt = share_of(a, corners.span()) + share_of(b, corners.span());
      return judged(corners.low, corners.high, doubt, graph_.constant(std::numbers::pi / 2) < corners.span());
    }
    case Op::polygamma:
      return judged(lesser(ends[0], ends[1]), greater(ends[0], ends[1]), never, never);
    default:
      return function(op, a, graph_.constant(1));
  }
}

Range Enclosure::quotient(const Entry& top, const Entry& bottom, const std::array<Expr, 2>& ends) {
  const Range &a = top.range, &b = bottom.range;
  const Expr zero = graph_.zero(), infinity = graph_.constant(kInfinity), least = b.clearance();
  auto [low, high] = product_range(a, {1.0 / b.high, 1.0 / b.low, zero});
  const Expr doubt = guarded_product(a.doubt + guarded_product(max(-low, high), b.doubt), 1.0 / least);
  if (!bottom.moves) return judged(low, high, doubt, zero);
  // A divisor that only touches zero keeps its sign, and a numerator that is zero throughout has no pole.
  const Expr touches = apply(Op::equal, b.high, zero), has_pole = (straddles_zero(b) + touches) * (zero < a.size());
  low = where(has_pole, -infinity, low);
  high = where(has_pole, infinity, high);
  Expr is_unresolved = std::exp(width_ / 2) * least < b.size();
  if (top.moves) {
    // At 0 / 0, as in a neuron's rates, both operands run from end to end of their ranges and the quotient stays put.
    const auto is_monotone = [](const Entry& x) {
      return x.range.span() + 1e3 * x.range.doubt < 1.01 * abs(x.ends[1] - x.ends[0]);
    };
    const Expr ratio = ends[0] / ends[1], is_steady = (graph_.constant(0.25) < ratio) * (ratio < graph_.constant(4));
    const Expr is_removable = is_unresolved * is_monotone(top) * is_monotone(bottom) * is_steady;
    low = where(is_removable, min(ends[0], ends[1]), low);
    high = where(is_removable, max(ends[0], ends[1]), high);
    is_unresolved -= is_removable;
  }
  return judged(low, high, doubt, is_unresolved);
}

Range Enclosure::branch(Expr y) {
  const auto [op, in] = graph_.nodes[y.id];
  const Expr first = graph_.at(in[0]), second = graph_.at(in[1]), zero = graph_.zero();
  const Range a = entry(first).range, b = entry(second).range;
  const auto ranged = [&](Expr low, Expr high, Expr doubt, Expr switches) {
    return judged(low, high, doubt, watches_branches_ ? switches : zero);
  };
  const auto stepped = [&](Expr low, Expr high) { return ranged(low, high, zero, low < high); };
  const auto gap = [&] { return entry(apply(Op::subtract, first, second)).range; };
  switch (op) {
    case Op::absolute:
      return ranged(a.clearance(), a.size(), a.doubt, straddles_zero(a));
    case Op::minimum:
    case Op::maximum:
      return ranged(apply(op, a.low, b.low), apply(op, a.high, b.high), a.doubt + b.doubt, straddles_zero(gap()));
    case Op::less:
    case Op::less_equal:
      return stepped(apply(op, gap().high, zero), apply(op, gap().low, zero));
    case Op::equal:
    case Op::not_equal: {
      // Isolated points do not count.
      const Expr value = apply(op, gap().size(), zero);
      return {value, value, zero};
    }
    case Op::remainder: {
      const Range rest = entry(first - apply(Op::floor, first / second) * second).range;
      return judged(max(rest.low, min(b.low, zero)), min(rest.high, max(b.high, zero)), rest.doubt, zero);
    }
    case Op::where: {
      const Range c = entry(graph_.at(in[2])).range;
      const Expr holds = zero < a.clearance(), is_open = (1.0 - holds) * (zero < a.size());
      const auto chosen = [&](Expr yes, Expr no, Expr either) { return where(is_open, either, where(holds, yes, no)); };
      return ranged(chosen(b.low, c.low, lesser(b.low, c.low)), chosen(b.high, c.high, greater(b.high, c.high)),
                    chosen(b.doubt, c.doubt, b.doubt + c.doubt), is_open);
    }
    default:
      return stepped(apply(op, a.low), apply(op, a.high));
  }
}

Range Enclosure::function(Op op, const Range& given, Expr exponent) {
  const Expr zero = graph_.zero(), one = graph_.constant(1), infinity = graph_.constant(kInfinity);
  Range a = given;
  if (op == Op::sqrt || op == Op::log) a = {max(a.low, zero), max(a.high, zero), a.doubt};
  if (op == Op::cosh) a = {a.clearance(), a.size(), a.doubt};
  const auto at = [&](Expr x) { return op == Op::power ? apply(op, x, exponent) : apply(op, x); };
  const bool rises = op == Op::sqrt || op == Op::log || op == Op::exp || op == Op::expm1 || op == Op::tanh ||
                     op == Op::cosh || op == Op::erf;
  Expr low = rises ? at(a.low) : lesser(at(a.low), at(a.high)),
       high = rises ? at(a.high) : greater(at(a.low), at(a.high));
  Expr is_unresolved = graph_.constant(width_) < given.span();
  if (op == Op::sin || op == Op::cos) {
    const double peak = op == Op::sin ? 0.25 : 0;
    low = where(holds_phase(a, 2 * std::numbers::pi, peak + 0.5), -one, low);
    high = where(holds_phase(a, 2 * std::numbers::pi, peak), one, high);
  } else if (op == Op::tan) {
    is_unresolved = holds_phase(a, std::numbers::pi, 0.5);
    low = where(is_unresolved, -infinity, low);
    high = where(is_unresolved, infinity, high);
  } else if (op == Op::sqrt || op == Op::cbrt || op == Op::log || op == Op::power) {
    is_unresolved = apply(Op::exp, width_ / max(abs(exponent), graph_.constant(2))) * a.clearance() < a.size();
    if (op == Op::power) {
      low = where(straddles_zero(a), lesser(low, where(zero < exponent, zero, -infinity)), low);
      high = where(straddles_zero(a) * (exponent < zero), infinity, high);
    }
  } else if (op == Op::arctan || op == Op::arcsinh || op == Op::arccosh || op == Op::gammaln) {
    // Their tails are powers or logs.
    is_unresolved = width_ * (a.clearance() + 1.0) < a.span();
  }
  return judged(low, high, share_of(a, Range{low, high, zero}.span()), is_unresolved);
}

std::vector<Enclosure::Entry> Enclosure::call(NodeId id) {
  const auto routine = graph_.calls[graph_.nodes[id].in[0]].routine;
  const Exprs arguments = graph_.arguments_of(id);
  if (std::ranges::none_of(arguments, [&](Expr argument) { return entry(argument).moves; })) return {};
  std::array<Exprs, 2> ends;
  for (const int k : {0, 1}) {
    for (const Expr argument : arguments) ends[k].push_back(entry(argument).ends[k]);
    ends[k] = routine->apply(ends[k]);
  }
  // Hidden code is known only where it is called.
  std::vector<Entry> results = routine->is_linear() ? product(*routine, arguments) : std::vector<Entry>(ends[0].size());
  for (std::size_t k = 0; k < results.size(); ++k) {
    const Expr first = ends[0][k], last = ends[1][k];
    if (!routine->is_linear()) results[k] = {{min(first, last), max(first, last), graph_.zero()}, {}, true};
    results[k].ends = {first, last};
  }
  if (const auto* table = dynamic_cast<const Table*>(routine.get())) {
    const Range a = entry(arguments[0]).range;
    const Exprs found = table->ranges(a.low, a.high);
    const Expr holds_knot = found[4] < found[5];
    const Range values{found[0], found[1], graph_.zero()};
    // Its doubt is how far it can lie from its chord, so a table of a straight line has none.
    const Expr from_chord = guarded_product(holds_knot, 0.25 * a.span() * (found[3] - found[2]));
    results[Table::value].range =
        judged(values.low, values.high, from_chord + share_of(a, values.span()), graph_.zero());
    results[Table::slope].range = judged(found[2], found[3], graph_.zero(), holds_knot);
    results[Table::piece].range = judged(found[4], found[5], graph_.zero(), holds_knot);
  }
  return results;
}

std::vector<Enclosure::Entry> Enclosure::product(const Routine& routine, const Exprs& arguments) {
  const Index bound = routine.bound_arguments();
  const Exprs matrix = slice(arguments, 0, bound), vector = slice(arguments, bound, std::ssize(arguments) - bound);
  const auto gathered = [&](auto part) {
    Exprs values;
    for (const Expr value : vector) values.push_back(part(entry(value)));
    return values;
  };
  const auto times = [&](const Exprs& values) { return routine.apply(join({matrix, values})); };
  const auto* constant = dynamic_cast<const Product*>(&routine);
  const auto sizes = constant ? std::make_shared<Product>(constant->matrix().cwiseAbs()) : nullptr;
  Exprs entry_sizes;
  for (const Expr value : matrix) entry_sizes.push_back(abs(value));
  const auto spread = [&](const Exprs& radii) {
    return sizes ? sizes->apply(radii) : driftwell::product(entry_sizes, radii);
  };

  const Expr zero = graph_.zero();
  std::vector<Entry> results;
  if (std::ranges::all_of(vector, [&](Expr value) { return !entry(value).moves || !entry(value).points.empty(); })) {
    std::vector<Exprs> images;
    for (std::size_t k = 0; k < point_count_; ++k)
      images.push_back(times(gathered([k](const Entry& x) { return x.moves ? x.points[k] : x.ends[0]; })));
    const Exprs radii = spread(gathered([&](const Entry& x) { return x.moves ? x.radius : zero; }));
    for (std::size_t i = 0; i < radii.size(); ++i) {
      Exprs points;
      for (const Exprs& image : images) points.push_back(image[i]);
      results.push_back(affine(points, radii[i], {}));
    }
    return results;
  }
  const Exprs centres = times(gathered([](const Entry& x) { return 0.5 * (x.range.low + x.range.high); }));
  const Exprs radii = spread(gathered([](const Entry& x) { return 0.5 * x.range.span(); }));
  const Exprs doubts = spread(gathered([](const Entry& x) { return x.range.doubt; }));
  for (std::size_t i = 0; i < radii.size(); ++i)
    results.push_back({{centres[i] - radii[i], centres[i] + radii[i], doubts[i]}, {}, true});
  return results;
}

}  // namespace driftwell
