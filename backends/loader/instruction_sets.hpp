// Tells whether this CPU has the instructions that a build may use.
#pragma once

#include <array>
#include <string>
#include <string_view>

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace kmlip::backend {

/// Where CPUID reports a set of instructions.
struct InstructionSet {
  enum Register : unsigned char { eax, ebx, ecx, edx };

  std::string_view name;  // A compiler that may use the set defines __NAME__.
  unsigned leaf, subleaf;
  Register place;
  int bit;
};

/// The sets that a compiler uses of its own accord. Those that only intrinsics reach are left out, since virtual
/// machines often hide them.
inline constexpr InstructionSet instruction_sets[] = {
    {"SSE3", 1, 0, InstructionSet::ecx, 0},
    {"SSSE3", 1, 0, InstructionSet::ecx, 9},
    {"FMA", 1, 0, InstructionSet::ecx, 12},
    {"SSE4_1", 1, 0, InstructionSet::ecx, 19},
    {"SSE4_2", 1, 0, InstructionSet::ecx, 20},
    {"MOVBE", 1, 0, InstructionSet::ecx, 22},
    {"POPCNT", 1, 0, InstructionSet::ecx, 23},
    {"AVX", 1, 0, InstructionSet::ecx, 28},
    {"F16C", 1, 0, InstructionSet::ecx, 29},
    {"BMI", 7, 0, InstructionSet::ebx, 3},
    {"AVX2", 7, 0, InstructionSet::ebx, 5},
    {"BMI2", 7, 0, InstructionSet::ebx, 8},
    {"AVX512F", 7, 0, InstructionSet::ebx, 16},
    {"AVX512DQ", 7, 0, InstructionSet::ebx, 17},
    {"AVX512IFMA", 7, 0, InstructionSet::ebx, 21},
    {"AVX512ER", 7, 0, InstructionSet::ebx, 27},
    {"AVX512CD", 7, 0, InstructionSet::ebx, 28},
    {"AVX512BW", 7, 0, InstructionSet::ebx, 30},
    {"AVX512VL", 7, 0, InstructionSet::ebx, 31},
    {"AVX512VBMI", 7, 0, InstructionSet::ecx, 1},
    {"AVX512VBMI2", 7, 0, InstructionSet::ecx, 6},
    {"GFNI", 7, 0, InstructionSet::ecx, 8},
    {"AVX512VNNI", 7, 0, InstructionSet::ecx, 11},
    {"AVX512BITALG", 7, 0, InstructionSet::ecx, 12},
    {"AVX512VPOPCNTDQ", 7, 0, InstructionSet::ecx, 14},
    {"AVX512FP16", 7, 0, InstructionSet::edx, 23},
    {"AVXVNNI", 7, 1, InstructionSet::eax, 4},
    {"AVX512BF16", 7, 1, InstructionSet::eax, 5},
    {"AVXIFMA", 7, 1, InstructionSet::eax, 23},
    {"AVXVNNIINT8", 7, 1, InstructionSet::edx, 4},
    {"AVXNECONVERT", 7, 1, InstructionSet::edx, 5},
    {"AVXVNNIINT16", 7, 1, InstructionSet::edx, 10},
    {"APX_F", 7, 1, InstructionSet::edx, 21},
    {"LZCNT", 0x80000001, 0, InstructionSet::ecx, 5},
    {"SSE4A", 0x80000001, 0, InstructionSet::ecx, 6},
    {"XOP", 0x80000001, 0, InstructionSet::ecx, 11},
    {"FMA4", 0x80000001, 0, InstructionSet::ecx, 16},
    {"TBM", 0x80000001, 0, InstructionSet::ecx, 21},
};

inline bool cpu_has([[maybe_unused]] const InstructionSet& set) {
#ifdef __x86_64__
  // These two also ask whether the operating system saves the wide registers.
  if (set.name == "AVX") return __builtin_cpu_supports("avx");
  if (set.name == "AVX512F") return __builtin_cpu_supports("avx512f");
  std::array<unsigned, 4> words{};
  __get_cpuid_count(set.leaf, set.subleaf, &words[0], &words[1], &words[2], &words[3]);
  return (words[set.place] >> set.bit & 1) != 0;
#else
  return true;
#endif
}

/// Lists the instruction sets that `macros` names and this CPU lacks. The result is empty if it lacks none.
inline std::string missing_instruction_sets(std::string_view macros) {
  std::string missing;
  for (const InstructionSet& set : instruction_sets) {
    if (macros.find("__" + std::string(set.name) + "__") != std::string_view::npos && !cpu_has(set))
      missing.append(missing.empty() ? "" : ", ").append(set.name);
  }
  return missing;
}

}  // namespace kmlip::backend
