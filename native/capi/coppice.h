/* Coppice's engine, and its sampling and loss kernels, in plain C. See docs/reference/c-library.md.
 *
 * Every call but those that start a request is synchronous, and each borrows its arguments only until it
 * returns. Matrices and their gradients are in the memory of the context's device. Every other pointer is to
 * host memory.
 *
 * A CUDA context works on a stream of its own, which does not wait for yours: synchronize the stream that
 * wrote a matrix before the call. Once a call has returned COPPICE_OK, any stream may read what it wrote. */
#ifndef COPPICE_H
#define COPPICE_H

/* NOLINTBEGIN(modernize-*, performance-enum-size, readability-identifier-naming): this is C */
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* Raised whenever a declaration here changes or goes, and not for a new one. Compare it with
 * coppice_abi_version(). */
#define COPPICE_ABI_VERSION 1
int32_t coppice_abi_version(void);

typedef enum coppice_status {
  COPPICE_OK,
  COPPICE_INVALID_ARGUMENT,
  COPPICE_NON_FINITE, /* NaN or an infinity where a number is needed */
  COPPICE_OUT_OF_MEMORY,
  COPPICE_UNAVAILABLE, /* a device, or a kernel on it, that this build or this machine lacks */
  COPPICE_INTERNAL,
  COPPICE_INVALID_MODEL,  /* a config or a tensor */
  COPPICE_CONTEXT_LENGTH, /* more tokens than the context or the cache holds */
  COPPICE_ABORTED,
  COPPICE_CLOSED,
  COPPICE_PENDING /* a request has not finished yet */
} coppice_status;

/* Why this thread's last failed call failed. Valid until another of its calls fails. */
const char* coppice_last_error(void);

/* ---- Contexts ---- */

enum { COPPICE_CPU, COPPICE_CUDA /* the first visible GPU */ };

/* Calls that share a context take turns. */
typedef struct coppice_context coppice_context;

/* `threads` is for the CPU, up to 1024; 0 takes one a physical core. Results do not depend on it. */
coppice_status coppice_context_create(int32_t device, int32_t threads, coppice_context** context);
void coppice_context_destroy(coppice_context* context); /* NULL is allowed */

/* ---- Sampling and logprobs ---- */

enum { COPPICE_F32, COPPICE_BF16, COPPICE_F16, COPPICE_F64, COPPICE_I32 };

/* Dense and row-major. */
typedef struct coppice_matrix {
  const void* data;
  int32_t dtype; /* F32, BF16 or F16 */
  int64_t rows;
  int64_t cols;
} coppice_matrix;

typedef struct coppice_sampling {
  float temperature; /* 0 is greedy */
  int32_t top_k;     /* 0 and -1 keep all */
  float top_p;
  float min_p;
  uint64_t seed;
  uint64_t position; /* pass the step, so that each step gets fresh noise */
  uint32_t rng_stream;
  /* The adaptive temperature, which a strength of 0 turns off. */
  float adaptive_strength, adaptive_pivot, adaptive_min, adaptive_max;
} coppice_sampling;
#define COPPICE_SAMPLING_DEFAULTS {1, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0}

typedef struct coppice_token {
  int32_t id;
  float logprob;          /* log softmax(logits / temperature), over the whole vocabulary */
  float sampling_logprob; /* under the distribution that was drawn from */
  float entropy;          /* of the distribution behind `logprob`, in nats */
} coppice_token;

/* Draws one of `tokens` for each row. `params_count` is the number of rows, or 1: then row i takes the stream
 * rng_stream + i. */
coppice_status coppice_sample(coppice_context* context, const coppice_matrix* logits,
                              const coppice_sampling* params, int64_t params_count, coppice_token* tokens);

typedef struct coppice_targets {
  const int32_t* ids;  /* [count] */
  const uint8_t* mask; /* [count] or NULL. Where it is 0, nothing is read and the results are 0. */
  int64_t count;       /* the number of rows */
  float temperature;   /* 0 counts as 1 */
} coppice_targets;

/* Both results are [count]. `entropy` may be NULL. */
coppice_status coppice_token_logprobs(coppice_context* context, const coppice_matrix* logits,
                                      const coppice_targets* targets, float* logprobs, float* entropy);

/* Carries the gradients of those results back. `grad_entropy` may be NULL. `grad_logits` has the shape and
 * dtype of the logits, and may be their own memory. */
coppice_status coppice_token_logprobs_backward(coppice_context* context, const coppice_matrix* logits,
                                               const coppice_targets* targets, const float* grad_logprobs,
                                               const float* grad_entropy, void* grad_logits);

/* ---- Objectives ---- */

/* Never changes, so threads and contexts may share one. */
typedef struct coppice_objective coppice_objective;

/* ppo, grpo, drGrpo, dapo, rloo, gspo, gspoToken or cispo. `options` is NULL, or settings such as
 * "clipHigh=0.28 kl.coefficient=0.04", out of aggregate, maxLength, level, clipLow, clipHigh, dualClip,
 * entropyCoefficient, kl.estimator and kl.coefficient. */
coppice_status coppice_objective_preset(const char* name, const char* options, coppice_objective** objective);
/* Any preset with any options, from the text that `coppice objective NAME --options JSON` prints. */
coppice_status coppice_objective_parse(const char* text, coppice_objective** objective);
void coppice_objective_destroy(coppice_objective* objective); /* NULL is allowed */

/* ---- Losses ---- */

enum { COPPICE_PER_TOKEN, COPPICE_PER_SEQUENCE };

/* An input by its name in docs/reference/kernels.md, such as "oldLogprobs". "advantages" may be of either
 * level. */
typedef struct coppice_array {
  const char* name;
  const void* data;
  int32_t dtype; /* F32 or F64; I32 for "groups" and lists of pairs */
  int32_t level; /* ignored for I32 */
  int64_t length;
} coppice_array;

/* The logits of another model, such as "refLogits": `rows`, or rows * head^T where `head.data` is set. */
typedef struct coppice_teacher {
  const char* name;
  coppice_matrix rows;
  coppice_matrix head;
} coppice_teacher;

/* Of the whole step, so that its micro-batches add up. */
typedef struct coppice_totals {
  double tokens; /* those that are not masked */
  double sequences;
  /* Set it to let an objective that reduces over the step, or over groups, use each micro-batch's own
   * statistics. The parts then no longer add up. */
  int32_t local_statistics;
} coppice_totals;

/* Packed sequences. Start from {0}. */
typedef struct coppice_batch {
  const int32_t* offsets; /* [sequence_count + 1], from 0 to token_count */
  int64_t sequence_count;
  int64_t token_count;
  const uint8_t* mask; /* [token_count] or NULL. Where it is 0, every input may hold anything. */
  const coppice_array* arrays;
  int64_t array_count;
  const coppice_teacher* teachers;
  int64_t teacher_count;
  const coppice_totals* totals; /* NULL if the batch is the whole step */
} coppice_batch;

#define COPPICE_MAX_METRICS 32

typedef struct coppice_metric {
  const char* name; /* lives as long as the objective */
  double value;
} coppice_metric;

/* Start from {0}, and point the arrays that you want at [token_count] floats. Masked places get 0. */
typedef struct coppice_loss {
  float* grad_logprobs;
  float* grad_entropy;
  float* logprobs; /* these two are what the logits gave; coppice_policy_loss leaves them alone */
  float* entropy;
  double value;
  int32_t metric_count;
  coppice_metric metrics[COPPICE_MAX_METRICS];
} coppice_loss;

/* From the batch's "logprobs", and its "entropy" if the objective reads that. */
coppice_status coppice_policy_loss(coppice_context* context, const coppice_objective* objective,
                                   const coppice_batch* batch, coppice_loss* loss);

typedef struct coppice_loss_options {
  float temperature;   /* that the tokens were sampled at; 0 counts as 1 */
  double grad_scale;   /* a factor on grad_logits, grad_hidden and grad_weight */
  int64_t chunk_bytes; /* the most logits that coppice_head_loss holds at once */
} coppice_loss_options;
#define COPPICE_LOSS_DEFAULTS {1, 1, 48 << 20}

/* The logits have a row, and `ids` an entry, for each token. `options` may be NULL. `grad_logits` has the
 * shape and dtype of the logits, and may be their own memory; after COPPICE_NON_FINITE it is spoiled. */
coppice_status coppice_logits_loss(coppice_context* context, const coppice_objective* objective,
                                   const coppice_batch* batch, const coppice_matrix* logits,
                                   const int32_t* ids, const coppice_loss_options* options, void* grad_logits,
                                   coppice_loss* loss);

/* The same for logits = hidden * weight^T, on the CPU only. `weight` is [vocabulary, width]. It writes
 * `grad_hidden`, and adds to `grad_weight`, which is NULL for a frozen head. */
coppice_status coppice_head_loss(coppice_context* context, const coppice_objective* objective,
                                 const coppice_batch* batch, const coppice_matrix* hidden,
                                 const coppice_matrix* weight, const int32_t* ids,
                                 const coppice_loss_options* options, float* grad_hidden, float* grad_weight,
                                 coppice_loss* loss);

/* ---- Checkpoints ---- */

enum { COPPICE_NULL, COPPICE_BOOL, COPPICE_NUMBER, COPPICE_STRING, COPPICE_LIST, COPPICE_OBJECT };

/* A JSON value, as your own library parsed it, nested up to 32 deep. */
typedef struct coppice_value {
  const char* key; /* if it is a member of an object */
  int32_t type;
  double number; /* 0 or 1 in a BOOL */
  const char* string;
  const struct coppice_value* items; /* [count], of a LIST or an OBJECT */
  int64_t count;
} coppice_value;

#define COPPICE_MAX_DIMENSIONS 8

/* As a safetensors header lists it. Its bytes are at `data`, in host memory, or else in the file `path`. */
typedef struct coppice_tensor {
  const char* name;
  const char* dtype; /* "F32", "BF16" or "F16", unless the model has no use for it */
  int32_t dimensions;
  int64_t shape[COPPICE_MAX_DIMENSIONS];
  int64_t byte_length;
  const void* data;
  const char* path;
  int64_t offset; /* from the start of the file */
} coppice_tensor;

/* What a Hugging Face folder holds: a model, new weights for one, or a PEFT LoRA adapter. */
typedef struct coppice_checkpoint {
  const coppice_value* config;            /* config.json or adapter_config.json; an update may have none */
  const coppice_value* generation_config; /* may be NULL */
  const coppice_tensor* tensors;          /* of all shards, in any order */
  int64_t tensor_count;
} coppice_checkpoint;

/* ---- The engine ---- */

/* A model on a thread of its own. Any thread may call it. Requests share steps and cached prefixes, and never
 * change each other's results. */
typedef struct coppice_engine coppice_engine;

/* A precision is one of these, or COPPICE_BF16. All but COPPICE_EXACT with float32 KV need the CPU. */
enum { COPPICE_EXACT, COPPICE_INT8 = 5 };
/* The default is float32 under COPPICE_EXACT, and float16 otherwise. */
enum {
  COPPICE_KV_DEFAULT,
  COPPICE_KV_BF16 = COPPICE_BF16,
  COPPICE_KV_F16 = COPPICE_F16,
  COPPICE_KV_INT8 = COPPICE_INT8,
  COPPICE_KV_F32
};

/* Start from {0}. */
typedef struct coppice_engine_options {
  int32_t device;
  int32_t threads;
  int32_t precision;
  int64_t cache_bytes; /* the most that the KV cache takes; 0 for half the memory left after the weights */
  /* Only for stop strings: token i adds the bytes [token_offsets[i], token_offsets[i + 1]) to the text. */
  const char* token_bytes;
  const int32_t* token_offsets; /* [token_count + 1], from 0 */
  int64_t token_count;          /* the size of the vocabulary, or 0 */
  int32_t kv_dtype;
  /* These change the speed, and no result. */
  int32_t max_sequences;   /* that run at once, up to 65,536; 0 for what suits the device */
  int32_t max_step_tokens; /* in one forward pass, up to 131,072; 0 likewise */
  int32_t no_speculation;  /* never verify guessed tokens as extra rows */
} coppice_engine_options;

/* `options` may be NULL. */
coppice_status coppice_engine_load(const coppice_checkpoint* checkpoint,
                                   const coppice_engine_options* options, coppice_engine** engine);
/* Cancels the requests in flight, and frees the weights and the cache. Later calls give COPPICE_CLOSED. */
void coppice_engine_close(coppice_engine* engine); /* NULL is allowed */
/* Closes it too. No call on it may be running, but its requests and adapters may outlive it. */
void coppice_engine_destroy(coppice_engine* engine); /* NULL is allowed */

typedef struct coppice_ids {
  const int32_t* data;
  int64_t count;
} coppice_ids;

/* Its pointers live as long as the engine. */
typedef struct coppice_model {
  const char* family;
  int32_t vocab_size;
  int32_t context_length;
  coppice_ids eos; /* those of the configs; a tokenizer may name one more */
} coppice_model;

coppice_status coppice_engine_model(const coppice_engine* engine, coppice_model* model);

/* What an update does with the requests that have started. */
enum { COPPICE_CONTINUE, COPPICE_WAIT, COPPICE_ABORT };

typedef struct coppice_update_options {
  int32_t in_flight;
  int32_t partial;  /* tensors that are left out keep their values */
  int32_t round_to; /* the matrices, to COPPICE_BF16 or COPPICE_F16; 0 keeps them as they come */
} coppice_update_options;

/* All or nothing. The old weights serve until the new are ready. `options` and `version` may be NULL. */
coppice_status coppice_engine_update(coppice_engine* engine, const coppice_checkpoint* weights,
                                     const coppice_update_options* options, int32_t* version);

/* For the engine that loaded it. It outlasts updates, and requests in flight keep it alive. */
typedef struct coppice_adapter coppice_adapter;

/* One counter numbers updates and adapters. `version` may be NULL. */
coppice_status coppice_adapter_load(coppice_engine* engine, const coppice_checkpoint* checkpoint,
                                    coppice_adapter** adapter, int32_t* version);
void coppice_adapter_destroy(coppice_adapter* adapter); /* NULL is allowed */

/* ---- Requests ---- */

/* Work that has been handed to an engine, and later its results. */
typedef struct coppice_request coppice_request;

/* docs/reference/engine.md has the meaning of each. */
typedef struct coppice_generation {
  coppice_ids prompt;
  const coppice_adapter* adapter; /* may be NULL */
  int32_t n;                      /* up to 65,536 */
  int32_t max_tokens;
  coppice_sampling sampling; /* sample i takes the stream rng_stream + i; `position` must be 0 */
  float repetition_penalty, presence_penalty, frequency_penalty;
  coppice_ids bias_ids;
  const float* biases; /* [bias_ids.count] */
  int32_t min_tokens;
  int32_t ignore_eos;
  coppice_ids stop_ids;
  const char* const* stop_strings;
  int64_t stop_string_count;
  int32_t top_logprobs;
  int32_t raw_logprobs;
} coppice_generation;
#define COPPICE_GENERATION_DEFAULTS \
  {{0, 0}, 0, 1, INT32_MAX, COPPICE_SAMPLING_DEFAULTS, 1, 0, 0, {0, 0}, 0, 0, 0, {0, 0}, 0, 0, 0, 0}

typedef struct coppice_scoring {
  coppice_ids prompt;
  const coppice_adapter* adapter; /* may be NULL */
  const coppice_ids* completions;
  int64_t completion_count; /* up to 65,536 */
  float temperature;        /* 0 counts as 1 */
  int32_t top_logprobs;
} coppice_scoring;

/* These two copy their arguments and return at once. What only the engine can check, such as the context
 * length, fails in coppice_request_wait. */
coppice_status coppice_generate(coppice_engine* engine, const coppice_generation* generation,
                                coppice_request** request);
coppice_status coppice_score(coppice_engine* engine, const coppice_scoring* scoring,
                             coppice_request** request);

enum { COPPICE_FINISH_STOP, COPPICE_FINISH_LENGTH, COPPICE_FINISH_ABORT };

typedef struct coppice_ranked_token {
  int32_t id;
  float logprob;
} coppice_ranked_token;

/* The arrays are [length], and NULL where they are empty or were not asked for. */
typedef struct coppice_completion {
  int64_t length;
  const int32_t* ids;
  const float* logprobs; /* these three as in coppice_token; a score has no sampling_logprobs */
  const float* sampling_logprobs;
  const float* entropy;
  const float* raw_logprobs;
  const int32_t* versions;                  /* the higher of the weights' and the adapter's */
  const coppice_ranked_token* top_logprobs; /* [length, top_logprobs] */
  int32_t finish;
} coppice_completion;

/* Waits for up to `seconds`, or without limit if that is negative. After COPPICE_PENDING, call it again.
 * The completions live as long as the request. */
coppice_status coppice_request_wait(coppice_request* request, double seconds,
                                    const coppice_completion** completions, int64_t* count);
/* From any thread. A generation then ends with its tokens so far, and a score with COPPICE_ABORTED. */
void coppice_request_cancel(coppice_request* request); /* NULL is allowed */
/* Cancels it too. */
void coppice_request_destroy(coppice_request* request); /* NULL is allowed */

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*, performance-enum-size, readability-identifier-naming) */

#endif
