# Every op, at sizes that --scale still batches.
fill:
  tensors: &tensors
    a: {dtype: F32, shape: [6, 64, 128]}
    b: {dtype: F32, shape: [6, 64, 128]}
    h: {dtype: BF16, shape: [6, 64, 128], memory: pinned}
    q: {dtype: I8, shape: [3, 64, 128], quantized: {scale: [0.5, 2, 3], zero_point: 1, axis: 0}}
  steps: [{op: fill, dst: "a[:, ::2]", value: 2.5}, {op: fill_zero, dst: "b[1:]"}]
scaled:
  tensors: *tensors
  steps: [{op: cast, dst: "h[:3]", src: "a[0].flip(1)", scale: [1, 2, 3], bias: 0.25, axis: 0}]
blocks:
  tensors: *tensors
  steps:
    - {op: copy_blocks, layers: [{dst: "b[:3]", src: "a[:3]"}, {dst: "b[3:]", src: "a[3:]"}], axis: 0, from: [2, -3], to: [0, 1]}
concat:
  tensors: *tensors
  steps: [{op: concat, dst: b, srcs: ["a[..., 100:]", "a[..., :100]"], axis: -1}]
chain:
  repeat: 3
  tensors: *tensors
  steps:
    - {op: materialize, src: "a.permute(0, 2, 1)", as: m, stream: 0}
    - {op: copy, dst: "a[1:]", src: "m[:-1].view(5, 64, 128)", stream: 3}
    - {op: copy, dst: "a[:, 1:]", src: "a[:, :-1]"}
unbatched:
  tensors: *tensors
  steps:
    - {op: dequantize, dst: "b[:3]", src: "q[::-1]"}
    - {op: pad, dst: "b[3:5]", rows: ["a[0, :9]", "a[1]"], value: -1, side: left}
    - {op: print_sample, src: b, offset: 0, count: 2}
