/* Samples two completions of two tokens, and takes a GRPO gradient on their logits, in place.
 *
 *   cmake -S . -B build-c && cmake --build build-c --target coppice_c
 *   cc examples/grpo.c -I native/capi -L build-c -lcoppice -Wl,-rpath,"$PWD/build-c" -o grpo && ./grpo
 */
#include <coppice.h>
#include <stdio.h>
#include <stdlib.h>

enum { TOKENS = 4, VOCABULARY = 3 };

static void check(coppice_status status) {
  if (status == COPPICE_OK) return;
  fprintf(stderr, "coppice: %s\n", coppice_last_error());
  exit(1);
}

int main(void) {
  if (coppice_abi_version() != COPPICE_ABI_VERSION) return 1;
  coppice_context* context;
  coppice_objective* objective;
  check(coppice_context_create(COPPICE_CPU, 0, &context));
  check(coppice_objective_preset("grpo", "clipHigh=0.28", &objective));

  float values[TOKENS * VOCABULARY] = {2, 1, 0, 0, 3, 1, 1, 1, 1, 0, 1, 2};
  const coppice_matrix logits = {values, COPPICE_F32, TOKENS, VOCABULARY};
  coppice_sampling params = COPPICE_SAMPLING_DEFAULTS;
  params.top_p = 0.9f;
  params.seed = 7;
  coppice_token drawn[TOKENS];
  check(coppice_sample(context, &logits, &params, 1, drawn));

  int32_t ids[TOKENS];
  float old_logprobs[TOKENS];
  for (int i = 0; i < TOKENS; ++i) {
    ids[i] = drawn[i].id;
    old_logprobs[i] = drawn[i].logprob;
  }
  const int32_t offsets[] = {0, 2, 4};
  const float advantages[] = {1, -0.5f};
  const coppice_array arrays[] = {
      {"oldLogprobs", old_logprobs, COPPICE_F32, COPPICE_PER_TOKEN, TOKENS},
      {"advantages", advantages, COPPICE_F32, COPPICE_PER_SEQUENCE, 2},
  };
  const coppice_batch batch = {
      .offsets = offsets, .sequence_count = 2, .token_count = TOKENS, .arrays = arrays, .array_count = 2};
  coppice_loss loss = {0};
  check(coppice_logits_loss(context, objective, &batch, &logits, ids, NULL, values, &loss));

  for (int i = 0; i < TOKENS; ++i)
    printf("token %d, gradient %.4f\n", ids[i], values[i * VOCABULARY + ids[i]]);
  printf("loss %g\n", loss.value);
  for (int i = 0; i < loss.metric_count; ++i) printf("%s %g\n", loss.metrics[i].name, loss.metrics[i].value);
  coppice_objective_destroy(objective);
  coppice_context_destroy(context);
  return 0;
}
