import pytest

from catalogctl.model.engine_args import refused_arguments, shares_out_gpus


@pytest.mark.parametrize(
    ("args", "name"),
    [
        (["--max-model-len", "9"], "max-model-len"),
        (["--max_model_len=9"], "max-model-len"),
        (["--max-model", "9"], "max-model-len"),
        (["--seed", "1", "--model=other"], "model"),
        (["--served-model", "x"], "served-model-name"),
        (["-q", "awq"], "quantization"),
        (["-qawq"], "quantization"),
        (["-q=awq"], "quantization"),
        (["--no-enable-auto-tool-choice"], "enable-auto-tool-choice"),
        (["--override-generation-config.temperature", "2"], "override-generation-config"),
        (["--lora_modules+", "a=/b"], "lora-modules"),
        (["--config", "more.yaml"], "config"),
        (["--chat-template={{ x }}\n"], "chat-template"),
        (["--tokenizer", "other"], "tokenizer"),
        (["--tool-server", "demo"], "tool-server"),
        (["--speculative-config", '{"\\u006dodel": "draft"}'], "speculative-config"),
        (["--speculative_config.model", "draft"], "speculative-config"),
        (["-sc", "{broken"], "speculative-config"),
    ],
)
def test_what_the_bundle_governs_is_refused_in_any_spelling(args, name):
    (refused,) = refused_arguments(args)
    assert refused.cause.startswith(f"--{name} ")


@pytest.mark.parametrize("args", [["other-model"], ["--seed 1"], ["--seed", "1", "--", "x"], ["--seed", "\0"]])
def test_a_word_that_the_engine_would_misread_is_refused(args):
    assert len(list(refused_arguments(args))) == 1


def test_other_arguments_pass():
    args = ["--reasoning-parser", "qwen3", "--tokenizer-mode=mistral", "--chat-template-content-format", "string"]
    args += ["--model-impl", "vllm", "--config-format", "hf", "--kv-cache-dtype", "fp8", "--seed", "-1", "-O3"]
    args += ["--no-enable-prefix-caching", "-cc.mode", "3", "--speculative-config", '{"method": "mtp"}']
    assert list(refused_arguments(args)) == []
    assert not shares_out_gpus(args)
    assert shares_out_gpus([*args, "-tp", "2"]) and shares_out_gpus(["--pipeline_parallel_size=2"])
