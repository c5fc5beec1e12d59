gpu: {count: 1}
runtimeClassName: nvidia
nodeSelector: {nvidia.com/gpu.present: "true"}
models: [hf://Xenova/all-MiniLM-L6-v2]
