"""Small prompts in the form of Langfuse's export."""

CHAT = [{"role": "system", "content": "Be {{ tone }}."}, {"role": "user", "content": "{{question}}"}]


def langfuse(name, prompt, version=1, labels=(), **config):
    kind = "text" if isinstance(prompt, str) else "chat"
    return {"name": name, "type": kind, "prompt": prompt, "version": version, "labels": labels, "config": config}
