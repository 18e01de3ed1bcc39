"""Room for what nobody is charged for: a message's copy, and memory that is freed but resident."""

from probserve.v1.data_pb2 import Tensor
from probserve_server.engine.memory import Account, MemoryBudget
from probserve_server.transport.codecs import wire
from tests.support.memory import MIB


def budget_of_256_mib(**more):
    """144 MiB are usable, and the headroom covers a copy of 16."""
    return MemoryBudget(256 * MIB, 96 * MIB, **more)


def fill(budget, size):
    """The callers that get `size`, of many that ask."""
    return [account for account in map(Account, [budget] * 200) if account.take(size)]


def test_the_copy_of_a_large_message_is_kept_free_until_it_is_released():
    budget = budget_of_256_mib()
    large = fill(budget, 46 * MIB)
    assert len(large) == 2
    assert len(fill(budget, MIB)) == 144 - 2 * 46 - (46 - 16)
    large[0].release(46 * MIB)
    assert len(fill(budget, MIB)) == 46
    large[1].release(46 * MIB)
    assert len(fill(budget, MIB)) == 46 + (46 - 16)


def test_freed_memory_is_returned_under_pressure_and_not_in_steady_use():
    trims = []
    budget = budget_of_256_mib(trim=lambda: trims.append(budget.held // MIB))
    account = Account(budget)
    for _ in range(100):
        assert account.take(24 * MIB)
        account.release(24 * MIB)
    assert trims == []
    for account in fill(budget, 8 * MIB):
        account.release(8 * MIB)
    assert trims == [64, 80, 96, 112, 128, 144]
    fill(budget, 100 * MIB)
    assert trims[6:] == [100]


def test_a_parsed_message_frees_its_buffer():
    sent = bytes(range(256)) * 4096
    data = bytearray(Tensor(data=sent).SerializeToString())
    assert wire.parse(Tensor, data).data == sent
    assert not data
