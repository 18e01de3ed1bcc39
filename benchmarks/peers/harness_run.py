"""lm-evaluation-harness on a small local task. This runs in that library's environment.

Usage: harness_run.py MODEL_FOLDER QUESTIONS.csv [URL MODEL_NAME]

With a URL its back end is `local-completions`, and otherwise `hf`. It prints its results as JSON.
"""

import csv
import json
import sys
from pathlib import Path
from time import perf_counter

import datasets
import torch
from lm_eval import evaluate
from lm_eval.api.instance import Instance
from lm_eval.api.task import ConfigurableTask
from lm_eval.models.huggingface import HFLM
from lm_eval.models.openai_completions import LocalCompletionsAPI

_BATCH, _SHOTS, _CONTEXT = 16, 5, 1024
_ROLLING_WINDOW = 48  # Short, so that the text takes several.


def _back_end(folder: str, url: str = "", name: str = ""):
    if not url:
        return HFLM(folder, device="cpu", dtype="float32", batch_size=_BATCH)
    settings = {"tokenizer": folder, "tokenizer_backend": "huggingface", "max_length": _CONTEXT}
    return LocalCompletionsAPI(url, model=name, batch_size=_BATCH, **settings)


def _documents(path: str) -> list[dict]:
    with Path(path).open(encoding="utf-8") as file:
        rows = list(csv.reader(file))[1:]
    return [{"question": question, "choices": choices} for question, *choices in rows]


def _task(documents: list[dict]) -> ConfigurableTask:
    """Each question follows other solved ones, drawn at random, so no two prompts are alike."""
    split = datasets.Dataset.from_list(documents)
    task = ConfigurableTask(
        config={
            "task": "endings",
            "custom_dataset": lambda **_: datasets.DatasetDict(test=split),
            "test_split": "test",
            "fewshot_split": "test",
            "num_fewshot": _SHOTS,
            "output_type": "multiple_choice",
            "doc_to_text": "question",
            "doc_to_choice": "choices",
            "doc_to_target": 0,
            "metric_list": [{"metric": "acc", "aggregation": "mean", "higher_is_better": True}],
        }
    )
    task.set_fewshot_seed(0)
    return task


def _multiple_choice(model, documents: list[dict]) -> dict:
    task, start = _task(documents), perf_counter()
    found = evaluate(model, {"endings": task}, bootstrap_iters=0, log_samples=True)
    seconds = perf_counter() - start
    answers = [pair for sample in found["samples"]["endings"] for pair in sample["filtered_resps"]]
    return {
        "seconds": seconds,
        "accuracy": found["results"]["endings"]["acc,none"],
        "log_likelihoods": [log_likelihood for log_likelihood, _ in answers],
        "is_greedy": [is_greedy for _, is_greedy in answers],
    }


def _ask(model, kind: str, requests: list[tuple]) -> list:
    return getattr(model, kind)([Instance(kind, {}, request, 0) for request in requests])


def _other_requests(model, documents: list[dict]) -> dict:
    prompts = [document["question"] for document in documents[:4]]
    until = {"until": [".", "\n"], "max_gen_toks": 12, "do_sample": False}
    generated = _ask(model, "generate_until", [(prompt, until) for prompt in prompts])
    rescored = _ask(model, "loglikelihood", list(zip(prompts, generated, strict=True)))
    if isinstance(model, HFLM):
        model._max_length = _ROLLING_WINDOW
    else:  # It keeps one place free.
        model.max_length = _ROLLING_WINDOW + 1
    text = " ".join(f"{each['question']} {each['choices'][0]}" for each in documents[:10])
    return {
        "generated": generated,
        "generated_is_greedy": [is_greedy for _, is_greedy in rescored],
        "rolling": _ask(model, "loglikelihood_rolling", [(text,), ("naïve 日本語 🙂",)]),
    }


def main(folder: str, questions: str, *server: str) -> None:
    torch.set_num_threads(1)
    model, documents = _back_end(folder, *server), _documents(questions)
    _ask(model, "loglikelihood", [("Warming", " up")])
    print(json.dumps(_multiple_choice(model, documents) | _other_requests(model, documents)))


if __name__ == "__main__":
    main(*sys.argv[1:])
