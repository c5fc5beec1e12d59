batching: {enabled: true}
