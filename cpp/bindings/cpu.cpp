// Built with no instruction-set flags, so that it can be asked which of the other modules is safe to import.
#include <Python.h>

#include <array>
#include <cstdint>

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(_M_X64)
#include <intrin.h>
#endif

namespace {

/// The registers that say what a processor has: ECX of leaf 1, EBX of leaf 7 and ECX of leaf 0x80000001 of CPUID, and
/// XCR0, which says what the operating system saves.
using Features = std::array<std::uint32_t, 4>;

Features read_features() {
  constexpr std::uint32_t kOsxsave = 1u << 27;
  [[maybe_unused]] std::uint32_t basic[4] = {}, structured[4] = {}, extended[4] = {}, saved = 0;
#if defined(__x86_64__)
  __get_cpuid(1, basic, basic + 1, basic + 2, basic + 3);
  __get_cpuid_count(7, 0, structured, structured + 1, structured + 2, structured + 3);
  __get_cpuid(0x80000001, extended, extended + 1, extended + 2, extended + 3);
  if (basic[2] & kOsxsave) __asm__ volatile("xgetbv" : "=a"(saved) : "c"(0) : "edx");
#elif defined(_M_X64)
  __cpuid(reinterpret_cast<int*>(basic), 0);
  if (basic[0] >= 7) __cpuidex(reinterpret_cast<int*>(structured), 7, 0);
  __cpuid(reinterpret_cast<int*>(basic), 1);
  __cpuid(reinterpret_cast<int*>(extended), 0x80000001);
  if (basic[2] & kOsxsave) saved = std::uint32_t(_xgetbv(0));
#endif
  return {basic[2] & kOsxsave ? basic[2] : 0, structured[1], extended[2], saved};
}

template <int... Bit>
constexpr std::uint32_t kBits = ((1u << Bit) | ...);

/// What the compiler may use at x86-64-v3, and what v4 adds, as the psABI lists them.
constexpr Features kLevels[] = {
    {
        kBits<0, 9, 12, 13, 19, 20, 22, 23, 28, 29>,  // SSE3 SSSE3 FMA CX16 SSE4.1 SSE4.2 MOVBE POPCNT AVX F16C
        kBits<3, 5, 8>,                               // BMI1 AVX2 BMI2
        kBits<0, 5>,                                  // LAHF LZCNT
        kBits<1, 2>,                                  // the XMM and YMM registers
    },
    {0, kBits<16, 17, 28, 30, 31>, 0, kBits<5, 6, 7>},  // AVX-512 F DQ CD BW VL; the mask and ZMM registers
};

int widest_level() {
  const Features found = read_features();
  int level = 0;
  for (const Features& needed : kLevels) {
    for (std::size_t k = 0; k < found.size(); ++k) {
      if (needed[k] & ~found[k]) return level;
    }
    ++level;
  }
  return level;
}

}  // namespace

PyMODINIT_FUNC PyInit__cpu() {
  static PyModuleDef definition{
      PyModuleDef_HEAD_INIT, "_cpu", nullptr, -1, nullptr, nullptr, nullptr, nullptr, nullptr};
  PyObject* module = PyModule_Create(&definition);
  if (module && PyModule_AddIntConstant(module, "level", widest_level()) < 0) Py_CLEAR(module);
  return module;
}
