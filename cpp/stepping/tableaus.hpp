/// Explicit Runge-Kutta methods. Stage i takes the slope k_i at x + h sum_j rows[i][j] k_j, and the row after the last
/// stage gives the result in the same way.
#pragma once

#include <array>
#include <stdexcept>
#include <string_view>

namespace driftwell {

inline constexpr int kMostStages = 12;
using Weights = std::array<double, kMostStages>;

struct Tableau {
  std::string_view name;
  /// Whether `simulate` offers it: with adaptive steps if it estimates its error, and with fixed ones otherwise.
  bool for_paths;
  int stages;
  std::array<Weights, kMostStages + 1> rows;
  /// The power of the step in the error estimate, or zero if there is none.
  int error_order = 0;
  /// The weights of the result, less those of an embedded method of lower order.
  Weights error{};
  /// The same for a second, rougher one. The estimate is then e^2 / sqrt(e^2 + (rough / 10)^2), as in Hairer, Norsett
  /// and Wanner (1993), section II.10.
  Weights rough_error{};

  constexpr const Weights& result() const { return rows[stages]; }

  /// The share of the step at which a stage lies. Rounding must not carry the last ones past its end.
  constexpr double node(int stage) const {
    double sum = 0;
    for (const double weight : rows[stage]) sum += weight;
    return sum > 1 - 1e-12 ? 1 : sum;
  }
};

// clang-format off
inline constexpr Tableau kTableaus[] = {
    // Heun (1900), of order 2.
    {"heun", true, 2, {{{}, {1}, {1. / 2, 1. / 2}}}},
    // Kutta (1901), of order 4.
    {"rk4", true, 4, {{{}, {1. / 2}, {0, 1. / 2}, {0, 0, 1}, {1. / 6, 1. / 3, 1. / 3, 1. / 6}}}},
    // Shu and Osher (1988), of order 3, beside Heun's. It keeps every bound that an Euler step keeps.
    {"shu_osher", false, 3, {{{}, {1}, {1. / 4, 1. / 4}, {1. / 6, 1. / 6, 2. / 3}}}, 3, {-1. / 3, -1. / 3, 2. / 3}},
    // Fehlberg (1969), of orders 5 and 4.
    {"fehlberg", false, 6,
     {{{},
       {1. / 4},
       {3. / 32, 9. / 32},
       {1932. / 2197, -7200. / 2197, 7296. / 2197},
       {439. / 216, -8, 3680. / 513, -845. / 4104},
       {-8. / 27, 2, -3544. / 2565, 1859. / 4104, -11. / 40},
       {16. / 135, 0, 6656. / 12825, 28561. / 56430, -9. / 50, 2. / 55}}},
     5, {1. / 360, 0, -128. / 4275, -2197. / 75240, 1. / 50, 2. / 55}},
    // Dormand and Prince (1980), of orders 5 and 4.
    {"dopri5", false, 7,
     {{{},
       {1. / 5},
       {3. / 40, 9. / 40},
       {44. / 45, -56. / 15, 32. / 9},
       {19372. / 6561, -25360. / 2187, 64448. / 6561, -212. / 729},
       {9017. / 3168, -355. / 33, 46732. / 5247, 49. / 176, -5103. / 18656},
       {35. / 384, 0, 500. / 1113, 125. / 192, -2187. / 6784, 11. / 84},
       {35. / 384, 0, 500. / 1113, 125. / 192, -2187. / 6784, 11. / 84}}},
     5, {71. / 57600, 0, -71. / 16695, 71. / 1920, -17253. / 339200, 22. / 525, -1. / 40}},
    // Prince and Dormand (1981), of order 8, with the estimates of orders 5 and 3 of Hairer, Norsett and Wanner (1993).
    {"dop853", true, 12,
     {{{},
       {0.05260015195876773},
       {0.0197250569845379, 0.0591751709536137},
       {0.02958758547680685, 0, 0.08876275643042054},
       {0.2413651341592667, 0, -0.8845494793282861, 0.924834003261792},
       {0.037037037037037035, 0, 0, 0.17082860872947386, 0.12546768756682242},
       {0.037109375, 0, 0, 0.17025221101954405, 0.06021653898045596, -0.017578125},
       {0.03709200011850479, 0, 0, 0.17038392571223998, 0.10726203044637328, -0.015319437748624402,
        0.008273789163814023},
       {0.6241109587160757, 0, 0, -3.3608926294469414, -0.868219346841726, 27.59209969944671, 20.154067550477894,
        -43.48988418106996},
       {0.47766253643826434, 0, 0, -2.4881146199716677, -0.590290826836843, 21.230051448181193, 15.279233632882423,
        -33.28821096898486, -0.020331201708508627},
       {-0.9371424300859873, 0, 0, 5.186372428844064, 1.0914373489967295, -8.149787010746927, -18.52006565999696,
        22.739487099350505, 2.4936055526796523, -3.0467644718982196},
       {2.273310147516538, 0, 0, -10.53449546673725, -2.0008720582248625, -17.9589318631188, 27.94888452941996,
        -2.8589982771350235, -8.87285693353063, 12.360567175794303, 0.6433927460157636},
       {0.054293734116568765, 0, 0, 0, 0, 4.450312892752409, 1.8915178993145003, -5.801203960010585,
        0.3111643669578199, -0.1521609496625161, 0.20136540080403034, 0.04471061572777259}}},
     8,
     {0.01312004499419488, 0, 0, 0, 0, -1.2251564463762044, -0.4957589496572502, 1.6643771824549864,
      -0.35032884874997366, 0.3341791187130175, 0.08192320648511571, -0.022355307863886294},
     {-0.18980075407240762, 0, 0, 0, 0, 4.450312892752409, 1.8915178993145003, -5.801203960010585,
      -0.4226823213237919, -0.1521609496625161, 0.20136540080403034, 0.02265179219836082}},
};
// clang-format on

/// A place in `kTableaus`. Code that is unrolled for one tableau takes it as a template argument.
using TableauId = int;
inline constexpr TableauId kTableauCount = std::size(kTableaus);

constexpr TableauId tableau_id(std::string_view name) {
  for (TableauId id = 0; id < kTableauCount; ++id) {
    if (kTableaus[id].name == name) return id;
  }
  throw std::logic_error("No tableau has that name.");
}

inline constexpr TableauId kDormandPrince = tableau_id("dopri5");

}  // namespace driftwell
