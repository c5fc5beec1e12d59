pipeline:
  - {model: versions-listed, name: first, version: 1, inputs: {x: features}, outputs: {y: shifted}}
  - {model: plain, inputs: {x: shifted}, outputs: {y: scores}}
outputs: [scores]
