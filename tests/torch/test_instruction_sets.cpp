#include <catch2/catch_test_macros.hpp>

#include "instruction_sets.hpp"

#ifdef __x86_64__

using kmlip::backend::missing_instruction_sets;

TEST_CASE("The instruction sets that are found missing are those that the compiler's own probe misses") {
  const auto has = [](const char* macro) { return missing_instruction_sets(macro).empty(); };
  CHECK(has("__SSE4_2__") == bool(__builtin_cpu_supports("sse4.2")));
  CHECK(has("__SSE4A__") == bool(__builtin_cpu_supports("sse4a")));
  CHECK(has("__FMA__") == bool(__builtin_cpu_supports("fma")));
  CHECK(has("__BMI2__") == bool(__builtin_cpu_supports("bmi2")));
  CHECK(has("__AVX2__") == bool(__builtin_cpu_supports("avx2")));
  CHECK(has("__GFNI__") == bool(__builtin_cpu_supports("gfni")));
  CHECK(has("__AVX512VL__") == bool(__builtin_cpu_supports("avx512vl")));
  CHECK(has("__AVX512VNNI__") == bool(__builtin_cpu_supports("avx512vnni")));
  CHECK(has("__AVX512VBMI2__") == bool(__builtin_cpu_supports("avx512vbmi2")));
  CHECK(has("__AVX512VPOPCNTDQ__") == bool(__builtin_cpu_supports("avx512vpopcntdq")));
  CHECK(has("__AVX512BF16__") == bool(__builtin_cpu_supports("avx512bf16")));
}

TEST_CASE("Every missing set is named, and other macros are passed over") {
  // Only the Xeon Phi had the first, and only AMD's Bulldozer the second.
  CHECK(missing_instruction_sets("__GNUC__,__SSE3__,__XOP__,__AVX512ER__,") == "AVX512ER, XOP");
}

#endif
