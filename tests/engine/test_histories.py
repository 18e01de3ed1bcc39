"""Seeded random histories of calls, cancellations and swaps."""

import random
from collections import Counter

from probserve_server.models.calls import SAMPLE, SCORE
from tests.support.fake_engine import CANCELLED, EXPIRED, INVALID, Bench
from tests.support.memory import MIB


class RandomHistory:
    """Submits, cancels, waits, steps, breaks and swaps versions, in an order set by the seed."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.bench = Bench(inline=seed % 4 == 0, max_queue_calls=12, max_total_bytes=MIB)
        self.accounts = [self.bench.new_account() for _ in range(3)]
        self.letters, self.cancelled, self.retirements = {}, set(), []
        self.has_bugs = seed % 2 == 1

    def play(self):
        bench = self.bench
        weights = {self.submit: 10, self.cancel: 3, self.wait: 1, self.callback: 3, self.step: 3}
        weights |= {self.swap: 0.2, self.break_a_step: 0.3 * self.has_bugs}
        for action in self.rng.choices(list(weights), list(weights.values()), k=300):
            action()
            assert 0 <= sum(account.held for account in self.accounts) <= MIB
        bench.run()

    def submit(self):
        rng, bench = self.rng, self.bench
        letters = "".join(rng.choices("abcdefghijklmnop!?", k=rng.choice([1, 1, 1, 2, 4])))
        costs = {"steps": rng.randint(1, 4), "state_bytes": rng.randrange(MIB // 8)}
        request = bench.submit(
            letters,
            method=rng.choice([SCORE, SCORE, SAMPLE]),
            account=rng.choice(self.accounts),
            deadline=bench.loop.now + rng.choice([0.5, 2, 1e9]),
            **(costs if rng.random() < 0.3 else {}),
        )
        self.letters[request] = letters, request.deadline
        if rng.random() < 0.2:
            request.then = rng.choice([self.cancel, self.cancel, self.submit])

    def cancel(self):
        if recent := self.bench.requests[-8:]:
            self.cancelled.add(request := self.rng.choice(recent))
            self.bench.cancel(request)

    def wait(self):
        self.bench.loop.now += self.rng.random()

    def callback(self):
        if self.bench.loop.callbacks:
            self.bench.loop.callbacks.popleft()()

    def step(self):
        if self.bench.loop.steps:
            self.bench.loop.steps.popleft()()

    def swap(self):
        old = len(self.bench.models)
        self.bench.serve("m", old + 1)
        self.retirements.append(self.bench.retire("m", old))

    def break_a_step(self):
        self.bench.models[-1].bugs.append(KeyError("a bug"))

    def possible_outcomes(self, request):
        letters, deadline = self.letters[request]
        causes = {
            letters.upper() if letters.isalpha() else INVALID: True,
            "QUEUE_FULL": True,
            "INTERNAL": self.has_bugs,
            CANCELLED: request in self.cancelled,
            EXPIRED: deadline <= self.bench.loop.now,
        }
        return {outcome for outcome, is_possible in causes.items() if is_possible}


def test_whatever_happens_each_call_ends_once_for_a_cause_of_its_own_and_frees_all():
    seen = Counter()
    for seed in range(60):
        history = RandomHistory(seed)
        history.play()
        bench = history.bench
        bench.assert_nothing_is_held()
        for request in bench.requests:
            assert request.outcome in history.possible_outcomes(request), seed
        ends = Counter(getattr(request.ending, "reason", "OK") for request in bench.requests)
        assert ends["OK"] <= bench.counted <= len(bench.requests), seed
        assert {len(told) for told in history.retirements} <= {1}, seed
        assert bench.loop.threads == 1
        seen += ends
    assert seen.keys() == {"OK", "QUEUE_FULL", "INTERNAL", INVALID, CANCELLED, EXPIRED}
    assert min(seen.values()) > 50
