#include "inference/factored.hpp"

#include "filters/gaussian/sigma_points.hpp"

namespace driftwell {

Factored Factored::unpacked(const Exprs& values, Index size, bool is_certain) {
  Graph& graph = *values[0].graph;
  Factored belief{slice(values, 0, size), {}};
  for (Index j = 0, at = size; j < size && !is_certain; at += size - j++) {
    const Exprs above(j, graph.zero());
    belief.columns.push_back({join({above, {graph.constant(1)}, slice(values, at + 1, size - j - 1)}), values[at]});
  }
  return belief;
}

Exprs Factored::packed(bool is_certain) const {
  Exprs values = mean;
  if (is_certain) return values;
  for (Index j = 0; const auto& [entries, weight] : triangular().columns) {
    values.push_back(weight);
    values.insert(values.end(), entries.begin() + ++j, entries.end());
  }
  return values;
}

void Factored::add_noise(const std::vector<Gradient>& rows, Index noises, Expr variance) {
  for (const Gradient& reached : transposed(rows, noises)) {
    if (reached.empty()) continue;
    Column& column = columns.emplace_back(Column{Exprs(mean.size(), variance.graph->zero()), variance});
    for (const auto& [row, value] : reached) column.entries[row] = value;
    // A lone entry is cheaper as a weight.
    if (reached.size() > 1) continue;
    const auto [row, value] = reached[0];
    column.weight = variance * (value * value);
    column.entries[row] = variance.graph->constant(1);
  }
}

Factored Factored::mapped(Terms& terms, const Exprs& values, bool linearised) const {
  const auto at = [&](const Exprs& some, const Exprs& point) {
    return terms.at(some, [&](Index k) { return point[k]; }, terms.t);
  };
  Factored image{at(values, mean), {}};
  if (columns.empty()) return image;
  if (linearised || dependence(values, terms.x) <= Dependence::affine) {
    for (const auto& [entries, weight] : columns)
      image.columns.push_back({at(directional_derivative(values, terms.x, entries), mean), weight});
    return image;
  }
  const Exprs centre = image.mean;
  const std::vector<Dependence> kinds = dependence_of_each(values, terms.x);
  const Expr one = terms.graph.constant(1);
  for (const auto& [entries, weight] : triangular().columns) {
    const Exprs reach = (kRadius * sqrt(weight)) * entries;
    const Exprs out = at(values, mean + reach), back = at(values, mean - reach);
    const Exprs exact = at(directional_derivative(values, terms.x, sqrt(weight) * entries), mean);
    Exprs slope = 0.5 / kRadius * (out - back), rest = 0.5 / kRadius * ((out - centre) + (back - centre));
    for (std::size_t k = 0; k < values.size(); ++k) {
      if (kinds[k] > Dependence::affine && out[k].id != back[k].id) continue;
      slope[k] = exact[k];
      rest[k] = terms.graph.zero();
    }
    image.mean = image.mean + 1 / kRadius * rest;
    image.columns.insert(image.columns.end(), {{slope, one}, {rest, one}});
  }
  return image;
}

Factored::Column Factored::first_column() const {
  Graph& graph = *mean[0].graph;
  Exprs sums(mean.size(), graph.zero());
  for (const auto& [entries, weight] : columns) sums = sums + (weight * entries[0]) * entries;
  const Expr variance = sums[0], inverse = where(variance, 1.0 / variance, graph.zero());
  for (Expr& sum : sums) sum = sum * inverse;
  sums[0] = graph.constant(1);
  return {sums, variance};
}

void Factored::eliminate_first(const Exprs& slopes) {
  for (auto& [entries, weight] : columns) {
    for (std::size_t i = 1; i < entries.size(); ++i) entries[i] -= slopes[i] * entries[0];
    entries.erase(entries.begin());
  }
  mean.erase(mean.begin());
}

// Weighted Gram-Schmidt. It leaves a belief that is triangular already as it is.
Factored Factored::triangular() const {
  const auto is_unit = [&](std::size_t j) {
    const Exprs& entries = columns[j].entries;
    return entries[j].constant() == 1.0 && all_zero(slice(entries, 0, Index(j)));
  };
  bool is_done = columns.size() == mean.size();
  for (std::size_t j = 0; is_done && j < mean.size(); ++j) is_done = is_unit(j);
  if (is_done) return *this;
  Factored result{mean, {}};
  for (Factored rest = *this; !rest.mean.empty();) {
    const auto [slopes, variance] = rest.first_column();
    result.columns.push_back({join({Exprs(result.columns.size(), variance.graph->zero()), slopes}), variance});
    rest.eliminate_first(slopes);
  }
  return result;
}

Factored::Innovation Factored::observe_first(Expr value) {
  Graph& graph = *value.graph;
  const Expr zero = graph.zero(), is_given = apply(Op::equal, value, value);
  const Expr miss = where(is_given, value - mean[0], zero);
  Exprs sums(mean.size(), zero);
  for (const auto& [entries, weight] : columns) sums = sums + (weight * entries[0]) * entries;
  // An exact observation of what is exactly known has no density, and is left to the general filter.
  const Expr variance = where(is_given, sums[0], graph.constant(1)), inverse = is_given / variance;
  const Exprs gains = inverse * sums;
  mean = mean + miss * gains;
  eliminate_first(gains);
  return {variance, (miss * miss) * inverse, is_given};
}

}  // namespace driftwell
