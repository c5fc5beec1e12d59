{task: rerank, activation: softmax}
