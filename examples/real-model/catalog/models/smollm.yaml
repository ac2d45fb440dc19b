# transformers' server takes the requests that vLLM does.
provider: vllm
name: HuggingFaceTB/SmolLM2-135M-Instruct
