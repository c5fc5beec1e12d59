# Each case is requests sent in turn to a server of models/; answers.yaml has what the release answered.
# `picture` posts picture.png. `varies` names keys whose values are not pinned, and `tolerance` is for floats.

# Routes
health:
  - get: /v2/health/live
  - get: /v2/health/ready
infer:
  - post: /v2/models/plain/infer
    body: &x {inputs: &inputs [{name: x, datatype: FP32, shape: [1, 2], data: [1, 2]}]}
  - post: /v2/models/plain/versions/1/infer
    body: {id: mine, inputs: [{name: x, datatype: FP32, shape: [2, 2], data: [[1, 2], [3, -4]]}]}
  - post: /v2/models/plain/infer
    body: {inputs: *inputs, parameters: {priority: 1, timeout: 60000000, unknown: true}}
  - post: /v2/models/plain/infer
    body: &best {inputs: [{name: x, datatype: FP32, shape: [1, 2], data: [1, 3]}],
      outputs: [{name: y, parameters: {classification: 2}}]}
  - post: /v2/models/bare/infer
    body: {inputs: [{name: x, datatype: FP32, shape: [2, 2], data: ["NaN", "Infinity", "-Infinity", 0]}]}
metadata:
  - get: /v2/models/plain
  - get: /v2/models/plain/versions/1
  - get: /v2/models/plain/ready
  - get: /v2/models/plain/versions/1/ready
  - {get: /v2/models/plain/config, varies: [max_batch_size]}
  - {get: /v2/models/plain/versions/1/config, varies: [max_batch_size]}
  - {get: /v1/models/plain, varies: [created]}
  - {get: /v1/models/plain/versions/1, varies: [created]}
predict:
  - {post: "/v1/models/plain:predict", body: &row {instances: [[1, 2]]}}
  - {post: "/v1/models/plain/versions/1:predict", body: {instances: [{x: [1, 2]}, {x: [3, -4]}]}}
  - {post: "/v1/models/plain:predict", body: {inputs: [[1, 2]]}}
  - {post: "/v1/models/plain:predict", body: {inputs: {x: [[1, 2]]}, parameters: {priority: 1, timeout: 60000000}}}
  - {post: "/v1/models/plain:predict?priority=2", body: *row}
refusals:
  - {post: /v2/models/plain/infer, body: {inputs: [{name: x, datatype: FP32, shape: [1, 2], data: [1]}]}}
  - {post: /v2/models/plain/infer, body: {inputs: [{name: x, datatype: FP64, shape: [1, 2], data: [1, 2]}]}}
  - {post: /v2/models/absent/infer, body: *x}
  - {post: /v2/models/plain/versions/2/infer, body: *x}
  - {post: "/v1/models/plain:predict?top_k=1", body: *row}
  - {post: /v1/embeddings, body: {input: a taxi}}
  - get: /v2/models/absent/ready
  - get: /v2/models/plain/infer
  - get: /absent

# Files and folders
bare:
  - {post: /v2/models/bare/infer, body: *x}
types:
  - get: /v2/models/types
  - post: /v2/models/types/infer
    body:
      inputs:
        - {name: in_bool, datatype: BOOL, shape: [1], data: [true]}
        - {name: in_uint8, datatype: UINT8, shape: [1], data: [255]}
        - {name: in_uint16, datatype: UINT16, shape: [1], data: [65535]}
        - {name: in_uint32, datatype: UINT32, shape: [1], data: [4294967295]}
        - {name: in_uint64, datatype: UINT64, shape: [1], data: [18446744073709551615]}
        - {name: in_int8, datatype: INT8, shape: [1], data: [-128]}
        - {name: in_int16, datatype: INT16, shape: [1], data: [-32768]}
        - {name: in_int32, datatype: INT32, shape: [1], data: [3.0]}
        - {name: in_int64, datatype: INT64, shape: [1], data: [-9223372036854775808]}
        - {name: in_float16, datatype: FP16, shape: [1], data: [0.5]}
        - {name: in_float, datatype: FP32, shape: [1], data: [0.1]}
        - {name: in_double, datatype: FP64, shape: [1], data: [1.0e+300]}
        - {name: in_bfloat16, datatype: BF16, shape: [1], data: [1.5]}
        - {name: in_string, datatype: BYTES, shape: [1], data: ["caf\xe9"]}
fixed-batch:
  - {post: "/v1/models/fixed-batch:predict", body: &rows {instances: [[1, 2], [3, -4]]}}
optional:
  - {post: /v2/models/optional/infer, body: *x}
  - {post: "/v1/models/optional:predict", body: {inputs: {x: [[1, 2]], amount: [10]}}}
zip-map:
  - {post: /v2/models/zip-map/infer, body: *best}
own-op:
  - {post: "/v1/models/own-op:predict", body: {instances: [{hidden: [[6, 0], [0, 8], [9, 9]], mask: [1, 1, 0]}]}}
any-name:
  - {post: /v2/models/any-name/infer, body: *x}
external:
  - {post: "/v1/models/external:predict", body: *row}
converted:
  - {post: "/v1/models/converted:predict", body: {instances: [{miles: 1, day: week}, {miles: 20, day: end}]}}
  - {post: "/v1/models/converted:predict", body: {inputs: {miles: [[1]], day: [[{b64: ZW5k}]]}}}

# Versions. Version n adds n.
versions-default:
  - {post: /v2/models/versions-default/infer, body: *x}
  - get: /v2/models/versions-default/versions/2/ready
versions-latest:
  - get: /v2/models/versions-latest
versions-all:
  - {post: /v2/models/versions-all/infer, body: *x}
  - {post: /v2/models/versions-all/versions/1/infer, body: *x}
versions-listed:
  - get: /v2/models/versions-listed
  - {post: /v2/models/versions-listed/infer, body: *x}
versions-one:
  - {post: /v2/models/versions-one/infer, body: *x}
versions-newest:
  - get: /v2/models/versions-newest
canary-always:
  - {post: /v2/models/canary-always/infer, body: *x}
  - {post: /v2/models/canary-always/versions/1/infer, body: *x}
canary-never:
  - {post: /v2/models/canary-never/infer, body: *x}
  - {post: /v2/models/canary-never/versions/2/infer, body: *x}
shadow:
  - {post: /v2/models/shadow/infer, body: *x}

# model.yaml. test_commands.py has the effects that only `jitney inspect` shows.
tuned:
  - get: /v2/models/tuned/config
  - {post: "/v1/models/tuned:predict", body: {inputs: [[1, 2], [3, 4], [5, 6], [7, 8], [9, 0]]}}
gpu-keys:
  - {post: "/v1/models/gpu-keys:predict", body: *row}
unbatched:
  - get: /v2/models/unbatched/config
  - {post: "/v1/models/unbatched:predict", body: *row}
mixes-rows:
  - {post: "/v1/models/mixes-rows:predict", body: {inputs: [[1, 2], [3, -4]]}}
forced:
  - {post: "/v1/models/forced:predict", body: *row}
pruned:
  - {post: /v2/models/pruned/infer, body: *x}
fp16:
  - {post: /v2/models/fp16/infer, body: *x, tolerance: 0.01}
int8:
  - {post: /v2/models/int8/infer, body: *x, tolerance: 0.1}
int8-samples:
  - {post: "/v1/models/int8-samples:predict", body: {inputs: [[[[1, -1]], [[-1, 1.5]]]]}, tolerance: 0.15}
padding-right:
  - {post: "/v1/models/padding-right:predict", body: *row}
  - {post: "/v1/models/padding-right:predict", body: &five {instances: [[1, 2, 3, 4, 5]]}}
padding-left:
  - {post: "/v1/models/padding-left:predict", body: *row}
  - {post: "/v1/models/padding-left:predict", body: *five}
padding-longest:
  - {post: "/v1/models/padding-longest:predict", body: {instances: [[[1]], [[1, 2, 3]]]}}
  - {post: "/v1/models/padding-longest:predict", body: {instances: [[[1, 2, 3, 4]]]}}
padding-untrimmed:
  - {post: "/v1/models/padding-untrimmed:predict", body: {instances: [[1]]}}
sequence:
  - {get: /v2/models/sequence/config, varies: [max_batch_size]}
  - post: /v2/models/sequence/infer
    body: &start {inputs: &two [{name: x, datatype: FP32, shape: [1, 1], data: [2]}],
      parameters: {sequence_id: 1, sequence_start: true}}
  - {post: "/v1/models/sequence:predict?sequence_id=other&sequence_start=true", body: {inputs: [[10]]}}
  - {post: /v2/models/sequence/infer, body: {inputs: *two, parameters: {sequence_id: 3, sequence_start: true}}}
  - {post: /v2/models/sequence/infer, body: &end {inputs: *two, parameters: {sequence_id: 1, sequence_end: true}}}
  - {post: /v2/models/sequence/infer, body: {inputs: *two, parameters: {sequence_id: other, sequence_end: true}}}
  - {post: /v2/models/sequence/infer, body: *end}
pipeline:
  - get: /v2/models/pipeline
  - {post: "/v1/models/pipeline:predict", body: {instances: [{features: [1, 2]}]}}
placement:
  - {post: "/v1/models/placement:predict", body: *rows}
sparse:
  - {post: "/v1/models/sparse:predict", body: {instances: [{indices: [1, 0], values: [2, 1]}, {indices: [1, 1]}]}}
  - {post: "/v1/models/sparse:predict", body: *row}

# Triton's repositories
triton:
  - get: /v2/models/triton
  - get: /v2/models/triton/config
  - {post: /v2/models/triton/infer, body: {inputs: &nested [{name: x, datatype: FP32, shape: [1, 1, 2], data: [1, 2]}]}}
  - {post: /v2/models/triton/infer, body: {inputs: *nested, outputs: [{name: z, parameters: {classification: 1}}]}}
triton-overruled:
  - get: /v2/models/triton-overruled/config
  - {post: /v2/models/triton-overruled/versions/1/infer, body: *x}
triton-sequence:
  - get: /v2/models/triton-sequence/config
  - {post: /v2/models/triton-sequence/infer, body: *start}
  - {post: /v2/models/triton-sequence/infer, body: *end}
triton-ensemble:
  - get: /v2/models/triton-ensemble
  - {post: /v2/models/triton-ensemble/infer, body: {inputs: [{name: IN, datatype: FP32, shape: [1, 2], data: [1, 2]}]}}

# Text
embed:
  - {post: /v1/embeddings, body: {model: embed, input: [A shared taxi, A bird]}}
  - {post: /v1/embeddings, body: {model: owner/embed, input: [4, 7], dimensions: 2, encoding_format: float}}
  - {post: "/v1/models/embed:predict", body: &text {instances: [A shared taxi]}}
  - {post: "/v1/models/embed:predict", body: &tokens {inputs: {input_ids: [[4]], attention_mask: [[1]]}}}
embed-published:
  - {post: /v1/embeddings, body: {model: embed-published, input: A shared taxi}}
  - {post: /v1/embeddings, body: {model: embed-published, input: A shared taxi a bird}}
  - {post: /v1/embeddings, body: {model: embed-published, input: A shared taxi a bird, truncate: true}}
embed-mean:
  - {post: /v1/embeddings, body: {model: embed-mean, input: A shared taxi a bird}}
embed-first:
  - {post: "/v1/models/embed-first:predict", body: *text}
embed-last:
  - {post: "/v1/models/embed-last:predict", body: *text}
rerank:
  - {post: /rerank, body: {model: rerank, query: taxi, texts: [A bird, A shared taxi]}}
  - {post: /rerank, body: {model: rerank, query: taxi, texts: [A bird], raw_scores: true, return_text: true, truncate: true}}
  - {post: "/v1/models/rerank:predict", body: &pair {instances: [[taxi, A bird]]}}
rerank-two-classes:
  - {post: "/v1/models/rerank-two-classes:predict", body: *pair}
classify-text:
  - {post: "/v1/models/classify-text:predict", body: *text}
  - {post: "/v1/models/classify-text:predict?top_k=1&raw_scores=true", body: *pair}
  - {post: "/v1/models/classify-text:predict", body: {instances: [A shared taxi], parameters: {score_threshold: 0.3}}}
  - {post: "/v1/models/classify-text:predict", body: &long {instances: [a bird a bird a bird]}}
  - {post: "/v1/models/classify-text:predict?truncate=true", body: *long}
classify-text-sigmoid:
  - {post: "/v1/models/classify-text-sigmoid:predict", body: *text}
no-task:
  - {post: "/v1/models/no-task:predict", body: *text}
  - {post: "/v1/models/no-task:predict", body: *tokens}

# Pictures
classify-image:
  - picture: "/v1/models/classify-image:predict"
  - picture: "/v1/models/classify-image:predict?top_k=1&raw_scores=true"
classify-image-published:
  - picture: "/v1/models/classify-image-published:predict"
classify-image-chosen:
  - picture: "/v1/models/classify-image-chosen:predict"
image-stretch:
  - picture: "/v1/models/image-stretch:predict"
image-crop:
  - picture: "/v1/models/image-crop:predict"
image-letterbox:
  - picture: "/v1/models/image-letterbox:predict"
image-center:
  - picture: "/v1/models/image-center:predict"
detect:
  - picture: "/v1/models/detect:predict"
  - picture: "/v1/models/detect:predict?top_k=1"
  - picture: "/v1/models/detect:predict?score_threshold=0.65"
detect-loose:
  - picture: "/v1/models/detect-loose:predict"
detect-across:
  - picture: "/v1/models/detect-across:predict"
detect-background:
  - picture: "/v1/models/detect-background:predict"
yolo-v8:
  - picture: "/v1/models/yolo-v8:predict"
yolo-v5:
  - picture: "/v1/models/yolo-v5:predict"
