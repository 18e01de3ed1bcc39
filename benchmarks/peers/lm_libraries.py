"""CTranslate2 or transformers on one model, in float32. Each line of input is a task to time.

A task has `given` and `values` to score, or `given` and `max_tokens` to draw greedily, all as ids.
"""

import json
import sys
from pathlib import Path
from time import perf_counter

import ctranslate2
import torch
import transformers

Ids = list[list[int]]


class Transformers:
    def __init__(self, folder: str, _converted: Path) -> None:
        torch.set_num_threads(1)
        self._model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)

    @torch.inference_mode()
    def score(self, given: list[int], values: Ids) -> list[list[float]]:
        """The output layer runs only where a token is scored."""
        read, targets = torch.tensor([given + row[:-1] for row in values]), torch.tensor(values)
        logits = self._model(read, logits_to_keep=targets.shape[1], use_cache=False).logits
        return logits.log_softmax(-1).gather(2, targets[..., None])[..., 0].tolist()

    @torch.inference_mode()
    def sample(self, given: Ids, max_tokens: int) -> Ids:
        prompts, end = torch.tensor(given), self._model.config.eos_token_id
        drawn = self._model.generate(
            prompts,
            attention_mask=torch.ones_like(prompts),
            max_new_tokens=max_tokens,
            do_sample=False,
            pad_token_id=end,
        )
        return drawn[:, prompts.shape[1] :].tolist()


class CTranslate2:
    def __init__(self, folder: str, converted: Path) -> None:
        converter = ctranslate2.converters.TransformersConverter(folder)
        converter.convert(str(converted), quantization="float32", force=True)
        self._model = ctranslate2.Generator(str(converted), compute_type="float32", intra_threads=1)
        self._names = transformers.AutoTokenizer.from_pretrained(folder).convert_ids_to_tokens

    def score(self, given: list[int], values: Ids) -> list[list[float]]:
        scored = self._model.score_batch([self._names(given + row) for row in values])
        return [result.log_probs[len(given) - 1 :] for result in scored]

    def sample(self, given: Ids, max_tokens: int) -> Ids:
        drawn = self._model.generate_batch(
            list(map(self._names, given)), max_length=max_tokens, include_prompt_in_result=False
        )
        return [result.sequences_ids[0] for result in drawn]


def main(library: str, folder: str, converted: str) -> None:
    kind = {"transformers": Transformers, "CTranslate2": CTranslate2}[library]
    model = kind(folder, Path(converted))
    for line in sys.stdin:
        task = json.loads(line)
        start = perf_counter()
        answer = model.score(**task) if "values" in task else model.sample(**task)
        print(json.dumps([perf_counter() - start, answer]), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
