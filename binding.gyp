# The default build: CPU only, needing nothing but a C++20 compiler.
# The sources and flags are in native/sources.gypi, which CMakeLists.txt reads too.
{
  "includes": ["native/sources.gypi"],
  "target_defaults": {
    "include_dirs": ["native"],
    "cflags_cc!": ["-std=gnu++17", "-fno-exceptions", "-fno-rtti"],
    "cflags_cc": ["-std=gnu++20", "<@(common_flags)"],
    # The register tiles need every register.
    "cflags!": ["-fno-omit-frame-pointer"],
    "xcode_settings": {
      "CLANG_CXX_LANGUAGE_STANDARD": "gnu++20",
      "GCC_ENABLE_CPP_EXCEPTIONS": "YES",
      "GCC_ENABLE_CPP_RTTI": "YES",
      "MACOSX_DEPLOYMENT_TARGET": "13.0",
      "OTHER_CPLUSPLUSFLAGS": ["<@(common_flags)"],
    },
  },
  "targets": [
    {
      "target_name": "coppice",
      "sources": ["<@(library_sources)", "<@(binding_sources)", "native/kernels/cuda/absent.cpp"],
      "include_dirs": ["<!(node -p \"require('node-addon-api').include_dir\")"],
      "defines": ["NAPI_VERSION=9", "NAPI_CPP_EXCEPTIONS", "NODE_API_SWALLOW_UNTHROWABLE_EXCEPTIONS"],
      "dependencies": ["portable"],
      "conditions": [
        ["target_arch=='x64'", {"dependencies": ["avx2", "avx512"]}],
        ["target_arch=='arm64'", {"dependencies": ["neon"]}],
        # Otherwise a worker's exit unloads the library under the thread pool.
        ["OS=='linux'", {"ldflags": ["-Wl,-z,nodelete"]}],
      ],
    },
    {"target_name": "portable", "type": "static_library", "sources": ["<@(simd_sources)"]},
  ],
  "conditions": [
    ["target_arch=='x64'", {
      "targets": [
        {
          "target_name": "avx2",
          "type": "static_library",
          "sources": ["<@(simd_sources)"],
          "defines": ["COPPICE_ISA_AVX2"],
          "cflags_cc": ["<@(avx2_flags)"],
          "xcode_settings": {"OTHER_CPLUSPLUSFLAGS": ["<@(avx2_flags)"]},
        },
        {
          "target_name": "avx512",
          "type": "static_library",
          "sources": ["<@(simd_sources)", "<@(avx512_sources)"],
          "defines": ["COPPICE_ISA_AVX512"],
          "cflags_cc": ["<@(avx512_flags)"],
          "xcode_settings": {"OTHER_CPLUSPLUSFLAGS": ["<@(avx512_flags)"]},
        },
      ],
    }],
    ["target_arch=='arm64'", {
      "targets": [
        {
          "target_name": "neon",
          "type": "static_library",
          "sources": ["<@(simd_sources)", "<@(neon_sources)"],
          "defines": ["COPPICE_ISA_NEON"],
        },
      ],
    }],
  ],
}
