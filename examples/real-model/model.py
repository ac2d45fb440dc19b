"""Send a request body to the OpenAI-compatible server at MODEL_URL."""

import os

import urllib3


def reply_to(body: dict) -> str:
    answer = urllib3.request("POST", f"{os.environ['MODEL_URL']}/chat/completions", json=body, timeout=300)
    if answer.status != 200:
        raise RuntimeError(f"the model answered {answer.status}: {answer.data.decode()}")
    return answer.json()["choices"][0]["message"]["content"]
