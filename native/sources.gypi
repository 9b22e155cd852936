{
  "variables": {
    "library_sources": [
      "native/core/machine.cpp",
      "native/core/memory.cpp",
      "native/core/scratch.cpp",
      "native/core/thread_pool.cpp",
      "native/engine/block_pool.cpp",
      "native/engine/engine.cpp",
      "native/engine/prefix_tree.cpp",
      "native/engine/readout.cpp",
      "native/engine/scheduler.cpp",
      "native/engine/sequence.cpp",
      "native/engine/step_loop.cpp",
      "native/kernels/attention_plan.cpp",
      "native/kernels/cpu/cpu_backend.cpp",
      "native/kernels/cpu/instruction_set.cpp",
      "native/kernels/cpu/kv_cache.cpp",
      "native/kernels/cpu/logits_loss.cpp",
      "native/kernels/cpu/panels.cpp",
      "native/kernels/cpu/policy_loss.cpp",
      "native/kernels/logits_problem.cpp",
      "native/kernels/loss/loss.cpp",
      "native/kernels/loss/packing.cpp",
      "native/kernels/loss/sequence_term.cpp",
      "native/kernels/loss/signals.cpp",
      "native/model/decoder.cpp",
      "native/model/tensor_source.cpp",
      "native/model/weights.cpp"
    ],
    "simd_sources": [
      "native/kernels/cpu/activation.cpp",
      "native/kernels/cpu/attention.cpp",
      "native/kernels/cpu/cutoff.cpp",
      "native/kernels/cpu/kernels.cpp",
      "native/kernels/cpu/linear.cpp",
      "native/kernels/cpu/logits_row.cpp",
      "native/kernels/cpu/matmul.cpp",
      "native/kernels/cpu/norm.cpp",
      "native/kernels/cpu/rope.cpp",
      "native/kernels/cpu/sample.cpp",
      "native/kernels/cpu/softmax.cpp",
      "native/kernels/cpu/tile.cpp",
      "native/kernels/cpu/token_logprobs.cpp"
    ],
    "binding_sources": [
      "native/binding/addon.cpp",
      "native/binding/device.cpp",
      "native/binding/engine.cpp",
      "native/binding/engine_values.cpp",
      "native/binding/losses.cpp",
      "native/binding/objective_values.cpp",
      "native/binding/sampling.cpp",
      "native/binding/values.cpp"
    ],
    "common_flags": [
      "-ffp-contract=off",
      "-fno-math-errno",
      "-fvisibility=hidden"
    ],
    "avx2_flags": [
      "-mavx2",
      "-mfma",
      "-mf16c",
      "-mpopcnt"
    ],
    "avx512_flags": [
      "-mavx512f",
      "-mavx512dq",
      "-mfma",
      "-mf16c",
      "-mpopcnt"
    ]
  }
}
