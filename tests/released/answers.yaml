# What the release answered to requests.yaml. record.py adds to this file; nothing in it is ever changed.
health:
- status: 200
  body: {live: true}
- status: 200
  body: {ready: true}
infer:
- status: 200
  body:
    model_name: plain
    model_version: '1'
    outputs:
    - name: y
      datatype: FP32
      shape: [1, 3]
      data: [7.0, 2.0, 2.0]
- status: 200
  body:
    model_name: plain
    model_version: '1'
    outputs:
    - name: y
      datatype: FP32
      shape: [2, 3]
      data: [7.0, 2.0, 2.0, 0.0, 1.0, 16.0]
    id: mine
- status: 200
  body:
    model_name: plain
    model_version: '1'
    outputs:
    - name: y
      datatype: FP32
      shape: [1, 3]
      data: [7.0, 2.0, 2.0]
- status: 200
  body:
    model_name: plain
    model_version: '1'
    outputs:
    - name: y
      datatype: BYTES
      shape: [1, 2]
      data: ['10.0:0:red', '3.0:1:green']
- status: 200
  body:
    model_name: bare
    model_version: '1'
    outputs:
    - name: y
      datatype: FP32
      shape: [2, 2]
      data: [NaN, Infinity, -Infinity, 1.0]
metadata:
- status: 200
  body:
    name: plain
    versions: ['1']
    platform: onnxruntime_onnx
    inputs:
    - name: x
      datatype: FP32
      shape: [-1, 2]
    outputs:
    - name: y
      datatype: FP32
      shape: [-1, 3]
- status: 200
  body:
    name: plain
    versions: ['1']
    platform: onnxruntime_onnx
    inputs:
    - name: x
      datatype: FP32
      shape: [-1, 2]
    outputs:
    - name: y
      datatype: FP32
      shape: [-1, 3]
- status: 200
  body: {name: plain, ready: true}
- status: 200
  body: {name: plain, ready: true}
- status: 200
  body:
    name: plain
    platform: onnxruntime_onnx
    backend: onnxruntime
    max_batch_size: <number>
    input:
    - name: x
      data_type: TYPE_FP32
      dims: [2]
      optional: false
    output:
    - name: y
      data_type: TYPE_FP32
      dims: [3]
    instance_group:
    - kind: KIND_CPU
      count: 1
      gpus: []
    dynamic_batching: {max_queue_delay_microseconds: 0}
- status: 200
  body:
    name: plain
    platform: onnxruntime_onnx
    backend: onnxruntime
    max_batch_size: <number>
    input:
    - name: x
      data_type: TYPE_FP32
      dims: [2]
      optional: false
    output:
    - name: y
      data_type: TYPE_FP32
      dims: [3]
    instance_group:
    - kind: KIND_CPU
      count: 1
      gpus: []
    dynamic_batching: {max_queue_delay_microseconds: 0}
- status: 200
  body:
    model_version_status:
    - version: '1'
      state: AVAILABLE
      status: {error_code: OK, error_message: ''}
    name: plain
    ready: true
    id: plain
    object: model
    created: <number>
    owned_by: jitney
- status: 200
  body:
    model_version_status:
    - version: '1'
      state: AVAILABLE
      status: {error_code: OK, error_message: ''}
    name: plain
    ready: true
    id: plain
    object: model
    created: <number>
    owned_by: jitney
predict:
- status: 200
  body:
    predictions:
    - [7.0, 2.0, 2.0]
- status: 200
  body:
    predictions:
    - [7.0, 2.0, 2.0]
    - [0.0, 1.0, 16.0]
- status: 200
  body:
    outputs:
    - [7.0, 2.0, 2.0]
- status: 200
  body:
    outputs:
    - [7.0, 2.0, 2.0]
- status: 200
  body:
    predictions:
    - [7.0, 2.0, 2.0]
refusals:
- status: 400
  body: {error: <text>}
- status: 400
  body: {error: <text>}
- status: 404
  body: {error: <text>}
- status: 404
  body: {error: <text>}
- status: 400
  body: {error: <text>}
- status: 400
  body: {error: <text>}
- status: 404
  body: {error: <text>}
- status: 405
  body: {error: <text>}
- status: 404
  body: {error: <text>}
bare:
- status: 200
  body:
    model_name: bare
    model_version: '1'
    outputs:
    - name: y
      datatype: FP32
      shape: [1, 2]
      data: [2.0, 3.0]
types:
- status: 200
  body:
    name: types
    versions: ['1']
    platform: onnxruntime_onnx
    inputs:
    - name: in_bool
      datatype: BOOL
      shape: [-1]
    - name: in_uint8
      datatype: UINT8
      shape: [-1]
    - name: in_uint16
      datatype: UINT16
      shape: [-1]
    - name: in_uint32
      datatype: UINT32
      shape: [-1]
    - name: in_uint64
      datatype: UINT64
      shape: [-1]
    - name: in_int8
      datatype: INT8
      shape: [-1]
    - name: in_int16
      datatype: INT16
      shape: [-1]
    - name: in_int32
      datatype: INT32
      shape: [-1]
    - name: in_int64
      datatype: INT64
      shape: [-1]
    - name: in_float16
      datatype: FP16
      shape: [-1]
    - name: in_float
      datatype: FP32
      shape: [-1]
    - name: in_double
      datatype: FP64
      shape: [-1]
    - name: in_bfloat16
      datatype: BF16
      shape: [-1]
    - name: in_string
      datatype: BYTES
      shape: [-1]
    outputs:
    - name: out_bool
      datatype: BOOL
      shape: [-1]
    - name: out_uint8
      datatype: UINT8
      shape: [-1]
    - name: out_uint16
      datatype: UINT16
      shape: [-1]
    - name: out_uint32
      datatype: UINT32
      shape: [-1]
    - name: out_uint64
      datatype: UINT64
      shape: [-1]
    - name: out_int8
      datatype: INT8
      shape: [-1]
    - name: out_int16
      datatype: INT16
      shape: [-1]
    - name: out_int32
      datatype: INT32
      shape: [-1]
    - name: out_int64
      datatype: INT64
      shape: [-1]
    - name: out_float16
      datatype: FP16
      shape: [-1]
    - name: out_float
      datatype: FP32
      shape: [-1]
    - name: out_double
      datatype: FP64
      shape: [-1]
    - name: out_bfloat16
      datatype: BF16
      shape: [-1]
    - name: out_string
      datatype: BYTES
      shape: [-1]
- status: 200
  body:
    model_name: types
    model_version: '1'
    outputs:
    - name: out_bool
      datatype: BOOL
      shape: [1]
      data: [true]
    - name: out_uint8
      datatype: UINT8
      shape: [1]
      data: [255]
    - name: out_uint16
      datatype: UINT16
      shape: [1]
      data: [65535]
    - name: out_uint32
      datatype: UINT32
      shape: [1]
      data: [4294967295]
    - name: out_uint64
      datatype: UINT64
      shape: [1]
      data: [18446744073709551615]
    - name: out_int8
      datatype: INT8
      shape: [1]
      data: [-128]
    - name: out_int16
      datatype: INT16
      shape: [1]
      data: [-32768]
    - name: out_int32
      datatype: INT32
      shape: [1]
      data: [3]
    - name: out_int64
      datatype: INT64
      shape: [1]
      data: [-9223372036854775808]
    - name: out_float16
      datatype: FP16
      shape: [1]
      data: [0.5]
    - name: out_float
      datatype: FP32
      shape: [1]
      data: [0.1]
    - name: out_double
      datatype: FP64
      shape: [1]
      data: [1.0e+300]
    - name: out_bfloat16
      datatype: BF16
      shape: [1]
      data: [1.5]
    - name: out_string
      datatype: BYTES
      shape: [1]
      data: ["caf\xE9"]
fixed-batch:
- status: 200
  body:
    predictions:
    - [7.0, 2.0, 2.0]
    - [0.0, 1.0, 16.0]
optional:
- status: 200
  body:
    model_name: optional
    model_version: '1'
    outputs:
    - name: y
      datatype: FP32
      shape: [1, 2]
      data: [6.0, 7.0]
- status: 200
  body:
    outputs:
    - [11.0, 12.0]
zip-map:
- status: 200
  body:
    model_name: zip-map
    model_version: '1'
    outputs:
    - name: y
      datatype: BYTES
      shape: [1, 2]
      data: ['3.0:1:yes', '1.0:0:no']
own-op:
- status: 200
  body:
    predictions:
    - [0.6, 0.8]
any-name:
- status: 200
  body:
    model_name: any-name
    model_version: '1'
    outputs:
    - name: z
      datatype: FP32
      shape: [1, 2]
      data: [2.0, 4.0]
external:
- status: 200
  body:
    predictions:
    - [7.0, 2.0, 2.0]
converted:
- status: 200
  body:
    predictions:
    - label: walk
      probabilities: [0.08858657, 0.91141343]
    - label: ride
      probabilities: [0.8660527, 0.13394731]
- status: 200
  body:
    outputs:
      label: [walk]
      probabilities:
      - [0.16351792, 0.83648205]
versions-default:
- status: 200
  body:
    model_name: versions-default
    model_version: '10'
    outputs:
    - name: y
      datatype: FP32
      shape: [1, 2]
      data: [11.0, 12.0]
- status: 404
  body: {error: <text>}
versions-latest:
- status: 200
  body:
    name: versions-latest
    versions: ['2']
    platform: onnxruntime_onnx
    inputs:
    - name: x
      datatype: FP32
      shape: [-1, 2]
    outputs:
    - name: y
      datatype: FP32
      shape: [-1, 2]
versions-all:
- status: 200
  body:
    model_name: versions-all
    model_version: '2'
    outputs:
    - name: z
      datatype: FP32
      shape: [1, 2]
      data: [2.0, 4.0]
- status: 200
  body:
    model_name: versions-all
    model_version: '1'
    outputs:
    - name: y
      datatype: FP32
      shape: [1, 2]
      data: [2.0, 3.0]
versions-listed:
- status: 200
  body:
    name: versions-listed
    versions: ['1', '2']
    platform: onnxruntime_onnx
    inputs:
    - name: x
      datatype: FP32
      shape: [-1, 2]
    outputs:
    - name: y
      datatype: FP32
      shape: [-1, 2]
- status: 200
  body:
    model_name: versions-listed
    model_version: '2'
    outputs:
    - name: y
      datatype: FP32
      shape: [1, 2]
      data: [3.0, 4.0]
versions-one:
- status: 200
  body:
    model_name: versions-one
    model_version: '1'
    outputs:
    - name: y
      datatype: FP32
      shape: [1, 2]
      data: [2.0, 3.0]
versions-newest:
- status: 200
  body:
    name: versions-newest
    versions: ['2', '3']
    platform: onnxruntime_onnx
    inputs:
    - name: x
      datatype: FP32
      shape: [-1, 2]
    outputs:
    - name: y
      datatype: FP32
      shape: [-1, 2]
canary-always:
- status: 200
  body:
    model_name: canary-always
    model_version: '2'
    outputs:
    - name: y
      datatype: FP32
      shape: [1, 2]
      data: [3.0, 4.0]
- status: 200
  body:
    model_name: canary-always
    model_version: '1'
    outputs:
    - name: y
      datatype: FP32
      shape: [1, 2]
      data: [2.0, 3.0]
canary-never:
- status: 200
  body:
    model_name: canary-never
    model_version: '1'
    outputs:
    - name: y
      datatype: FP32
      shape: [1, 2]
      data: [2.0, 3.0]
- status: 200
  body:
    model_name: canary-never
    model_version: '2'
    outputs:
    - name: y
      datatype: FP32
      shape: [1, 2]
      data: [3.0, 4.0]
shadow:
- status: 200
  body:
    model_name: shadow
    model_version: '1'
    outputs:
    - name: y
      datatype: FP32
      shape: [1, 2]
      data: [2.0, 3.0]
tuned:
- status: 200
  body:
    name: tuned
    platform: onnxruntime_onnx
    backend: onnxruntime
    max_batch_size: 4
    input:
    - name: x
      data_type: TYPE_FP32
      dims: [2]
      optional: false
    output:
    - name: y
      data_type: TYPE_FP32
      dims: [3]
    instance_group:
    - kind: KIND_CPU
      count: 2
      gpus: []
    dynamic_batching: {max_queue_delay_microseconds: 2000}
- status: 200
  body:
    outputs:
    - [7.0, 2.0, 2.0]
    - [15.0, 2.0, 2.0]
    - [23.0, 2.0, 2.0]
    - [31.0, 2.0, 2.0]
    - [9.0, 1.0, 20.0]
gpu-keys:
- status: 200
  body:
    predictions:
    - [7.0, 2.0, 2.0]
unbatched:
- status: 200
  body:
    name: unbatched
    platform: onnxruntime_onnx
    backend: onnxruntime
    max_batch_size: 0
    input:
    - name: x
      data_type: TYPE_FP32
      dims: [-1, 2]
      optional: false
    output:
    - name: y
      data_type: TYPE_FP32
      dims: [-1, 3]
    instance_group:
    - kind: KIND_CPU
      count: 1
      gpus: []
- status: 200
  body:
    predictions:
    - [7.0, 2.0, 2.0]
mixes-rows:
- status: 200
  body:
    outputs:
    - [0.11920291, 0.9975274]
    - [0.880797, 0.0024726233]
forced:
- status: 200
  body:
    predictions:
    - [1.0, 1.0]
pruned:
- status: 200
  body:
    model_name: pruned
    model_version: '1'
    outputs:
    - name: hidden
      datatype: FP32
      shape: [1, 3]
      data: [7.0, 1.0, 0.0]
fp16:
- status: 200
  body:
    model_name: fp16
    model_version: '1'
    outputs:
    - name: y
      datatype: FP32
      shape: [1, 3]
      data: [0.18066406, 1.1296997, -1.4898682]
int8:
- status: 200
  body:
    model_name: int8
    model_version: '1'
    outputs:
    - name: y
      datatype: FP32
      shape: [1, 3]
      data: [0.18413901, 1.1288977, -1.4929922]
int8-samples:
- status: 200
  body:
    outputs:
    - - - [1.5098039, -1.7568628]
      - - [-1.7568628, 2.2509804]
padding-right:
- status: 200
  body:
    predictions:
    - [1299.0]
- status: 200
  body:
    predictions:
    - [1234.0]
padding-left:
- status: 200
  body:
    predictions:
    - [12.0]
- status: 400
  body: {error: <text>}
padding-longest:
- status: 200
  body:
    predictions:
    - - [2.0]
    - - [2.0, 4.0, 6.0]
- status: 400
  body: {error: <text>}
padding-untrimmed:
- status: 200
  body:
    predictions:
    - [2.0, 6.0]
sequence:
- status: 200
  body:
    name: sequence
    platform: onnxruntime_onnx
    backend: onnxruntime
    max_batch_size: <number>
    input:
    - name: x
      data_type: TYPE_FP32
      dims: [1]
      optional: false
    output:
    - name: y
      data_type: TYPE_FP32
      dims: [1]
    - name: next
      data_type: TYPE_FP32
      dims: [1]
    instance_group:
    - kind: KIND_CPU
      count: 1
      gpus: []
    sequence_batching: {max_sequence_idle_microseconds: 90000000}
- status: 200
  body:
    model_name: sequence
    model_version: '1'
    outputs:
    - name: y
      datatype: FP32
      shape: [1, 1]
      data: [2.0]
    - name: next
      datatype: FP32
      shape: [1, 1]
      data: [2.0]
- status: 200
  body:
    outputs:
      y:
      - [10.0]
      next:
      - [10.0]
- status: 503
  body: {error: <text>}
- status: 200
  body:
    model_name: sequence
    model_version: '1'
    outputs:
    - name: y
      datatype: FP32
      shape: [1, 1]
      data: [4.0]
    - name: next
      datatype: FP32
      shape: [1, 1]
      data: [4.0]
- status: 200
  body:
    model_name: sequence
    model_version: '1'
    outputs:
    - name: y
      datatype: FP32
      shape: [1, 1]
      data: [12.0]
    - name: next
      datatype: FP32
      shape: [1, 1]
      data: [12.0]
- status: 400
  body: {error: <text>}
pipeline:
- status: 200
  body:
    name: pipeline
    versions: ['1']
    platform: onnxruntime_onnx
    inputs:
    - name: features
      datatype: FP32
      shape: [-1, 2]
    outputs:
    - name: scores
      datatype: FP32
      shape: [-1, 3]
- status: 200
  body:
    predictions:
    - [11.0, 2.0, 2.0]
placement:
- status: 200
  body:
    predictions:
    - [7.0, 2.0, 2.0]
    - [0.0, 1.0, 16.0]
sparse:
- status: 200
  body:
    predictions:
    - [7.0, 2.0, 2.0]
    - [6.0, 3.0, 2.0]
- status: 200
  body:
    predictions:
    - [7.0, 2.0, 2.0]
triton:
- status: 200
  body:
    name: triton
    versions: ['1']
    platform: onnxruntime_onnx
    inputs:
    - name: x
      datatype: FP32
      shape: [-1, 1, 2]
    outputs:
    - name: z
      datatype: FP32
      shape: [-1, 2]
- status: 200
  body:
    name: triton
    platform: onnxruntime_onnx
    backend: onnxruntime
    max_batch_size: 4
    input:
    - name: x
      data_type: TYPE_FP32
      format: FORMAT_NONE
      dims: [1, 2]
      reshape:
        shape: [2]
      is_shape_tensor: false
      allow_ragged_batch: false
      optional: false
      is_non_linear_format_io: false
    output:
    - name: z
      data_type: TYPE_FP32
      dims: [2]
      label_filename: classes.txt
      is_shape_tensor: false
      is_non_linear_format_io: false
    instance_group:
    - kind: KIND_CPU
      count: 2
      gpus: []
    dynamic_batching:
      max_queue_delay_microseconds: 100
      preferred_batch_size: [2, 4]
- status: 200
  body:
    model_name: triton
    model_version: '1'
    outputs:
    - name: z
      datatype: FP32
      shape: [1, 2]
      data: [2.0, 4.0]
- status: 200
  body:
    model_name: triton
    model_version: '1'
    outputs:
    - name: z
      datatype: BYTES
      shape: [1, 1]
      data: ['4.0:1:yes']
triton-overruled:
- status: 200
  body:
    name: triton-overruled
    platform: onnxruntime_onnx
    backend: onnxruntime
    max_batch_size: 2
    input:
    - name: x
      data_type: TYPE_FP32
      dims: [2]
      optional: false
    output:
    - name: y
      data_type: TYPE_FP32
      dims: [2]
    instance_group:
    - kind: KIND_CPU
      count: 1
      gpus: []
    dynamic_batching: {max_queue_delay_microseconds: 0}
- status: 200
  body:
    model_name: triton-overruled
    model_version: '1'
    outputs:
    - name: y
      datatype: FP32
      shape: [1, 2]
      data: [2.0, 3.0]
triton-sequence:
- status: 200
  body:
    name: triton-sequence
    platform: onnxruntime_onnx
    backend: onnxruntime
    max_batch_size: 4
    input:
    - name: x
      data_type: TYPE_FP32
      format: FORMAT_NONE
      dims: [1]
      is_shape_tensor: false
      allow_ragged_batch: false
      optional: false
      is_non_linear_format_io: false
    output:
    - name: y
      data_type: TYPE_FP32
      dims: [1]
      label_filename: ''
      is_shape_tensor: false
      is_non_linear_format_io: false
    instance_group:
    - kind: KIND_CPU
      count: 1
      gpus: []
    sequence_batching: {max_sequence_idle_microseconds: 30000000}
- status: 200
  body:
    model_name: triton-sequence
    model_version: '1'
    outputs:
    - name: y
      datatype: FP32
      shape: [1, 1]
      data: [2.0]
    - name: next
      datatype: FP32
      shape: [1, 1]
      data: [2.0]
- status: 200
  body:
    model_name: triton-sequence
    model_version: '1'
    outputs:
    - name: y
      datatype: FP32
      shape: [1, 1]
      data: [4.0]
    - name: next
      datatype: FP32
      shape: [1, 1]
      data: [4.0]
triton-ensemble:
- status: 200
  body:
    name: triton-ensemble
    versions: ['1']
    platform: onnxruntime_onnx
    inputs:
    - name: IN
      datatype: FP32
      shape: [-1, 2]
    outputs:
    - name: OUT
      datatype: FP32
      shape: [-1, 3]
- status: 200
  body:
    model_name: triton-ensemble
    model_version: '1'
    outputs:
    - name: OUT
      datatype: FP32
      shape: [1, 3]
      data: [11.0, 2.0, 2.0]
embed:
- status: 200
  body:
    object: list
    data:
    - object: embedding
      embedding: [-0.71949506, -0.07309157, -0.23069525, -0.6509717]
      index: 0
    - object: embedding
      embedding: [-0.3456695, -0.67139655, -0.33237448, -0.5650367]
      index: 1
    model: embed
    usage: {prompt_tokens: 9, total_tokens: 9}
- status: 200
  body:
    object: list
    data:
    - object: embedding
      embedding: [0.3162278, -0.9486834]
      index: 0
    model: embed
    usage: {prompt_tokens: 2, total_tokens: 2}
- status: 200
  body:
    predictions:
    - [-0.71949506, -0.07309157, -0.23069525, -0.6509717]
- status: 200
  body:
    outputs:
    - - [-1.42, -0.88, 1.27, 1.58]
embed-published:
- status: 200
  body:
    object: list
    data:
    - object: embedding
      embedding: [-0.01, -0.01, -2.09, -0.86]
      index: 0
    model: embed-published
    usage: {prompt_tokens: 5, total_tokens: 5}
- status: 400
  body: {error: <text>}
- status: 200
  body:
    object: list
    data:
    - object: embedding
      embedding: [-0.01, -0.01, -2.09, -0.86]
      index: 0
    model: embed-published
    usage: {prompt_tokens: 6, total_tokens: 6}
embed-mean:
- status: 200
  body:
    object: list
    data:
    - object: embedding
      embedding: [-0.7616666, -0.2, 0.04333334, -0.21166664]
      index: 0
    model: embed-mean
    usage: {prompt_tokens: 6, total_tokens: 6}
embed-first:
- status: 200
  body:
    predictions:
    - [-0.004424649, -0.004424649, -0.9247516, -0.3805198]
embed-last:
- status: 200
  body:
    predictions:
    - [-0.44418627, -0.1461139, 0.25131592, -0.8474607]
rerank:
- status: 200
  body:
  - {index: 0, score: 0.90846205}
  - {index: 1, score: 0.74932206}
- status: 200
  body:
  - {index: 0, score: 2.295, text: A bird}
- status: 200
  body:
    predictions: [0.90846205]
rerank-two-classes:
- status: 200
  body:
    predictions: [0.53369886]
classify-text:
- status: 200
  body:
    predictions:
    - - {label: good, score: 0.5049822}
      - {label: bad, score: 0.28132853}
      - {label: fair, score: 0.2136893}
- status: 200
  body:
    predictions:
    - - {label: good, score: 1.0649999}
- status: 200
  body:
    predictions:
    - - {label: good, score: 0.5049822}
- status: 400
  body: {error: <text>}
- status: 200
  body:
    predictions:
    - - {label: good, score: 0.9053778}
      - {label: fair, score: 0.07506483}
      - {label: bad, score: 0.019557372}
classify-text-sigmoid:
- status: 200
  body:
    predictions:
    - - {label: '2', score: 0.6581363}
      - {label: '0', score: 0.5174929}
      - {label: '1', score: 0.44892868}
no-task:
- status: 400
  body: {error: <text>}
- status: 200
  body:
    outputs:
    - [-0.115, 0.145, 0.605]
classify-image:
- status: 200
  body:
    predictions:
    - - {label: red, score: 0.64860976}
      - {label: green, score: 0.21934155}
      - {label: blue, score: 0.1320487}
- status: 200
  body:
    predictions:
    - - {label: red, score: 0.43564653}
classify-image-published:
- status: 200
  body:
    predictions:
    - - {label: '0', score: 0.5884326}
      - {label: '1', score: 0.27641267}
      - {label: '2', score: 0.13515472}
classify-image-chosen:
- status: 200
  body:
    predictions:
    - - {label: '0', score: 1.6008629}
      - {label: '1', score: 0.4288826}
      - {label: '2', score: -0.5388912}
image-stretch:
- status: 200
  body:
    predictions:
    - - - [0.32857582, 0.2109867]
      - - [0.27283353, 0.34749302]
      - - [0.2649169, 0.24433641]
image-crop:
- status: 200
  body:
    predictions:
    - - - [164.64546, 124.41818]
        - [193.90909, 120.954544]
      - - [54.32727, 79.71818]
        - [77.909096, 81.045456]
      - - [47.227272, 53.336365]
        - [37.5, 34.363632]
image-letterbox:
- status: 200
  body:
    predictions:
    - - - [7.0, 7.0]
        - [134.90479, 127.370544]
        - [7.0, 7.0]
      - - [7.0, 7.0]
        - [75.627975, 88.72322]
        - [7.0, 7.0]
      - - [7.0, 7.0]
        - [42.110123, 31.456848]
        - [7.0, 7.0]
image-center:
- status: 200
  body:
    predictions:
    - - - [220.0, 3.0, 41.0]
        - [20.0, 45.0, 36.0]
      - - [175.0, 145.0, 49.0]
        - [215.0, 105.0, 54.0]
detect:
- status: 200
  body:
    predictions:
    - - label: red
        score: 0.9
        box: [0.0, 0.0, 4.0, 2.0]
      - label: green
        score: 0.7
        box: [0.0, 0.0, 4.0, 1.5]
      - label: blue
        score: 0.6
        box: [4.0, 2.0, 8.0, 4.0]
- status: 200
  body:
    predictions:
    - - label: red
        score: 0.9
        box: [0.0, 0.0, 4.0, 2.0]
- status: 200
  body:
    predictions:
    - - label: red
        score: 0.9
        box: [0.0, 0.0, 4.0, 2.0]
      - label: green
        score: 0.7
        box: [0.0, 0.0, 4.0, 1.5]
detect-loose:
- status: 200
  body:
    predictions:
    - - label: red
        score: 0.9
        box: [0.0, 0.0, 4.0, 2.0]
      - label: red
        score: 0.8
        box: [0.0, 0.0, 4.0, 1.5]
      - label: green
        score: 0.7
        box: [0.0, 0.0, 4.0, 1.5]
      - label: green
        score: 0.3
        box: [4.0, 2.0, 8.0, 4.0]
detect-across:
- status: 200
  body:
    predictions:
    - - label: red
        score: 0.9
        box: [0.0, 0.0, 4.0, 2.0]
      - label: blue
        score: 0.6
        box: [4.0, 2.0, 8.0, 4.0]
detect-background:
- status: 200
  body:
    predictions:
    - - label: green
        score: 0.7
        box: [0.0, 0.0, 4.0, 1.5]
      - label: blue
        score: 0.6
        box: [4.0, 2.0, 8.0, 4.0]
yolo-v8:
- status: 200
  body:
    predictions:
    - - label: red
        score: 0.9
        box: [0.0, 0.0, 4.0, 2.0]
      - label: green
        score: 0.7
        box: [0.0, 0.0, 4.0, 1.0]
      - label: blue
        score: 0.6
        box: [4.0, 2.0, 8.0, 4.0]
      - label: green
        score: 0.3
        box: [4.0, 2.0, 8.0, 4.0]
yolo-v5:
- status: 200
  body:
    predictions:
    - - label: red
        score: 0.8
        box: [0.0, 0.0, 4.0, 1.0]
      - label: green
        score: 0.7
        box: [0.0, 0.0, 4.0, 1.0]
      - label: blue
        score: 0.6
        box: [4.0, 2.0, 8.0, 4.0]
      - label: green
        score: 0.3
        box: [4.0, 2.0, 8.0, 4.0]
