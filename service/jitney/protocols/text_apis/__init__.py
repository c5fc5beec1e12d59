"""The formats of other servers of text models: OpenAI's, Cohere's and Text Embeddings Inference's."""
