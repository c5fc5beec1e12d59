outputs: z
batching:
