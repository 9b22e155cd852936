/* Loads a Hugging Face checkpoint folder and samples four continuations of some token ids. It needs cJSON.
 *
 *   cmake -S . -B build-c && cmake --build build-c --target coppice_c
 *   cc examples/generate.c -I native/capi -L build-c -lcoppice -lcjson -Wl,-rpath,"$PWD/build-c" -o generate
 *   ./generate tests/fixtures/models/llama 5 6 7
 *
 * What it parses is left for the exit to free. */
#include <cjson/cJSON.h>
#include <coppice.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void fail(const char* where, const char* problem) {
  fprintf(stderr, "%s: %s\n", where, problem);
  exit(1);
}

static void check(coppice_status status) {
  if (status != COPPICE_OK) fail("coppice", coppice_last_error());
}

/* Parses up to `limit` bytes, and closes the file. */
static cJSON* read_json(const char* path, FILE* file, uint64_t limit) {
  char* text = limit <= 100000000 ? calloc(limit + 1, 1) : NULL;
  cJSON* json = text && fread(text, 1, limit, file) > 0 ? cJSON_Parse(text) : NULL;
  if (!json) fail(path, "truncated, or not valid JSON");
  free(text);
  fclose(file);
  return json;
}

static cJSON* read_json_file(const char* path) {
  FILE* file = fopen(path, "rb");
  return file ? read_json(path, file, 100000000) : NULL;
}

static coppice_value to_value(const cJSON* json) {
  coppice_value value = {.key = json ? json->string : NULL, .type = COPPICE_OBJECT};
  if (cJSON_IsNull(json)) value.type = COPPICE_NULL;
  if (cJSON_IsBool(json)) value.type = COPPICE_BOOL, value.number = cJSON_IsTrue(json);
  if (cJSON_IsNumber(json)) value.type = COPPICE_NUMBER, value.number = json->valuedouble;
  if (cJSON_IsString(json)) value.type = COPPICE_STRING, value.string = json->valuestring;
  if (cJSON_IsArray(json)) value.type = COPPICE_LIST;
  coppice_value* items = calloc(cJSON_GetArraySize(json), sizeof *items);
  for (const cJSON* item = json ? json->child : NULL; item; item = item->next)
    items[value.count++] = to_value(item);
  value.items = items;
  return value;
}

static int64_t size_at(const cJSON* entry, const char* field, int index) {
  const double size = cJSON_GetNumberValue(cJSON_GetArrayItem(cJSON_GetObjectItem(entry, field), index));
  if (!(size >= 0 && size < 1e15)) fail(entry->string, "not a tensor of a safetensors header");
  return (int64_t)size;
}

/* A safetensors file is a little-endian 64-bit length, that much JSON, and then the tensors' bytes. */
static void add_tensors(coppice_checkpoint* checkpoint, const char* path) {
  uint64_t header_bytes;
  FILE* file = fopen(path, "rb");
  if (!file || fread(&header_bytes, 8, 1, file) != 1) fail(path, "cannot read it");
  cJSON* header = read_json(path, file, header_bytes);
  cJSON_DeleteItemFromObject(header, "__metadata__");
  const size_t room = checkpoint->tensor_count + cJSON_GetArraySize(header);
  coppice_tensor* tensors = realloc((void*)checkpoint->tensors, room * sizeof *tensors);
  for (const cJSON* entry = header->child; entry; entry = entry->next) {
    coppice_tensor tensor = {
        .name = entry->string,
        .dtype = cJSON_GetStringValue(cJSON_GetObjectItem(entry, "dtype")),
        .dimensions = cJSON_GetArraySize(cJSON_GetObjectItem(entry, "shape")),
        .byte_length = size_at(entry, "data_offsets", 1) - size_at(entry, "data_offsets", 0),
        .path = path,
        .offset = 8 + header_bytes + size_at(entry, "data_offsets", 0),
    };
    for (int i = 0; i < tensor.dimensions && i < COPPICE_MAX_DIMENSIONS; ++i)
      tensor.shape[i] = size_at(entry, "shape", i);
    tensors[checkpoint->tensor_count++] = tensor;
  }
  checkpoint->tensors = tensors;
}

int main(int argc, char** argv) {
  if (argc < 3) fail("usage", "generate FOLDER TOKEN_ID...");
  if (coppice_abi_version() != COPPICE_ABI_VERSION) fail("libcoppice", "another ABI version");
  if (chdir(argv[1]) != 0 || access("config.json", R_OK) != 0)
    fail(argv[1], "not a folder with a config.json");
  const coppice_value config = to_value(read_json_file("config.json"));
  const coppice_value generation_config = to_value(read_json_file("generation_config.json"));
  coppice_checkpoint checkpoint = {.config = &config, .generation_config = &generation_config};
  glob_t files;
  if (glob("model.safetensors", 0, NULL, &files) != 0 &&
      glob("model-*-of-*.safetensors", 0, NULL, &files) != 0)
    fail(argv[1], "no safetensors");
  for (size_t i = 0; i < files.gl_pathc; ++i) add_tensors(&checkpoint, files.gl_pathv[i]);
  coppice_engine* engine;
  check(coppice_engine_load(&checkpoint, NULL, &engine));

  int32_t prompt[argc - 2];
  for (int i = 2; i < argc; ++i) prompt[i - 2] = atoi(argv[i]);
  coppice_generation generation = COPPICE_GENERATION_DEFAULTS;
  generation.prompt = (coppice_ids){prompt, argc - 2};
  generation.n = 4;
  generation.max_tokens = 32;
  generation.sampling.top_p = 0.9f;
  generation.sampling.seed = 7;
  coppice_request* request;
  check(coppice_generate(engine, &generation, &request));

  const coppice_completion* samples;
  int64_t count;
  check(coppice_request_wait(request, -1, &samples, &count));
  for (int64_t i = 0; i < count; ++i) {
    for (int64_t t = 0; t < samples[i].length; ++t)
      printf("%d:%.9g ", samples[i].ids[t], samples[i].logprobs[t]);
    printf("\n");
  }
  coppice_request_destroy(request);
  coppice_engine_destroy(engine);
  return 0;
}
