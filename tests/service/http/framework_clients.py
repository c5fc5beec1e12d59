"""Calls a server through LangChain and LlamaIndex, which need an environment of their own. Prints their results."""

import json
import sys

from huggingface_hub import InferenceClient
from langchain_cohere import CohereRerank as LangChainRerank
from langchain_huggingface import HuggingFaceEndpointEmbeddings
from langchain_openai import OpenAIEmbeddings
from llama_index.core.schema import NodeWithScore, TextNode
from llama_index.embeddings.openai_like import OpenAILikeEmbedding
from llama_index.embeddings.text_embeddings_inference import TextEmbeddingsInference
from llama_index.postprocessor.cohere_rerank import CohereRerank
from llama_index.postprocessor.tei_rerank import TextEmbeddingInference

url, query, *texts = sys.argv[1:]


def ranked(reranker):
    nodes = [NodeWithScore(node=TextNode(text=text)) for text in texts]
    return [(texts.index(each.text), each.score) for each in reranker.postprocess_nodes(nodes, query_str=query)]


# It takes only the hub's names for `model`, so its client is replaced before any call.
through_hub = HuggingFaceEndpointEmbeddings(huggingfacehub_api_token="key")
through_hub.client = InferenceClient(f"{url}/embed", token="key")
through_openai = OpenAIEmbeddings(model="embed", base_url=f"{url}/v1", api_key="key", check_embedding_ctx_length=False)
by_langchain = LangChainRerank(model="rank", base_url=url, cohere_api_key="key", top_n=2).rerank(texts, query)
results = {
    "own": [
        through_openai.embed_documents(texts),
        OpenAILikeEmbedding("embed", api_base=f"{url}/v1", api_key="key").get_text_embedding_batch(texts),
    ],
    "normalised": [
        through_hub.embed_documents(texts),
        TextEmbeddingsInference("embed", url, auth_token="key").get_text_embedding_batch(texts),
    ],
    "ranked": [
        [(each["index"], each["relevance_score"]) for each in by_langchain],
        ranked(CohereRerank(2, "rank", "key", url)),
        ranked(TextEmbeddingInference(2, url, auth_token="Bearer key")),
    ],
}
print(json.dumps(results))
